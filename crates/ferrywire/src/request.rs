//! Requests: operations in flight, which own their buffers.
//!
//! A buffer leaves its request only after the engine has ended the operation. A request that is
//! dropped sooner leaves the buffer with the worker, and one that is forgotten leaks it.

use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use ferrywire_engine::{self as engine, Buffer, Completion, OpId, Started, Token};

use crate::error::{Error, Result};
use crate::memory::{ReceiveBuffer, SendBuffer};
use crate::runtime::{Driver, Local, Mode, Operation, State};

/// How an operation ended. The buffer comes back either way.
pub type Outcome<B> = Result<Completed<B>, Failed<B>>;

/// An operation that succeeded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completed<B> {
    /// The buffer that the operation was given.
    pub buffer: B,
    /// For a tagged receive, the sender's tag.
    pub tag: u64,
    /// For a receive, the number of bytes that arrived.
    pub len: usize,
}

/// An operation that failed. `?` turns it into its [`Error`].
///
/// ```
#[doc = example_setup!()]
/// let receive = worker.receive(1, u64::MAX, vec![0u8; 2]);
/// endpoint.send(1, b"hello".as_slice()).wait()?;
///
/// let failed = receive.wait().unwrap_err();
/// assert_eq!(failed.error.kind(), ErrorKind::Truncated);
/// assert_eq!((failed.buffer, failed.len), (b"he".to_vec(), 5));
/// # Ok::<(), Error>(())
/// ```
#[non_exhaustive]
pub struct Failed<B> {
    /// The cause.
    pub error: Error,
    /// The buffer that the operation was given.
    pub buffer: B,
    /// For a truncated receive, the sender's tag.
    pub tag: u64,
    /// For a truncated receive, the length of the whole message.
    pub len: usize,
}

/// An operation that has started. Wait for it, poll it, or await it on any executor.
///
/// Dropping it cancels a receive that has not matched. Anything else carries on while the worker
/// lives and progresses, so a receive that has matched takes its message with it: to keep that,
/// [`cancel`](Self::cancel) and then wait.
///
/// ```
#[doc = example_setup!()]
/// let receive = worker.receive(1, u64::MAX, vec![0u8; 2]);
/// let send = endpoint.send(1, vec![3u8, 4]);
/// while !send.is_done() {
///     worker.progress();
/// }
/// send.wait()?;
/// let received = futures_lite::future::block_on(async { receive.await })?;
/// assert_eq!(received.buffer, [3, 4]);
/// # Ok::<(), Error>(())
/// ```
#[must_use = "dropping a request cancels a receive, and hides any failure"]
pub struct Request<B: Send + 'static = (), M: Mode = Local> {
    /// Taken when the outcome is handed out.
    buffer: Option<B>,
    stage: Stage<M>,
    filled: fn(&mut B, usize) -> Result<()>,
}

enum Stage<M: Mode> {
    Done(Completion),
    Pending { driver: Driver<M>, key: usize, id: OpId },
}

