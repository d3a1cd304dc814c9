//! Byte streams between paired endpoints.
//!
//! Each send is one message, and waits in the store like any other. A message that fits the oldest receive whole lands
//! straight in it. One that does not is first brought here, and then handed out in parts. So is one that no
//! receive asks for, since both ends of a stream may write before they read.

use super::receive::Arrival;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Buffer;
use crate::report;
use crate::state::{
    Body, Completion, Endpoint, EndpointId, Engine, Held, MessageId, Notify, Op, Owner, PeerId,
    Receive, Send, Sink, Started, StreamReceive, Token,
};
use crate::wire::Envelope;

impl Engine {
    /// Appends `buffer` to the endpoint's stream.
    pub fn send_stream(&mut self, endpoint: EndpointId, buffer: Buffer, token: Token) -> Started {
        let addressed = self.peer_of(endpoint).map(|peer| {
            (peer, Envelope::Stream { ordinal: self.endpoints[endpoint].counterpart() })
        });
        if addressed.is_ok_and(|(peer, envelope)| {
            buffer.is_empty() || self.send_inline(peer, envelope, &buffer)
        }) {
            return Started::OK;
        }
        self.started(token, |engine| {
            let (peer, envelope) = addressed?;
            engine.start_send(Send::new(
                peer,
                Some(endpoint),
                envelope,
                buffer,
                Notify::Application(token),
            ))
        })
    }

    /// Completes when `buffer` is full or, unless `wait_all`, as soon as it holds a positive multiple of `unit` bytes.
    pub fn receive_stream(
        &mut self,
        endpoint: EndpointId,
        buffer: Buffer,
        unit: usize,
        wait_all: bool,
        token: Token,
    ) -> Started {
        self.started(token, |engine| {
            let stream = &mut engine.endpoints.get_mut(endpoint).ok_or(Error::CLOSED)?.stream;
            let (serial, unit) =
                (stream.next_serial, if wait_all { buffer.len() } else { unit }.max(1));
            stream.next_serial = serial.wrapping_add(1);
            stream.receives.push_back(StreamReceive {
                buffer: Some(buffer),
                filled: 0,
                unit,
                serial,
                token,
            });
            engine.advance_stream(endpoint);
            Ok(Op::StreamReceive(endpoint, serial))
        })
    }

    /// The next bytes that have arrived, if any.
    pub fn take_stream_data(&mut self, endpoint: EndpointId) -> Result<Option<Vec<u8>>> {
        let stream = &mut self.endpoints.get_mut(endpoint).ok_or(Error::CLOSED)?.stream;
        let Some(&message) = stream.arrivals.front() else {
            return stream.ended.map_or(Ok(None), Err);
        };
        if !stream.receives.is_empty() {
            return Ok(None);
        }
        match self.store.get_mut(message) {
            Some(Held { body: Body::Offer(_), .. }) => {
                self.fetch(endpoint, message);
                Ok(None)
            }
            Some(Held { body: Body::Lost(error), .. }) => Err(*error),
            Some(held) if held.whole().is_none() => Ok(None),
            _ => {
                stream.arrivals.pop_front();
                let taken = std::mem::take(&mut stream.taken);
                let Some(Held { body: Body::Eager(mut bytes), .. }) = self.take_held(message)
                else {
                    return Ok(None);
                };
                bytes.drain(..taken);
                Ok(Some(bytes))
            }
        }
    }

    /// An endpoint on which stream data has come with no receive posted. Each arrival names it at most once.
    pub fn next_readable_stream(&mut self) -> Option<EndpointId> {
        loop {
            let id = self.readable_streams.pop_front()?;
            let Some(endpoint) = self.endpoints.get_mut(id) else { continue };
            endpoint.stream.announced = false;
            if !endpoint.stream.arrivals.is_empty() {
                return Some(id);
            }
        }
    }

    pub(super) fn cancel_stream_receive(
        &mut self,
        endpoint: EndpointId,
        serial: u32,
    ) -> Option<Completion> {
        let receives = &mut self.endpoints.get_mut(endpoint)?.stream.receives;
        let at = receives.iter().position(|receive| {
            receive.serial == serial && receive.filled == 0 && receive.buffer.is_some()
        })?;
        receives.remove(at).map(|_| Completion::of(Err(Error::CANCELED)))
    }

