//! Matches tagged messages with their receives.

use super::receives::{Arrival, PostedReceive, Receive, Receiver, Sink};
use crate::ids::{MessageId, PeerId, Token};
use crate::memory::Buffer;
use crate::proto::event::{Completion, Op, Probed};
use crate::proto::io::{Io, Notify};
use crate::proto::store::{Body, Held};

impl Receiver {
    #[inline(always)]
    pub(crate) fn post(&mut self, tag: u64, mask: u64, buffer: Buffer, token: Token) -> Op {
        Op::Posted(self.posted.post(tag, mask, PostedReceive { buffer, token }))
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

    /// A whole tagged message in one frame.
    #[inline(always)]
    pub(crate) fn on_tag(&mut self, io: &mut Io, peer: PeerId, tag: u64, payload: &[u8]) {
        let len = payload.len();
        self.owe(io, peer, 1, len);
        if let Some((into, token)) = self.posted.take_if(tag, |receive| receive.place(len)) {
            into.write(payload);
            return io.events.complete(token, Completion::whole(tag, len));
        }
        match self.route_tag(io, &Arrival { peer, len, send: 0, source: None }, tag, 0) {
            Sink::Receive(id) => self.land(io, id, payload),
            Sink::Held(id, _) => {
                if let Some(Held { body: Body::Eager(bytes), .. }) = self.store.get_mut(id) {
                    bytes.extend_from_slice(payload);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn route_tag(
        &mut self,
        io: &mut Io,
        arrival: &Arrival,
        tag: u64,
        ticket: u32,
    ) -> Sink {
        // One that has been taken back waits for the `Withdraw` behind it.
        let word = io.links.ticket(arrival.peer, ticket);
        let found = self.posted.find(tag).filter(|_| word.is_none_or(|at| at.redeem(arrival.send)));
        let Some(PostedReceive { buffer, token }) = found.and_then(|at| self.posted.remove(at))
        else {
            return Sink::Held(self.hold(arrival, Some((tag, ticket))), None);
        };
        let receive = Receive { tag, ..Receive::new(buffer, 0, Notify::Application(token)) };
        Sink::Receive(self.begin(io, receive, arrival))
    }
}