impl<B: Send + 'static, M: Mode> Request<B, M> {
    /// Whether it has ended, so that [`wait`](Self::wait) returns at once. It does not progress.
    #[inline]
    pub fn is_done(&self) -> bool {
        match &self.stage {
            Stage::Done(_) => true,
            Stage::Pending { driver, key, .. } => {
                driver.peek(|state| state.operations[*key].completion.is_some())
            }
        }
    }

    /// Progresses the worker until the operation ends. The thread sleeps while the worker is idle.
    #[inline]
    pub fn wait(mut self) -> Outcome<B> {
        loop {
            if let Some(outcome) = self.hand_back() {
                return outcome;
            }
            self.finish(None);
        }
    }

    /// Progresses the worker for at most `timeout`, and answers whether the operation has ended.
    ///
    /// ```
    #[doc = example_setup!()]
    /// let mut receive = worker.receive(1, u64::MAX, vec![0u8; 8]);
    /// if !receive.done_within(std::time::Duration::from_millis(1)) {
    ///     receive.cancel();
    /// }
    /// assert_eq!(receive.wait().unwrap_err().error.kind(), ErrorKind::Canceled);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn done_within(&self, timeout: Duration) -> bool {
        self.finish(Some(timeout))
    }

    /// Asks to take back a receive or a tagged send that has not matched.
    ///
    /// The outcome is definite: [`Canceled`](crate::ErrorKind::Canceled) if nothing was delivered,
    /// and otherwise what it would have been. A send to another host needs its peer to progress
    /// for the answer.
    pub fn cancel(&mut self) {
        let Stage::Pending { driver, key, id } = &self.stage else { return };
        driver.act(|state| state.cancel(*id, *key));
    }

    /// Has a send or receive taken back if it has not been matched by `deadline`.
    ///
    /// It then fails with [`Expired`](crate::ErrorKind::Expired) and has delivered nothing. Any
    /// other operation ends as it would have. Of several deadlines the earliest counts.
    ///
    /// ```
    #[doc = example_setup!()]
    /// let soon = std::time::Instant::now() + std::time::Duration::from_millis(1);
    /// let failed = endpoint.send_sync(1, vec![5u8]).with_deadline(soon).wait().unwrap_err();
    /// assert_eq!((failed.error.kind(), failed.buffer), (ErrorKind::Expired, vec![5]));
    /// assert_eq!(worker.probe(1, u64::MAX), None);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn with_deadline(self, deadline: Instant) -> Self {
        if let Stage::Pending { driver, key, id } = &self.stage {
            driver.act(|state| state.engine().expire_at(*id, Token(*key), deadline));
        }
        self
    }

    /// Lets the operation carry on with nobody to hear of its end, even if it is a receive that
    /// has not matched. The worker drops the buffer afterwards.
    pub fn detach(mut self) {
        self.abandon(false);
    }

    /// Leaves the buffer with the worker, unless the operation has ended or `cancels` and does so.
    #[inline]
    fn abandon(&mut self, cancels: bool) {
        let ended = Stage::Done(Completion { result: Ok(()), tag: 0, len: 0 });
        let Stage::Pending { driver, key, id } = mem::replace(&mut self.stage, ended) else {
            return;
        };
        driver.act(|state| {
            if state.operations[key].completion.is_some()
                || (cancels && state.engine().cancel(id).is_some())
            {
                state.operations.remove(key);
            } else {
                state.operations[key].orphan = Some(Box::new(self.buffer.take()));
            }
        });
    }

    /// `begin` may give the engine the bytes that `buffer` has lent.
    #[inline]
    pub(crate) fn start(
        driver: &Driver<M>,
        buffer: B,
        begin: impl FnOnce(&mut State, Token) -> Started,
    ) -> Self {
        // If `begin` panics, as the application's logger may, the engine can have kept the bytes. So they leak.
        let buffer = ManuallyDrop::new(buffer);
        let (key, started) = driver.peek(|state| {
            let key = state.operations.insert(Operation::default());
            let started = begin(state, Token(key));
            if let Started::Done(_) = started {
                state.operations.remove(key);
            }
            (key, started)
        });
        let stage = match started {
            Started::Done(completion) => Stage::Done(completion),
            Started::Pending(id) => Stage::Pending { driver: driver.clone(), key, id },
        };
        let buffer = Some(ManuallyDrop::into_inner(buffer));
        let request = Self { buffer, stage, filled: |_, _| Ok(()) };
        // Only now, with the buffer guarded, may a waker run and perhaps panic.
        driver.wake_sleepers();
        request
    }

    #[inline]
    fn finish(&self, timeout: Option<Duration>) -> bool {
        let Stage::Pending { driver, .. } = &self.stage else { return true };
        driver.wait(timeout, || self.is_done().then_some(())).is_some()
    }

    /// The outcome, if the operation has ended.
    #[inline]
    fn hand_back(&mut self) -> Option<Outcome<B>> {
        let completion = match &self.stage {
            Stage::Done(completion) => *completion,
            Stage::Pending { driver, key, .. } => driver.peek(|state| {
                state.operations[*key].completion?;
                state.operations.remove(*key).completion
            })?,
        };
        self.stage = Stage::Done(completion);
        let Completion { result, tag, len } = completion;
        let mut buffer = self.buffer.take().expect("a request was polled after it completed");
        Some(match result.map_err(Error::engine).and_then(|()| (self.filled)(&mut buffer, len)) {
            Ok(()) => Ok(Completed { buffer, tag, len }),
            Err(error) => Err(Failed { error, buffer, tag, len }),
        })
    }
}

