//! Copies inside this process: staging between a GPU and the host, and from one buffer to another.

use crate::error::Result;
use crate::gpu::{Lane, Lanes, Piece, Route, STAGING_BLOCK};
use crate::kinds::Direction;
use crate::memory::Buffer;
use crate::span::Span;
use crate::state::{Completion, Engine, Op, ReceiveId, SendId, Staged, Started, Token, Waiter};

impl Engine {
    /// Copies between buffers of any kinds, and truncates as a receive does.
    pub fn copy(&mut self, from: Buffer, to: Buffer, token: Token) -> Started {
        self.started(token, |engine| {
            let completion = Completion::received(0, from.len(), to.len());
            match copy_buffer(&mut engine.lanes, &to, 0, &from, from.len().min(to.len()))? {
                Some(lane) => {
                    lane.then(Waiter::Copied(token, Box::new((completion, [from, to]))), false)
                }
                None => engine.complete(token, completion),
            }
            Ok(Op::Other)
        })
    }

    /// Starts to bring part of a send's GPU buffer to the host.
    pub(super) fn download(&mut self, id: SendId, offset: usize, len: usize) -> Result<()> {
        let send = &mut self.sends[id];
        let Some(location) = send.buffer.gpu() else { return Ok(()) };
        send.buffer.check(offset, len)?;
        let lane = self.lanes.owning(location)?;
        let (chunk, route) = lane.stage(len, Route::Download)?;
        queue_pieces(lane, &send.buffer, offset, chunk.span(), Direction::Write, route);
        send.staged.push_back(Staged { offset, buffer: Buffer::staged(chunk), ready: false });
        send.life.holds += 1;
        lane.then(Waiter::Downloaded(id, offset), self.pace.in_progress);
        Ok(())
    }

    /// Starts to copy `bytes` into a receive's GPU buffer. They are not needed once this returns.
    pub(super) fn upload(&mut self, id: ReceiveId, mut offset: usize, bytes: &[u8]) -> Result<()> {
        let receive = &mut self.receives[id];
        let Some(location) = receive.buffer.gpu() else { return Ok(()) };
        let lane = self.lanes.owning(location)?;
        for bytes in bytes.chunks(STAGING_BLOCK) {
            let (chunk, route) = lane.stage(bytes.len(), Route::Upload)?;
            chunk.span().write(bytes);
            queue_pieces(lane, &receive.buffer, offset, chunk.span(), Direction::Read, route);
            offset += bytes.len();
            receive.life.holds += 1;
            lane.then(Waiter::Uploaded(id), self.pace.in_progress);
        }
        Ok(())
    }

    /// Acts on the GPU copies that have ended. True if any had.
    pub(crate) fn advance_copies(&mut self) -> bool {
        let mut copied = std::mem::take(&mut self.work.copied);
        self.lanes.poll(&mut copied);
        let any = !copied.is_empty();
        copied.drain(..).for_each(|(waiter, result)| self.on_copied(waiter, result));
        self.work.copied = copied;
        any
    }

    fn on_copied(&mut self, waiter: Waiter, result: Result<()>) {
        match waiter {
            Waiter::Downloaded(id, offset) => {
                match result {
                    Ok(()) => self.sends[id]
                        .staged
                        .iter_mut()
                        .filter(|at| at.offset == offset)
                        .for_each(|at| at.ready = true),
                    Err(error) => self.abort_send(id, error),
                }
                self.release_send(id, result);
            }
            Waiter::Uploaded(id) => self.release_receive(id, result),
            Waiter::Pulled(id, len) => {
                self.on_pulled(id, len, result);
                self.release_receive(id, Ok(()));
            }
            Waiter::Pushed(id, len) => {
                self.on_pushed(id, len, result);
                self.release_send(id, Ok(()));
            }
            Waiter::BouncedIn { send, lease, len } => self.on_bounced_in(send, lease, len, result),
            Waiter::BouncedOut { receive, lease } => self.on_bounced_out(receive, lease, result),
            Waiter::Looped(send, receive) => {
                self.release_send(send, result);
                self.release_receive(receive, result);
            }
            Waiter::Accessed { peer, token, buffer, .. } => {
                self.on_accessed(peer, token, (buffer.kind(), buffer.len()), result)
            }
            Waiter::Followed { peer, token, memory, len, .. } => {
                self.on_accessed(peer, token, (memory, len), result)
            }
            Waiter::Copied(token, copied) => {
                self.complete(token, Completion { result: result.and(copied.0.result), ..copied.0 })
            }
        }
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
        let other = other.part(done, own.len());
        done += own.len();
        let piece = if direction == Direction::Read {
            Piece::new(own, other)
        } else {
            Piece::new(other, own)
        };
        lane.copy(piece, route, allocation);
    }
}

/// Copies the first `len` bytes of `from` to `base` of `to`. Between host buffers it is done on return. Otherwise it
/// is queued on the lane returned, where the caller adds its waiter.
pub(super) fn copy_buffer<'a>(
    lanes: &'a mut Lanes<Waiter>,
    to: &Buffer,
    base: usize,
    from: &Buffer,
    len: usize,
) -> Result<Option<&'a mut Lane<Waiter>>> {
    to.check(base, len)?;
    from.check(0, len)?;
    let _entered = (to.enter()?, from.enter()?);
    if from.is_foreign_to(to) {
        return Err(crate::gpu::TWO_VENDORS);
    }
    let mut lane = to.gpu().or(from.gpu()).map(|location| lanes.owning(location)).transpose()?;
    let route = Route::between(to.gpu(), from.gpu().filter(|_| from.is_uniform()));
    let mut offset = base;
    for source in from.spans(0, len) {
        match &mut lane {
            Some(lane) => queue_pieces(lane, to, offset, source, Direction::Read, route),
            None => to.write(offset, source.bytes()),
        }
        offset += source.len();
    }
    Ok(lane)
}
