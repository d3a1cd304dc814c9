//! Joins arriving messages to their receives or keeps them, and lands the payloads that come through the link.

use std::sync::Arc;

use super::receives::{Arrival, Receive, Receiver, Sink, Transfer};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{EndpointId, Id, MessageId, PeerId, ReceiveId};
use crate::memory::{Buffer, Region};
use crate::mover::Waiter;
use crate::policy::tuning::WORTH_PLACING;
use crate::proto::credit::MAX_EAGER;
use crate::proto::event::{Completion, Event};
use crate::proto::io::{Io, Notify, Step};
use crate::proto::store::{Body, Held};
use crate::report;
use crate::span::Span;
use crate::wire::Frame;

const OVERRUN: Error = Error::protocol("the peer sent more bytes than it announced");
const NO_MEMORY: Error =
    Error::new(ErrorKind::Exhausted, "no memory for a message that has arrived");

impl Arrival<'_> {
    /// Answers a message that has no place, if its sender awaits an answer.
    pub(crate) fn turn_away(&self, io: &mut Io, result: Result<()>) -> Sink {
        if self.send != 0 {
            io.answer(
                self.peer,
                Frame::Done { send: self.send, result, path: io.links[self.peer].path() },
            );
        }
        Sink::Nowhere
    }
}

impl Receiver {
    /// Fails unless a message may begin so, with `first` bytes of its payload.
    pub(crate) fn admit(&self, arrival: &Arrival, first: usize) -> Result<()> {
        let inbox = &self.inboxes[arrival.peer];
        match arrival.source {
            None if first > arrival.len || inbox.inbound.is_some() => Err(OVERRUN),
            None if arrival.len > MAX_EAGER => {
                Err(Error::protocol("the peer announced an eager message of over 1 GiB"))
            }
            Some(_) if first != 0 => Err(OVERRUN),
            Some(_) if arrival.send == 0 || inbox.unanswered.contains_key(&arrival.send) => {
                Err(Error::protocol("the peer made an offer without a name of its own"))
            }
            _ => Ok(()),
        }
    }

    /// Counts eager messages, of `len` bytes in all, and gives credit if that is due.
    #[inline(always)]
    pub(crate) fn owe(&mut self, io: &mut Io, peer: PeerId, messages: usize, len: usize) {
        if self.inboxes[peer].debt.add(messages, len, io.links[peer].capabilities.window) {
            self.give_credit(io, peer);
        }
    }

    #[cold]
    pub(crate) fn give_credit(&mut self, io: &mut Io, peer: PeerId) {
        let Some(window) = io.links.peers.get(peer).map(|peer| peer.capabilities.window) else {
            return;
        };
        let debt = &mut self.inboxes[peer].debt;
        if self.store.is_full() && !debt.throttled {
            self.throttled.push(peer);
            report::warn_full(io.links.context.max_unexpected);
        }
        let paid = debt.pay(window, self.store.is_full()).map(|credit| io.answer(peer, credit));
        io.links.doom_on(peer, paid);
    }

    /// How many of a peer's messages wait for their answers.
    pub(crate) fn unanswered(&self, peer: PeerId) -> usize {
        self.inboxes[peer].unanswered.len()
    }

    /// Keeps a message until the application has a place for it. With a tag and a ticket, receives can match it.
    #[inline]
    pub(crate) fn hold(&mut self, arrival: &Arrival, tagged: Option<(u64, u32)>) -> MessageId {
        let (&Arrival { peer, len, send, source }, (tag, ticket)) =
            (arrival, tagged.unwrap_or_default());
        let body = source
            .map_or_else(|| Body::Eager(self.store.buffer(len)), |at| Body::Offer(Box::new(*at)));
        self.keep(Held { peer, tag, len, send, ticket, position: None, body }, tagged.is_some())
    }

