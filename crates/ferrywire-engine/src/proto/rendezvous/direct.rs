//! Shows buffers to a local peer, and copies to and from the buffers that it shows.

use std::ops::Range;

use crate::error::{Error, ErrorKind, Result};
use crate::gpu::{Exports, Foreign, Lane, Lanes};
use crate::kinds::Direction;
use crate::kinds::Path;
use crate::memory::Buffer;
use crate::os::clock::Millis;
use crate::os::cma::{self, Remote};
use crate::policy::tuning::{BYTES_PER_TURN, RETRY_AFTER};
use crate::proto::copy::queue_pieces;
use crate::span::Span;
use crate::state::{Direct, Engine, Peer, PeerId, SendId, Waiter};
use crate::transport::End;
use crate::wire::Exposure;
use crate::wire::frame::Frame;

const UNSEEN: Error =
    Error::new(ErrorKind::Unreachable, "the peer's process is outside this PID namespace");

impl Engine {
    pub(in crate::proto) fn expose_source(&mut self, id: SendId) -> Exposure {
        let send = &self.sends[id];
        if self.peers[send.peer].path == Path::Verbs {
            return self.expose_to_nic(id);
        }
        let shown = Shown { buffer: &send.buffer, offset: 0, len: send.len };
        let exposure = shown.expose(
            &mut self.lanes,
            &mut self.exports,
            send.peer,
            &self.peers[send.peer],
            self.context.config(),
        );
        self.retire_exports();
        exposure
    }

    /// Tells peers of the exports that have been found freed.
    pub(crate) fn retire_exports(&mut self) {
        while let Some((peer, export)) = self.exports.next_freed() {
            self.answer(peer, Frame::Retire { export });
        }
    }
}

/// The part of a buffer that a transfer uses.
pub(super) struct Shown<'a> {
    pub(super) buffer: &'a Buffer,
    pub(super) offset: usize,
    pub(super) len: usize,
}

impl Shown<'_> {
    pub(super) fn expose(
        &self,
        lanes: &mut Lanes<Waiter>,
        exports: &mut Exports<PeerId>,
        id: PeerId,
        peer: &Peer,
        config: &crate::config::Config,
    ) -> Exposure {
        // Nothing could stop the peer's copy if a registration were revoked.
        let shown = self.buffer.contiguous().filter(|_| self.buffer.region().is_none());
        let address = shown.map_or(0, |span| (span.address() + self.offset) as u64);
        match self.buffer.gpu() {
            _ if peer.path != Path::Shm => Exposure::Hidden,
            None if config.transports.cma => {
                Exposure::Host { address, pinned: self.buffer.vendor() }
            }
            Some(location) if config.transports.ipc_of(location.driver.vendor()) => {
                let Ok(context) = lanes.owning(location).map(|lane| *lane.context()) else {
                    return Exposure::Hidden;
                };
                let wanted = address != 0 && !peer.is_in_this_process() && !peer.refusals.exports;
                let export =
                    if wanted { exports.offer(&context, location, self.len, id) } else { Ok(None) };
                let export = export
                    .inspect_err(|&error| peer.ledger.fall_back(Path::GpuIpc, error))
                    .unwrap_or(None);
                Exposure::Gpu { address, device: context.device, export }
            }
            _ => Exposure::Hidden,
        }
    }
}

impl Peer {
    pub(in crate::proto) fn is_in_this_process(&self) -> bool {
        self.link.shm().is_some_and(|link| link.same_process)
    }

    /// Names `len` bytes at `address` of a GPU buffer that the peer has shown.
    pub(in crate::proto) fn foreign(
        &self,
        shown: &Exposure,
        address: u64,
        len: usize,
    ) -> Result<Foreign> {
        match *shown {
            Exposure::Gpu { device, export, .. }
                if export.is_some() || self.is_in_this_process() =>
            {
                let export = export
                    .filter(|_| !self.is_in_this_process())
                    .map(|export| (self.worker, export));
                Ok(Foreign { vendor: device.vendor, export, address, len, key: None })
            }
            _ => Err(Error::protocol("the peer named memory that it has not exported")),
        }
    }

    /// The process for cross-memory attach to name.
    pub(in crate::proto) fn pid(&self) -> Result<i32> {
        self.link.shm().and_then(|link| link.pid).ok_or(UNSEEN)
    }

