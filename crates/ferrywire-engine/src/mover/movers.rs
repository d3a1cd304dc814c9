//! A worker's movers: which of them serves what, and which have failed with a peer.

use std::sync::Arc;

use strum::VariantArray;

use super::calls::Calls;
use super::cma::Cma;
use super::contract::{
    AccessKind, AccessOp, Copying, Crossing, Later, Mover, Output, Outputs, Pins, Waiter,
};
use super::fabric::Fabric;
use super::gpu::{Gpu, StandIn};
use super::mapped::Table;
use super::rdma::{self, Rdma};
use crate::config::Scheme;
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::{BlockList, Home, NO_PEER_ACCESS, NOT_FILLED};
use crate::ids::{PeerId, PerPeer};
use crate::kinds::{Access, Direction, Path};
use crate::memory::{Part, RemoteKey};
use crate::os::clock::Millis;
use crate::os::{cma, process};
use crate::policy::Reach;
use crate::policy::tuning::{RETRY_AFTER, WORTH_PINNING, WORTH_READING};
use crate::transport::Links;
use crate::wire::verbs::Notice;
use crate::wire::{Exposure, fabric};

const NO_TABLE: Error =
    Error::new(ErrorKind::Unreachable, "the peer's table of keys cannot be opened through /proc");

#[derive(Default)]
pub(crate) struct Movers {
    pub(crate) gpu: Gpu,
    pub(crate) calls: Calls,
    cma: Cma,
    rdma: Rdma,
    fabric: Fabric,
    tables: PerPeer<Table>,
    pub(crate) refusals: PerPeer<Refusals>,
    pub(crate) outputs: Outputs,
}

/// The direct paths that have failed with a peer.
#[derive(Default)]
pub(crate) struct Refusals {
    /// Until when each is left alone by this side, and until when the peer is not asked to write into a GPU.
    pub(super) until: [Millis; Path::VARIANTS.len()],
    pub(super) peer_writes_from: Millis,
    /// The same for its ring in host memory.
    pub(super) stages_from: Millis,
    /// Whether the peer had our last host buffer, and our last GPU buffer, streamed although it was shown them. This
    /// decides nothing: it is all that a sender learns of the receiver's obstacles.
    pub(crate) declined: [bool; 2],
}

impl Movers {
    fn of(&mut self, path: Path) -> (&mut dyn Mover, &mut Outputs) {
        let mover: &mut dyn Mover = match path {
            Path::Cma => &mut self.cma,
            Path::VerbsRdma => &mut self.rdma,
            Path::FabricRma => &mut self.fabric,
            _ => &mut self.gpu,
        };
        (mover, &mut self.outputs)
    }

    /// See [`Mover::expose`].
    #[inline(always)]
    pub(crate) fn expose(
        &mut self,
        links: &Links,
        peer: PeerId,
        part: Part<'_>,
        (access, pins): (Access, &mut Pins),
    ) -> Exposure {
        let capabilities = &links[peer].capabilities;
        let mut exposure = match capabilities.direct_paths(part.buffer.gpu().is_some()).first() {
            _ if part.buffer.generic().is_some() => Exposure::Hidden,
            None => Exposure::Hidden,
            Some(Path::VerbsRdma) if access == Access::NONE => Exposure::Hidden,
            Some(&path) => self.of(path).0.expose(links, peer, part, access, pins),
        };
        // Pinned memory can still be copied by its owner's GPU.
        if let Exposure::Hidden = exposure
            && let Some(at) = part.buffer.location().filter(|at| !at.kind.on_gpu())
            && capabilities.is_near(true)
            && links.context.config().transports.ipc_of(at.driver.vendor())
        {
            exposure = Exposure::Host { address: 0, pinned: Some(at.driver.vendor()) };
        }
        exposure
    }

    /// See [`Gpu::stand_in`]. There is none for a peer that has not been using what it was shown.
    pub(crate) fn stand_in(
        &mut self,
        links: &Links,
        peer: PeerId,
        part: Part<'_>,
        waiter: impl FnOnce() -> Waiter,
    ) -> Option<StandIn> {
        let is_wanted =
            matches!(links.context.config().rendezvous_scheme, Scheme::Auto | Scheme::Get)
                && self.allows(links, peer, Path::GpuBounce)
                && !self.refusals[peer].declined[1];
        let context = is_wanted.then(|| self.gpu.may_stand_in(links, peer, part))??;
        let stood_in = self.gpu.stand_in((context, peer), part, waiter);
        stood_in
            .inspect_err(|&error| self.note_failure(links, peer, Path::GpuBounce, error))
            .ok()?
    }

