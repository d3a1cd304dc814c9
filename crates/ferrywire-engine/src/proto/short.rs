//! The short path: a small host message on a ring, sent and received without an operation.
//!
//! Everything here passes plain words. Building a larger value and then moving it makes the CPU load what it has just
//! stored in narrower pieces. Such a load waits for every earlier store, and so for the previous message's cache line,
//! which alone halves the message rate (shm_rate_8).

use std::collections::VecDeque;

use super::send::FRAGMENT;
use crate::error::{Error, Result};
use crate::kinds::Path;
use crate::matching::Posted;
use crate::memory::{Buffer, HostBytes};
use crate::os::span::Span;
use crate::state::{
    ActiveMessage, Completion, EndpointId, Engine, Event, MessageId, Op, OpId, Peer, PeerId,
    PostedReceive, Received, Token,
};
use crate::transport::{Link, Outbound, Payload};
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

/// What came of [`Engine::send_tiny_tag`].
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tiny {
    /// Nothing happened: try the other calls.
    NotSent,
    /// The message is on its way.
    Sent,
    /// The same, but the peer may be asleep: call [`Engine::announce`].
    Unannounced,
}

impl Peer {
    /// Whether a message may be written now.
    #[inline(always)]
    fn is_clear(&self, needs_credit: bool) -> bool {
        self.backlog.is_empty() && (!needs_credit || (!self.wants_offers && self.has_credit()))
    }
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

    /// Sends a tagged message of up to 16 bytes, if that takes no call.
    ///
    /// A store to the ring that misses holds up all later ones, and a core has room for about 50. So the rate of such
    /// messages depends on how few stores each makes, saved registers included (shm_rate_8).
    #[inline(always)]
    pub fn send_tiny_tag(&mut self, endpoint: EndpointId, tag: u64, bytes: HostBytes) -> Tiny {
        self.send_tiny(endpoint, Kind::Tag, tag, bytes)
    }

    /// The same for an active message that has no header and wants no reply endpoint.
    #[inline(always)]
    pub fn send_tiny_am(&mut self, endpoint: EndpointId, id: u16, bytes: HostBytes) -> Tiny {
        self.send_tiny(
            endpoint,
            Kind::Active,
            ShortActive { id, header_len: 0, reply: None }.pack(),
            bytes,
        )
    }

    #[inline(always)]
    fn send_tiny(&mut self, endpoint: EndpointId, kind: Kind, word: u64, bytes: HostBytes) -> Tiny {
        let (len, needs_credit) = (bytes.span().len(), kind == Kind::Tag);
        let endpoint = self.endpoints.get(endpoint).filter(|at| at.failure.is_none());
        let Some(peer) = endpoint.and_then(|at| self.peers.get_mut(at.peer)) else {
            return Tiny::NotSent;
        };
        if len > Span::TINY
            || len >= self.inline_limit
            || peer.path != Path::Shm
            || !peer.is_clear(needs_credit)
        {
            return Tiny::NotSent;
        }
        let written = peer.link.shm_mut().and_then(
            #[inline(always)]
            |link| link.write_tiny(kind, word, bytes.span()),
        );
        let Some(unannounced) = written else { return Tiny::NotSent };
        if needs_credit {
            peer.spend_credit(len);
        }
        peer.ledger.count(Path::Shm, bytes.kind(), len);
        if unannounced { Tiny::Unannounced } else { Tiny::Sent }
    }

    /// What must follow [`Tiny::Unannounced`].
    pub fn announce(&mut self, endpoint: EndpointId) {
        let peer = self.endpoints.get(endpoint).and_then(|at| self.peers.get(at.peer));
        peer.and_then(|peer| peer.link.shm()).into_iter().for_each(|link| link.alert());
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
        self.write_now(
            endpoint.peer,
            bytes,
            false,
            #[inline(always)]
            |peer| {
                peer.link.shm_mut().is_some_and(
                    #[inline(always)]
                    |link| link.write_short(Kind::Active, word, header, bytes.span()),
                )
            },
        )
    }