    pub(super) fn route_stream(&mut self, arrival: &Arrival, ordinal: u32) -> Result<Sink> {
        let peer = &self.peers[arrival.peer];
        // An active message can have made a reply endpoint in the place of one that was closed.
        let is_closed = peer.ordinals.is_taken(ordinal)
            && (peer.endpoints.get(&ordinal))
                .is_none_or(|&id| self.endpoints[id].owner == Owner::Engine);
        if arrival.len == 0 || peer.failure == Some(Error::MISPAIRED) || is_closed {
            return Ok(self.turn_away(arrival, Ok(())));
        }
        let endpoint = self.counterpart(arrival.peer, ordinal)?;
        if self.endpoints[endpoint].stream.ended.is_some() {
            // Closed, or broken by a message that was lost. These bytes would take that one's place.
            return Ok(self.turn_away(arrival, Ok(())));
        }
        let message = self.hold(arrival, 0);
        let stream = &mut self.endpoints[endpoint].stream;
        stream.arrivals.push_back(message);
        if arrival.source.is_some() {
            if stream.offers.is_empty() {
                self.work.offering_streams.push(endpoint);
            }
            stream.offers.push_back(message);
            self.advance_stream(endpoint);
        } else {
            // Once its first bytes are in, so that the rest can land in place.
            self.work.streams.push(endpoint);
        }
        Ok(Sink::Held(message, Some(endpoint)))
    }

    /// Gives what has arrived to the receives that wait.
    pub(crate) fn advance_stream(&mut self, endpoint: EndpointId) {
        while let Some(Endpoint { stream, owner, .. }) = self.endpoints.get_mut(endpoint) {
            let Some(receive) = stream.receives.front_mut() else {
                let is_readable = *owner == Owner::Application && !stream.arrivals.is_empty();
                if is_readable && !std::mem::replace(&mut stream.announced, true) {
                    self.readable_streams.push_back(endpoint);
                }
                return;
            };
            let Some(room) = receive.buffer.as_ref().map(|buffer| buffer.len() - receive.filled)
            else {
                return;
            };
            let next = stream
                .arrivals
                .front()
                .and_then(|&id| Some((id, &*self.store.get_mut(id)?)))
                .filter(|(_, held)| !matches!(held.body, Body::Fetching));
            let more_is_here = next.is_some_and(|(_, held)| held.whole().is_some());
            let could_end = receive.filled != 0 && receive.filled.is_multiple_of(receive.unit);
            let result = match next {
                _ if room == 0 || (could_end && !more_is_here) => Ok(()),
                Some((_, &Held { body: Body::Lost(error), .. })) => Err(error),
                Some((message, held)) if more_is_here || held.len <= room => {
                    let base = receive.filled;
                    let Some(buffer) = receive.buffer.take() else { return };
                    self.fill(
                        endpoint,
                        message,
                        Receive { base, ..Receive::new(buffer, Notify::Stream(endpoint)) },
                    );
                    continue;
                }
                Some((message, Held { body: Body::Offer(_), .. })) => {
                    self.fetch(endpoint, message);
                    continue;
                }
                None if stream.arrivals.is_empty() && stream.ended.is_some() => {
                    stream.ended.map_or(Ok(()), Err)
                }
                _ => return,
            };
            self.finish_stream_receive(endpoint, result);
        }
    }

    fn finish_stream_receive(&mut self, endpoint: EndpointId, result: Result<()>) {
        if let Some(receive) = self.endpoints[endpoint].stream.receives.pop_front() {
            self.complete(receive.token, Completion { result, tag: 0, len: receive.filled });
        }
    }

