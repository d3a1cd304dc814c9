//! Whether the GPUs can serve a channel by themselves.

use super::ipc::foreign;
use super::local::Gpu;
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::{ChannelEnd, Direct, Foreign, Mailbox, NO_PEER_ACCESS};
use crate::ids::PeerId;
use crate::kinds::Path;
use crate::policy::Reach;
use crate::transport::{Links, Peer};
use crate::wire::{Exposure, GpuExposure};

impl Gpu {
    /// A mailbox for messages of `len` bytes, and what the peer must know of it, if kernels may be able to start `end`.
    pub(crate) fn open_mailbox(
        &mut self,
        links: &Links,
        peer: PeerId,
        end: &ChannelEnd,
        len: usize,
    ) -> Option<(Mailbox, GpuExposure)> {
        end.device().filter(|own| links.context.config().transports.ipc_of(own.id.vendor))?;
        let opened = end.mailbox(&mut self.arena, len).and_then(|mailbox| {
            mailbox.expose(&mut self.exports, peer).map(|exposure| (mailbox, exposure))
        });
        noted(&links[peer], opened)
    }

    /// Whether `end` could use a mailbox of the peer's. A kernel that waits keeps its turn on the GPU for milliseconds, so
    /// processes that take turns are better off with none.
    pub(crate) fn can_join(peer: &Peer, end: &ChannelEnd, theirs: &GpuExposure) -> bool {
        end.device().is_some_and(|own| {
            let takes_turns = own.takes_turns && own.id == theirs.device;
            own.id.vendor == theirs.device.vendor
                && (is_here(peer) || (peer.capabilities.is_near(true) && !takes_turns))
        })
    }

    pub(crate) fn join(
        &mut self,
        peer: &Peer,
        own: Mailbox,
        theirs: GpuExposure,
    ) -> Option<Direct> {
        let (shown, len) = (Exposure::Gpu { at: theirs }, own.other_len());
        let other = foreign(peer, &shown, 0, len)
            .map(|at| Foreign { export: at.export.filter(|_| !is_here(peer)), ..at });
        noted(peer, other.and_then(|other| own.join(&mut self.lanes, &other)))
    }
}

fn is_here(peer: &Peer) -> bool {
    peer.capabilities.reach == Reach::Worker || peer.is_in_this_process()
}

/// GPUs that cannot reach each other are no reason to warn.
fn noted<T>(peer: &Peer, result: Result<T>) -> Option<T> {
    let note =
        |error: Error| match error == NO_PEER_ACCESS || error.kind() == ErrorKind::Unsupported {
            true => peer.ledger.pass_over(Path::GpuIpc, error.to_string(), 1),
            false => peer.ledger.fall_back(Path::GpuIpc, error),
        };
    result.map_err(note).ok()
}
