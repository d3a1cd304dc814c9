//! Channels, and their starts.

use std::sync::Arc;
use std::time::Instant;

use ferrywire::{ChannelEnd, Shared, Vendor};
use parking_lot::RwLock;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::{self, Lent, Ordering};
use crate::errors::raised;
use crate::link::Link;
use crate::request::{Request, Transfer, deadline};
use crate::stream;

/// One end of a channel, from `Peer.send_channel` or `Peer.recv_channel`.
#[pyclass(module = "ferrywire", frozen)]
pub struct Channel {
    open: RwLock<Option<ferrywire::Channel<Lent, Shared>>>,
    /// The request that ends when the peer has opened the other end.
    #[pyo3(get)]
    matched: Py<Request>,
    vendor: Vendor,
    link: Arc<Link>,
}

fn closed() -> PyErr {
    PyValueError::new_err("the channel has been closed")
}

impl Channel {
    pub fn open(
        link: &Arc<Link>,
        sends: bool,
        object: &Bound<PyAny>,
        tag: u64,
        timeout: Option<f64>,
    ) -> PyResult<Self> {
        let now = Instant::now();
        let timeout = deadline(timeout)?.map(|deadline| deadline - now);
        let array = array::borrow(object, Ordering::Callers)?;
        let vendor = stream::vendor_for(&array)?;
        let lent = if sends { array.lend() } else { array.lend_mut()? };
        let opened = link.with(lent, |endpoint, lent| match sends {
            true => endpoint.send_channel(tag, lent, timeout),
            false => endpoint.receive_channel(tag, lent, timeout),
        })?;
        let mut channel = opened.map_err(|failed| raised(failed.error))?;
        let matched = Request::new(&link.worker, Transfer::new(channel.matched(), None));
        let (open, matched) = (RwLock::new(Some(channel)), Py::new(object.py(), matched)?);
        Ok(Self { open, matched, vendor, link: link.clone() })
    }
}

#[pymethods]
impl Channel {
    /// What carries it, or `None` until it is matched. With "gpu_ipc" the host has no part.
    #[getter]
    fn path(&self) -> PyResult<Option<&'static str>> {
        let open = self.open.read_recursive();
        Ok(open.as_ref().ok_or_else(closed)?.path().map(|path| path.name()))
    }

    /// Raises if a start has failed. That lets the stream go on, so call it after waiting for the stream.
    fn check(&self) -> PyResult<()> {
        let status = self.open.read_recursive().as_ref().ok_or_else(closed)?.status();
        status.map_err(raised)
    }

    /// Fails the starts that wait, here and at the peer. What has been sent still arrives.
    fn close(&self, py: Python) -> Request {
        let closing =
            py.detach(|| self.open.write().take()).map(|at| Transfer::new(at.close(), None));
        Request::new(&self.link.worker, closing.unwrap_or_else(Transfer::ended))
    }
}

/// Queues one message on each channel in `stream`: first the sends, then the receives. A graph can capture it.
#[pyfunction]
#[pyo3(signature = (*channels, stream))]
pub fn start(py: Python, channels: Vec<Py<Channel>>, stream: &Bound<PyAny>) -> PyResult<()> {
    let Some(first) = channels.first() else { return Ok(()) };
    let stream = stream::named(first.get().vendor, stream)?;
    let started = py.detach(|| {
        let guards: Vec<_> = channels.iter().map(|at| at.get().open.read_recursive()).collect();
        let ends: Option<Vec<&ChannelEnd>> = guards.iter().map(|open| open.as_deref()).collect();
        ends.map(|ends| stream.start(&ends))
    });
    started.ok_or_else(closed)?.map_err(raised)
}
