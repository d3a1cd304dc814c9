//! Tagged sends and receives in the order of an application's GPU stream.
//!
//! A call only books a turn in the stream. A turn of the worker starts the ordinary operation when the stream has got there, and the
//! operation's end, good or bad, lets the stream go on.

use slotmap::SlotMap;

use super::event::{Completion, Op};
use super::io::Io;
use crate::error::{Error, Result};
use crate::gpu::{GpuStream, Turn, Unqueued};
use crate::ids::{EndpointId, OrderedId, Token};
use crate::memory::Buffer;

#[derive(Default)]
pub(crate) struct Ordered {
    pub(crate) calls: SlotMap<OrderedId, Booking>,
    /// The newest, until its turn has been put in its stream.
    pub(crate) unqueued: Option<(OrderedId, Unqueued)>,
}

pub(crate) struct Booking {
    pub(super) endpoint: EndpointId,
    token: Token,
    turn: Turn,
    /// Until the stream has got here.
    pub(super) call: Option<Call>,
    /// From then on.
    pub(super) running: Op,
}

pub(crate) struct Call {
    pub(crate) buffer: Buffer,
    pub(crate) tag: u64,
    /// Present for a receive.
    pub(crate) mask: Option<u64>,
}

impl Ordered {
    pub(crate) fn book(
        &mut self,
        io: &mut Io,
        stream: GpuStream,
        (endpoint, token): (EndpointId, Token),
        call: Call,
    ) -> Result<Op> {
        let (context, gpu) = (stream.context(call.buffer.location())?, &mut io.movers.gpu);
        call.buffer.gpu().map(|location| gpu.lanes.owning(location)).transpose()?;
        let booked = self.calls.try_insert_with_key(|id| {
            let turn = self.unqueued.insert((id, gpu.gates.book(context, stream, id)?)).1.turn;
            Ok(Booking { endpoint, token, turn, call: Some(call), running: Op::Other })
        });
        booked.map(Op::Ordered)
    }

    pub(crate) fn on_queued(&mut self, io: &mut Io, id: OrderedId, turn: Turn, result: Result<()>) {
        io.movers.gpu.gates.on_queued(turn);
        result.err().into_iter().for_each(|error| self.fail(io, id, error));
    }

    /// The next call that its stream has reached, from gate number `from` on. Its token's completion will end it.
    pub(super) fn next_reached(
        &mut self,
        io: &mut Io,
        from: &mut usize,
    ) -> Option<(OrderedId, Token, Result<Call>)> {
        let (id, reached) = io.movers.gpu.gates.next_reached(from)?;
        let booking = &mut self.calls[id];
        io.events.watch(booking.token, id);
        booking.call.take().map(|call| (id, booking.token, reached.and(Ok(call))))
    }

    /// The operation that a call has started, or else `op` itself.
    pub(crate) fn running_as(&self, op: Op) -> Op {
        let booking = if let Op::Ordered(id) = op { self.calls.get(id) } else { None };
        booking.filter(|booking| booking.call.is_none()).map_or(op, |booking| booking.running)
    }

    /// Forgets a call, and lets its stream pass it.
    pub(super) fn end(&mut self, io: &mut Io, id: OrderedId) -> Option<Token> {
        let Booking { token, turn, .. } = self.calls.remove(id)?;
        io.events.unwatch(token);
        if io.links.has_shared_queues() {
            io.movers.gpu.gates.order_remote_writes(turn);
        }
        io.movers.gpu.gates.pass(turn);
        Some(token)
    }

    pub(super) fn fail(&mut self, io: &mut Io, id: OrderedId, error: Error) {
        if let Some(token) = self.end(io, id) {
            io.events.complete(token, Completion::of(Err(error)));
        }
    }
}
