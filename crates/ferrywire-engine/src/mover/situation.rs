//! Describes a transfer to the planner: a real one, or one that is only to be explained.

use super::contract::AccessOp;
use super::movers::Movers;
use crate::config::Scheme;
use crate::gpu::{Device, Home, NO_PEER_ACCESS};
use crate::ids::PeerId;
use crate::kinds::{Access, Path};
use crate::memory::{Buffer, Part};
use crate::policy::tuning::BOTH_WAYS;
use crate::policy::{Memory, Reach, Reason, Side, Situation, choose, direct_path};
use crate::transport::Links;
use crate::wire::{DeviceId, Exposure};

/// The ways of moving a payload that have failed for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tried {
    pub(crate) read: bool,
    pub(crate) write: bool,
    pub(crate) bounce: bool,
    pub(crate) stage: bool,
}

impl Tried {
    pub(crate) fn note_ring(&mut self, home: Home) {
        *(if home == Home::Host { &mut self.stage } else { &mut self.bounce }) = true;
    }
}

impl Movers {
    /// What the sender of `source` is to be allowed with the receive's buffer. Showing that can pin memory, or take time.
    pub(crate) fn access_for(
        &self,
        links: &Links,
        id: PeerId,
        source: &Exposure,
        sink: &Buffer,
        tried: Tried,
    ) -> Option<Access> {
        let (peer, scheme) = (&links[id], links.context.config().rendezvous_scheme);
        let pulls = || {
            let device = sink.location().and_then(|location| Device::of(location).ok());
            !tried.read
                && scheme != Scheme::Put
                && self.allows(links, id, Path::GpuIpc)
                && device.is_some_and(|device| !self.gpu.pairs[id].takes_turns(peer, device))
        };
        match source {
            Exposure::Hidden | Exposure::Fabric { .. } => None,
            // Such a sender cannot copy into a GPU.
            Exposure::Host { pinned: None, .. } if sink.gpu().is_some() => None,
            Exposure::Nic { .. }
                if tried.write || peer.capabilities.is_near(sink.gpu().is_some()) =>
            {
                None
            }
            Exposure::Nic { .. } => Some(Access::WRITE),
            // Only a ring shows when the peer has stopped writing.
            _ if peer.capabilities.reach != Reach::Host => Some(Access::NONE),
            Exposure::Gpu { .. } if source.is_reachable() && pulls() => Some(Access::NONE),
            _ => Some(Access::WRITE),
        }
    }

    /// Of a payload that `peer` has shown as `source`, for `part`, which would be shown as `sink`.
    pub(crate) fn situation(
        &self,
        links: &Links,
        id: PeerId,
        (source, sink): (&Exposure, &Exposure),
        part: Part<'_>,
        tried: Tried,
    ) -> Situation {
        let (peer, now) = (&links[id], links.pace.now);
        let side = |exposure: &Exposure| {
            let memory = match exposure {
                Exposure::Hidden | Exposure::Host { pinned: None, .. } => Memory::Pageable,
                Exposure::Host { .. } => Memory::Pinned,
                Exposure::Gpu { .. } => Memory::Gpu,
                _ => Memory::Registered(exposure.path()),
            };
            let is_near =
                exposure.gpu().is_some_and(|at| at.address != 0) && peer.is_in_this_process();
            Side { memory, visible: exposure.is_reachable() || is_near }
        };
        let theirs = source.gpu().map(|at| at.device).or(self.gpu.pairs[id].theirs);
        let at =
            self.between(links, id, (side(source), side(sink)), (part.buffer, theirs), part.len);
        let is_known = peer.is_local() || source.is_remote();
        let is_shown = !matches!(sink, Exposure::Hidden);
        let same_gpu = source.gpu().zip(sink.gpu()).is_some_and(|(a, b)| a.device == b.device);
        Situation {
            // A NIC can read into a buffer that is not shown.
            may_read: at.may_read
                && is_known
                && !tried.read
                && part.buffer.generic().is_none()
                && (is_shown || source.is_remote()),
            may_write: at.may_write && !tried.write && is_shown,
            may_bounce: at.may_bounce && is_known && !tried.bounce,
            may_stage: at.may_stage && is_known && !tried.stage,
            is_stand_in: source.is_stand_in(),
            sender_leads: same_gpu
                && !at.bounces_any_length
                && !peer.is_in_this_process()
                && (now > self.gpu.pairs[id].offered_at + BOTH_WAYS
                    || peer.worker < links.address.worker_id()),
            ..at
        }
    }

