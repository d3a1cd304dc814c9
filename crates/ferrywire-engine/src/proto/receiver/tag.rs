//! Matches tagged messages with their receives.

use super::receives::{Arrival, PostedReceive, Receive, Receiver, Sink};
use crate::ids::{MessageId, PeerId, Token};
use crate::memory::Buffer;
use crate::policy::tuning::WORTH_OVERLAPPING;
use crate::proto::event::{Completion, Events, Op, Probed};
use crate::proto::io::{Io, Notify};
use crate::proto::store::Held;

impl Receiver {
    #[inline(always)]
    pub(crate) fn post(&mut self, tag: u64, mask: u64, buffer: Buffer, token: Token) -> Op {
        Op::Posted(self.posted.post(tag, mask, PostedReceive { buffer, token }))
    }

    /// The same for a buffer that may be long.
    #[inline(always)]
    pub(crate) fn post_any(&mut self, tag: u64, mask: u64, buffer: Buffer, token: Token) -> Op {
        let is_long = buffer.len() >= WORTH_OVERLAPPING;
        let position = self.posted.post(tag, mask, PostedReceive { buffer, token });
        if is_long {
            // Those that have gone are swept out whenever the list is full.
            if self.awaited.len() == self.awaited.capacity() {
                self.awaited.retain(|&position| self.posted.get(position).is_some());
                self.awaited.reserve(self.awaited.len());
            }
            self.awaited.push(position);
        }
        Op::Posted(position)
    }

    /// The receives that are posted or under way.
    #[inline(always)]
    pub(crate) fn unfilled(&self) -> usize {
        self.posted.len() + self.receives.len()
    }

    /// Whether a transfer is under way, or a long receive was still posted at the last [`Self::forget_matched`].
    #[inline]
    pub(crate) fn expects_payloads(&self) -> bool {
        self.awaited.len() | self.transfers[0] | self.transfers[1] != 0
    }

    pub(crate) fn forget_matched(&mut self) {
        while self.awaited.pop_if(|last| self.posted.get(*last).is_none()).is_some() {}
    }

    /// The oldest waiting message that fits and has not been taken back. If it is to be `claimed`, it no longer can be,
    /// and no other receive finds it.
    #[inline]
    pub(crate) fn find(
        &mut self,
        io: &mut Io,
        tag: u64,
        mask: u64,
        claimed: bool,
    ) -> Option<(MessageId, Probed)> {
        loop {
            let id = self.store.find(tag, mask)?;
            let &mut Held { peer, send, tag, len, ticket, .. } = self.store.get_mut(id)?;
            let ticket = io.links.ticket(peer, ticket);
            if ticket.is_none_or(|at| if claimed { at.redeem(send) } else { !at.is_revoked() }) {
                claimed.then(|| self.store.claim(id));
                return Some((id, Probed { tag, len }));
            }
            self.take_held(io, id);
        }
    }

    /// How a receive with so much `room` ends, if the message that it would match is to be kept for a longer one.
    #[inline]
    pub(crate) fn too_long(
        &mut self,
        io: &mut Io,
        (tag, mask): (u64, u64),
        room: usize,
    ) -> Option<Completion> {
        let (_, Probed { tag, len }) =
            self.keeps_long.then(|| self.find(io, tag, mask, false))??;
        (len > room).then(|| Completion::received(tag, len, room))
    }

    /// Fails the posted receives that an arriving message would match and overflow, if it is to be kept.
    #[inline(always)]
    fn refuse_short(&mut self, events: &mut Events, tag: u64, len: usize) {
        while self.keeps_long
            && let Some(at) = self.posted.find(tag)
            && self.posted.get(at).is_some_and(|receive| receive.buffer.len() < len)
            && let Some(PostedReceive { buffer, token }) = self.posted.remove(at)
        {
            events.complete(token, Completion::received(tag, len, buffer.len()));
        }
    }

