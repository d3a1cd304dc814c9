//! Finds each arriving message its place, and lands eager payloads there.

use super::credit::MAX_EAGER;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Buffer;
use crate::state::{
    Body, Completion, Engine, Held, Id, Inbound, MessageId, Notify, Op, PeerId, Receive, ReceiveId,
    Sink, Started, Token,
};
use crate::wire::frame::Frame;
use crate::wire::{Envelope, Exposure};

const OVERRUN: Error = Error::protocol("the peer sent more bytes than it announced");
const NO_MEMORY: Error =
    Error::new(ErrorKind::Exhausted, "no memory for a message that has arrived");

/// A message's header, less its envelope.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) peer: PeerId,
    pub(super) len: usize,
    /// The peer's name for a send that awaits `Done`, or 0.
    pub(super) send: u64,
    /// Present for an offer.
    pub(super) source: Option<Exposure>,
}

impl Engine {
    /// Receives a claimed message, or an active message's rendezvous payload.
    pub fn receive_message(&mut self, message: MessageId, buffer: Buffer, token: Token) -> Started {
        // The common case needs no operation.
        if let Some((tag, span)) =
            self.store.get_mut(message).map(|held| held.tag).zip(buffer.simple())
            && let Some(len) = self.take_whole(message, span)
        {
            return Started::Done(Completion { result: Ok(()), tag, len });
        }
        self.started(token, |engine| {
            engine
                .receive_held(message, Receive::new(buffer, Notify::Application(token)))
                .map(|()| Op::Other)
        })
    }

    /// Throws a claimed message away. Its sender completes with success.
    pub fn discard_message(&mut self, message: MessageId) {
        let _ = self.receive_held(message, Receive::new(Buffer::EMPTY, Notify::Nobody));
    }

    pub(super) fn on_message(
        &mut self,
        arrival: Arrival,
        envelope: Envelope,
        extra: &[u8],
        payload: &[u8],
    ) -> Result<()> {
        let eager = arrival.source.is_none();
        if payload.len() > if eager { arrival.len } else { 0 }
            || (eager && self.peers[arrival.peer].inbound.is_some())
        {
            return Err(OVERRUN);
        }
        if eager && arrival.len > MAX_EAGER {
            return Err(Error::protocol("the peer announced an eager message of over 1 GiB"));
        }
        if !eager
            && (arrival.send == 0
                || self.peers[arrival.peer].unanswered.contains_key(&arrival.send))
        {
            return Err(Error::protocol("the peer made an offer without a name of its own"));
        }
        if eager && envelope.needs_credit() {
            self.owe_credit(arrival.peer, 1, arrival.len);
        }
        let sink = match envelope {
            Envelope::Tag { tag, ticket } => self.route_tag(&arrival, tag, ticket),
            Envelope::Active { id, reply, .. } => self.route_active(&arrival, id, reply, extra)?,
            Envelope::Stream { ordinal } => self.route_stream(&arrival, ordinal)?,
            Envelope::Put { target }
                if eager && payload.len() == arrival.len && self.put_whole(target, payload) =>
            {
                return Ok(());
            }
            Envelope::Put { target } => self.route_put(&arrival, target),
            Envelope::Reply { receive } => {
                let id = ReceiveId::from_word(receive);
                match self
                    .receives
                    .get(id)
                    .filter(|receive| receive.peer == arrival.peer && receive.asked_by.is_some())
                {
                    Some(receive) if receive.buffer.len() != arrival.len => {
                        return Err(Error::protocol("the peer answered a get with another length"));
                    }
                    Some(_) => self.begin_receive(id, &arrival),
                    None => self.turn_away(&arrival, Err(Error::CANCELED)),
                }
            }
        };
        if eager { self.begin_payload(arrival.peer, sink, arrival.len, payload) } else { Ok(()) }
    }

    /// Answers a message that has no place, if its sender awaits an answer.
    pub(super) fn turn_away(&mut self, arrival: &Arrival, result: Result<()>) -> Sink {
        if arrival.send != 0 {
            let path = self.peers[arrival.peer].path;
            self.answer(arrival.peer, Frame::Done { send: arrival.send, result, path });
        }
        Sink::Nowhere
    }

    /// Joins a message to its receive.
    pub(super) fn begin_receive(&mut self, id: ReceiveId, arrival: &Arrival) -> Sink {
        self.receives[id].meet(arrival.peer, arrival.len, arrival.send);
        if let Some(source) = arrival.source {
            self.begin_transfer(id, source);
        }
        Sink::Receive(id)
    }

    /// Keeps a message until the application has a place for it.
    #[inline]
    pub(super) fn hold(&mut self, arrival: &Arrival, tag: u64) -> MessageId {
        let body = match arrival.source {
            None => Body::Eager(self.store.buffer(arrival.len)),
            Some(source) => Body::Offer(Box::new(source)),
        };
        let id = self.store.insert(Held {
            peer: arrival.peer,
            tag,
            len: arrival.len,
            send: arrival.send,
            ticket: 0,
            position: None,
            body,
        });
        if arrival.send != 0 {
            self.peers[arrival.peer].unanswered.insert(arrival.send, id);
        }
        id
    }

    /// Takes a message out of the store, and out of reach of a `Withdraw`.
    #[inline]
    pub(super) fn take_held(&mut self, id: MessageId) -> Option<Held> {
        let held = self.store.remove(id)?;
        held.position.into_iter().for_each(|position| self.unexpected.remove(position));
        if let Some(peer) = self.peers.get_mut(held.peer).filter(|_| held.send != 0) {
            peer.unanswered.remove(&held.send);
        }
        self.lift_throttles();
        Some(held)
    }

