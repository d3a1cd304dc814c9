//! Tagged messages.

use super::receive::Arrival;
use crate::error::Error;
use crate::memory::Buffer;
use crate::state::{
    Body, Completion, EndpointId, Engine, Id, MessageId, Notify, Op, OpId, PeerId, Phase,
    PostedReceive, Probed, Receive, ReceiveId, Send, SendId, Sink, Started, Token,
};

use crate::wire::Envelope;
use crate::wire::frame::Frame;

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
        self.started(token, |engine| {
            let peer = engine.peer_of(endpoint)?;
            let send = Send::new(
                peer,
                Some(endpoint),
                Envelope::Tag { tag },
                buffer,
                Notify::Application(token),
            );
            engine.start_send(Send { synchronous, ..send })
        })
    }

    /// Receives the oldest message, from any peer, whose tag equals `tag` in the bits of `mask`.
    #[inline]
    pub fn receive_tag(&mut self, tag: u64, mask: u64, buffer: Buffer, token: Token) -> Started {
        match self.unexpected.find(tag, mask) {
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
        let (_, tag, message) = self.unexpected.find(tag, mask)?;
        Some(Probed { tag, len: self.store.get_mut(message)?.len })
    }

    /// Probes, and keeps the message for [`Self::receive_message`].
    pub fn claim(&mut self, tag: u64, mask: u64) -> Option<(MessageId, Probed)> {
        let (position, tag, message) = self.unexpected.find(tag, mask)?;
        self.unexpected.remove(position);
        let held = self.store.get_mut(message)?;
        held.position = None;
        Some((message, Probed { tag, len: held.len }))
    }

    /// Ends a receive that has not matched, and returns its completion in place of an event. Anything else is left to
    /// end as usual.
    pub fn cancel(&mut self, op: OpId) -> Option<Completion> {
        match op.0 {
            Op::Posted(position) => {
                self.posted.remove(position).map(|_| Completion::of(Err(Error::CANCELED)))
            }
            Op::StreamReceive(endpoint, serial) => self.cancel_stream_receive(endpoint, serial),
            Op::Send(_) | Op::Other => None,
        }
    }

    /// Asks to take back a send that has not matched. Its event says whether it was cancelled or delivered.
    pub fn withdraw(&mut self, op: OpId) {
        if let Op::Send(id) = op.0 {
            self.withdraw_send(id);
        }
    }

    pub(crate) fn withdraw_send(&mut self, id: SendId) {
        let Some(send) = self.sends.get(id).filter(|send| !send.life.is_over()) else { return };
        match send.phase {
            Phase::Queued if send.cursor == 0 => self.end_send(id, Err(Error::CANCELED)),
            Phase::Sent => self.answer(send.peer, Frame::Withdraw { send: id.word() }),
            _ => {}
        }
    }

    pub(super) fn on_withdraw(&mut self, peer: PeerId, send: u64) {
        let message =
            self.peers[peer].offers.get(&send).copied().or_else(|| self.store.find(peer, send));
        let Some((message, held)) = message.and_then(|id| Some((id, self.store.get_mut(id)?)))
        else {
            return;
        };
        if held.position.is_some() {
            self.take_held(message);
        } else {
            // The application, or a stream, knows of it and will ask for it.
            (held.body, held.send) = (Body::Lost(Error::CANCELED), 0);
            self.peers[peer].offers.remove(&send);
        }
        let path = self.peers[peer].path;
        self.answer(peer, Frame::Done { send, result: Err(Error::CANCELED), path });
    }

    #[inline(never)]
    pub(super) fn hold_whole(&mut self, peer: PeerId, tag: u64, payload: &[u8]) {
        let message =
            self.hold_unexpected(&Arrival { peer, len: payload.len(), send: 0, source: None }, tag);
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

    pub(super) fn route_tag(&mut self, arrival: &Arrival, tag: u64) -> Sink {
        match self.posted.take(tag) {
            Some(posted) => {
                let id = self.matched(posted, tag);
                self.begin_receive(id, arrival)
            }
            None => Sink::Held(self.hold_unexpected(arrival, tag), None),
        }
    }

    fn matched(&mut self, posted: PostedReceive, tag: u64) -> ReceiveId {
        self.receives.insert(Receive {
            tag,
            ..Receive::new(posted.buffer, Notify::Application(posted.token))
        })
    }

    #[inline]
    fn hold_unexpected(&mut self, arrival: &Arrival, tag: u64) -> MessageId {
        let message = self.hold(arrival, tag);
        let position = self.unexpected.push(tag, message);
        self.store.get_mut(message).into_iter().for_each(|held| held.position = Some(position));
        message
    }
}
