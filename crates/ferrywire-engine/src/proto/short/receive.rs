//! The receiving side.

use crate::error::{Error, Result};
use crate::memory::HostBytes;
use crate::span::Span;
use crate::state::{
    Completion, Engine, Event, MessageId, Op, OpId, PeerId, PostedReceive, Received, Token,
};
use crate::wire::MAX_AM_HEADER;
use crate::wire::frame::ShortActive;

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
