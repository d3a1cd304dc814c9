//! An endpoint, as a peer, its regions and its requests share it.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use ferrywire::{Endpoint, Error, ErrorKind, GpuStream, Shared, SharedWorker};
use parking_lot::RwLock;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::Lent;
use crate::request::{Failure, Operation, Request, Transfer};
use crate::results::Received;

/// Closes in order when the last of them has gone.
pub struct Link {
    endpoint: RwLock<Option<Endpoint<Shared>>>,
    /// Why nothing more will come from the peer.
    failure: Arc<OnceLock<Error>>,
    pub worker: SharedWorker,
}

impl Link {
    pub fn new(worker: &SharedWorker, endpoint: Endpoint<Shared>) -> Arc<Self> {
        let failure = Arc::new(OnceLock::new());
        let noted = failure.clone();
        endpoint.on_failure(move |error| _ = noted.set(error));
        Arc::new(Self { endpoint: RwLock::new(Some(endpoint)), failure, worker: worker.clone() })
    }

    /// `call` must not drop an array.
    pub fn with<T, A>(
        &self,
        argument: A,
        call: impl FnOnce(&Endpoint<Shared>, A) -> T,
    ) -> PyResult<T> {
        let endpoint = self.endpoint.read();
        let Some(open) = &*endpoint else {
            drop(endpoint);
            return Err(PyValueError::new_err("the peer has been closed"));
        };
        Ok(call(open, argument))
    }

    /// The endpoint, for its closing, unless that has been done.
    pub fn take(&self) -> Option<Endpoint<Shared>> {
        let _ =
            self.failure.set(Error::new(ErrorKind::ConnectionReset, "the peer has been closed"));
        self.endpoint.write().take()
    }
}

/// A receive, which fails with the link that it names, if any.
pub struct Receive {
    transfer: Transfer<Lent>,
    link: Option<Arc<Link>>,
    /// Whether it has been taken back for that reason.
    is_lost: bool,
    is_in_stream: bool,
}

/// What a receive takes, and until when.
pub struct Wanted {
    pub tag: u64,
    pub mask: Option<u64>,
    pub deadline: Option<Instant>,
}

impl Receive {
    pub fn start(
        worker: &SharedWorker,
        link: Option<Arc<Link>>,
        lent: Lent,
        wanted: Wanted,
    ) -> Request {
        let request = worker.receive(wanted.tag, wanted.mask.unwrap_or(u64::MAX), lent);
        let transfer = Transfer::new(request, wanted.deadline);
        Request::new(worker, Self { transfer, link, is_lost: false, is_in_stream: false })
    }

    pub fn start_on(
        stream: GpuStream,
        link: &Arc<Link>,
        lent: Lent,
        wanted: Wanted,
    ) -> PyResult<Request> {
        let Wanted { tag, mask, deadline } = wanted;
        let request =
            link.with(lent, |at, lent| at.receive_on(stream, tag, mask.unwrap_or(u64::MAX), lent))?;
        let transfer = Transfer::new(request, deadline);
        let receive =
            Self { transfer, link: Some(link.clone()), is_lost: false, is_in_stream: true };
        Ok(Request::new(&link.worker, receive))
    }

    fn failure(&self) -> Option<&Error> {
        self.link.as_ref()?.failure.get()
    }
}

impl Operation for Receive {
    fn is_done(&mut self) -> bool {
        // In a stream, a message that came before the failure is received when its turn comes.
        if !(self.is_lost || self.is_in_stream) && self.failure().is_some() {
            self.is_lost = true;
            self.transfer.cancel();
        }
        self.transfer.is_done()
    }

    fn cancel(&mut self) {
        self.transfer.cancel();
    }

    fn end(&mut self, py: Python) -> Result<Option<Py<PyAny>>, Failure> {
        let (tag, nbytes) = self.transfer.outcome().map_err(|failure| match self.failure() {
            Some(cause) if self.is_lost && failure.error.kind() == ErrorKind::Canceled => {
                cause.clone().into()
            }
            _ => failure,
        })?;
        let received = Py::new(py, Received { tag, nbytes });
        Ok(Some(received.map_err(|error| Error::new(ErrorKind::Exhausted, error))?.into_any()))
    }
}

impl Drop for Receive {
    fn drop(&mut self) {
        // The stream's later work counts on it, whether or not anybody keeps its request.
        self.transfer.request.take_if(|_| self.is_in_stream).into_iter().for_each(|at| at.detach());
    }
}