    #[inline(always)]
    pub(super) fn keep(&mut self, held: Held, is_tagged: bool) -> MessageId {
        let Held { peer, send, .. } = held;
        let id = self.store.insert(held, is_tagged);
        if send != 0 {
            self.inboxes[peer].unanswered.insert(send, id);
        }
        id
    }

    /// Takes a message out of the store, and out of reach of a `Withdraw`.
    #[inline]
    pub(crate) fn take_held(&mut self, io: &mut Io, id: MessageId) -> Option<Held> {
        let held = self.store.remove(id)?;
        if let Some(inbox) = self.inboxes.get_mut(held.peer).filter(|_| held.send != 0) {
            inbox.unanswered.remove(&held.send);
        }
        self.unthrottle(io);
        Some(held)
    }

    /// Lets peers send eagerly again, if the store has emptied enough.
    #[inline(always)]
    fn unthrottle(&mut self, io: &mut Io) {
        while !self.throttled.is_empty()
            && self.store.has_room()
            && let Some(peer) = self.throttled.pop()
        {
            self.inboxes[peer].debt.throttled = false;
            self.give_credit(io, peer);
        }
    }

    /// Copies a waiting message out of the store, if that is all that receiving it takes.
    #[inline(always)]
    pub(crate) fn take_whole(
        &mut self,
        io: &mut Io,
        id: MessageId,
        into: &Buffer,
    ) -> Option<Completion> {
        let held = self.store.get_mut(id).filter(|held| held.send == 0)?;
        let result = io.write_whole(into, held.whole()?)?;
        let Held { tag, len, body: Body::Eager(bytes), .. } = self.store.remove(id)? else {
            return None;
        };
        self.store.recycle(bytes);
        self.unthrottle(io);
        Some(Completion { result, ..Completion::whole(tag, len) })
    }

    pub(crate) fn on_withdraw(&mut self, io: &mut Io, peer: PeerId, send: u64, ticket: u32) {
        io.links.ticket(peer, ticket).into_iter().for_each(|ticket| ticket.clear(send));
        let Some(id) = self.inboxes[peer].unanswered.remove(&send) else { return };
        match self.store.get_mut(id) {
            // The application, or a stream, knows of it and will ask for it.
            Some(held) if held.position.is_none() => {
                (held.body, held.send) = (Body::Lost(Error::CANCELED), 0)
            }
            _ => drop(self.take_held(io, id)),
        }
        Arrival { peer, len: 0, send, source: None }.turn_away(io, Err(Error::CANCELED));
    }

    /// Joins a message to its receive.
    pub(crate) fn begin(&mut self, io: &mut Io, receive: Receive, arrival: &Arrival) -> ReceiveId {
        let id = self.receives.insert(receive);
        self.meet(io, id, arrival);
        id
    }

    fn meet(&mut self, io: &mut Io, id: ReceiveId, &Arrival { peer, len, send, source }: &Arrival) {
        let receive = &mut self.receives[id];
        (receive.peer, receive.sent, receive.send, receive.asked_by) = (peer, len, send, None);
        receive.len = len.min(receive.buffer.len() - receive.base);
        io.name_gpu(peer, &receive.buffer);
        let Some(&source) = source else { return };
        let (tried, failed, shared, pins, pull) = Default::default();
        let is_on_gpu = source.gpu().is_some() || receive.buffer.gpu().is_some();
        self.transfers[usize::from(is_on_gpu)] += 1;
        receive.transfer = Some(Box::new(Transfer {
            source,
            tried,
            is_on_gpu,
            failed,
            shared,
            pins,
            pull,
            ring: None,
        }));
        io.steps.push_back(Step::Plan(id));
    }

