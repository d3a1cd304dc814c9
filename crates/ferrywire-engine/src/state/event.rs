//! What a worker tells its front end.

use super::acceptor::ConnectionRequest;
use super::ids::{EndpointId, ListenerId, MessageId, OrderedId, SendId};
use crate::error::{Error, Result};
use crate::matching::Position;

/// The front end's name for an operation. It comes back in exactly one [`Event::Done`] if, and only if, the call
/// answered [`Started::Pending`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub usize);

/// The engine's name for a pending operation. A stale one is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpId(pub(crate) Op);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Posted(Position),
    Send(SendId),
    StreamReceive(EndpointId, u32),
    Ordered(OrderedId),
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

    /// Of a message of `len` bytes that was given a buffer of `room`.
    #[inline]
    pub(crate) fn received(tag: u64, len: usize, room: usize) -> Self {
        Self { result: if len > room { Err(Error::TRUNCATED) } else { Ok(()) }, tag, len }
    }
}

/// A short tagged message that has been received whole: an [`Event::Done`] in its smallest form.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// The receive.
    pub token: Token,
    /// The sender's tag.
    pub tag: u64,
    /// The length in bytes.
    pub len: usize,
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
