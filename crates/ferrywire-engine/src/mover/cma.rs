//! Cross-memory attach: the kernel copies between two processes' host memory, and is done when the call returns.

use super::contract::{AccessOp, Copying, Crossing, Later, Mover, Output, Outputs, Pins};
use super::promotion::Promotion;
use crate::error::{Error, Result};
use crate::ids::{PeerId, PerPeer};
use crate::kinds::{Access, Direction, Path};
use crate::memory::{Buffer, Part};
use crate::os::cma::{self, Remote, Trust};
use crate::os::mapping::FileName;
use crate::policy::tuning::{ACCESSES_PER_CALL, WORTH_A_CALL};
use crate::span::Span;
use crate::transport::Links;
use crate::wire::Exposure;

/// The kernel moves under 2 GiB in one call.
const LONGEST_CALL: usize = 1 << 30;

#[derive(Default)]
pub(super) struct Cma {
    /// Puts and gets that will share their calls.
    pub(super) batch: Vec<AccessOp>,
    /// The table of keys that each peer's process was last found to own.
    owners: PerPeer<(Option<FileName>, Trust)>,
    promotion: Promotion,
    /// The call in the making, and its length.
    local: Vec<Span>,
    remote: Vec<Remote>,
    len: usize,
}

impl Mover for Cma {
    fn expose(
        &mut self,
        links: &Links,
        _: PeerId,
        at: Part,
        access: Access,
        _: &mut Pins,
    ) -> Exposure {
        if !links.context.config().transports.cma {
            return Exposure::Hidden;
        }
        if let Some(whole) = at.buffer.plain().filter(|_| links.context.huge_pages) {
            self.promotion.note(whole.part(at.offset, at.len));
        }
        let address = if access == Access::NONE { 0 } else { at.shown_address() };
        Exposure::Host { address, pinned: at.buffer.vendor() }
    }

    fn obstacle(&self, links: &Links, peer: PeerId, _: &Buffer) -> Option<String> {
        if !links.context.config().transports.cma {
            return Some("UCX_TLS leaves it out".into());
        }
        // This reads a word of the peer's, and so finds a refusal before the first long message does.
        links[peer].verify().err().map(|error| error.to_string())
    }

    fn copy(&mut self, links: &mut Links, crossing: &Crossing, _: Later) -> Result<Copying> {
        let Crossing { peer, local, offset, direction, .. } = *crossing;
        let (&Exposure::Host { address, .. }, None) = (crossing.remote, local.buffer.gpu()) else {
            return Err(Error::protocol("the peer asked for a copy that cannot be made"));
        };
        if links[peer].link.rings().is_some_and(|rings| rings.peer_guard.is_none()) {
            return Err(Error::UNSEEN);
        }
        links[peer].verify()?;
        let (pid, address) = (links[peer].pid()?, (address as usize).wrapping_add(offset));
        match local.buffer.contiguous().filter(|_| local.len <= LONGEST_CALL) {
            Some(whole) => {
                let (own, len) = (whole.part(local.offset, local.len), local.len);
                cma::copy(pid, direction, &[own], &[Remote { address, len }])?
            }
            None => self.attach(pid, direction, [(local, address)].into_iter())?,
        }
        Ok(Copying::Done)
    }

    fn access(&mut self, links: &mut Links, op: AccessOp, outputs: &mut Outputs) {
        let is_due = links.begin_burst(op.peer) || op.buffer.len() >= WORTH_A_CALL;
        self.batch.push(op);
        if is_due || self.batch.len() >= ACCESSES_PER_CALL {
            self.poll(links, outputs);
        }
    }

    /// Makes the gathered accesses, with one call for each run in one direction on one registration.
    fn poll(&mut self, links: &mut Links, outputs: &mut Outputs) {
        let mut batch = std::mem::take(&mut self.batch);
        batch.sort_by_key(|op| op.peer);
        let sort = |op: &AccessOp| (op.peer, op.kind, op.key.guard());
        while let Some(first) = batch.first().map(sort) {
            let run = batch.iter().take_while(|op| sort(op) == first).count();
            let result = self.attach_run(links, &batch[..run]);
            outputs.extend(batch.drain(..run).map(|op| match result {
                Ok(()) => Output::Ended(op.into_waiter(Path::Cma, None), Ok(())),
                Err(error) => Output::Declined(op, Some((Path::Cma, error))),
            }));
        }
        self.batch = batch;
    }

    fn forget(&mut self, _: &mut Links, peer: PeerId, outputs: &mut Outputs) {
        let gathered = self.batch.extract_if(.., |op| op.peer == peer);
        outputs.extend(gathered.map(|op| Output::Declined(op, None)));
    }
}

impl Cma {
    fn attach_run(&mut self, links: &Links, run: &[AccessOp]) -> Result<()> {
        let AccessOp { peer, kind, ref key, .. } = run[0];
        let pid = links[peer].pid()?;
        let _in_use = key.enter().ok_or(Error::REVOKED)?;
        // The mapped table shows a revocation at once. It cannot show that the key is another peer's, or that the process has died and
        // its id been reused.
        let (table, trust) = &mut self.owners[peer];
        if *table != key.key().table {
            (*table, *trust) = (key.key().table, Trust::default());
        }
        trust.check(pid, key.guard())?;
        self.attach(pid, kind.direction(), run.iter().flat_map(AccessOp::parts))
    }

    /// Copies each part to or from its address in process `pid`, in as few calls as the kernel allows.
    fn attach<'a>(
        &mut self,
        pid: i32,
        direction: Direction,
        parts: impl Iterator<Item = (Part<'a>, usize)>,
    ) -> Result<()> {
        for (Part { buffer, offset, len }, mut address) in parts {
            for done in (0..len).step_by(LONGEST_CALL) {
                for span in buffer.spans(offset + done, LONGEST_CALL.min(len - done)) {
                    if self.local.len() == cma::MAX_SPANS || self.len + span.len() > LONGEST_CALL {
                        self.call(pid, direction)?;
                    }
                    match self.remote.last_mut() {
                        Some(last) if last.address.wrapping_add(last.len) == address => {
                            last.len += span.len()
                        }
                        _ => self.remote.push(Remote { address, len: span.len() }),
                    }
                    self.local.push(span);
                    (self.len, address) = (self.len + span.len(), address.wrapping_add(span.len()));
                }
            }
        }
        self.call(pid, direction)
    }

    fn call(&mut self, pid: i32, direction: Direction) -> Result<()> {
        let result = cma::copy(pid, direction, &self.local, &self.remote);
        self.local.clear();
        self.remote.clear();
        self.len = 0;
        result
    }
}
