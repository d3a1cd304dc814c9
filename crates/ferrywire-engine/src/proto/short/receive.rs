//! The receiving side.

use crate::error::{Error, Result};
use crate::matching::Posted;
use crate::memory::HostBytes;
use crate::os::span::Span;
use crate::state::{
    ActiveMessage, Completion, Engine, Event, MessageId, Op, OpId, PeerId, PostedReceive, Received,
    Token,
};
use crate::wire::MAX_AM_HEADER;
use crate::wire::frame::{Kind, ShortActive};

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
    pub(in crate::proto) fn take_whole(&mut self, message: MessageId, into: Span) -> Option<usize> {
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

    /// Receives a run of short messages that each meet a receive, at a fraction of the cost of dispatching them.
    /// Whatever is not that simple is left in the ring. True if any was received.
    #[inline(never)]
    pub(in crate::proto) fn receive_run(&mut self, id: PeerId, most: usize) -> bool {
        let Self { peers, posted, received, events, .. } = self;
        let Some(link) = peers[id].link.shm_mut().filter(|_| events.is_empty()) else {
            return false;
        };
        let (before, mut bytes) = (posted.len(), 0);
        link.take_run(
            most.min(before),
            #[inline(always)]
            |kind, frame| {
                let filled =
                    if kind == Kind::Tag as u8 { fill_posted(posted, frame) } else { None };
                let Some(filled) = filled else { return false };
                bytes += filled.len;
                received.push_back(filled);
                true
            },
        );
        let count = before - posted.len();
        self.owe_credit(id, count, bytes);
        count != 0
    }

    /// The same for one message, which may also be an active one. Looking at the record behind it would cost a cache
    /// miss before the application hears of this one.
    #[inline(always)]
    pub(in crate::proto) fn receive_one(
        &mut self,
        id: PeerId,
        take: impl Fn(Received) -> bool,
    ) -> bool {
        let Self { peers, posted, active, received, events, spare_messages, .. } = self;
        let Some(link) = peers[id].link.shm_mut().filter(|_| events.is_empty()) else {
            return false;
        };
        let (mut tagged, mut taken) = (None, false);
        link.take_awaited(
            posted.len() <= 1,
            #[inline(always)]
            |kind, frame| {
                if kind == Kind::Tag as u8 {
                    tagged = fill_posted(posted, frame).map(
                        #[inline(always)]
                        |filled| {
                            if !(received.is_empty() && take(filled)) {
                                received.push_back(filled);
                            }
                            filled.len
                        },
                    );
                    return tagged.is_some();
                }
                if kind == Kind::Active as u8 && active.is_none() && received.is_empty() {
                    *active = fill_spare(spare_messages, frame);
                    taken = active.is_some();
                }
                taken
            },
        );
        if let Some(len) = tagged {
            self.owe_credit(id, 1, len);
        }
        tagged.is_some() || taken
    }

    /// A whole tagged message in one frame.
    #[inline(always)]
    pub(in crate::proto) fn on_tag(&mut self, peer: PeerId, tag: u64, payload: &[u8]) {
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
    pub(in crate::proto) fn on_active(
        &mut self,
        peer: PeerId,
        word: u64,
        bytes: &[u8],
    ) -> Result<()> {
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

/// Copies a tagged frame to its receive, if that is posted and is plain memory with enough room.
#[inline(always)]
fn fill_posted(posted: &mut Posted<PostedReceive>, frame: Span) -> Option<Received> {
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
    Some(Received { token, tag, len })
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
