//! A connection to another worker.

use std::sync::Arc;

use pyo3::prelude::*;

use crate::array::{self, Ordering};
use crate::channel::Channel;
use crate::errors::raised;
use crate::link::{Link, Receive, Wanted};
use crate::remote::RemoteRegion;
use crate::request::{Request, Transfer, deadline};
use crate::results::{Explanation, Traffic};
use crate::stream;

/// A connection to another worker, from `Worker.connect` or `Listener.accept`.
#[pyclass(module = "ferrywire", frozen)]
pub struct Peer(pub Arc<Link>);

#[pymethods]
impl Peer {
    /// Sends an array's bytes. The request ends when the array may be changed again.
    #[pyo3(signature = (array, tag = 0, *, timeout = None, stream = None, overlap = false))]
    fn send(
        &self,
        array: &Bound<PyAny>,
        tag: u64,
        timeout: Option<f64>,
        stream: Option<&Bound<PyAny>>,
        overlap: bool,
    ) -> PyResult<Request> {
        let deadline = deadline(timeout)?;
        let (array, stream) = stream::ordered(&self.0.worker, array, stream, overlap)?;
        let request = self.0.with(array.lend(), |endpoint, lent| match stream {
            Some(stream) => endpoint.send_on(stream, tag, lent),
            None => endpoint.send(tag, lent),
        })?;
        Ok(Request::new(&self.0.worker, Transfer::new(request, deadline)))
    }

    /// As `Worker.recv`, and fails if this peer does first. The tag alone decides what matches.
    #[pyo3(signature = (array, tag = 0, *, mask = None, timeout = None, stream = None, overlap = false))]
    fn recv(
        &self,
        array: &Bound<PyAny>,
        tag: u64,
        mask: Option<u64>,
        timeout: Option<f64>,
        stream: Option<&Bound<PyAny>>,
        overlap: bool,
    ) -> PyResult<Request> {
        let (link, wanted) = (&self.0, Wanted { tag, mask, deadline: deadline(timeout)? });
        match stream::ordered(&link.worker, array, stream, overlap)? {
            (array, Some(stream)) => Receive::start_on(stream, link, array.lend_mut()?, wanted),
            (array, None) => {
                Ok(Receive::start(&link.worker, Some(link.clone()), array.lend_mut()?, wanted))
            }
        }
    }

    /// Opens the sending end of a channel. A start that has waited for `timeout` seconds fails.
    #[pyo3(signature = (array, tag = 0, *, timeout = None))]
    fn send_channel(
        &self,
        array: &Bound<PyAny>,
        tag: u64,
        timeout: Option<f64>,
    ) -> PyResult<Channel> {
        Channel::open(&self.0, true, array, tag, timeout)
    }

    /// The same for the receiving end, whose array is at least as long.
    #[pyo3(signature = (array, tag = 0, *, timeout = None))]
    fn recv_channel(
        &self,
        array: &Bound<PyAny>,
        tag: u64,
        timeout: Option<f64>,
    ) -> PyResult<Channel> {
        Channel::open(&self.0, false, array, tag, timeout)
    }

    /// The peer's memory that a `Region.key` names.
    fn open(&self, py: Python, key: std::borrow::Cow<[u8]>) -> PyResult<RemoteRegion> {
        let keys = py.detach(|| self.0.with(key, |endpoint, key| endpoint.unpack_keys(&key)))?;
        Ok(RemoteRegion { keys: keys.map_err(raised)?, link: self.0.clone() })
    }

    /// Which path a send of this array would take, and why no faster one.
    fn explain(&self, array: &Bound<PyAny>) -> PyResult<Explanation> {
        let mut lent = array::borrow(array, Ordering::Callers)?.lend();
        self.0
            .with(&mut lent, |endpoint, lent| endpoint.explain(lent))?
            .map(Explanation)
            .map_err(raised)
    }

    /// What this worker has sent to the peer, or read from it, so far.
    fn traffic(&self) -> PyResult<Vec<Traffic>> {
        self.0.with((), |endpoint, ()| endpoint.traffic().into_iter().map(Traffic::from).collect())
    }

    /// Closes the connection once its operations have ended. With `force` it cancels them.
    #[pyo3(signature = (*, force = false))]
    fn close(&self, force: bool) -> Request {
        let mut endpoint = self.0.take();
        endpoint.take_if(|_| force).into_iter().for_each(|endpoint| endpoint.abort());
        let closing = endpoint.map(|endpoint| Transfer::new(endpoint.close(), None));
        Request::new(&self.0.worker, closing.unwrap_or_else(Transfer::ended))
    }
}
