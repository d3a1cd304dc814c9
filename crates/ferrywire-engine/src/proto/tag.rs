//! Tagged messages.

use super::event::{Completion, Op, Probed, Received};
use super::io::{Io, Notify};
use super::receiver::{Arrival, Receive, Receiver, Sink};
use super::store::{Body, Held};
use crate::ids::{MessageId, PeerId, Token};
use crate::matching::Posted;
use crate::memory::Buffer;
use crate::span::Span;
use crate::transport::Ticket;

#[derive(Default)]
pub(crate) struct Tags {
    pub(crate) posted: Posted<PostedReceive>,
}

pub(crate) struct PostedReceive {
    buffer: Buffer,
    token: Token,
}

impl PostedReceive {
    /// Where `len` bytes go and whom to tell, if the buffer is plain memory with enough room.
    #[inline(always)]
    pub(crate) fn place(&self, len: usize) -> Option<(Span, Token)> {
        self.buffer.plain().filter(|span| len <= span.len()).map(|span| (span, self.token))
    }

    fn into_receive(self) -> Receive {
        Receive::new(self.buffer, 0, Notify::Application(self.token))
    }
}

/// The word through which `peer` can take a message back by itself.
#[inline]
pub(super) fn ticket(io: &Io, peer: PeerId, ticket: u32) -> Option<Ticket<'_>> {
    io.links.peers.get(peer).filter(|_| ticket != 0)?.link.rings()?.peer_ticket(ticket)
}

impl Tags {
    #[inline(always)]
    pub(crate) fn post(&mut self, tag: u64, mask: u64, buffer: Buffer, token: Token) -> Op {
        Op::Posted(self.posted.post(tag, mask, PostedReceive { buffer, token }))
    }

    /// The oldest waiting message that fits and has not been taken back. If it is to be `claimed`, it no longer can be,
    /// and no other receive finds it.
    #[inline]
    pub(crate) fn find(
        io: &mut Io,
        receiver: &mut Receiver,
        (tag, mask): (u64, u64),
        claimed: bool,
    ) -> Option<(MessageId, Probed)> {
        loop {
            let id = receiver.store.find(tag, mask)?;
            let &mut Held { peer, send, tag, len, ticket: number, .. } =
                receiver.store.get_mut(id)?;
            let stands = |at: Ticket| if claimed { at.redeem(send) } else { !at.is_revoked() };
            if ticket(io, peer, number).is_none_or(stands) {
                claimed.then(|| receiver.store.claim(id));
                return Some((id, Probed { tag, len }));
            }
            receiver.take_held(io, id);
        }
    }

    /// A whole tagged message in one frame.
    #[inline(always)]
    pub(super) fn on_whole(
        &mut self,
        io: &mut Io,
        receiver: &mut Receiver,
        peer: PeerId,
        (tag, payload): (u64, &[u8]),
    ) {
        let (len, arrival) =
            (payload.len(), Arrival { peer, len: payload.len(), send: 0, source: None });
        receiver.owe(io, peer, 1, len);
        let Some(posted) = self.posted.take(tag) else {
            let id = receiver.hold(&arrival, Some((tag, 0)));
            if let Some(Held { body: Body::Eager(bytes), .. }) = receiver.store.get_mut(id) {
                bytes.extend_from_slice(payload);
            }
            return;
        };
        let (token, Some(span)) = (posted.token, posted.buffer.simple()) else {
            let id = receiver.begin(io, posted.into_receive(), &arrival, tag);
            return receiver.land(io, id, payload);
        };
        span.write(&payload[..len.min(span.len())]);
        if len <= span.len() && io.events.queue.is_empty() {
            io.events.received.push_back(Received { token, tag, len });
        } else {
            io.events.complete(token, Completion::received(tag, len, span.len()));
        }
    }

    pub(super) fn route(
        &mut self,
        io: &mut Io,
        receiver: &mut Receiver,
        arrival: &Arrival,
        (tag, number): (u64, u32),
    ) -> Sink {
        // One that has been taken back waits for the `Withdraw` behind it.
        let stands =
            |_: &_| ticket(io, arrival.peer, number).is_none_or(|at| at.redeem(arrival.send));
        match self.posted.find(tag).filter(stands).and_then(|position| self.posted.remove(position))
        {
            Some(posted) => Sink::Receive(receiver.begin(io, posted.into_receive(), arrival, tag)),
            None => Sink::Held(receiver.hold(arrival, Some((tag, number))), None),
        }
    }
}
