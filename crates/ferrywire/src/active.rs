//! Active messages: a header and a payload that arrive with no receive posted.
//!
//! They queue in an inbox for the application to take. Unlike a handler, that works from a task,
//! and lets the code that handles one wait for other operations.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::fmt;
use std::mem::ManuallyDrop;

use ferrywire_engine::{self as engine, AmOptions, Buffer, ErrorKind, Protocol, Started};

use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::memory::{ReceiveBuffer, SendBuffer};
use crate::request::{Request, refused};
use crate::runtime::{Driver, Local, Mode};
use crate::worker::Worker;

/// The active messages with one id, in order for each sending endpoint.
///
/// It grows for as long as the worker progresses and nothing is taken. Messages whose id has no
/// inbox are dropped with a warning.
///
/// ```
#[doc = example_setup!()]
/// let inbox = worker.inbox(3)?;
/// let send = endpoint.send_active(3, b"header", vec![1u8, 2], ActiveOptions::new());
///
/// let message = worker.wait_for(None, || inbox.take()).unwrap();
/// assert_eq!(message.header(), b"header");
/// let buffer = vec![0u8; message.payload_len()];
/// assert_eq!(message.receive(buffer).wait()?.buffer, [1, 2]);
/// send.wait()?;
/// # Ok::<(), Error>(())
/// ```
pub struct Inbox<M: Mode = Local> {
    driver: Driver<M>,
    id: u16,
}

/// A message from an [`Inbox`]. Dropping it discards a payload that was not received.
///
/// ```
#[doc = example_setup!()]
/// let (questions, answers) = (worker.inbox(1)?, worker.inbox(2)?);
/// endpoint.send_active(1, b"double", vec![21u8], ActiveOptions::new().eager().reply()).wait()?;
///
/// let question = worker.wait_for(None, || questions.take()).unwrap();
/// let answer = vec![2 * question.payload().unwrap()[0]];
/// question.reply_endpoint().unwrap().send_active(2, b"", answer, ActiveOptions::new()).wait()?;
/// assert_eq!(worker.wait_for(None, || answers.take()).unwrap().payload().unwrap(), [42]);
/// # Ok::<(), Error>(())
/// ```
pub struct ActiveMessage<M: Mode = Local> {
    driver: Driver<M>,
    /// Taken only by a call that consumes the message.
    inner: Option<Box<engine::ActiveMessage>>,
}

/// How to send an active message.
///
/// ```
#[doc = example_setup!()]
/// let inbox = worker.inbox(1)?;
/// let send = endpoint.send_active(1, b"", vec![7u8; 3], ActiveOptions::new().rendezvous());
///
/// let message = worker.wait_for(None, || inbox.take()).unwrap();
/// assert_eq!((message.payload(), message.payload_len()), (None, 3));
/// assert_eq!(message.receive(vec![0u8; 3]).wait()?.buffer, [7; 3]);
/// send.wait()?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct ActiveOptions(AmOptions);

impl ActiveOptions {
    /// No reply endpoint, and a protocol chosen by the payload's size and kind.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the receiver an endpoint to reply on.
    #[must_use]
    pub fn reply(self) -> Self {
        Self(AmOptions { reply: true, ..self.0 })
    }

    /// Sends the payload with the header.
    #[must_use]
    pub fn eager(self) -> Self {
        Self(AmOptions { protocol: Protocol::Eager, ..self.0 })
    }

    /// Keeps the payload here until the receiver says where it goes.
    #[must_use]
    pub fn rendezvous(self) -> Self {
        Self(AmOptions { protocol: Protocol::Rendezvous, ..self.0 })
    }
}

impl<M: Mode> Endpoint<M> {
    /// Sends to the peer's [`Inbox`] for `id`. The header, of at most 8,100 bytes, is copied.
    pub fn send_active<B: SendBuffer>(
        &self,
        id: u16,
        header: &[u8],
        payload: B,
        options: ActiveOptions,
    ) -> Request<B, M> {
        Request::sending(&self.driver, payload, |state, lent, token| {
            state.engine().send_am(self.id, id, header, lent, options.0, token)
        })
    }
}