    /// See [`crate::transport::ShmLink::check_buffers`].
    pub(super) fn check_buffers(&self) -> Result<()> {
        self.link.shm().map_or(Ok(()), |link| link.check_buffers())
    }

    /// Notes that a direct copy with a buffer that the peer has shown did not work.
    pub(in crate::proto) fn copy_failed(&mut self, remote: &Exposure, error: Error, now: Millis) {
        // A peer that has died or given the buffer up is no reason to warn.
        let withdrawn = error == Error::REVOKED || error.errno() == Some(libc::ESRCH);
        let path = if let Exposure::Gpu { .. } = remote {
            self.refusals.gpu_read = now + RETRY_AFTER;
            Path::GpuIpc
        } else {
            self.refusals.cma |= error == UNSEEN || cma::is_refusal(&error);
            Path::Cma
        };
        if !withdrawn {
            self.ledger.fall_back(path, error);
        }
    }
}

impl Direct {
    /// Whether both sides take chunks of a copy to or from the other's host memory.
    #[inline]
    pub(super) fn shares_host_copy(&self) -> bool {
        self.share.is_some() && matches!(self.remote, Exposure::Host { .. })
    }

    /// The next bytes of `len` for this side to copy.
    #[inline(always)]
    pub(super) fn next(&mut self, peer: &Peer, len: usize, end: End) -> Option<Range<usize>> {
        if let Some(share) = &mut self.share {
            return peer.link.shm()?.take_chunk(share, len, end);
        }
        let most = if end == End::All || matches!(self.remote, Exposure::Gpu { .. }) {
            len
        } else {
            BYTES_PER_TURN
        };
        let range = self.cursor..len.min(self.cursor + most);
        self.cursor = range.end;
        Some(range).filter(|range| !range.is_empty())
    }
}

/// A copy between a range of a local buffer and the same range of the peer's.
pub(super) struct Crossing<'a> {
    pub(super) local: &'a Buffer,
    /// Where the transfer begins in the local buffer.
    pub(super) base: usize,
    pub(super) remote: &'a Exposure,
    pub(super) range: Range<usize>,
    pub(super) direction: Direction,
}

impl Crossing<'_> {
    /// A host copy is done on return. A GPU copy is queued on the lane returned, where the caller adds its waiter.
    #[inline(always)]
    pub(super) fn start<'a>(
        &self,
        lanes: &'a mut Lanes<Waiter>,
        peer: &Peer,
        now: Millis,
    ) -> Result<Option<&'a mut Lane<Waiter>>> {
        let (offset, len) = (self.base + self.range.start, self.range.len());
        self.local.check(offset, len)?;
        let _entered = self.local.enter()?;
        if self.direction == Direction::Write {
            peer.check_buffers()?;
        }
        match (self.remote.usable_by(self.local.vendor()), self.local.location()) {
            (Exposure::Host { address, .. }, _) if self.local.gpu().is_none() => {
                self.attach(peer, (address as usize).wrapping_add(self.range.start)).map(|()| None)
            }
            (Exposure::Gpu { address, .. }, Some(location)) => {
                let address = address.wrapping_add(self.range.start as u64);
                let (lane, remote, route) =
                    lanes.reach(Some(location), &peer.foreign(self.remote, address, len)?, now)?;
                queue_pieces(lane, self.local, offset, remote, self.direction, route);
                Ok(Some(lane))
            }
            _ => Err(Error::protocol("the peer asked for a copy that cannot be made")),
        }
    }

    /// The receiver asks afterwards whether the bytes that it has read were still on offer.
    #[inline(always)]
    fn attach(&self, peer: &Peer, mut address: usize) -> Result<()> {
        let (pid, offset, len) = (peer.pid()?, self.base + self.range.start, self.range.len());
        peer.link.shm().filter(|link| link.peer_guard.is_some()).ok_or(UNSEEN)?.verify_peer()?;
        if let Some(span) = self.local.contiguous() {
            return cma::copy(
                pid,
                self.direction,
                &[span.part(offset, len)],
                &[Remote { address, len }],
            );
        }
        let spans: Vec<Span> = self.local.spans(offset, len).collect();
        for group in spans.chunks(cma::MAX_SPANS) {
            let len = group.iter().map(|span| span.len()).sum();
            cma::copy(pid, self.direction, group, &[Remote { address, len }])?;
            address = address.wrapping_add(len);
        }
        Ok(())
    }
}