    /// Whether a payload is spared its registration with a NIC, where that decides how it goes.
    pub(crate) fn is_registered(links: &Links, peer: PeerId, part: Part<'_>) -> bool {
        links[peer].capabilities.has_card()
            && (WORTH_READING..WORTH_PINNING).contains(&part.len)
            && rdma::is_registered(links, part)
    }

    /// See [`Mover::copy`].
    pub(crate) fn copy(
        &mut self,
        links: &mut Links,
        crossing: &Crossing,
        waiter: Later,
    ) -> Result<Copying> {
        let Part { buffer, offset, len } = crossing.local;
        buffer.check(offset, len)?;
        let _entered = buffer.enter()?;
        if crossing.direction == Direction::Write {
            links[crossing.peer].check_buffers()?;
        }
        self.of(crossing.remote.path()).0.copy(links, crossing, waiter)
    }

    /// Maps what can be mapped of a peer's key, or asks for libfabric's key, so that its first access need not wait.
    /// Whether the peer is a process of this machine shows only once the link is up.
    pub(crate) fn open_key(&mut self, links: &mut Links, peer: PeerId, key: &RemoteKey) {
        let reach = links[peer].capabilities.reach;
        if reach == Reach::Fabric {
            self.fabric.key_to(links, peer, key.key().start, &mut self.outputs);
        }
        let pid = if reach == Reach::Worker { Ok(process::id()) } else { links[peer].pid() };
        let shares_memory = !links[peer].capabilities.is_remote();
        pid.into_iter().for_each(|pid| self.tables[peer].open(pid, key, shares_memory));
    }

    /// Starts an access on the peer's own buffer, or declines it.
    pub(crate) fn access(&mut self, links: &mut Links, op: AccessOp) {
        let peer = &links[op.peer];
        let is_copy = !matches!(op.kind, AccessKind::Atomic(_)) && op.buffer.generic().is_none();
        match is_copy.then(|| self.path_for(links, &op)).flatten() {
            // Without the peer's table, the memory could be released under the copy.
            Some(path)
                if !matches!(path, Path::VerbsRdma | Path::FabricRma)
                    && op.key.is_live().is_none() =>
            {
                peer.ledger.fall_back(path, peer.pid().err().unwrap_or(NO_TABLE));
            }
            Some(path) => {
                let (mover, outputs) = self.of(path);
                return mover.access(links, op, outputs);
            }
            None => {}
        }
        self.outputs.push_back(Output::Declined(op, None));
    }

    /// See [`Gpu::access_blocks`]. False if no GPU can make them.
    pub(crate) fn access_blocks(
        &mut self,
        links: &Links,
        op: AccessOp,
        blocks: &Arc<BlockList>,
    ) -> bool {
        matches!(op.key.key().exposure, Exposure::Gpu { .. })
            && self.path_for(links, &op) == Some(Path::GpuIpc)
            && self.gpu.access_blocks(links, op, blocks)
    }

    pub(crate) fn on_notice(
        &mut self,
        links: &mut Links,
        peer: PeerId,
        notice: Notice,
    ) -> Result<()> {
        links
            .rails(peer)
            .ok_or(Error::protocol("the peer spoke of RDMA on a link that has none"))?;
        // Otherwise the rails have been closed.
        if links[peer].link.can_write() {
            let answer = self.rdma.on_notice(links, peer, notice);
            self.outputs.extend(answer.map(|answer| rdma::tell(peer, answer)));
            self.rdma.poll(links, &mut self.outputs);
        }
        Ok(())
    }

    pub(crate) fn on_fabric_notice(
        &mut self,
        links: &mut Links,
        peer: PeerId,
        notice: fabric::Notice,
    ) {
        self.fabric.on_notice(links, peer, notice, &mut self.outputs);
    }

    pub(crate) fn allows(&self, links: &Links, peer: PeerId, path: Path) -> bool {
        links.pace.now >= self.refusals[peer].until[path as usize]
    }

