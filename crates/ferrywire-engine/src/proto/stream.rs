//! Byte streams between paired endpoints.
//!
//! Each send is one message, and waits in the store like any other. A message that fits the oldest receive whole lands
//! straight in it. One that does not is first brought here, and then handed out in parts. So is one that no
//! receive asks for, since both ends of a stream may write before they read.

use std::collections::VecDeque;

use super::event::{Completion, Op};
use super::io::{Io, Notify, Step};
use super::receiver::{Arrival, Receive, Receiver, Sink};
use super::store::{Body, Held};
use crate::error::{Error, Result};
use crate::ids::{EndpointId, MessageId, PeerId, Records, Token};
use crate::memory::Buffer;
use crate::report;

#[derive(Default)]
pub(crate) struct Streams {
    pub(crate) streams: Records<EndpointId, Box<Stream>>,
    /// Endpoints on which data has come with no receive posted.
    readable: VecDeque<EndpointId>,
    /// Endpoints whose streams have offers.
    pub(crate) offering: Vec<EndpointId>,
}

/// The receiving side of an endpoint's byte stream.
#[derive(Default)]
pub(crate) struct Stream {
    pub(crate) arrivals: VecDeque<MessageId>,
    /// Bytes already handed out of the oldest arrival.
    taken: usize,
    receives: VecDeque<StreamReceive>,
    next_serial: u32,
    /// The arrivals that came as offers, though some may have been taken since.
    offers: VecDeque<MessageId>,
    /// Why no more will arrive.
    pub(super) ended: Option<Error>,
    /// Whether the endpoint is the application's, and whether it is listed as readable.
    pub(super) is_open: bool,
    announced: bool,
}

struct StreamReceive {
    /// Absent while bytes are landing in it.
    buffer: Option<Buffer>,
    filled: usize,
    /// It may complete at any multiple of this.
    unit: usize,
    serial: u32,
    token: Token,
}

impl Stream {
    pub(crate) fn is_awaited(&self) -> bool {
        !self.receives.is_empty()
    }

    pub(super) fn receives(&self) -> usize {
        self.receives.len()
    }

    pub(super) fn has_receive(&self, serial: u32) -> bool {
        self.receives.iter().any(|receive| receive.serial == serial)
    }
}

impl Streams {
    /// Posts a receive that may complete at any positive multiple of `unit` bytes.
    pub(crate) fn post(
        &mut self,
        io: &mut Io,
        id: EndpointId,
        (buffer, unit): (Buffer, usize),
        token: Token,
    ) -> Op {
        let stream = &mut self.streams[id];
        let (buffer, serial) = (Some(buffer), stream.next_serial);
        stream.next_serial = serial.wrapping_add(1);
        stream.receives.push_back(StreamReceive {
            buffer,
            filled: 0,
            unit: unit.max(1),
            serial,
            token,
        });
        io.steps.push_back(Step::Stream(id));
        Op::StreamReceive(id, serial)
    }

    /// True if the receive had got nothing yet, and is gone.
    pub(super) fn cancel(&mut self, id: EndpointId, serial: u32) -> bool {
        let is_untouched =
            |at: &StreamReceive| at.serial == serial && at.filled == 0 && at.buffer.is_some();
        let found = self.streams[id].receives.iter().position(is_untouched);
        found.and_then(|at| self.streams[id].receives.remove(at)).is_some()
    }

    /// The next bytes that have arrived, if any.
    pub(crate) fn take(
        &mut self,
        io: &mut Io,
        receiver: &mut Receiver,
        id: EndpointId,
    ) -> Result<Option<Vec<u8>>> {
        let stream = &mut self.streams[id];
        let Some(&message) = stream.arrivals.front() else {
            return stream.ended.map_or(Ok(None), Err);
        };
        match receiver.store.get_mut(message).filter(|_| !stream.is_awaited()) {
            Some(Held { body: Body::Offer(_), .. }) => receiver.fetch(io, id, message),
            Some(Held { body: Body::Lost(error), .. }) => return Err(*error),
            Some(held) if held.whole().is_some() => {
                stream.arrivals.pop_front();
                if let Some(Held { body: Body::Eager(mut bytes), .. }) =
                    receiver.take_held(io, message)
                {
                    bytes.drain(..std::mem::take(&mut stream.taken));
                    return Ok(Some(bytes));
                }
            }
            _ => {}
        }
        Ok(None)
    }

    pub(crate) fn next_readable(&mut self) -> Option<EndpointId> {
        std::iter::from_fn(|| self.readable.pop_front()).find(|&id| {
            self.streams[id].announced = false;
            !self.streams[id].arrivals.is_empty()
        })
    }

    pub(super) fn route(
        &mut self,
        io: &mut Io,
        receiver: &mut Receiver,
        arrival: &Arrival,
        id: EndpointId,
    ) -> Sink {
        let stream = &mut self.streams[id];
        if stream.ended.is_some() {
            // Closed, or broken by a message that was lost. These bytes would take that one's place.
            return arrival.turn_away(io, Ok(()));
        }
        let message = receiver.hold(arrival, None);
        stream.arrivals.push_back(message);
        if arrival.source.is_some() {
            self.offering.extend(stream.offers.is_empty().then_some(id));
            stream.offers.push_back(message);
        }
        // The first bytes are in by then, and the rest can land in place.
        io.steps.push_back(Step::Stream(id));
        Sink::Held(message, Some(id))
    }