    /// Lands as much of the oldest arrival as `receive` has room for.
    fn fill(&mut self, endpoint: EndpointId, message: MessageId, mut receive: Receive) {
        let stream = &mut self.endpoints[endpoint].stream;
        let Some(held) = self.store.get_mut(message) else { return };
        let (start, room) = (stream.taken, receive.buffer.len() - receive.base);
        if start == 0 && held.len <= room {
            stream.arrivals.pop_front();
            let _ = self.receive_held(message, receive);
            return;
        }
        let Body::Eager(bytes) = &mut held.body else { return };
        let (bytes, len) = (std::mem::take(bytes), room.min(held.len - start));
        stream.taken = (start + len) % held.len;
        let used_up = stream.arrivals.pop_front_if(|_| start + len == bytes.len()).is_some();
        receive.meet(PeerId::default(), len, 0);
        let id = self.receives.insert(receive);
        self.land(id, &bytes[start..start + len]);
        match self.store.get_mut(message) {
            Some(held) if !used_up => held.body = Body::Eager(bytes),
            _ => {
                self.take_held(message);
                self.store.recycle(bytes);
            }
        }
    }

    /// Fetches the offers that no receive waits for, as far as the store has room. This is for a worker with nothing
    /// else to do: an application that reads in a loop is about to post a receive, and that spares a copy.
    pub(crate) fn fetch_unwanted(&mut self) {
        let mut offering = std::mem::take(&mut self.work.offering_streams);
        let is_idle = !self.has_events();
        offering.retain(|&endpoint| {
            while let Some(Endpoint { stream, .. }) = self.endpoints.get_mut(endpoint)
                && let Some(&message) = stream.offers.front()
            {
                if let Some(&mut Held { body: Body::Offer(_), len, .. }) =
                    self.store.get_mut(message)
                {
                    if !(is_idle && stream.receives.is_empty()) {
                        return true;
                    }
                    if !self.store.has_room_for(len) {
                        report::warn_full(self.context.max_unexpected);
                        return true;
                    }
                    self.fetch(endpoint, message);
                }
                self.endpoints[endpoint].stream.offers.pop_front();
            }
            false
        });
        self.work.offering_streams = offering;
    }

    /// Brings an offered payload into the store.
    fn fetch(&mut self, endpoint: EndpointId, message: MessageId) {
        let Some(held) = self.store.get_mut(message) else { return };
        let Body::Offer(source) = std::mem::replace(&mut held.body, Body::Fetching) else {
            return;
        };
        let (peer, len, send) = (held.peer, held.len, std::mem::take(&mut held.send));
        self.peers.get_mut(peer).into_iter().for_each(|peer| _ = peer.unanswered.remove(&send));
        // Tried first, because a zeroed vector can only abort.
        let fits = Vec::<u8>::new().try_reserve_exact(len).is_ok();
        let buffer = Buffer::owned(if fits { vec![0; len] } else { Vec::new() });
        let mut receive = Receive::new(buffer, Notify::Fetched(endpoint, message));
        receive.meet(peer, len, send);
        let id = self.receives.insert(receive);
        if fits {
            self.store.charge(message, len);
            self.begin_transfer(id, *source);
        } else {
            self.end_receive(
                id,
                Err(Error::new(ErrorKind::Exhausted, "no memory for the stream's next message")),
            );
        }
    }

    pub(super) fn stream_fetched(
        &mut self,
        endpoint: EndpointId,
        message: MessageId,
        bytes: Result<Vec<u8>>,
    ) {
        if let Some(held) = self.store.get_mut(message) {
            held.body = bytes.map_or_else(Body::Lost, Body::Eager);
            self.work.streams.push(endpoint);
        }
    }

    /// The oldest receive has its buffer back, with `landed` more bytes in it.
    pub(super) fn stream_landed(
        &mut self,
        endpoint: EndpointId,
        buffer: Buffer,
        landed: Result<usize>,
    ) {
        let stream = &mut self.endpoints[endpoint].stream;
        let Some(receive) = stream.receives.front_mut() else { return };
        receive.buffer = Some(buffer);
        match landed {
            Ok(len) => receive.filled += len,
            Err(error) => {
                // Bytes are missing, so nothing after them may be handed out.
                stream.ended = Some(error);
                self.drop_stream_data(endpoint);
            }
        }
        // Not at once: this may run inside `advance_stream`, which would then recurse for every waiting message.
        self.work.streams.push(endpoint);
    }

    pub(crate) fn drop_stream_data(&mut self, endpoint: EndpointId) {
        let stream = &mut self.endpoints[endpoint].stream;
        stream.taken = 0;
        std::mem::take(&mut stream.arrivals)
            .into_iter()
            .for_each(|message| self.discard_message(message));
    }
}