    /// The payload of a brief offer that its sender has recalled.
    pub(crate) fn on_recalled(
        &mut self,
        io: &mut Io,
        peer: PeerId,
        (send, ticket): (u64, u32),
        payload: Result<&[u8]>,
    ) -> Result<()> {
        io.links.ticket(peer, ticket).into_iter().for_each(|ticket| ticket.clear(send));
        payload.into_iter().for_each(|bytes| self.owe(io, peer, 1, bytes.len()));
        let is_whole =
            |len| if payload.is_ok_and(|bytes| bytes.len() != len) { Err(OVERRUN) } else { Ok(()) };
        if let Some(id) =
            self.inboxes[peer].recalled.remove(&send).filter(|&id| self.receives.contains_key(id))
        {
            let receive = &mut self.receives[id];
            is_whole(receive.sent)?;
            receive
                .transfer
                .take()
                .into_iter()
                .for_each(|at| self.transfers[usize::from(at.is_on_gpu)] -= 1);
            match payload {
                Ok(bytes) => self.land(io, id, bytes),
                Err(error) => self.abort(io, id, Err(error)),
            }
        } else if let Some(id) = self.inboxes[peer].unanswered.remove(&send)
            && let Some(held) = self.store.get_mut(id)
        {
            is_whole(held.len)?;
            (held.body, held.send) =
                (payload.map_or_else(Body::Lost, |bytes| Body::Eager(bytes.into())), 0);
            self.store.charge(id, payload.map_or(0, <[u8]>::len));
        }
        Ok(())
    }

    /// The name under which `peer` is to answer a get or atomic of `endpoint`'s.
    pub(crate) fn await_reply(
        &mut self,
        peer: PeerId,
        endpoint: EndpointId,
        receive: Receive,
    ) -> u64 {
        self.receives.insert(Receive { peer, asked_by: Some(endpoint), ..receive }).word()
    }

    /// Cancels such a receive, unless its answer has begun to arrive.
    pub(crate) fn cancel_reply(&mut self, io: &mut Io, peer: PeerId, word: u64) {
        let asking = self.named(peer, word).filter(|&id| self.receives[id].asked_by.is_some());
        asking.into_iter().for_each(|id| self.end(io, id, Err(Error::CANCELED)));
    }

    /// The receive that a frame of `peer`'s names. It may have ended, but is never another peer's.
    pub(super) fn named(&self, peer: PeerId, word: u64) -> Option<ReceiveId> {
        Some(Id::from_word(word))
            .filter(|&id| self.receives.get(id).is_some_and(|at| at.peer == peer))
    }

    pub(crate) fn on_reply(&mut self, io: &mut Io, arrival: &Arrival, word: u64) -> Result<Sink> {
        let asking =
            self.named(arrival.peer, word).filter(|&id| self.receives[id].asked_by.is_some());
        let Some(id) = asking else { return Ok(arrival.turn_away(io, Err(Error::CANCELED))) };
        if self.receives[id].buffer.len() != arrival.len {
            return Err(Error::protocol("the peer answered a get with another length"));
        }
        self.meet(io, id, arrival);
        Ok(Sink::Receive(id))
    }

    /// The answer to an atomic.
    pub(crate) fn on_fetched(
        &mut self,
        io: &mut Io,
        peer: PeerId,
        word: u64,
        old: u64,
    ) -> Result<()> {
        let Some(id) = self.named(peer, word) else { return Ok(()) };
        let (receive, old) = (&mut self.receives[id], old.to_le_bytes());
        let old = old.get(..receive.buffer.len()).filter(|_| receive.asked_by.take().is_some());
        let old =
            old.ok_or(Error::protocol("the peer answered an atomic that was not asked for"))?;
        (receive.sent, receive.len) = (old.len(), old.len());
        self.land(io, id, old);
        Ok(())
    }

