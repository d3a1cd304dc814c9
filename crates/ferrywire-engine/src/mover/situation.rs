//! Describes a transfer to the planner: a real one, or one that is only to be explained.

use super::movers::Movers;
use crate::ids::PeerId;
use crate::kinds::Path;
use crate::memory::{Buffer, Part};
use crate::policy::tuning::{BOTH_WAYS, WORTH_BOUNCING};
use crate::policy::{Memory, Reason, Side, Situation, choose, direct_path};
use crate::transport::Links;
use crate::wire::Exposure;

/// The ways of moving a payload that have failed for it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tried {
    pub(crate) read: bool,
    pub(crate) write: bool,
    pub(crate) bounce: bool,
}

impl Movers {
    /// Of a payload that `peer` has shown as `source`, for `part`, which would be shown as `sink`.
    pub(crate) fn situation(
        &self,
        links: &Links,
        id: PeerId,
        (source, sink): (Exposure, Exposure),
        part: Part<'_>,
        tried: Tried,
    ) -> Situation {
        let (peer, now) = (&links[id], links.pace.now);
        let side = |exposure: Exposure| {
            let memory = match exposure {
                Exposure::Hidden | Exposure::Host { pinned: None, .. } => Memory::Pageable,
                Exposure::Host { .. } => Memory::Pinned,
                Exposure::Gpu { .. } => Memory::Gpu,
                Exposure::Nic { .. } => Memory::Registered,
            };
            let is_near =
                matches!(exposure, Exposure::Gpu { address: 1.., .. }) && peer.is_in_this_process();
            Side { memory, visible: exposure.is_reachable() || is_near }
        };
        let at = self.between(links, id, (side(source), side(sink)), part.buffer, part.len);
        let same_gpu = matches!((source, sink), (Exposure::Gpu { device: a, .. }, Exposure::Gpu { device: b, .. }) if a == b);
        Situation {
            // A NIC can read into a buffer that is not shown.
            may_read: at.may_read
                && !tried.read
                && (sink != Exposure::Hidden || source.path() == Path::VerbsRdma),
            may_write: at.may_write && !tried.write && sink != Exposure::Hidden,
            may_bounce: at.may_bounce && !tried.bounce,
            sender_leads: same_gpu
                && !peer.is_in_this_process()
                && (now > self.gpu.pairs[id].offered_at + BOTH_WAYS
                    || peer.worker < links.address.worker_id()),
            ..at
        }
    }

    /// With what has failed with the peer.
    fn between(
        &self,
        links: &Links,
        peer: PeerId,
        (source, sink): (Side, Side),
        buffer: &Buffer,
        len: usize,
    ) -> Situation {
        let path = direct_path(source, sink);
        let may_read = self.allows(links, peer, path);
        Situation {
            source,
            sink,
            len,
            scheme: links.context.config().rendezvous_scheme,
            may_read,
            may_write: match path {
                Path::GpuIpc => links.pace.now >= self.refusals[peer].peer_writes_from,
                _ => may_read,
            },
            may_bounce: self.allows(links, peer, Path::GpuBounce),
            bounces_any_length: buffer.gpu().is_some_and(|at| at.driver.exports_are_scarce()),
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
            _ if path == Path::VerbsRdma => (Memory::Registered, None),
            Some(at) if !allowed.ipc_of(at.driver.vendor()) => {
                (Memory::Pageable, Some("UCX_TLS leaves out GPU IPC"))
            }
            Some(_) if self.gpu.pairs[peer].is_foreign => {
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
        let mut at = self.between(links, peer, (side, side), buffer, buffer.len());
        if self.refusals[peer].declined[usize::from(buffer.gpu().is_some())] {
            (at.may_read, at.may_write, at.may_bounce) = (false, false, false);
        }
        let choice = choose(&at);
        match if path == Path::GpuBounce { choice.against_bounce } else { choice.against_direct }? {
            Reason::Scheme => Some("UCX_RNDV_SCHEME asks for streaming".into()),
            Reason::OutOfReach => unreachable,
            Reason::TooShort => {
                Some(format!("under {WORTH_BOUNCING} bytes, staging through the host is faster"))
            }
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
