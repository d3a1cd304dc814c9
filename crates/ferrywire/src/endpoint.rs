//! An endpoint's life: its paths, its failure and its closing.
//! Its operations are in the modules `tag`, `active`, `stream` and `remote`.

use std::{fmt, mem};

use ferrywire_engine::{EndpointId, Explanation, MemoryKind, Path};

use crate::error::{Error, Result};
use crate::memory::SendBuffer;
use crate::request::Request;
use crate::runtime::{Driver, Local, Mode};

/// A worker's connection to one peer.
///
/// Dropping it starts a [`close`](Self::close) that nobody waits for.
pub struct Endpoint<M: Mode = Local> {
    pub(crate) driver: Driver<M>,
    pub(crate) id: EndpointId,
    /// False once closed, and for a reply endpoint, whose id the application may also hold.
    pub(crate) closes: bool,
}

/// The operations that a worker has started towards one peer, by one path, from one kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// How their bytes travelled.
    pub path: Path,
    /// The kind of the local buffer.
    pub memory: MemoryKind,
    /// How many there were.
    pub messages: u64,
    /// The sum of their lengths.
    pub bytes: u64,
}

impl<M: Mode> Endpoint<M> {
    /// Which paths have carried this worker's operations to the peer, through any endpoint.
    ///
    /// ```
    #[doc = example_setup!()]
    /// endpoint.send(1, vec![0u8; 100]).wait()?;
    /// let traffic = endpoint.traffic()[0];
    /// assert_eq!((traffic.path, traffic.memory), (Path::Loopback, MemoryKind::Host));
    /// assert_eq!((traffic.messages, traffic.bytes), (1, 100));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn traffic(&self) -> Vec<Traffic> {
        let info = self.driver.peek(|state| state.engine().endpoint_info(self.id));
        let rows = info.into_iter().flat_map(|info| info.traffic);
        rows.map(|row| Traffic {
            path: row.path,
            memory: row.memory,
            messages: row.messages,
            bytes: row.bytes,
        })
        .collect()
    }

    /// Which path a [`send`](Self::send) of `buffer` would take now, and why no faster one.
    ///
    /// The answer is for a receive buffer of the same kind, and a peer that behaves as it last
    /// did. Nothing is sent, and the buffer is left as it is.
    ///
    /// ```
    #[doc = example_setup!()]
    /// let peer = context.worker()?;
    /// let explanation = worker.connect(&peer.address())?.explain(&mut vec![0u8; 100])?;
    /// assert_eq!((explanation.path, explanation.ruled_out[0].path), (Path::Shm, Path::Cma));
    /// println!("{explanation}");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn explain<B: SendBuffer>(&self, buffer: &mut B) -> Result<Explanation> {
        let lent = buffer.lend().map_err(Error::engine)?;
        self.driver.peek(|state| state.engine().explain(self.id, lent)).map_err(Error::engine)
    }

    /// Why the endpoint has failed, if it has. Its operations then fail too.
    pub fn failure(&self) -> Option<Error> {
        self.driver.peek(|state| state.failure(self.id))
    }

    /// Calls `callback` once, from progress, if the endpoint fails before it is closed; or now, if
    /// it has failed already. It replaces any earlier callback, and may use the worker.
    ///
    /// A tagged receive belongs to no endpoint, so a peer's death does not end it: cancel it.
    ///
    /// ```
    #[doc = example_setup!()]
    /// let peer = context.worker()?;
    /// let endpoint = worker.connect_now(&peer.address())?;
    /// let (sender, failures) = std::sync::mpsc::channel();
    /// endpoint.on_failure(move |error| sender.send(error).unwrap());
    ///
    /// drop(peer);
    /// let error = worker.wait_for(None, || failures.try_recv().ok()).unwrap();
    /// println!("lost the peer: {error}");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn on_failure(&self, callback: impl FnOnce(Error) + Send + 'static) {
        let stored = self.driver.peek(|state| match state.failure(self.id) {
            Some(error) => Err((callback, error)),
            None => Ok(state.failure_callbacks.insert(self.id, Box::new(callback))),
        });
        if let Err((callback, error)) = stored {
            callback(error);
        }
    }

    /// Closes the endpoint once its operations have finished.
    ///
    /// ```
    #[doc = example_setup!()]
    /// let send = endpoint.send(1, vec![7u8]);
    /// endpoint.close().wait()?;
    /// send.wait()?;
    /// assert_eq!(worker.receive(1, u64::MAX, vec![0u8]).wait()?.buffer, [7]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn close(mut self) -> Request<(), M> {
        self.shut(false)
    }

    /// Closes the endpoint now, and cancels its operations.
    pub fn abort(mut self) {
        drop(self.shut(true));
    }

    fn shut(&mut self, force: bool) -> Request<(), M> {
        if !mem::take(&mut self.closes) {
            return Request::bare(&self.driver, |state, token| {
                state.engine().flush(Some(self.id), token)
            });
        }
        let callback = self.driver.peek(|state| state.failure_callbacks.remove(&self.id));
        drop(callback);
        Request::bare(&self.driver, |state, token| state.engine().close(self.id, force, token))
    }
}

impl<M: Mode> Drop for Endpoint<M> {
    fn drop(&mut self) {
        if self.closes {
            drop(self.shut(false));
        }
    }
}

impl<M: Mode> fmt::Debug for Endpoint<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.id).finish()
    }
}
