//! A worker's GPU state, and the copies that stay inside this process.

use std::sync::Mutex;
use std::time::Instant;

use crate::error::{Error, Result};
use crate::gpu::{
    BouncePool, Exports, Gates, GpuContext, Lane, Lanes, Location, Piece, Route, STAGING_BLOCK,
    TWO_VENDORS,
};
use crate::ids::{PeerId, PerPeer};
use crate::kinds::{Atomic, Direction};
use crate::memory::{Buffer, HeldAllocation, Part, RemoteKey};
use crate::mover::contract::Waiter;
use crate::os::clock::Millis;
use crate::os::lock;
use crate::span::Span;
use crate::transport::Links;

#[derive(Default)]
pub(crate) struct Gpu {
    /// First, so that copies have ended before their memory goes.
    pub(crate) lanes: Lanes<Waiter>,
    pub(crate) exports: Exports,
    pub(crate) bounce: BouncePool,
    /// The application's streams that wait for operations.
    pub(crate) gates: Gates,
    pub(crate) pairs: PerPeer<Pair>,
    /// Ends at any other operation, and at progress.
    pub(crate) run: Option<Box<Run>>,
}

/// What is known of the GPUs of this worker and one peer.
#[derive(Default)]
pub(crate) struct Pair {
    /// They have been seen to be of different vendors.
    pub(crate) is_foreign: bool,
    /// When we last offered the peer a GPU buffer.
    pub(crate) offered_at: Millis,
    /// When we take over the copies that were left to the peer.
    pub(super) takeover_at: Option<Instant>,
}

/// A run of puts or gets between one GPU allocation and one registration, as a transfer of many pieces posts them.
///
/// The first is an ordinary access. It stays pending until the next progress, so until then its allocation is not freed
/// and the peer's stays mapped, and those that follow need ask the driver nothing (gpu_scatter_4k).
pub(crate) struct Run {
    pub(super) peer: PeerId,
    pub(super) key: RemoteKey,
    pub(crate) local: HeldAllocation,
    /// The key's memory, as the lane of `context` has mapped it.
    pub(super) remote: Span,
    pub(super) context: GpuContext,
    pub(super) route: Route,
}

impl Gpu {
    /// Starts to bring part of a GPU buffer to the host, into the buffer returned.
    pub(crate) fn download(
        &mut self,
        links: &Links,
        part: Part<'_>,
        waiter: impl FnOnce() -> Waiter,
    ) -> Result<Buffer> {
        let lane = self.lane_of(part)?;
        let (chunk, route) = lane.stage(part.len, Route::Download)?;
        queue_pieces(lane, part.buffer, part.offset, chunk.span, Direction::Write, route);
        lane.then(waiter(), links.pace.in_progress);
        Ok(Buffer::staged(chunk))
    }

    /// Starts to copy `bytes` to `offset` of a GPU buffer. They are not needed once this returns.
    pub(crate) fn upload(
        &mut self,
        links: &Links,
        (buffer, mut offset): (&Buffer, usize),
        bytes: &[u8],
        mut waiter: impl FnMut() -> Waiter,
    ) -> Result<()> {
        let lane = self.lane_of(buffer.part(offset, bytes.len()))?;
        for bytes in bytes.chunks(STAGING_BLOCK) {
            let (chunk, route) = lane.stage(bytes.len(), Route::Upload)?;
            chunk.span.write(bytes);
            queue_pieces(lane, buffer, offset, chunk.span, Direction::Read, route);
            offset += bytes.len();
            lane.then(waiter(), links.pace.in_progress);
        }
        Ok(())
    }

    /// Starts to copy as much of `part` as it takes into a device buffer that `peer` can map, and answers how much.
    /// `waiter` is given that buffer's slot too. `None` means to wait for one that the peer will return.
    pub(crate) fn bounce_in(
        &mut self,
        links: &Links,
        peer: PeerId,
        part: Part<'_>,
        waiter: impl FnOnce((u32, usize)) -> Waiter,
    ) -> Result<Option<usize>> {
        let context = *self.lane_of(part)?.context();
        let lent = self.bounce.lend(&context, part.len, peer, &mut self.exports)?;
        Ok(lent.zip(self.lanes.in_context(&context)).map(|((slot, span), lane)| {
            queue_pieces(lane, part.buffer, part.offset, span, Direction::Write, Route::Device);
            lane.then(waiter((slot, span.len())), links.pace.in_progress);
            span.len()
        }))
    }

    fn lane_of(&mut self, part: Part<'_>) -> Result<&mut Lane<Waiter>> {
        part.buffer.check(part.offset, part.len)?;
        let location = part.buffer.gpu();
        self.lanes.owning(location.ok_or(Error::protocol("the peer took host memory for a GPU's"))?)
    }

    /// Fills `to` from the start of `from`. Between host buffers it is done on return. Otherwise it is queued on the lane
    /// returned, where the caller adds its waiter.
    pub(crate) fn copy_here(
        &mut self,
        to: Part<'_>,
        from: &Buffer,
    ) -> Result<Option<&mut Lane<Waiter>>> {
        let Part { buffer: to, mut offset, len } = to;
        to.check(offset, len).and(from.check(0, len))?;
        let _entered = (to.enter()?, from.enter()?);
        if from.is_foreign_to(to) {
            return Err(TWO_VENDORS);
        }
        let mut lane = to.gpu().or(from.gpu()).map(|at| self.lanes.owning(at)).transpose()?;
        let route = Route::between(to.gpu(), from.gpu().filter(|_| from.is_uniform()));
        for source in from.spans(0, len) {
            match &mut lane {
                Some(lane) => queue_pieces(lane, to, offset, source, Direction::Read, route),
                None => to.write(offset, source.bytes()),
            }
            offset += source.len();
        }
        Ok(lane)
    }

    /// An atomic on GPU memory is a read and a write by the process that owns it, for every initiator alike.
    pub(crate) fn update(&mut self, at: &Location, word: Span, atomic: Atomic) -> Result<u64> {
        /// Keeps this process's workers from interleaving them.
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = lock(&ALONE);
        let lane = self.lanes.owning(at)?;
        // Puts that arrived earlier must not share a batch with this, for a batch has no order.
        lane.finish()?;
        let (chunk, route) = lane.stage(word.len(), Route::Download)?;
        lane.copy(Piece::new(chunk.span, word), route, None);
        lane.finish()?;
        let mut old = [0; 8];
        old[..word.len()].copy_from_slice(chunk.span.bytes());
        let old = u64::from_le_bytes(old);
        let (chunk, route) = lane.stage(word.len(), Route::Upload)?;
        chunk.span.write(&atomic.apply(old).to_le_bytes()[..word.len()]);
        lane.copy(Piece::new(word, chunk.span), route, None);
        lane.finish().map(|()| old)
    }
}

/// Queues copies between `other` and as many bytes of `buffer` from `offset` on. `Read` fills the buffer.
pub(super) fn queue_pieces(
    lane: &mut Lane<Waiter>,
    buffer: &Buffer,
    offset: usize,
    other: Span,
    direction: Direction,
    route: Route,
) {
    let route = if buffer.is_uniform() && buffer.gpu().is_some() { route } else { Route::Any };
    let allocation = buffer.allocation().filter(|_| route != Route::Device);
    let mut done = 0;
    for own in buffer.spans(offset, other.len()) {
        lane.copy(piece(own, other.part(done, own.len()), direction), route, allocation);
        done += own.len();
    }
}

#[inline]
pub(super) fn piece(own: Span, other: Span, direction: Direction) -> Piece {
    if direction == Direction::Read { Piece::new(own, other) } else { Piece::new(other, own) }
}
