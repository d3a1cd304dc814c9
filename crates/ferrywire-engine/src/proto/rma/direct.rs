//! Accesses that need nothing from the target: on mapped memory, by cross-memory attach, and by GPU IPC.

use crate::error::{Error, ErrorKind, Result};
use crate::policy::tuning::{ACCESSES_PER_CALL, WORTH_A_CALL};

use crate::kinds::Direction;
use crate::kinds::{MemoryKind, Path};
use crate::memory::{Buffer, KeyTableView, RemoteKey};
use crate::os::cma::{self, Remote};
use crate::os::{clock, process};
use crate::proto::copy::queue_pieces;
use crate::span::Span;
use crate::state::{AccessKind, AccessOp, EndpointId, Engine, PeerId, Token, Waiter};
use crate::wire::Exposure;

const NO_TABLE: Error =
    Error::new(ErrorKind::Unreachable, "the peer's table of keys cannot be opened through /proc");
/// The kernel moves under 2 GiB in one call.
const LONGEST_CALL: usize = 1 << 30;

impl Engine {
    /// Reads a peer's packed key, and maps what can be mapped of it.
    pub fn unpack_key(&mut self, endpoint: EndpointId, packed: &[u8]) -> Result<RemoteKey> {
        let (key, id) = (RemoteKey::decode(packed)?, self.peer_of(endpoint)?);
        if self.peers[id].path == Path::Verbs {
            // Asked for now, so that the first access need not wait for the target.
            self.nic_keys(id, key.key().start);
        }
        self.open_key(id, &key);
        Ok(key)
    }

    /// Maps a key's table and memory, if its owner is a process of this machine. That shows only once the link is up.
    pub(super) fn open_key(&mut self, id: PeerId, key: &RemoteKey) {
        let pid = match self.peers[id].path {
            Path::Loopback => Some(process::id()),
            Path::Shm => self.ensure_link(id).and_then(|()| self.peers[id].pid()).ok(),
            _ => None,
        };
        let Some((pid, name)) = pid.zip(key.key().table) else { return };
        let table = &mut self.peers[id].rma.table;
        if table.as_ref().is_none_or(|&(known, _)| known != name) {
            let mapped = KeyTableView::open(pid, name)
                .inspect_err(|error| log::debug!("keys cannot be checked here: {error}"));
            *table = Some((name, mapped.ok()));
        }
        if let Some((_, Some(table))) = table {
            key.open(pid, table.clone());
        }
    }

    /// Makes the access with loads and stores, if the memory is mapped here and the buffer is the host's. The target
    /// uses the same CPU atomics for the initiators that cannot.
    #[inline]
    pub(super) fn access_mapped(
        &self,
        id: PeerId,
        kind: AccessKind,
        buffer: &Buffer,
        offset: usize,
        key: &RemoteKey,
    ) -> Option<Result<()>> {
        let len = if let AccessKind::Atomic(atomic) = kind { atomic.width } else { buffer.len() };
        let remote = key.mapped(offset, len).filter(|_| buffer.gpu().is_none())?;
        if key.is_live() != Some(true) {
            return Some(Err(Error::REVOKED));
        }
        match kind {
            AccessKind::Put => buffer.read(0, remote),
            AccessKind::Get => buffer.write(0, remote.bytes()),
            AccessKind::Atomic(_) if !remote.address().is_multiple_of(len) => return None,
            AccessKind::Atomic(atomic) => buffer
                .write(0, &remote.update(|old| atomic.apply(old)).to_le_bytes()[..buffer.len()]),
        }
        self.peers[id].ledger.count(Path::Mapped, buffer.kind(), len);
        Some(Ok(()))
    }

