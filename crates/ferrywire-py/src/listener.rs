//! Meeting by host and port.

use std::sync::Arc;

use ferrywire::{ConnectionRequest, Error, ErrorKind, Shared, SharedWorker};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::link::Link;
use crate::peer::Peer;
use crate::request::{Failure, Operation, Request};

type Port = Arc<Mutex<Option<ferrywire::Listener<Shared>>>>;

/// A TCP port at which other workers connect, from `Worker.listen`.
#[pyclass(module = "ferrywire", frozen)]
pub struct Listener {
    port: Port,
    /// The host and the port, for `Worker.connect`.
    #[pyo3(get)]
    address: (String, u16),
    worker: SharedWorker,
}

/// Ends when a client has come, or for the reason why none will.
struct Accept {
    port: Port,
    outcome: Option<Result<ConnectionRequest, Error>>,
    worker: SharedWorker,
}

impl Listener {
    pub fn new(worker: &SharedWorker, listener: ferrywire::Listener<Shared>) -> Self {
        let address = (listener.local_address().ip().to_string(), listener.local_address().port());
        Self { port: Arc::new(Mutex::new(Some(listener))), address, worker: worker.clone() }
    }
}

#[pymethods]
impl Listener {
    /// A request whose result is the next client, as a `Peer`.
    fn accept(&self) -> Request {
        let accept = Accept { port: self.port.clone(), outcome: None, worker: self.worker.clone() };
        Request::new(&self.worker, accept)
    }

    /// Frees the port. Clients that have not been accepted are refused.
    fn close(&self) {
        self.port.lock().take();
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<PyTuple>) {
        self.close();
    }
}

impl Operation for Accept {
    fn is_done(&mut self) -> bool {
        self.outcome = self.outcome.take().or_else(|| match &*self.port.lock() {
            Some(listener) => listener.take().map(Ok),
            None => Some(Err(Error::new(ErrorKind::Canceled, "the listener has been closed"))),
        });
        self.outcome.is_some()
    }

    fn cancel(&mut self) {
        self.outcome.get_or_insert_with(|| {
            Err(Error::new(ErrorKind::Canceled, "the accept was cancelled"))
        });
        self.worker.signal().raise();
    }

    fn end(&mut self, py: Python) -> Result<Option<Py<PyAny>>, Failure> {
        let endpoint = self.worker.accept(self.outcome.take().expect("it is done")?)?;
        let peer = Py::new(py, Peer(Link::new(&self.worker, endpoint)));
        Ok(Some(peer.map_err(|error| Error::new(ErrorKind::Exhausted, error))?.into_any()))
    }
}