impl<M: Mode> Worker<M> {
    /// Starts to keep the active messages with this id. An id has one inbox at a time.
    pub fn inbox(&self, id: u16) -> Result<Inbox<M>> {
        self.driver.peek(|state| match state.inboxes.entry(id) {
            Entry::Vacant(entry) => {
                entry.insert(VecDeque::new());
                Ok(Inbox { driver: self.driver.clone(), id })
            }
            Entry::Occupied(_) => Err(Error::new(
                ErrorKind::InvalidArgument,
                format_args!("id {id} has an inbox already"),
            )),
        })
    }
}

impl<M: Mode> Inbox<M> {
    /// The oldest message. It does not progress: see [`Worker::wait_for`] and [`Worker::until`].
    pub fn take(&self) -> Option<ActiveMessage<M>> {
        let inner = self.driver.peek(|state| state.inboxes.get_mut(&self.id)?.pop_front())?;
        Some(ActiveMessage { driver: self.driver.clone(), inner: Some(inner) })
    }
}

impl<M: Mode> Drop for Inbox<M> {
    fn drop(&mut self) {
        self.driver.act(|state| {
            let unread = state.inboxes.remove(&self.id).unwrap_or_default();
            unread.into_iter().for_each(|message| state.engine().recycle(message));
        });
    }
}

impl<M: Mode> ActiveMessage<M> {
    /// The header.
    pub fn header(&self) -> &[u8] {
        &self.inner().header
    }

    /// The payload's length in bytes.
    pub fn payload_len(&self) -> usize {
        self.inner().rendezvous.map_or(self.inner().data.len(), |(_, len)| len)
    }

    /// The payload, if it came with the header. Otherwise it waits at the sender.
    pub fn payload(&self) -> Option<&[u8]> {
        self.inner().rendezvous.is_none().then_some(&self.inner().data)
    }

    /// An endpoint to the sender, if it sent with [`ActiveOptions::reply`]. It outlives the
    /// message. The worker owns the connection: closing this handle only flushes it.
    pub fn reply_endpoint(&self) -> Option<Endpoint<M>> {
        self.inner().reply.map(|id| Endpoint { driver: self.driver.clone(), id, closes: false })
    }

    /// Receives the payload, wherever it is, into memory of any kind.
    pub fn receive<B: ReceiveBuffer>(mut self, buffer: B) -> Request<B, M> {
        Request::receiving(&self.driver, buffer, |state, lent, token| {
            let inner = self.inner.take().expect("the message is whole until it is consumed");
            // As the buffer does, it leaks if the engine panics.
            let mut inner = ManuallyDrop::new(inner);
            let started = match inner.rendezvous.take() {
                Some((payload, _)) => state.engine().receive_message(payload, lent, token),
                // SAFETY: the operation keeps `inner`, untouched, until the copy ends.
                None => unsafe { Buffer::host(inner.data.as_mut_ptr(), inner.data.len()) }
                    .map_or_else(refused, |payload| state.engine().copy(payload, lent, token)),
            };
            let inner = ManuallyDrop::into_inner(inner);
            match started {
                Started::Done(_) => state.engine().recycle(inner),
                Started::Pending(_) => state.operations[token.0].source = Some(inner),
            }
            started
        })
    }

    fn inner(&self) -> &engine::ActiveMessage {
        self.inner.as_ref().expect("the message is whole until it is consumed")
    }
}

impl<M: Mode> Drop for ActiveMessage<M> {
    fn drop(&mut self) {
        if let Some(inner) = self.inner.take() {
            self.driver.act(|state| state.engine().recycle(inner));
        }
    }
}

impl<M: Mode> fmt::Debug for Inbox<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inbox").field(&self.id).finish()
    }
}

impl<M: Mode> fmt::Debug for ActiveMessage<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ActiveMessage({} + {} bytes)", self.header().len(), self.payload_len())
    }
}
