//! What a worker tells its front end.

use std::collections::VecDeque;

use hashbrown::HashMap;

use crate::error::{Error, Result};
use crate::ids::{ChannelId, EndpointId, ListenerId, MessageId, OrderedId, SendId, Token};
use crate::matching::Position;
use crate::span::Span;
use crate::transport::ConnectionRequest;

const SPARE_MESSAGES: usize = 64;
/// A message's memory is kept for reuse up to this size.
const SPARE_BYTES: usize = 256 << 10;

/// The engine's name for a pending operation. A stale one is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpId(pub(crate) Op);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Posted(Position),
    Send(SendId),
    StreamReceive(EndpointId, u32),
    Ordered(OrderedId),
    /// The match of a channel.
    Channel(ChannelId),
    /// Cannot be cancelled.
    Other,
}

/// How an operation ended.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    /// A truncated receive is an error, with the buffer filled and `tag` and `len` set.
    pub result: Result<()>,
    /// The sender's tag, for a tag receive.
    pub tag: u64,
    /// For a receive, the length that was sent. For a stream receive, the bytes received.
    pub len: usize,
}

impl Completion {
    #[inline]
    pub(crate) fn of(result: Result<()>) -> Self {
        Self { result, tag: 0, len: 0 }
    }

    /// Of a message that has been received whole.
    #[inline]
    pub(crate) fn whole(tag: u64, len: usize) -> Self {
        Self { result: Ok(()), tag, len }
    }

    /// Of a message of `len` bytes that was given a buffer of `room`.
    #[inline]
    pub(crate) fn received(tag: u64, len: usize, room: usize) -> Self {
        Self { result: if len > room { Err(Error::TRUNCATED) } else { Ok(()) }, tag, len }
    }
}

/// What a call that starts an operation answers.
#[must_use]
#[derive(Clone, Copy, Debug)]
pub enum Started {
    /// It has ended already, well or badly, and no event follows.
    Done(Completion),
    /// An event will say how it ended.
    Pending(OpId),
}

impl Started {
    pub(crate) const OK: Self = Self::Done(Completion { result: Ok(()), tag: 0, len: 0 });
}

/// A tagged message that has arrived.
#[derive(Clone, Copy, Debug)]
pub struct Probed {
    /// The sender's tag.
    pub tag: u64,
    /// The length in bytes.
    pub len: usize,
}

/// Something that the application should hear of.
pub enum Event {
    /// A pending operation has ended.
    Done(Token, Completion),
    /// An active message has arrived. Give the box to `recycle` afterwards, or keep it.
    ActiveMessage(Box<ActiveMessage>),
    /// Comes once for an open endpoint. The endpoint must still be closed.
    EndpointFailed(EndpointId, Error),
    /// A client has knocked at a listener.
    ConnectionRequest(ListenerId, Box<ConnectionRequest>),
}

/// An active message. Those of one endpoint arrive whole and in order.
#[derive(Debug, Default)]
pub struct ActiveMessage {
    /// Which handler it is for.
    pub id: u16,
    /// Leads back to the sender, if it asked for that. If the engine made this endpoint, a later `connect` to that
    /// peer can return the same one.
    pub reply: Option<EndpointId>,
    /// The application's header.
    pub header: Vec<u8>,
    /// The eager payload. It always has memory of its own, so its pointer is unique.
    pub data: Vec<u8>,
    /// A payload that waits at the sender, and its length: pass it to `receive_message` or `discard_message`.
    pub rendezvous: Option<(MessageId, usize)>,
}

/// What waits for the front end.
#[derive(Default)]
pub(crate) struct Events {
    pub(crate) queue: VecDeque<Event>,
    #[expect(clippy::vec_box, reason = "the boxes themselves are what is reused")]
    spare: Vec<Box<ActiveMessage>>,
    /// The stream-ordered calls whose operations have started, by token, and those whose operations have completed.
    watched: HashMap<usize, OrderedId>,
    pub(super) passed: Vec<OrderedId>,
}

impl Events {
    #[inline(always)]
    pub(super) fn push(&mut self, event: Event) {
        self.queue.push_back(event);
    }

    #[inline(always)]
    pub(crate) fn complete(&mut self, token: Token, completion: Completion) {
        if !self.watched.is_empty() {
            self.passed.extend(self.watched.remove(&token.0));
        }
        self.push(Event::Done(token, completion));
    }

    /// For puts and gets, which are never stream-ordered.
    pub(super) fn complete_list(&mut self, tokens: &[Token], result: Result<()>) {
        self.queue.extend(tokens.iter().map(|&token| Event::Done(token, Completion::of(result))));
    }

    /// Offers `take` the successes at the front of the queue, each with its tag and length, until it declines one. True if
    /// it took any.
    #[inline(always)]
    pub(crate) fn offer_successes(
        &mut self,
        mut take: impl FnMut(Token, u64, usize) -> bool,
    ) -> bool {
        let before = self.queue.len();
        while self.pop_success_if(&mut take).is_some() {}
        self.queue.len() != before
    }

    /// The same for the oldest event alone.
    #[inline(always)]
    pub(crate) fn pop_success_if(
        &mut self,
        take: impl FnOnce(Token, u64, usize) -> bool,
    ) -> Option<(Token, u64, usize)> {
        match *self.queue.front()? {
            Event::Done(token, Completion { result: Ok(()), tag, len })
                if take(token, tag, len) =>
            {
                // It owns nothing, and its destructor would be a call.
                std::mem::forget(self.queue.pop_front());
                Some((token, tag, len))
            }
            _ => None,
        }
    }

    /// Takes back the completion for `token`, if it is in the queue from place `first` on.
    #[inline]
    pub(crate) fn take_back(&mut self, first: usize, token: Token) -> Option<Completion> {
        let (at, completion) =
            (first..self.queue.len()).rev().find_map(|at| match self.queue[at] {
                Event::Done(done, completion) if done == token => Some((at, completion)),
                _ => None,
            })?;
        self.queue.remove(at).and(Some(completion))
    }

    pub(super) fn watch(&mut self, token: Token, id: OrderedId) {
        self.watched.insert(token.0, id);
    }

    pub(super) fn unwatch(&mut self, token: Token) {
        self.watched.remove(&token.0);
    }

    /// A message for handler `id` that has no payload yet.
    #[inline(always)]
    pub(crate) fn new_message(&mut self, id: u16, header: &[u8]) -> Box<ActiveMessage> {
        let mut message = self.spare.pop().unwrap_or_default();
        (message.id, message.reply, message.rendezvous) = (id, None, None);
        Span::refill(&mut message.header, header);
        message.data.clear();
        message.data.reserve(1);
        message
    }

    #[inline(always)]
    pub(crate) fn recycle(&mut self, message: Box<ActiveMessage>) {
        if self.spare.len() < SPARE_MESSAGES && message.data.capacity() <= SPARE_BYTES {
            self.spare.push(message);
        }
    }
}