impl<M: Mode> Request<(), M> {
    /// Starts an operation that has no buffer.
    pub(crate) fn bare(
        driver: &Driver<M>,
        begin: impl FnOnce(&mut State, Token) -> Started,
    ) -> Self {
        Self::start(driver, (), begin)
    }
}

impl<B: SendBuffer, M: Mode> Request<B, M> {
    /// Starts an operation that reads `buffer`.
    #[inline]
    pub(crate) fn sending(
        driver: &Driver<M>,
        mut buffer: B,
        begin: impl FnOnce(&mut State, Buffer, Token) -> Started,
    ) -> Self {
        let lent = buffer.lend();
        Self::start(driver, buffer, |state, token| {
            lent.map_or_else(refused, |lent| begin(state, lent, token))
        })
    }
}

impl<B: ReceiveBuffer, M: Mode> Request<B, M> {
    /// Starts an operation that writes `buffer`.
    #[inline]
    pub(crate) fn receiving(
        driver: &Driver<M>,
        mut buffer: B,
        begin: impl FnOnce(&mut State, Buffer, Token) -> Started,
    ) -> Self {
        let lent = buffer.lend_mut();
        let mut request = Self::start(driver, buffer, |state, token| {
            lent.map_or_else(refused, |lent| begin(state, lent, token))
        });
        request.filled = B::filled;
        request
    }

    /// The same for an operation that fills the whole buffer, and so reports no length.
    pub(crate) fn fetching(
        driver: &Driver<M>,
        buffer: B,
        begin: impl FnOnce(&mut State, Buffer, Token) -> Started,
    ) -> Self {
        let mut request = Self::receiving(driver, buffer, begin);
        request.filled = |buffer, _| buffer.filled(usize::MAX);
        request
    }
}

impl<B: Send + 'static, M: Mode> Future for Request<B, M> {
    type Output = Outcome<B>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Outcome<B>> {
        if let Stage::Pending { driver, .. } = &self.stage {
            task::ready!(driver.poll(task.waker(), || self.is_done().then_some(())));
        }
        self.hand_back().map_or(Poll::Pending, Poll::Ready)
    }
}

/// The bytes in flight are never inside the request itself.
impl<B: Send + 'static, M: Mode> Unpin for Request<B, M> {}

impl<B: Send + 'static, M: Mode> Drop for Request<B, M> {
    #[inline]
    fn drop(&mut self) {
        self.abandon(true);
    }
}

impl<B: Send + 'static, M: Mode> fmt::Debug for Request<B, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("done", &self.is_done()).finish_non_exhaustive()
    }
}

impl<B> Failed<B> {
    pub(crate) fn at_once((error, buffer): (Error, B)) -> Self {
        Self { error, buffer, tag: 0, len: 0 }
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failed").field("error", &self.error).finish_non_exhaustive()
    }
}

impl<B> fmt::Display for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<B> std::error::Error for Failed<B> {}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}

/// An operation that fails before it reaches the engine.
pub(crate) fn refused(error: engine::Error) -> Started {
    Started::Done(Completion { result: Err(error), tag: 0, len: 0 })
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::Arc;

    use super::*;
    use crate::{Config, Context};

    #[test]
    fn a_panic_in_the_engine_does_not_free_what_it_was_lent() {
        let config = Config::default().with("TLS", "self").unwrap();
        let worker = Context::new(config).unwrap().worker().unwrap();
        let (endpoint, bytes) =
            (worker.connect(&worker.address()).unwrap(), Arc::<[u8]>::from([7; 9]));
        let start = || {
            Request::<Arc<[u8]>>::sending(&worker.driver, bytes.clone(), |state, lent, token| {
                let _ = state.engine().send_tag(
                    endpoint.id,
                    1,
                    lent,
                    engine::SendMode::Synchronous,
                    token,
                );
                panic!("as a logger may");
            })
        };
        assert!(catch_unwind(AssertUnwindSafe(start)).is_err());
        assert_eq!(Arc::strong_count(&bytes), 2);
        assert_eq!(worker.receive(1, u64::MAX, vec![0u8; 9]).wait().unwrap().buffer, [7; 9]);
    }
}
