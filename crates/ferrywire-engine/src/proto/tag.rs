//! Tagged messages.

use super::receive::Arrival;
use crate::kinds::Path;
use crate::matching::Position;
use crate::memory::Buffer;
use crate::state::{
    After, Body, EndpointId, Engine, Held, MessageId, Notify, Op, OpId, PeerId, PostedReceive,
    Probed, Receive, ReceiveId, Send, Sink, Started, Token,
};
use crate::transport::Ticket;
use crate::wire::Envelope;

impl Engine {
    /// Completes when the buffer is free, and if `synchronous`, not before a receive has matched.
    pub fn send_tag(
        &mut self,
        endpoint: EndpointId,
        tag: u64,
        buffer: Buffer,
        synchronous: bool,
        token: Token,
    ) -> Started {
        if !synchronous
            && buffer.host_bytes().is_some_and(|bytes| self.try_send_tag(endpoint, tag, bytes))
        {
            return Started::OK;
        }
        let plain = buffer.host_bytes().filter(|_| !synchronous && buffer.plain().is_some());
        if let Some(id) = plain.and_then(|bytes| self.offer_at_once(endpoint, tag, bytes, token)) {
            self.wake_sleeper();
            self.summons.call();
            return Started::Pending(OpId(Op::Send(id)));
        }
        if !synchronous && let Some(id) = self.queue_on_socket(endpoint, tag, &buffer) {
            self.wake_sleeper();
            let (peer, memory, len) = (&mut self.peers[id], buffer.kind(), buffer.len());
            if peer.is_written() {
                peer.ledger.count(Path::Tcp, memory, len);
                return Started::OK;
            }
            peer.unwritten.push_back((peer.last_payload, After::Short { token, memory, len }));
            return Started::Pending(OpId(Op::Other));
        }
        self.started(token, |engine| {
            let send = Send::new(
                engine.peer_of(endpoint)?,
                Some(endpoint),
                Envelope::Tag { tag, ticket: 0 },
                buffer,
                Notify::Application(token),
            );
            engine.start_send(Send { synchronous, ..send })
        })
    }

    /// Receives the oldest message, from any peer, whose tag equals `tag` in the bits of `mask`.
    #[inline]
    pub fn receive_tag(&mut self, tag: u64, mask: u64, buffer: Buffer, token: Token) -> Started {
        match self.find_waiting(tag, mask, true) {
            Some((_, _, message)) => self.receive_message(message, buffer, token),
            None => Started::Pending(OpId(Op::Posted(self.posted.post(
                tag,
                mask,
                PostedReceive { buffer, token },
            )))),
        }
    }

    /// The message that such a receive would get.
    pub fn probe(&mut self, tag: u64, mask: u64) -> Option<Probed> {
        let (_, tag, message) = self.find_waiting(tag, mask, false)?;
        Some(Probed { tag, len: self.store.get_mut(message)?.len })
    }

    /// Probes, and keeps the message for [`Self::receive_message`].
    pub fn claim(&mut self, tag: u64, mask: u64) -> Option<(MessageId, Probed)> {
        let (position, tag, message) = self.find_waiting(tag, mask, true)?;
        self.unexpected.remove(position);
        let held = self.store.get_mut(message)?;
        held.position = None;
        Some((message, Probed { tag, len: held.len }))
    }

    /// The oldest waiting message that fits and has not been taken back. With `keep`, it no longer can be.
    #[inline]
    fn find_waiting(
        &mut self,
        tag: u64,
        mask: u64,
        keep: bool,
    ) -> Option<(Position, u64, MessageId)> {
        loop {
            let found @ (_, _, message) = self.unexpected.find(tag, mask)?;
            let &mut Held { peer, send, ticket, .. } = self.store.get_mut(message)?;
            let stands =
                |ticket: Ticket| if keep { ticket.redeem(send) } else { !ticket.is_revoked() };
            if self.ticket(peer, ticket).is_none_or(stands) {
                return Some(found);
            }
            self.take_held(message);
        }
    }

    #[inline]
    pub(super) fn ticket(&self, peer: PeerId, ticket: u32) -> Option<Ticket<'_>> {
        self.peers.get(peer).filter(|_| ticket != 0)?.link.shm()?.peer_ticket(ticket)
    }

    #[inline(never)]
    pub(super) fn hold_whole(&mut self, peer: PeerId, tag: u64, payload: &[u8]) {
        let message = self.hold_unexpected(
            &Arrival { peer, len: payload.len(), send: 0, source: None },
            tag,
            0,
        );
        if let Some(Body::Eager(bytes)) = self.store.get_mut(message).map(|held| &mut held.body) {
            bytes.extend_from_slice(payload);
        }
    }

    #[inline(never)]
    pub(super) fn land_whole(
        &mut self,
        peer: PeerId,
        posted: PostedReceive,
        tag: u64,
        payload: &[u8],
    ) {
        let id = self.matched(posted, tag);
        self.receives[id].meet(peer, payload.len(), 0);
        self.land(id, payload);
    }

    pub(super) fn route_tag(&mut self, arrival: &Arrival, tag: u64, ticket: u32) -> Sink {
        // One that has been taken back waits for the `Withdraw` behind it.
        let stands = self.posted.find(tag).filter(|_| {
            self.ticket(arrival.peer, ticket).is_none_or(|ticket| ticket.redeem(arrival.send))
        });
        match stands.and_then(|position| self.posted.remove(position)) {
            Some(posted) => {
                let id = self.matched(posted, tag);
                self.begin_receive(id, arrival)
            }
            None => Sink::Held(self.hold_unexpected(arrival, tag, ticket), None),
        }
    }

    #[inline(always)]
    pub(super) fn matched(&mut self, posted: PostedReceive, tag: u64) -> ReceiveId {
        self.receives.insert(Receive {
            tag,
            ..Receive::new(posted.buffer, Notify::Application(posted.token))
        })
    }

    #[inline]
    fn hold_unexpected(&mut self, arrival: &Arrival, tag: u64, ticket: u32) -> MessageId {
        let message = self.hold(arrival, tag);
        let position = self.unexpected.push(tag, message);
        if let Some(held) = self.store.get_mut(message) {
            (held.position, held.ticket) = (Some(position), ticket);
        }
        message
    }
}
