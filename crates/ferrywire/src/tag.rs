//! Tagged messages, matched by MPI's rules: the oldest receive takes the oldest message that fits.

use std::fmt;

use ferrywire_engine::{Completion, MessageId, Probed, SendMode, Started};

use crate::endpoint::Endpoint;
use crate::memory::{ReceiveBuffer, SendBuffer};
use crate::request::Request;
use crate::runtime::{Driver, Local, Mode};
use crate::worker::Worker;

/// The tag and length of a message that has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The sender's tag.
    pub tag: u64,
    /// The length in bytes.
    pub len: usize,
}

/// A message that no other receive can match. Dropping it discards the message.
///
/// ```
#[doc = example_setup!()]
/// endpoint.send(1, b"any length".as_slice()).wait()?;
/// let message = worker.wait_for(None, || worker.claim(1, u64::MAX)).unwrap();
/// let buffer = vec![0u8; message.envelope().len];
/// assert_eq!(message.receive(buffer).wait()?.buffer, b"any length");
/// # Ok::<(), Error>(())
/// ```
pub struct Message<M: Mode = Local> {
    driver: Driver<M>,
    /// Taken by the receive.
    id: Option<MessageId>,
    envelope: Envelope,
}

impl<M: Mode> Endpoint<M> {
    /// Sends a message. It ends when the buffer is free, which may be before or after it matches.
    #[inline]
    pub fn send<B: SendBuffer>(&self, tag: u64, buffer: B) -> Request<B, M> {
        Request::sending(&self.driver, buffer, |state, lent, token| {
            if lent
                .host_bytes()
                .is_some_and(|bytes| state.engine().try_send_tag(self.id, tag, bytes))
            {
                Started::Done(Completion { result: Ok(()), tag, len: lent.len() })
            } else {
                state.engine().send_tag(self.id, tag, lent, SendMode::Standard, token)
            }
        })
    }

    /// Sends a message, and ends only after a receive has matched it.
    ///
    /// ```
    #[doc = example_setup!()]
    /// let send = endpoint.send_sync(1, vec![5u8]);
    /// assert!(!send.is_done());
    /// worker.receive(1, u64::MAX, vec![0u8]).wait()?;
    /// send.wait()?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn send_sync<B: SendBuffer>(&self, tag: u64, buffer: B) -> Request<B, M> {
        Request::sending(&self.driver, buffer, |state, lent, token| {
            state.engine().send_tag(self.id, tag, lent, SendMode::Synchronous, token)
        })
    }
}

impl<M: Mode> Worker<M> {
    /// Receives, from any peer, a message whose tag equals `tag` in the bits set in `mask`.
    ///
    /// ```
    #[doc = example_setup!()]
    /// endpoint.send(0x1234, vec![1u8, 2]).wait()?;
    /// let received = worker.receive(0x1200, 0xff00, vec![0u8; 64]).wait()?;
    /// assert_eq!(received.tag, 0x1234);
    /// assert_eq!(received.buffer[..received.len], [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn receive<B: ReceiveBuffer>(&self, tag: u64, mask: u64, buffer: B) -> Request<B, M> {
        Request::receiving(&self.driver, buffer, |state, lent, token| {
            state.engine().receive_tag(tag, mask, lent, token)
        })
    }

    /// From now on, a receive that is too short fails as truncated with its buffer untouched, and
    /// the message waits for another. Otherwise it takes the message, and as much as fits.
    ///
    /// ```
    #[doc = example_setup!()]
    /// worker.keep_long_messages();
    /// endpoint.send(1, b"hello".as_slice()).wait()?;
    /// let failed = worker.receive(1, u64::MAX, vec![0u8; 2]).wait().unwrap_err();
    /// assert_eq!(failed.buffer, [0, 0]);
    /// assert_eq!(worker.receive(1, u64::MAX, vec![0u8; failed.len]).wait()?.buffer, b"hello");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn keep_long_messages(&self) {
        self.driver.peek(|state| state.engine().keep_long_messages());
    }

    /// Describes the message that a receive would match now. It does not progress.
    pub fn probe(&self, tag: u64, mask: u64) -> Option<Envelope> {
        self.driver.peek(|state| state.engine().probe(tag, mask)).map(envelope)
    }

    /// Takes the message that a receive would match now. It does not progress.
    pub fn claim(&self, tag: u64, mask: u64) -> Option<Message<M>> {
        let (id, probed) = self.driver.peek(|state| state.engine().claim(tag, mask))?;
        Some(Message { driver: self.driver.clone(), id: Some(id), envelope: envelope(probed) })
    }
}

impl<M: Mode> Message<M> {
    /// Its tag and length.
    pub fn envelope(&self) -> Envelope {
        self.envelope
    }

    /// Receives it.
    pub fn receive<B: ReceiveBuffer>(mut self, buffer: B) -> Request<B, M> {
        Request::receiving(&self.driver, buffer, |state, lent, token| {
            let id = self.id.take().expect("only this call and drop take the id");
            state.engine().receive_message(id, lent, token)
        })
    }
}

impl<M: Mode> Drop for Message<M> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.driver.act(|state| state.engine().discard_message(id));
        }
    }
}

impl<M: Mode> fmt::Debug for Message<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Message").field(&self.envelope).finish()
    }
}

fn envelope(Probed { tag, len }: Probed) -> Envelope {
    Envelope { tag, len }
}
