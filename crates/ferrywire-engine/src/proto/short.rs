//! The short path: a small host message on a ring, sent and received without an operation.
//!
//! Everything here passes plain words. Building a larger value and then moving it makes the CPU load what it has just
//! stored in narrower pieces. Such a load waits for every earlier store, and so for the previous message's cache line,
//! which alone halves the message rate (shm_rate_8).

use super::send::FRAGMENT;
use crate::error::{Error, Result};
use crate::kinds::Path;
use crate::memory::{Buffer, HostBytes};
use crate::os::span::Span;
use crate::state::{
    Completion, EndpointId, Engine, Event, MessageId, Op, OpId, Peer, PeerId, PostedReceive,
    Received, Token,
};
use crate::transport::{Outbound, Payload};
use crate::wire::frame::{Frame, Kind, ShortActive};
use crate::wire::words::Writer;
use crate::wire::{Envelope, MAX_AM_HEADER};

/// What came of [`Engine::try_receive_tag`].
#[derive(Clone, Copy, Debug)]
pub enum ShortReceive {
    /// No message waited. An event will follow.
    Posted(OpId),
    /// The message has been received, and no event follows.
    Done {
        /// The sender's tag.
        tag: u64,
        /// The length in bytes.
        len: usize,
    },
}

impl Engine {
    /// True if the message has been sent, so that no request is needed. If not, call [`Self::send_tag`].
    #[inline(always)]
    pub fn try_send_tag(&mut self, endpoint: EndpointId, tag: u64, bytes: HostBytes) -> bool {
        let Some(endpoint) = self.endpoints.get(endpoint).filter(|at| at.failure.is_none()) else {
            return false;
        };
        self.write_now(
            endpoint.peer,
            bytes,
            true,
            #[inline(always)]
            |peer| {
                peer.link.shm_mut().is_some_and(
                    #[inline(always)]
                    |link| link.write_short(Kind::Tag, tag, &[], bytes.span()),
                )
            },
        )
    }

    /// True if the message has been sent. If not, call [`Self::send_am`].
    #[inline(always)]
    pub fn try_send_am(
        &mut self,
        endpoint: EndpointId,
        id: u16,
        header: &[u8],
        bytes: HostBytes,
        reply: bool,
    ) -> bool {
        let usable = self.endpoints.get(endpoint).filter(|at| at.failure.is_none());
        let Some(endpoint) = usable.filter(|_| header.len() <= MAX_AM_HEADER) else { return false };
        let word =
            ShortActive { id, header_len: header.len(), reply: reply.then_some(endpoint.ordinal) }
                .pack();
        self.write_now(endpoint.peer, bytes, false, |peer| {
            peer.link
                .shm_mut()
                .is_some_and(|link| link.write_short(Kind::Active, word, header, bytes.span()))
        })
    }

    /// Posts a receive, or takes the message that waits for it if that is here whole and fits. Otherwise call
    /// [`Self::receive_tag`].
    #[inline(always)]
    pub fn try_receive_tag(
        &mut self,
        tag: u64,
        mask: u64,
        bytes: HostBytes,
        token: Token,
    ) -> Option<ShortReceive> {
        if let Some((_, tag, message)) = self.unexpected.find(tag, mask) {
            return self
                .take_whole(message, bytes.span())
                .map(|len| ShortReceive::Done { tag, len });
        }
        let receive = PostedReceive { buffer: bytes.into(), token };
        Some(ShortReceive::Posted(OpId(Op::Posted(self.posted.post(tag, mask, receive)))))
    }

    /// Copies a waiting message out of the store, if that is all that receiving it takes. Returns its length.
    #[inline(never)]
    pub(super) fn take_whole(&mut self, message: MessageId, into: Span) -> Option<usize> {
        let held =
            self.store.get_mut(message).filter(|held| held.send == 0 && held.len <= into.len())?;
        into.write(held.whole()?);
        let (len, position) = (held.len, held.position);
        position.into_iter().for_each(|position| self.unexpected.remove(position));
        self.store.discard(message);
        self.lift_throttles();
        Some(len)
    }

    /// The oldest event, if it is a short receive that went well. [`Self::next_event`] gives these too.
    #[inline(always)]
    pub fn next_received(&mut self) -> Option<Received> {
        self.received.pop_front()
    }

