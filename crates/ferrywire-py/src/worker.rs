//! The worker, from which everything else comes.

use std::borrow::Cow;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, OnceLock};

use ferrywire::{Address, Config, Context, SharedWorker};
use pyo3::exceptions::{PyOSError, PyTypeError};
use pyo3::prelude::*;

use crate::errors::raised;
use crate::link::{Link, Receive, Wanted};
use crate::listener::Listener;
use crate::peer::Peer;
use crate::region::Region;
use crate::request::{Request, deadline};
use crate::stream;

/// One party to communication. Any thread may use it, and all that comes from it.
#[pyclass(module = "ferrywire", frozen)]
pub struct Worker {
    /// A receive in a stream names an endpoint, and this one never fails.
    itself: OnceLock<ferrywire::Result<Arc<Link>>>,
    worker: SharedWorker,
    context: Context,
}

#[pymethods]
impl Worker {
    #[new]
    fn new(py: Python) -> PyResult<Self> {
        let made = py.detach(|| {
            ferrywire::install_logger();
            let context = Context::new(Config::from_env()?)?;
            let worker = context.shared_worker()?;
            worker.keep_long_messages();
            Ok::<_, ferrywire::Error>(Self { itself: OnceLock::new(), worker, context })
        });
        made.map_err(raised)
    }

    /// The bytes that other workers give to `connect`. Whoever holds them may connect.
    #[getter]
    fn address(&self) -> Vec<u8> {
        self.worker.address().to_bytes()
    }

    /// Connects to a worker's `address`, or to the host and port of a listener.
    fn connect(&self, address: &Bound<PyAny>) -> PyResult<Peer> {
        let endpoint = if let Ok((host, port)) = address.extract::<(String, u16)>() {
            self.worker.connect_socket(resolve(address.py(), &host, port)?, 0)
        } else if let Ok(bytes) = address.extract::<Cow<[u8]>>() {
            Address::from_bytes(&bytes).and_then(|address| self.worker.connect_now(&address))
        } else {
            return Err(PyTypeError::new_err(format!(
                "an address is a worker's bytes, or a tuple of a host and a port, and not {address:?}"
            )));
        };
        Ok(Peer(Link::new(&self.worker, endpoint.map_err(raised)?)))
    }

    /// Listens on a host's address. Port 0 picks a free one.
    #[pyo3(signature = (host, port = 0))]
    fn listen(&self, py: Python, host: &str, port: u16) -> PyResult<Listener> {
        let listener = self.worker.listen(resolve(py, host, port)?).map_err(raised)?;
        Ok(Listener::new(&self.worker, listener))
    }

    /// Receives, from any peer, the oldest message whose tag equals `tag` in the bits of `mask`.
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
        let wanted = Wanted { tag, mask, deadline: deadline(timeout)? };
        match stream::ordered(&self.worker, array, stream, overlap)? {
            (array, Some(stream)) => {
                Receive::start_on(stream, self.itself()?, array.lend_mut()?, wanted)
            }
            (array, None) => Ok(Receive::start(&self.worker, None, array.lend_mut()?, wanted)),
        }
    }

    /// Opens an array, or a list with one for each layer, to the peers that are given its key.
    #[pyo3(signature = (arrays, *, readonly = false))]
    fn register(&self, arrays: &Bound<PyAny>, readonly: bool) -> PyResult<Region> {
        Region::new(&self.context, &self.worker, arrays, readonly)
    }
}

impl Worker {
    fn itself(&self) -> PyResult<&Arc<Link>> {
        let connect = || Ok(Link::new(&self.worker, self.worker.connect(&self.worker.address())?));
        self.itself.get_or_init(connect).as_ref().map_err(|error| raised(error.clone()))
    }
}

/// IPv4 comes first, so that both sides take a name with several addresses for the same one.
fn resolve(py: Python, host: &str, port: u16) -> PyResult<SocketAddr> {
    let found =
        py.detach(|| (host, port).to_socket_addrs().map(|all| all.min_by_key(SocketAddr::is_ipv6)));
    let why = |cause: &dyn std::fmt::Display| {
        PyOSError::new_err(format!("cannot resolve {host:?}: {cause}"))
    };
    found.map_err(|error| why(&error))?.ok_or_else(|| why(&"it has no address"))
}