    /// Posts a receive, if no message waits and that takes no call.
    #[inline(always)]
    pub fn post_tag(
        &mut self,
        tag: u64,
        mask: u64,
        bytes: HostBytes,
        token: Token,
    ) -> Option<OpId> {
        if !(self.unexpected.is_empty() && self.posted.has_room()) {
            return None;
        }
        let receive = PostedReceive { buffer: bytes.into(), token };
        Some(OpId(Op::Posted(self.posted.post(tag, mask, receive))))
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

    /// Offers `take` those events in turn, until it declines one. Returns how many it took.
    #[inline(always)]
    pub fn take_received(&mut self, mut take: impl FnMut(Received) -> bool) -> usize {
        let (oldest, _) = self.received.as_slices();
        let count = oldest.iter().take_while(|&&received| take(received)).count();
        if count == self.received.len() {
            self.received.clear();
        } else {
            self.received.drain(..count);
        }
        count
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

    /// Gives a short tagged message to a TCP link, if nothing is ahead of it. It may yet have to be written.
    pub(super) fn queue_on_socket(
        &mut self,
        endpoint: EndpointId,
        tag: u64,
        buffer: &Buffer,
    ) -> Option<PeerId> {
        let (id, len) = (self.peer_of(endpoint).ok()?, buffer.simple()?.len());
        let (peer, payload) = (&mut self.peers[id], Some(Payload { buffer, offset: 0, len }));
        let frame = Outbound { kind: Kind::Tag, head: &tag.to_le_bytes(), extra: &[], payload };
        let suits =
            matches!(peer.link, Link::Tcp(_)) && len < self.inline_limit && peer.failure.is_none();
        if !(suits && peer.is_clear(true) && peer.control.is_empty() && peer.link.write(&frame)) {
            return None;
        }
        peer.spend_credit(len);
        self.send_off(id);
        Some(id)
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
        if len >= self.inline_limit || !peer.is_clear(needs_credit) || !write(peer) {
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

    /// Receives a run of short messages that each meet a receive, at a fraction of the cost of dispatching them.
    /// Whatever is not that simple is left in the ring. True if any was received.
    #[inline(never)]
    pub(super) fn receive_run(&mut self, id: PeerId, most: usize) -> bool {
        let Self { peers, posted, received, events, .. } = self;
        let Some(link) = peers[id].link.shm_mut().filter(|_| events.is_empty()) else {
            return false;
        };
        let (before, mut bytes) = (posted.len(), 0);
        link.take_run(
            most.min(before),
            #[inline(always)]
            |kind, frame| {
                let len = if kind == Kind::Tag as u8 {
                    fill_posted(posted, received, frame)
                } else {
                    None
                };
                bytes += len.unwrap_or(0);
                len.is_some()
            },
        );
        let count = before - posted.len();
        self.owe_credit(id, count, bytes);
        count != 0
    }

    /// The same for one message, which may also be an active one. Looking at the record behind it would cost a cache
    /// miss before the application hears of this one.
    #[inline(always)]
    pub(super) fn receive_one(&mut self, id: PeerId) -> bool {
        let Self { peers, posted, received, events, spare_messages, .. } = self;
        let Some(link) = peers[id].link.shm_mut().filter(|_| events.is_empty()) else {
            return false;
        };
        let mut tagged = None;
        link.take_awaited(
            posted.len() <= 1,
            #[inline(always)]
            |kind, frame| {
                if kind == Kind::Tag as u8 {
                    tagged = fill_posted(posted, received, frame);
                    return tagged.is_some();
                }
                let message = if kind == Kind::Active as u8 {
                    fill_spare(spare_messages, frame)
                } else {
                    None
                };
                message.map(|message| events.push_back(Event::ActiveMessage(message))).is_some()
            },
        );
        tagged.inspect(|&len| self.owe_credit(id, 1, len)).is_some() || !self.events.is_empty()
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

/// Copies a tagged frame to its receive, if that is posted and is plain memory with enough room. Returns its length.
#[inline(always)]
fn fill_posted(
    posted: &mut Posted<PostedReceive>,
    received: &mut VecDeque<Received>,
    frame: Span,
) -> Option<usize> {
    let (tag, payload) = frame.bytes().split_first_chunk()?;
    let (tag, len) = (u64::from_le_bytes(*tag), payload.len());
    let (span, token) = posted.take_if(
        tag,
        #[inline(always)]
        |receive| {
            receive
                .buffer
                .simple()
                .filter(|span| len <= span.len())
                .map(|span| (span, receive.token))
        },
    )?;
    span.write(payload);
    received.push_back(Received { token, tag, len });
    Some(len)
}

/// Copies an active frame into a spare message, if it wants no reply endpoint.
#[inline(always)]
#[expect(clippy::vec_box, reason = "the boxes themselves are what is reused")]
fn fill_spare(spare: &mut Vec<Box<ActiveMessage>>, frame: Span) -> Option<Box<ActiveMessage>> {
    let (word, bytes) = frame.bytes().split_first_chunk()?;
    let ShortActive { id, header_len, reply } = ShortActive::unpack(u64::from_le_bytes(*word));
    let (header, payload) = bytes
        .split_at_checked(header_len)
        .filter(|_| reply.is_none() && header_len <= MAX_AM_HEADER)?;
    let mut message = spare.pop_if(|message| message.data.capacity() != 0)?;
    (message.id, message.reply, message.rendezvous) = (id, None, None);
    Span::refill(&mut message.header, header);
    Span::refill(&mut message.data, payload);
    Some(message)
}