    /// The shortest payload that the short path leaves alone.
    pub(crate) fn inline_limit(threshold: Option<usize>) -> usize {
        threshold.unwrap_or(usize::MAX).min(FRAGMENT + 1)
    }

    /// The short path for a message under any envelope.
    pub(super) fn send_inline(&mut self, id: PeerId, envelope: Envelope, buffer: &Buffer) -> bool {
        let Some(bytes) = buffer.host_bytes() else { return false };
        self.write_now(id, bytes, envelope.needs_credit(), |peer| {
            let head = Writer::of(&Frame::Message { envelope, len: buffer.len(), send: 0 });
            let payload = Some(Payload { buffer, offset: 0, len: buffer.len() });
            let frame = Outbound { kind: Kind::Frame, head: head.bytes(), extra: &[], payload };
            peer.link.shm_mut().is_some_and(|link| link.write(&frame))
        })
    }

    /// Lets `write` put a message on the peer's link, if nothing is ahead of it.
    #[inline(always)]
    fn write_now(
        &mut self,
        id: PeerId,
        bytes: HostBytes,
        needs_credit: bool,
        write: impl FnOnce(&mut Peer) -> bool,
    ) -> bool {
        let len = bytes.span().len();
        let Some(peer) = self.peers.get_mut(id) else { return false };
        let held_back = needs_credit && (peer.wants_offers || !peer.has_credit());
        if len >= self.inline_limit || !peer.backlog.is_empty() || held_back || !write(peer) {
            return false;
        }
        if needs_credit {
            peer.spend_credit(len);
        }
        peer.ledger.count(peer.path, bytes.kind(), len);
        if peer.path == Path::Loopback {
            self.wake_sleeper();
        }
        true
    }

    /// Receives a run of short messages that meet their receives in order, as a burst does, at a fraction of the cost of
    /// dispatching each. Whatever is not that simple is left in the ring. True if any was received.
    #[inline(never)]
    pub(super) fn receive_run(&mut self, id: PeerId, most: usize) -> bool {
        let Self { peers, posted, received, events, .. } = self;
        let Some(link) = peers[id].link.shm_mut().filter(|_| events.is_empty()) else {
            return false;
        };
        let (mut count, mut bytes) = (0, 0);
        link.take_run(
            Kind::Tag,
            most.min(posted.len()),
            #[inline(always)]
            |frame| {
                let Some((tag, payload)) = frame.bytes().split_first_chunk() else { return false };
                let (tag, len) = (u64::from_le_bytes(*tag), payload.len());
                let fitting = |receive: &PostedReceive| {
                    receive
                        .buffer
                        .simple()
                        .filter(|span| len <= span.len())
                        .map(|span| (span, receive.token))
                };
                let Some((span, token)) = posted.take_oldest(tag, fitting) else { return false };
                span.write(payload);
                received.push_back(Received { token, tag, len });
                (count, bytes) = (count + 1, bytes + len);
                true
            },
        );
        link.release();
        self.owe_credit(id, count, bytes);
        count != 0
    }

    /// A whole tagged message in one frame.
    #[inline(always)]
    pub(super) fn on_tag(&mut self, peer: PeerId, tag: u64, payload: &[u8]) {
        self.owe_credit(peer, 1, payload.len());
        let Some(posted) = self.posted.take(tag) else {
            return self.hold_whole(peer, tag, payload);
        };
        let Some(span) = posted.buffer.simple() else {
            return self.land_whole(peer, posted, tag, payload);
        };
        let (token, len) = (posted.token, payload.len());
        span.write(&payload[..len.min(span.len())]);
        if len <= span.len() && self.events.is_empty() {
            self.received.push_back(Received { token, tag, len });
        } else {
            self.complete(token, Completion::received(tag, len, span.len()));
        }
    }

    /// A whole active message in one frame.
    pub(super) fn on_active(&mut self, peer: PeerId, word: u64, bytes: &[u8]) -> Result<()> {
        let ShortActive { id, header_len, reply } = ShortActive::unpack(word);
        let parts = bytes.split_at_checked(header_len).filter(|_| header_len <= MAX_AM_HEADER);
        let (header, payload) =
            parts.ok_or(Error::protocol("the peer sent a malformed active message"))?;
        let mut message = self.begin_active(peer, id, reply, header, payload.len())?;
        message.data.extend_from_slice(payload);
        self.events.push_back(Event::ActiveMessage(message));
        Ok(())
    }
}