    /// Gives what has arrived to the receives that wait.
    pub(super) fn advance(&mut self, io: &mut Io, receiver: &mut Receiver, id: EndpointId) {
        let Some(stream) = self.streams.get_mut(id) else { return };
        while let Some(receive) = stream.receives.front_mut() {
            let Some(room) = receive.buffer.as_ref().map(|at| at.len() - receive.filled) else {
                return;
            };
            let next = (stream.arrivals.front())
                .and_then(|&message| Some((message, &*receiver.store.get_mut(message)?)))
                .filter(|(_, held)| !matches!(held.body, Body::Fetching));
            let more_is_here = next.is_some_and(|(_, held)| held.whole().is_some());
            let could_end = receive.filled != 0 && receive.filled.is_multiple_of(receive.unit);
            let result = match (next, stream.ended) {
                _ if room == 0 || (could_end && !more_is_here) => Ok(()),
                (Some((_, &Held { body: Body::Lost(error), .. })), _) => Err(error),
                (Some((message, held)), _) if more_is_here || held.len <= room => {
                    let Some(buffer) = receive.buffer.take() else { return };
                    let receive = Receive::new(buffer, receive.filled, Notify::Stream(id));
                    return stream.fill(io, receiver, message, (receive, room));
                }
                (Some((message, Held { body: Body::Offer(_), .. })), _) => {
                    return receiver.fetch(io, id, message);
                }
                (None, Some(error)) if stream.arrivals.is_empty() => Err(error),
                _ => return,
            };
            io.events.complete(receive.token, Completion { result, tag: 0, len: receive.filled });
            stream.receives.pop_front();
        }
        if stream.is_open
            && !stream.arrivals.is_empty()
            && !std::mem::replace(&mut stream.announced, true)
        {
            self.readable.push_back(id);
        }
    }

    pub(super) fn on_filled(
        &mut self,
        io: &mut Io,
        receiver: &mut Receiver,
        id: EndpointId,
        (buffer, landed): (Buffer, Result<usize>),
    ) {
        let stream = &mut self.streams[id];
        let Some(receive) = stream.receives.front_mut() else { return };
        (receive.buffer, receive.filled) = (Some(buffer), receive.filled + landed.unwrap_or(0));
        if let Err(error) = landed {
            // Bytes are missing, so nothing after them may be handed out.
            stream.ended = Some(error);
            self.drop_data(io, receiver, id);
        }
        self.advance(io, receiver, id);
    }

    /// Fetches the offers that no receive waits for, as far as the store has room. This is for a worker with nothing
    /// else to do: an application that reads in a loop is about to post a receive, and that spares a copy.
    pub(crate) fn fetch_unwanted(&mut self, io: &mut Io, receiver: &mut Receiver) {
        let is_idle = io.events.queue.is_empty();
        self.offering.retain(|&id| {
            let Some(stream) = self.streams.get_mut(id) else { return false };
            while let Some(&message) = stream.offers.front() {
                if let Some(&mut Held { body: Body::Offer(_), len, .. }) =
                    receiver.store.get_mut(message)
                {
                    if !is_idle || stream.is_awaited() {
                        return true;
                    }
                    if !receiver.store.has_room_for(len) {
                        report::warn_full(io.links.context.max_unexpected);
                        return true;
                    }
                    receiver.fetch(io, id, message);
                }
                stream.offers.pop_front();
            }
            false
        });
    }

    pub(super) fn drop_data(&mut self, io: &mut Io, receiver: &mut Receiver, id: EndpointId) {
        let Some(stream) = self.streams.get_mut(id) else { return };
        stream.taken = 0;
        stream.arrivals.drain(..).for_each(|message| receiver.discard(io, message));
    }

    /// Forgets the stream of an endpoint that is gone.
    pub(super) fn remove(&mut self, id: EndpointId) {
        if self.streams.take(id).announced {
            self.readable.retain(|&other| other != id);
        }
    }
}

impl Stream {
    /// Lands as much of the oldest arrival as a receive has room for.
    fn fill(
        &mut self,
        io: &mut Io,
        receiver: &mut Receiver,
        message: MessageId,
        (receive, room): (Receive, usize),
    ) {
        let Some(held) = receiver.store.get_mut(message) else { return };
        if self.taken == 0 && held.len <= room {
            self.arrivals.pop_front();
            return receiver.receive_held(io, message, receive).unwrap_or_default();
        }
        let Body::Eager(bytes) = &mut held.body else { return };
        let (bytes, start, len) =
            (std::mem::take(bytes), self.taken, room.min(held.len - self.taken));
        self.taken = (start + len) % held.len;
        let id = receiver.begin(
            io,
            receive,
            &Arrival { peer: PeerId::default(), len, send: 0, source: None },
        );
        receiver.land(io, id, &bytes[start..start + len]);
        match receiver.store.get_mut(message) {
            Some(held) if self.taken != 0 => held.body = Body::Eager(bytes),
            _ => {
                self.arrivals.pop_front();
                receiver.take_held(io, message);
                receiver.store.recycle(bytes);
            }
        }
    }
}