    /// Notes that a copy of ours has failed. A refusal of cross-memory attach is final, and a GPU's failures often pass.
    pub(crate) fn note_failure(&mut self, links: &Links, id: PeerId, path: Path, error: Error) {
        let Some(peer) = links.sound(id).ok().filter(|_| error != NOT_FILLED) else { return };
        self.refusals[id].until[path as usize] = match path {
            Path::Cma if error == Error::UNSEEN || cma::is_refusal(&error) => Millis::MAX,
            // The lanes remember a want of peer access, for those two GPUs alone.
            Path::GpuIpc | Path::GpuBounce if error != NO_PEER_ACCESS => {
                links.pace.now + RETRY_AFTER
            }
            _ => self.refusals[id].until[path as usize],
        };
        // A peer that has died or given the buffer up is no reason to warn, nor are the jobs that were queued behind that.
        let is_withdrawn =
            matches!(error.kind(), ErrorKind::InvalidKey | ErrorKind::ConnectionReset);
        if !is_withdrawn && error.errno() != Some(libc::ESRCH) {
            peer.ledger.fall_back(path, error);
        }
    }

    /// The same for a copy out of the peer's ring.
    pub(crate) fn note_ring_failure(
        &mut self,
        links: &Links,
        id: PeerId,
        home: Home,
        error: Error,
    ) {
        if home == Home::Device {
            return self.note_failure(links, id, Path::GpuBounce, error);
        }
        log::info!("GPU memory goes through the link, not the ring in host memory: {error}");
        self.refusals[id].stages_from = links.pace.now + RETRY_AFTER;
    }

    /// The same for a copy of the peer's. With no `path`, that was into its ring in host memory.
    pub(crate) fn note_peer_failure(&mut self, links: &Links, peer: PeerId, path: Option<Path>) {
        let (refusals, until) = (&mut self.refusals[peer], links.pace.now + RETRY_AFTER);
        match path {
            Some(Path::GpuIpc) => refusals.peer_writes_from = until,
            Some(path @ Path::GpuBounce) => refusals.until[path as usize] = until,
            None => refusals.stages_from = until,
            _ => {}
        }
    }

    /// Whether a GPU or a NIC is at work.
    pub(crate) fn has_copies(&self) -> bool {
        self.gpu.lanes.is_busy() || !self.rdma.jobs.is_empty() || !self.fabric.jobs.is_empty()
    }

    /// Makes the accesses that have been gathered.
    pub(crate) fn submit(&mut self, links: &mut Links) {
        if !self.cma.batch.is_empty() {
            self.cma.poll(links, &mut self.outputs);
        }
    }

    /// The same, and collects what has ended.
    pub(crate) fn poll(&mut self, links: &mut Links) {
        self.submit(links);
        self.rdma.poll(links, &mut self.outputs);
        if links.fabric.is_some() {
            self.fabric.poll(links, &mut self.outputs);
        }
        if self.gpu.lanes.is_busy() {
            self.gpu.poll(links, &mut self.outputs);
        }
    }

    pub(crate) fn forget(&mut self, links: &mut Links, peer: PeerId) {
        for path in [Path::Cma, Path::GpuIpc, Path::VerbsRdma, Path::FabricRma] {
            let (mover, outputs) = self.of(path);
            mover.forget(links, peer, outputs);
        }
        self.tables.take(peer);
    }

    /// Lets go of mappings and registrations that are no longer used. `is_awaited` says that operations are in flight.
    pub(crate) fn tidy(&mut self, links: &Links, is_awaited: bool) {
        // Closing a mapping could meet a capture that the application is just beginning, or hold up its launches.
        if !links.pace.unattended {
            self.gpu.lanes.tidy(links.pace.now, is_awaited);
            self.gpu.exports.find_freed();
        }
        self.rdma.pinner.tidy(links.pace.now);
        self.fabric.pinner.tidy(links.pace.now);
    }

    pub(crate) fn needs_tidying(&self, links: &Links) -> bool {
        self.has_pins()
            || (links.pace.sleeps
                && (self.gpu.lanes.needs_tidying() || self.gpu.exports.needs_tidying()))
    }

    /// Whether [`Self::tidy`] could find any to let go of.
    pub(crate) fn holds_memory(&self) -> bool {
        self.has_pins() || self.gpu.lanes.is_in_use() || self.gpu.exports.needs_tidying()
    }

    fn has_pins(&self) -> bool {
        self.rdma.pinner.remembers_any() || self.fabric.pinner.remembers_any()
    }

    pub(super) fn view(&self, path: Path) -> &dyn Mover {
        match path {
            Path::Cma => &self.cma,
            Path::VerbsRdma => &self.rdma,
            Path::FabricRma => &self.fabric,
            _ => &self.gpu,
        }
    }
}
