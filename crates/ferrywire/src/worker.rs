//! The worker: its address, its endpoints, progress and wake-up.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;
use std::{fmt, future};

use ferrywire_engine::{self as engine, EndpointId, Engine};

use crate::address::Address;
use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::runtime::{Driver, Local, Mode, Shared, State};

/// One party to communication, from [`Context::worker`](crate::Context::worker).
///
/// Clones are the same worker. It lives until its last clone, endpoint and request are dropped.
/// That drop waits until its completed sends have reached their peers' hosts.
/// A worker for each thread scales best, as workers share no lock.
///
/// ```
#[doc = example_setup!()]
/// let peer = context.worker()?;
/// let endpoint = worker.connect(&peer.address())?;
/// let send = endpoint.send(1, b"hello".as_slice());
/// let receive = peer.receive(1, u64::MAX, vec![0u8; 5]);
/// // One thread has both workers here, so it must progress both.
/// while !(send.is_done() && receive.is_done()) {
///     worker.progress();
///     peer.progress();
/// }
/// assert_eq!(receive.wait()?.buffer, b"hello");
/// # Ok::<(), Error>(())
/// ```
pub struct Worker<M: Mode = Local> {
    pub(crate) driver: Driver<M>,
    events: Arc<OwnedFd>,
}

/// A worker that is `Send` and `Sync`, as are its endpoints and requests.
///
/// ```
#[doc = example_setup!()]
/// let worker: SharedWorker = context.shared_worker()?;
/// let endpoint = worker.connect(&worker.address())?;
/// let sender = std::thread::spawn(move || endpoint.send(1, vec![9u8]).wait());
/// assert_eq!(worker.receive(1, u64::MAX, vec![0u8]).wait()?.buffer, [9]);
/// sender.join().unwrap()?;
/// # Ok::<(), Error>(())
/// ```
pub type SharedWorker = Worker<Shared>;

/// Wakes a worker's sleepers from any thread, so that they look again at what they wait for.
///
/// ```
#[doc = example_setup!()]
/// let (signal, (sender, jobs)) = (worker.signal(), std::sync::mpsc::channel());
/// std::thread::spawn(move || {
///     sender.send("job").unwrap();
///     signal.raise();
/// });
/// assert_eq!(worker.wait_for(None, || jobs.try_recv().ok()), Some("job"));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Signal(engine::Signal);

impl<M: Mode> Worker<M> {
    /// What peers need to connect to this worker.
    pub fn address(&self) -> Address {
        Address(self.driver.peek(|state| state.engine().address().clone()))
    }

    /// Makes an endpoint to a worker, which may be this one. It connects at its first operation.
    pub fn connect(&self, address: &Address) -> Result<Endpoint<M>> {
        self.open(|engine| engine.connect(&address.0, false))
    }

    /// Makes an endpoint that starts to connect at once, and so notices the peer's death even if
    /// it never sends.
    pub fn connect_now(&self, address: &Address) -> Result<Endpoint<M>> {
        self.open(|engine| engine.connect(&address.0, true))
    }

    /// Makes an endpoint to the worker that accepts it from a [`Listener`](crate::Listener), which
    /// is shown `client_id`. It can be used at once; a refusal fails it.
    pub fn connect_socket(&self, listener: SocketAddr, client_id: u64) -> Result<Endpoint<M>> {
        self.open(|engine| engine.connect_socket(listener, None, client_id))
    }

    /// Advances every operation once, without blocking, and answers whether anything happened.
    #[inline]
    pub fn progress(&self) -> bool {
        self.driver.progress()
    }

    /// Progresses until `ready` has a value, or answers `None` after `timeout`.
    ///
    /// The thread sleeps while the worker is idle. So if `ready` depends on anything else, or on a
    /// put that needs no progress here, raise a [`Signal`] when that changes.
    ///
    /// ```
    #[doc = example_setup!()]
    /// endpoint.send(5, vec![0u8; 100]).wait()?;
    /// let envelope = worker.wait_for(None, || worker.probe(5, u64::MAX));
    /// assert_eq!(envelope.unwrap().len, 100);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn wait_for<T>(
        &self,
        timeout: Option<Duration>,
        ready: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        self.driver.wait(timeout, ready)
    }

    /// [`wait_for`](Self::wait_for) as a future, for any executor.
    ///
    /// The first task to sleep on a worker starts one thread, which only wakes its tasks.
    ///
    /// ```
    #[doc = example_setup!()]
    /// let envelope = futures_lite::future::block_on(async {
    ///     endpoint.send(5, vec![0u8; 100]).await?;
    ///     Ok::<_, Error>(worker.until(|| worker.probe(5, u64::MAX)).await)
    /// })?;
    /// assert_eq!(envelope.len, 100);
    /// # Ok::<(), Error>(())
    /// ```
    pub async fn until<T>(&self, mut ready: impl FnMut() -> Option<T>) -> T {
        future::poll_fn(|task| self.driver.poll(task.waker(), &mut ready)).await
    }

    /// Prepares to sleep on the worker's descriptor ([`AsFd`]) in the application's own event loop.
    ///
    /// After `true`, the descriptor is readable once there is work. After `false`, or any other
    /// call on the worker, progress and arm again before sleeping.
    ///
    /// ```
    #[doc = example_setup!()]
    /// while worker.progress() || !worker.arm() {}
    /// let descriptor = std::os::fd::AsFd::as_fd(&worker); // for poll or epoll
    /// # Ok::<(), Error>(())
    /// ```
    pub fn arm(&self) -> bool {
        self.driver.act(|state| state.engine().arm())
    }

    /// Progresses and [arms](Self::arm), for an event loop that shares the worker with other tasks
    /// or threads. Then look at what you wait for, sleep until the descriptor is readable or `waker`
    /// is woken, and call this again.
    pub fn drive(&self, waker: &Waker) {
        self.driver.drive(waker);
    }

    /// A handle that wakes this worker's sleepers.
    pub fn signal(&self) -> Signal {
        Signal(self.driver.peek(|state| state.engine().signal()))
    }

    pub(crate) fn new(context: Arc<engine::Context>) -> Result<Self> {
        let driver = Driver::new(State::new(context)?);
        Ok(Self { events: driver.event_fd(), driver })
    }

    pub(crate) fn open(
        &self,
        connect: impl FnOnce(&mut Engine) -> engine::Result<EndpointId>,
    ) -> Result<Endpoint<M>> {
        let id = self.driver.act(|state| connect(&mut state.engine())).map_err(Error::engine)?;
        Ok(Endpoint { driver: self.driver.clone(), id, closes: true })
    }
}

impl<M: Mode> Clone for Worker<M> {
    fn clone(&self) -> Self {
        Self { driver: self.driver.clone(), events: self.events.clone() }
    }
}

impl<M: Mode> AsFd for Worker<M> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

impl<M: Mode> fmt::Debug for Worker<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Worker").field(&self.address()).finish()
    }
}

impl Signal {
    /// Wakes the sleepers, or keeps the next from sleeping.
    pub fn raise(&self) {
        self.0.raise();
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signal").finish_non_exhaustive()
    }
}
