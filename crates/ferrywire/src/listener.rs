//! Meeting by socket address. The connection then moves to the best path between the two workers.

use std::collections::VecDeque;
use std::fmt;
use std::net::SocketAddr;

use ferrywire_engine::{self as engine, ListenerId};

use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::runtime::{Driver, Local, Mode};
use crate::worker::Worker;

/// A TCP port on which clients ask to connect. Dropping it rejects those who still wait.
///
/// ```
#[doc = example_setup!()]
/// let listener = worker.listen("127.0.0.1:0".parse().unwrap())?;
/// let port = listener.local_address();
/// let client = std::thread::spawn(move || {
///     let endpoint = context.worker()?.connect_socket(port, 42)?;
///     endpoint.send_stream(b"hello".as_slice()).wait()?;
///     endpoint.close().wait()?;
///     Ok::<(), Error>(())
/// });
///
/// let request = worker.wait_for(None, || listener.take()).unwrap();
/// assert_eq!(request.client_id(), 42);
/// let endpoint = worker.accept(request)?;
/// assert_eq!(endpoint.receive_stream_exact(vec![0u8; 5]).wait()?.buffer, b"hello");
/// # while !client.is_finished() { worker.progress(); std::thread::yield_now(); }
/// # client.join().unwrap()?;
/// # Ok::<(), Error>(())
/// ```
pub struct Listener<M: Mode = Local> {
    driver: Driver<M>,
    id: ListenerId,
    address: SocketAddr,
}

/// A client that waits to be accepted, by any worker on any thread. Dropping it rejects the client.
///
/// ```
#[doc = example_setup!()]
/// let listener = worker.listen("127.0.0.1:0".parse().unwrap())?;
/// let client = worker.connect_socket(listener.local_address(), 13)?;
///
/// let request = worker.wait_for(None, || listener.take()).unwrap();
/// assert!(request.client_address().ip().is_loopback());
/// drop(request);
/// let error = worker.wait_for(None, || client.failure()).unwrap();
/// assert_eq!(error.kind(), ErrorKind::Rejected);
/// # Ok::<(), Error>(())
/// ```
pub struct ConnectionRequest(engine::ConnectionRequest);

impl<M: Mode> Worker<M> {
    /// Listens for [`connect_socket`](Self::connect_socket). Port 0 picks a free port.
    pub fn listen(&self, address: SocketAddr) -> Result<Listener<M>> {
        self.driver.act(|state| {
            let (id, address) = state.engine().listen(address).map_err(Error::engine)?;
            state.listeners.insert(id, VecDeque::new());
            Ok(Listener { driver: self.driver.clone(), id, address })
        })
    }

    /// Makes an endpoint to the client.
    pub fn accept(&self, request: ConnectionRequest) -> Result<Endpoint<M>> {
        self.open(|engine| engine.accept(request.0))
    }
}

impl<M: Mode> Listener<M> {
    /// The address and port that it listens on.
    pub fn local_address(&self) -> SocketAddr {
        self.address
    }

    /// The oldest request. It does not progress: see [`Worker::wait_for`] and [`Worker::until`].
    pub fn take(&self) -> Option<ConnectionRequest> {
        self.driver
            .peek(|state| state.listeners.get_mut(&self.id)?.pop_front())
            .map(ConnectionRequest)
    }
}

impl<M: Mode> Drop for Listener<M> {
    fn drop(&mut self) {
        self.driver.act(|state| {
            state.listeners.remove(&self.id);
            state.engine().close_listener(self.id);
        });
    }
}

impl ConnectionRequest {
    /// Where the client connected from.
    pub fn client_address(&self) -> SocketAddr {
        self.0.client_address()
    }

    /// The number that the client chose. Nothing vouches for it.
    pub fn client_id(&self) -> u64 {
        self.0.client_id()
    }
}

impl<M: Mode> fmt::Debug for Listener<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Listener").field(&self.address).finish()
    }
}

impl fmt::Debug for ConnectionRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ConnectionRequest").field(&self.client_address()).finish()
    }
}