    /// Starts a put or get on the peer's own buffer, or hands it back.
    pub(super) fn access_directly(&mut self, id: PeerId, op: AccessOp) -> Option<AccessOp> {
        if self.peers[id].path == Path::Verbs {
            return self.access_by_nic(id, op);
        }
        let allowed = self.context.config().transports;
        if self.peers[id].path != Path::Shm
            || matches!(op.kind, AccessKind::Atomic(_))
            || self.ensure_link(id).is_err()
            || self.peers[id].link.shm().is_none()
        {
            return Some(op);
        }
        let (peer, exposure) =
            (&mut self.peers[id], op.key.key().exposure.usable_by(op.buffer.vendor()));
        // Without the peer's table, the memory could be released under the copy.
        if op.key.is_live().is_none() {
            let wanted = match exposure {
                Exposure::Host { .. } if allowed.cma => Path::Cma,
                Exposure::Gpu { device, .. } if allowed.ipc_of(device.vendor) => Path::GpuIpc,
                _ => return Some(op),
            };
            peer.ledger.fall_back(wanted, peer.pid().err().unwrap_or(NO_TABLE));
            return Some(op);
        }
        match exposure {
            Exposure::Host { .. }
                if allowed.cma && !peer.refusals.cma && op.buffer.gpu().is_none() =>
            {
                // As on a socket, a lone access goes at once and those that follow it are gathered.
                let now = !std::mem::replace(&mut peer.burst, true) || op.len() >= WORTH_A_CALL;
                peer.rma.batch.push(op);
                if now || peer.rma.batch.len() >= ACCESSES_PER_CALL {
                    self.run_batch(id);
                }
                self.mark_busy(id);
                None
            }
            Exposure::Gpu { export: Some(_), device, .. }
                if allowed.ipc_of(device.vendor) && self.pace.now >= peer.refusals.gpu_read =>
            {
                let Some(_in_use) = op.key.enter() else { return Some(op) };
                let foreign = peer.foreign(&exposure, op.address, op.len());
                let foreign = foreign.map(|foreign| op.key.naming(foreign));
                self.begin_run(id, &op, &exposure);
                match foreign.and_then(|foreign| {
                    self.lanes.reach(op.buffer.location(), &foreign, self.pace.now)
                }) {
                    // A process without a GPU context is no reason to warn.
                    Err(error) if error.kind() == ErrorKind::NoDevice => Some(op),
                    Ok((lane, remote, route)) => {
                        queue_pieces(lane, &op.buffer, 0, remote, direction(&op), route);
                        lane.then(
                            Waiter::Accessed {
                                peer: id,
                                token: op.token,
                                buffer: op.buffer,
                                _in_use,
                            },
                            self.pace.in_progress,
                        );
                        None
                    }
                    Err(error) => {
                        self.run = None;
                        self.peers[id].copy_failed(&exposure, error, self.pace.now);
                        Some(op)
                    }
                }
            }
            _ => Some(op),
        }
    }

    pub(in crate::proto) fn on_accessed(
        &mut self,
        id: PeerId,
        token: Token,
        (memory, len): (MemoryKind, usize),
        result: Result<()>,
    ) {
        if let (Ok(()), Some(peer)) = (result, self.peers.get(id)) {
            peer.ledger.count(Path::GpuIpc, memory, len);
        }
        self.access_done(id, token, result);
    }

    /// Makes the gathered accesses, with one call for each run in one direction on one registration.
    pub(super) fn run_batch(&mut self, id: PeerId) {
        let mut batch = std::mem::take(&mut self.peers[id].rma.batch);
        while let Some(first) = batch.first() {
            let run = batch
                .iter()
                .take_while(|op| op.kind == first.kind && op.key.guard() == first.key.guard())
                .count();
            let result = self.attach_run(id, &batch[..run]);
            for op in batch.drain(..run) {
                let peer = &mut self.peers[id];
                match result {
                    Ok(()) => {
                        peer.ledger.count(Path::Cma, op.buffer.kind(), op.len());
                        self.access_done(id, op.token, Ok(()));
                    }
                    // Even for a key that seems revoked: the target knows better, and the answer is then certain.
                    Err(error) => {
                        peer.copy_failed(&op.key.key().exposure, error, self.pace.now);
                        self.send_access(id, op);
                    }
                }
            }
        }
        self.peers[id].rma.batch = batch;
    }

    fn attach_run(&mut self, id: PeerId, run: &[AccessOp]) -> Result<()> {
        let (peer, key) = (&mut self.peers[id], &run[0].key);
        let (pid, seen) = (peer.pid()?, Some((key.guard(), clock::now())));
        let _in_use = key.enter().ok_or(Error::REVOKED)?;
        // The mapped table shows a revocation at once. It cannot show that the process has died and its id been
        // reused, but that takes longer than a tick of the clock.
        if peer.rma.verified != seen {
            cma::check(pid, key.guard())?;
            peer.rma.verified = seen;
        }
        let mut call = Call {
            pid,
            direction: direction(&run[0]),
            local: &mut self.work.spans,
            remote: &mut self.work.remotes,
            len: 0,
        };
        call.clear();
        for op in run {
            let mut address = op.address as usize;
            for start in (0..op.len()).step_by(LONGEST_CALL) {
                for span in op.buffer.spans(start, LONGEST_CALL.min(op.len() - start)) {
                    call.add(span, address)?;
                    address += span.len();
                }
            }
        }
        call.make()
    }
}

/// One cross-memory call in the making.
struct Call<'a> {
    pid: i32,
    direction: Direction,
    local: &'a mut Vec<Span>,
    remote: &'a mut Vec<Remote>,
    len: usize,
}

impl Call<'_> {
    fn add(&mut self, local: Span, address: usize) -> Result<()> {
        if self.local.len() == cma::MAX_SPANS || self.len + local.len() > LONGEST_CALL {
            self.make()?;
        }
        self.len += local.len();
        self.local.push(local);
        match self.remote.last_mut() {
            Some(last) if last.address + last.len == address => last.len += local.len(),
            _ => self.remote.push(Remote { address, len: local.len() }),
        }
        Ok(())
    }

    fn make(&mut self) -> Result<()> {
        cma::copy(self.pid, self.direction, self.local, self.remote)?;
        self.clear();
        Ok(())
    }

    fn clear(&mut self) {
        self.local.clear();
        self.remote.clear();
        self.len = 0;
    }
}

fn direction(op: &AccessOp) -> Direction {
    if op.kind == AccessKind::Put { Direction::Write } else { Direction::Read }
}