    /// Stores a tagged message that has come in one frame, and has no receive.
    #[inline(always)]
    pub(crate) fn keep_whole(&mut self, peer: PeerId, tag: u64, payload: &[u8]) {
        let held = self.store.copy_of(peer, tag, payload);
        self.keep(held, true);
    }

    /// A whole tagged message in one frame.
    #[inline(always)]
    pub(crate) fn on_tag(&mut self, io: &mut Io, peer: PeerId, tag: u64, payload: &[u8]) {
        let len = payload.len();
        self.owe(io, peer, 1, len);
        self.refuse_short(&mut io.events, tag, len);
        let Some(PostedReceive { buffer, token }) =
            self.posted.find(tag).and_then(|at| self.posted.remove(at))
        else {
            return self.keep_whole(peer, tag, payload);
        };
        let Some(result) = io.write_whole(&buffer, payload) else {
            let receive = Receive { tag, ..Receive::new(buffer, 0, Notify::Application(token)) };
            let id = self.begin(io, receive, &Arrival { peer, len, send: 0, source: None });
            return self.land(io, id, payload);
        };
        io.events.complete(token, Completion { result, ..Completion::whole(tag, len) });
    }

    /// The same for a synchronous one, if it has no receive or takes only a copy and a frame in a ring. If not, nothing has happened
    /// that [`Self::route_tag`] would not do again.
    #[inline(always)]
    pub(crate) fn try_synchronous(
        &mut self,
        io: &mut Io,
        (peer, send): (PeerId, u64),
        (tag, ticket): (u64, u32),
        payload: &[u8],
    ) -> bool {
        let len = payload.len();
        if let Some(position) = self.posted.find(tag) {
            let place = self.posted.get(position).and_then(|receive| receive.place(len));
            let Some((into, token)) = place.filter(|_| {
                io.links.ticket(peer, ticket).is_none_or(|at| at.redeem(send))
                    && io.confirm_in_ring(peer, send)
            }) else {
                return false;
            };
            into.write(payload);
            self.posted.remove(position);
            io.events.complete(token, Completion::whole(tag, len));
        } else {
            let held = Held { send, ticket, ..self.store.copy_of(peer, tag, payload) };
            self.keep(held, true);
        }
        self.owe(io, peer, 1, len);
        true
    }

    /// Answers a claimed synchronous message, if all that is left to do is to copy it `into` its buffer. True if it has.
    #[inline(always)]
    pub(crate) fn confirm_held(&mut self, io: &mut Io, id: MessageId, into: &Buffer) -> bool {
        let Some(held) = self.store.get_mut(id).filter(|held| held.send != 0) else { return false };
        let fits = held.whole().zip(into.plain()).is_some_and(|(from, to)| from.len() <= to.len());
        let is_confirmed = fits && io.confirm_in_ring(held.peer, held.send);
        if is_confirmed {
            self.inboxes[held.peer].unanswered.remove(&std::mem::take(&mut held.send));
        }
        is_confirmed
    }

    pub(crate) fn route_tag(
        &mut self,
        io: &mut Io,
        arrival: &Arrival,
        tag: u64,
        ticket: u32,
    ) -> Sink {
        let word = io.links.ticket(arrival.peer, ticket);
        // One that has been taken back waits for the `Withdraw` behind it.
        if word.as_ref().is_none_or(|at| !at.is_revoked()) {
            self.refuse_short(&mut io.events, tag, arrival.len);
        }
        let found = self.posted.find(tag).filter(|_| word.is_none_or(|at| at.redeem(arrival.send)));
        let Some(PostedReceive { buffer, token }) = found.and_then(|at| self.posted.remove(at))
        else {
            return Sink::Held(self.hold(arrival, Some((tag, ticket))), None);
        };
        let receive = Receive { tag, ..Receive::new(buffer, 0, Notify::Application(token)) };
        Sink::Receive(self.begin(io, receive, arrival))
    }
}