    /// Gives a waiting message to `receive`, however much of it has arrived.
    pub(crate) fn receive_held(
        &mut self,
        io: &mut Io,
        message: MessageId,
        receive: Receive,
    ) -> Result<()> {
        let held = self
            .take_held(io, message)
            .ok_or(Error::argument("the message has been received already"))?;
        let Held { peer, tag, len, send, body, .. } = held;
        let source = if let Body::Offer(source) = &body { Some(&**source) } else { None };
        let id = self.begin(io, Receive { tag, ..receive }, &Arrival { peer, len, send, source });
        match body {
            Body::Offer(_) => {}
            Body::Lost(error) => self.abort(io, id, Err(error)),
            // Only a stream that is being thrown away gives such a message up.
            Body::Fetching => self.abort(io, id, Err(Error::CANCELED)),
            Body::Eager(bytes) => {
                if let Some((sink, _)) =
                    self.inboxes.get_mut(peer).and_then(|at| at.inbound.as_mut())
                    && matches!(*sink, Sink::Held(at, _) if at == message)
                {
                    *sink = Sink::Receive(id);
                }
                self.land(io, id, &bytes);
                self.store.recycle(bytes);
            }
        }
        Ok(())
    }

    /// Throws a message away. Its sender completes with success.
    pub(crate) fn discard(&mut self, io: &mut Io, message: MessageId) {
        let _ = self.receive_held(io, message, Receive::default());
    }

    /// Brings the payload that is on offer for a stream into the store.
    pub(crate) fn fetch(&mut self, io: &mut Io, endpoint: EndpointId, message: MessageId) {
        let Some(held) = self.store.get_mut(message) else { return };
        let Body::Offer(source) = std::mem::replace(&mut held.body, Body::Fetching) else { return };
        let (peer, len, send) = (held.peer, held.len, std::mem::take(&mut held.send));
        self.inboxes[peer].unanswered.remove(&send);
        // Tried first, because a zeroed vector can only abort.
        let fits = Vec::<u8>::new().try_reserve_exact(len).is_ok();
        let buffer = Buffer::owned(vec![0; if fits { len } else { 0 }]);
        self.store.charge(message, buffer.len());
        let receive = Receive::new(buffer, 0, Notify::Fetched(endpoint, message));
        let id = self.begin(io, receive, &Arrival { peer, len, send, source: Some(&source) });
        if !fits {
            self.end(io, id, Err(NO_MEMORY));
        }
    }

    pub(crate) fn begin_payload(
        &mut self,
        io: &mut Io,
        peer: PeerId,
        sink: Sink,
        len: usize,
        first: &[u8],
    ) -> Result<()> {
        if self.inboxes[peer].inbound.replace((sink, len)).is_some() {
            return Err(OVERRUN);
        }
        self.on_payload(io, peer, first)
    }

    /// The next bytes of the payload that is arriving.
    pub(crate) fn on_payload(&mut self, io: &mut Io, peer: PeerId, bytes: &[u8]) -> Result<()> {
        let (sink, remaining) = self.inboxes[peer].inbound.as_mut().ok_or(OVERRUN)?;
        *remaining = remaining.checked_sub(bytes.len()).ok_or(OVERRUN)?;
        let append = |to: &mut Vec<u8>| {
            to.try_reserve(bytes.len()).map(|()| to.extend_from_slice(bytes)).map_err(|_| NO_MEMORY)
        };
        match sink {
            &mut Sink::Receive(id) => self.land(io, id, bytes),
            &mut Sink::Held(id, _) => {
                if let Some(Held { body: Body::Eager(held), .. }) = self.store.get_mut(id) {
                    append(held)?;
                }
            }
            Sink::Active(message) => append(&mut message.data)?,
            Sink::Nowhere => {}
        }
        match self.inboxes[peer].inbound.take_if(|(_, remaining)| *remaining == 0) {
            Some((Sink::Active(message), _)) => io.events.push(Event::ActiveMessage(message)),
            Some((Sink::Held(_, Some(endpoint)), _)) => io.steps.push_back(Step::Stream(endpoint)),
            _ => {}
        }
        Ok(())
    }

