//! A worker's GPU state, and the copies that stay inside this process.

use std::sync::{Arc, Mutex};

use super::burst::Bursts;
use super::pair::Pair;
use crate::error::{Error, Result};
use crate::gpu::{
    Arena, Exports, Gates, Lane, Lanes, Location, OpenBatch, Piece, Ring, Route, STAGING_BLOCK,
    TWO_VENDORS,
};
use crate::ids::PerPeer;
use crate::kinds::{Atomic, Direction};
use crate::memory::{Buffer, Part};
use crate::mover::contract::Waiter;
use crate::os::lock;
use crate::span::Span;
use crate::transport::Links;

#[derive(Default)]
pub(crate) struct Gpu {
    /// First, so that copies have ended before their memory goes.
    pub(crate) lanes: Lanes<Waiter>,
    pub(crate) exports: Exports,
    pub(crate) ring: Ring,
    /// Of the offers that it has stood in for.
    pub(super) bursts: Bursts,
    pub(crate) arena: Arena,
    /// The application's streams that wait for operations.
    pub(crate) gates: Gates,
    pub(crate) pairs: PerPeer<Pair>,
}

impl Gpu {
    /// Starts to bring part of a GPU buffer to the host, into the buffer returned.
    pub(crate) fn download(
        &mut self,
        links: &Links,
        part: Part<'_>,
        waiter: impl FnOnce() -> Waiter,
    ) -> Result<Buffer> {
        let Part { buffer, offset, len } = part;
        let (chunk, mut batch) = self.lane_of(part)?.stage(len, staged(buffer, Route::Download))?;
        queue_pieces(
            &mut batch,
            (buffer, offset),
            chunk.span,
            Direction::Write,
            buffer.allocation(),
        )?;
        batch.then(waiter(), links.pace.in_progress);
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
            let (chunk, mut batch) = lane.stage(bytes.len(), staged(buffer, Route::Upload))?;
            chunk.span.write(bytes);
            queue_pieces(
                &mut batch,
                (buffer, offset),
                chunk.span,
                Direction::Read,
                buffer.allocation(),
            )?;
            offset += bytes.len();
            batch.then(waiter(), links.pace.in_progress);
        }
        Ok(())
    }

    fn lane_of(&mut self, part: Part<'_>) -> Result<&mut Lane<Waiter>> {
        part.buffer.check(part.offset, part.len)?;
        let location = part.buffer.gpu();
        self.lanes.owning(location.ok_or(Error::protocol("the peer took host memory for a GPU's"))?)
    }

    /// Fills `to` from the start of `from`. Between host buffers it is done on return. Otherwise it is in the batch
    /// returned, where the caller adds its waiter.
    pub(crate) fn copy_here(
        &mut self,
        to: Part<'_>,
        from: &Buffer,
    ) -> Result<Option<OpenBatch<'_, Waiter>>> {
        let Part { buffer: to, mut offset, len } = to;
        to.check(offset, len).and(from.check(0, len))?;
        let _entered = (to.enter()?, from.enter()?);
        if from.is_foreign_to(to) {
            return Err(TWO_VENDORS);
        }
        let lane = to.gpu().or(from.gpu()).map(|at| self.lanes.owning(at)).transpose()?;
        let [into, out_of] = [to, from].map(|buffer| buffer.gpu().filter(|_| buffer.is_uniform()));
        let mut batch = lane.map(|lane| lane.batch(Route::between(into, out_of)));
        if let Some(batch) = &mut batch {
            hold(batch, to).and_then(|()| hold(batch, from))?;
        }
        for source in from.spans(0, len) {
            match &mut batch {
                Some(batch) => add_pieces(batch, (to, offset), source, Direction::Read, None),
                None => to.write(offset, source.bytes()),
            }
            offset += source.len();
        }
        Ok(batch)
    }

    /// An atomic on GPU memory is a read and a write by the process that owns it, for every initiator alike.
    pub(crate) fn update(&mut self, at: &Location, word: Span, atomic: Atomic) -> Result<u64> {
        /// Keeps this process's workers from interleaving them.
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = lock(&ALONE);
        let (lane, mut old) = (self.lanes.owning(at)?, [0; 8]);
        // Puts that arrived earlier must have landed, for batches have no order.
        lane.finish();
        let read = lane.copy_now(word.len(), Route::Download, |chunk| Piece::new(chunk, word))?;
        old[..word.len()].copy_from_slice(read.span.bytes());
        let new = atomic.apply(u64::from_le_bytes(old)).to_le_bytes();
        // Writing the old value back could undo what a kernel or a put has written since.
        if new[..word.len()] != old[..word.len()] {
            lane.copy_now(word.len(), Route::Upload, |chunk| {
                chunk.write(&new[..word.len()]);
                Piece::new(word, chunk)
            })?;
        }
        Ok(u64::from_le_bytes(old))
    }
}

fn staged(buffer: &Buffer, route: Route) -> Route {
    if buffer.is_uniform() { route } else { Route::Any }
}

/// Queues copies between `other` and as many bytes of a buffer from an offset on. `Read` fills the buffer. Copies are joined
/// where they touch if the buffer's `allocation` is given. Nothing is queued if this fails.
pub(super) fn queue_pieces(
    batch: &mut OpenBatch<Waiter>,
    own: (&Buffer, usize),
    other: Span,
    direction: Direction,
    allocation: Option<u64>,
) -> Result<()> {
    hold(batch, own.0).map(|()| add_pieces(batch, own, other, direction, allocation))
}

/// Keeps registered memory from being released under the batch.
fn hold(batch: &mut OpenBatch<Waiter>, buffer: &Buffer) -> Result<()> {
    let held = buffer.region().map(|region| region.hold()).transpose()?;
    held.flatten().into_iter().for_each(|held| batch.keep(Arc::new(held)));
    Ok(())
}

fn add_pieces(
    batch: &mut OpenBatch<Waiter>,
    (buffer, offset): (&Buffer, usize),
    other: Span,
    direction: Direction,
    allocation: Option<u64>,
) {
    let (mut done, allocation) = (0, allocation.filter(|_| batch.route() != Route::Any));
    for own in buffer.spans(offset, other.len()) {
        batch.copy(piece(own, other.part(done, own.len()), direction), allocation);
        done += own.len();
    }
}

#[inline]
pub(super) fn piece(own: Span, other: Span, direction: Direction) -> Piece {
    if direction == Direction::Read { Piece::new(own, other) } else { Piece::new(other, own) }
}