    /// The mover that can make a put or get on the peer's own buffer.
    pub(super) fn path_for(&self, links: &Links, op: &AccessOp) -> Option<Path> {
        let (peer, allowed) = (&links[op.peer], links.context.config().transports);
        let (exposure, capabilities) =
            (op.key.key().exposure.usable_by(op.buffer.vendor()), &peer.capabilities);
        let is_near = |on_gpu| capabilities.is_near(on_gpu) && peer.is_local();
        let is_apart =
            |theirs| op.buffer.location().is_some_and(|own| self.gpu.lanes.is_apart(own, theirs));
        let against_ipc = match &*exposure {
            Exposure::Host { .. } if op.buffer.gpu().is_none() => {
                let path = if is_near(false) && allowed.cma {
                    Some(Path::Cma)
                } else {
                    self.by_nic(links, op)
                };
                return path.filter(|&path| self.allows(links, op.peer, path));
            }
            _ if !is_near(true) => return self.by_nic(links, op),
            Exposure::Host { pinned: None, .. } => {
                "the peer's memory is pageable host memory, which no GPU can reach"
            }
            Exposure::Host { .. } => "a GPU cannot map another process's host memory",
            Exposure::Gpu { at } if !allowed.ipc_of(at.device.vendor) => {
                "UCX_TLS leaves out GPU IPC"
            }
            Exposure::Gpu { at } if at.export.is_none() => {
                "the driver cannot export the peer's memory, which is managed or has no shareable handle type"
            }
            Exposure::Gpu { at } if is_apart(at.device) => NO_PEER_ACCESS.cause(),
            Exposure::Gpu { .. } => {
                return Some(Path::GpuIpc).filter(|&path| self.allows(links, op.peer, path));
            }
            _ => "the peer's memory could not be exported, or is on a GPU of another vendor",
        };
        peer.ledger.pass_over(Path::GpuIpc, against_ipc, op.buffer.operations());
        self.by_nic(links, op)
    }

    fn by_nic(&self, links: &Links, op: &AccessOp) -> Option<Path> {
        match links[op.peer].capabilities.reach {
            Reach::Nic if op.offsets.is_empty() => Some(Path::VerbsRdma),
            Reach::Fabric if op.offsets.is_empty() => Some(Path::FabricRma),
            _ => None,
        }
    }

    /// With what has failed with the peer.
    #[inline(always)]
    fn between(
        &self,
        links: &Links,
        peer: PeerId,
        (source, sink): (Side, Side),
        (buffer, theirs): (&Buffer, Option<DeviceId>),
        len: usize,
    ) -> Situation {
        let path = direct_path(source, sink);
        let location = buffer.location().filter(|_| path == Path::GpuIpc);
        let is_apart =
            location.zip(theirs).is_some_and(|(own, theirs)| self.gpu.lanes.is_apart(own, theirs));
        let device = location.and_then(|location| Device::of(location).ok());
        let may_read = self.allows(links, peer, path) && !is_apart;
        Situation {
            source,
            sink,
            len,
            pieces: buffer.operations() as usize,
            scheme: links.context.config().rendezvous_scheme,
            may_read,
            may_write: match path {
                Path::GpuIpc => links.pace.now >= self.refusals[peer].peer_writes_from && !is_apart,
                _ => may_read,
            },
            may_bounce: self.allows(links, peer, Path::GpuBounce) && !is_apart,
            may_stage: links.pace.now >= self.refusals[peer].stages_from
                && links[peer].link.rings().is_some()
                && !links[peer].is_in_this_process(),
            is_stand_in: false,
            bounces_any_length: device
                .is_some_and(|at| !self.gpu.pairs[peer].takes_turns(&links[peer], at)),
            sender_leads: false,
            is_sending: false,
        }
    }

    /// The planner's reason against `path` for an offer of `buffer`, in words. The receiver has the last word, so this
    /// is for a receive buffer like the sender's, and for a peer that behaves as it last did.
    pub(crate) fn against(
        &self,
        links: &Links,
        peer: PeerId,
        path: Path,
        buffer: &Buffer,
    ) -> Option<String> {
        let allowed = links.context.config().transports;
        let (memory, hidden) = match buffer.gpu() {
            _ if matches!(path, Path::VerbsRdma | Path::FabricRma) => {
                (Memory::Registered(path), None)
            }
            Some(at) if !allowed.ipc_of(at.driver.vendor()) => {
                (Memory::Pageable, Some("UCX_TLS leaves out GPU IPC"))
            }
            Some(at) if self.gpu.pairs[peer].is_foreign(at.driver.vendor()) => {
                (Memory::Pageable, Some("the peer's GPU is of another vendor"))
            }
            Some(_) => (Memory::Gpu, None),
            None => (Memory::Pageable, None),
        };
        let pieces = buffer.contiguous().is_none().then_some("the buffer is in several pieces");
        let unreachable = hidden
            .or(pieces)
            .map(String::from)
            .or_else(|| self.view(path).obstacle(links, peer, buffer));
        let side = Side { memory, visible: unreachable.is_none() };
        let mut at = self.between(
            links,
            peer,
            (side, side),
            (buffer, self.gpu.pairs[peer].theirs),
            buffer.len(),
        );
        if self.refusals[peer].declined[usize::from(buffer.gpu().is_some())] {
            (at.may_read, at.may_write, at.may_bounce) = (false, false, false);
        }
        let choice = choose(&at);
        match if path == Path::GpuBounce { choice.against_bounce } else { choice.against_direct }? {
            Reason::Scheme => Some("UCX_RNDV_SCHEME asks for streaming".into()),
            Reason::OutOfReach => unreachable,
            Reason::TooShort => Some(format!(
                "under {} bytes, staging through the host is faster",
                at.worth_bouncing()
            )),
            Reason::Refused => Some(
                links[peer].ledger.cause_against(path).map_or(
                    "the peer could not use it for the last such message; its own report says why"
                        .into(),
                    |cause| cause.to_string(),
                ),
            ),
        }
    }
}