    /// Gives a waiting message to `receive`, however much of it has arrived.
    pub(super) fn receive_held(&mut self, message: MessageId, mut receive: Receive) -> Result<()> {
        let held = self
            .take_held(message)
            .ok_or(Error::argument("the message has been received already"))?;
        receive.tag = held.tag;
        receive.meet(held.peer, held.len, held.send);
        let id = self.receives.insert(receive);
        match held.body {
            Body::Lost(error) => self.abort_receive(id, error),
            Body::Offer(source) => self.begin_transfer(id, *source),
            // Only a stream that is being thrown away gives such a message up.
            Body::Fetching => self.abort_receive(id, Error::CANCELED),
            Body::Eager(bytes) => {
                let inbound = self.peers.get_mut(held.peer).and_then(|peer| peer.inbound.as_mut());
                if let Some(inbound) = inbound
                    .filter(|inbound| matches!(inbound.sink, Sink::Held(at, _) if at == message))
                {
                    inbound.sink = Sink::Receive(id);
                }
                self.land(id, &bytes);
                self.store.recycle(bytes);
            }
        }
        Ok(())
    }

    /// Ends a receive whose sender has already ended its side, and so will touch nothing more.
    pub(crate) fn abort_receive(&mut self, id: ReceiveId, error: Error) {
        let Some(receive) = self.receives.get_mut(id) else { return };
        receive.send = 0;
        receive.life.end(Err(error));
        self.end_attempt(id);
        self.settle_receive(id);
    }

    pub(super) fn begin_payload(
        &mut self,
        peer: PeerId,
        sink: Sink,
        len: usize,
        first: &[u8],
    ) -> Result<()> {
        if self.peers[peer].inbound.replace(Inbound { sink, remaining: len }).is_some() {
            return Err(OVERRUN);
        }
        self.on_payload(peer, first)
    }

    /// The next bytes of the payload that is arriving.
    pub(super) fn on_payload(&mut self, peer: PeerId, bytes: &[u8]) -> Result<()> {
        let inbound = self.peers[peer].inbound.as_mut().ok_or(OVERRUN)?;
        inbound.remaining = inbound.remaining.checked_sub(bytes.len()).ok_or(OVERRUN)?;
        match &mut inbound.sink {
            &mut Sink::Receive(id) => self.land(id, bytes),
            &mut Sink::Held(id, _) => {
                if let Some(Held { body: Body::Eager(held), .. }) = self.store.get_mut(id) {
                    held.try_reserve(bytes.len()).map_err(|_| NO_MEMORY)?;
                    held.extend_from_slice(bytes);
                }
            }
            Sink::Active(message) => {
                message.data.try_reserve(bytes.len()).map_err(|_| NO_MEMORY)?;
                message.data.extend_from_slice(bytes);
            }
            Sink::Nowhere => {}
        }
        self.end_payload(peer);
        Ok(())
    }

    /// The end of a payload whose bytes are not the sender's.
    #[cold]
    pub(super) fn on_void(&mut self, peer: PeerId, bytes: &[u8]) -> Result<()> {
        let Some(Inbound { sink: Sink::Receive(id), .. }) = self.peers[peer].inbound else {
            return self.on_payload(peer, bytes);
        };
        self.abort_receive(id, Error::REVOKED);
        self.on_payload(peer, bytes)
    }

    /// The link has put the next `len` bytes where they belong.
    pub(super) fn on_placed(&mut self, peer: PeerId, len: usize) {
        if let Some(Inbound { sink: Sink::Receive(id), remaining }) = &mut self.peers[peer].inbound
        {
            *remaining -= len;
            let id = *id;
            self.landed(id, len);
        }
        self.end_payload(peer);
    }

    fn end_payload(&mut self, peer: PeerId) {
        match self.peers[peer]
            .inbound
            .take_if(|inbound| inbound.remaining == 0)
            .map(|inbound| inbound.sink)
        {
            Some(Sink::Active(message)) => {
                self.events.push_back(crate::state::Event::ActiveMessage(message))
            }
            Some(Sink::Held(_, Some(endpoint))) => self.advance_stream(endpoint),
            _ => {}
        }
    }

    /// Puts the next bytes of its message into a receive's buffer, as far as they fit.
    pub(super) fn land(&mut self, id: ReceiveId, bytes: &[u8]) {
        let Some(receive) = self.receives.get(id).filter(|receive| !receive.life.is_over()) else {
            return;
        };
        let fitting = &bytes[..bytes.len().min(receive.len.saturating_sub(receive.cursor))];
        let offset = receive.base + receive.cursor.min(receive.len);
        let written = receive.buffer.check(offset, fitting.len()).and_then(|()| {
            if self.receives[id].buffer.gpu().is_none() {
                let _entered = self.receives[id].buffer.enter()?;
                self.receives[id].buffer.write(offset, fitting);
                return Ok(());
            }
            self.upload(id, offset, fitting)
        });
        match written {
            Ok(()) => self.landed(id, bytes.len()),
            Err(error) => self.end_receive(id, Err(error)),
        }
    }

    pub(super) fn landed(&mut self, id: ReceiveId, len: usize) {
        let receive = &mut self.receives[id];
        receive.cursor += len;
        // An eager message comes whole even if it is truncated. Of an offer, only what fits was asked for.
        if receive.cursor >= if receive.transfer.is_some() { receive.len } else { receive.sent } {
            self.end_receive(id, Ok(()));
        }
    }
}