    /// The end of a payload whose bytes are not the sender's.
    #[cold]
    pub(crate) fn on_void(&mut self, io: &mut Io, peer: PeerId, bytes: &[u8]) -> Result<()> {
        let error = if bytes.is_empty() { Error::CANCELED } else { Error::REVOKED };
        match self.inboxes[peer].inbound.take() {
            Some((Sink::Receive(id), _)) => self.abort(io, id, Err(error)),
            Some((Sink::Held(id, endpoint), _)) => {
                self.store.get_mut(id).into_iter().for_each(|held| held.body = Body::Lost(error));
                io.steps.extend(endpoint.map(Step::Stream));
            }
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn is_amid_payload(&self, peer: PeerId) -> bool {
        self.inboxes[peer].inbound.is_some()
    }

    /// Part of the payload that is arriving is missing, so nothing may be added to it. The rest is `skipped`, or never comes.
    pub(crate) fn break_payload(&mut self, peer: PeerId, skipped: bool) {
        let inbound = &mut self.inboxes[peer].inbound;
        *inbound =
            inbound.take().filter(|_| skipped).map(|(_, remaining)| (Sink::Nowhere, remaining));
    }

    /// Where up to `most` of the next payload bytes belong, if the link can read them straight there.
    pub(crate) fn place_for_payload(
        &self,
        peer: PeerId,
        most: usize,
    ) -> Option<(Span, Option<Arc<Region>>)> {
        let Some((Sink::Receive(id), remaining)) = self.inboxes[peer].inbound else { return None };
        let receive =
            self.receives.get(id).filter(|at| !at.life.is_over() && at.buffer.gpu().is_none())?;
        let len = most.min(remaining).min(receive.len.checked_sub(receive.cursor)?);
        let place = receive.buffer.spans(receive.base + receive.cursor, len).next()?;
        (place.len() >= WORTH_PLACING.min(len)).then(|| (place, receive.buffer.region().cloned()))
    }

    /// The link has put `len` bytes in that place.
    pub(crate) fn on_placed(&mut self, io: &mut Io, peer: PeerId, len: usize) {
        let inbound = &mut self.inboxes[peer].inbound;
        if let Some((Sink::Receive(id), remaining)) = *inbound {
            *inbound = (remaining != len).then_some((Sink::Receive(id), remaining - len));
            self.landed(io, id, len);
        }
    }

    /// Puts the next bytes of its message into a receive's buffer, as far as they fit.
    pub(crate) fn land(&mut self, io: &mut Io, id: ReceiveId, bytes: &[u8]) {
        let Some(Receive { peer, buffer, life, base, len, cursor, .. }) =
            self.receives.get_mut(id).filter(|at| !at.life.is_over())
        else {
            return;
        };
        let fitting = &bytes[..bytes.len().min(len.saturating_sub(*cursor))];
        let offset = *base + *cursor.min(len);
        let written = match (buffer.generic(), buffer.gpu()) {
            // A frame's end is where a piece was packed, and a network link may have cut it anywhere.
            (Some(generic), _) => {
                let is_cut = matches!(self.inboxes[*peer].inbound, Some((Sink::Receive(at), 1..)) if at == id);
                io.unpack(generic, fitting, is_cut && io.links[*peer].capabilities.is_remote())
            }
            (_, Some(_)) => io
                .movers
                .gpu
                .upload(&io.links, (buffer, offset), fitting, || Waiter::Uploaded(id, life.lend())),
            _ => buffer.enter().map(|_entered| buffer.write(offset, fitting)),
        };
        match written {
            Ok(()) => self.landed(io, id, bytes.len()),
            Err(error) => self.end(io, id, Err(error)),
        }
    }

    pub(super) fn landed(&mut self, io: &mut Io, id: ReceiveId, len: usize) {
        let receive = &mut self.receives[id];
        receive.cursor += len;
        // An eager message comes whole even if it is truncated. Of an offer, only what fits was asked for.
        if receive.cursor >= if receive.transfer.is_some() { receive.len } else { receive.sent } {
            self.end(io, id, Ok(()));
        }
    }
}
