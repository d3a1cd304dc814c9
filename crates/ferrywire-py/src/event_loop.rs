//! What `_awaiting.py` needs to run a worker in an event loop.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::task::{Wake, Waker};

use ferrywire::SharedWorker;
use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};

/// One loop's hold on a worker.
#[pyclass(module = "ferrywire._native", frozen)]
pub struct Driver {
    worker: SharedWorker,
    bell: Arc<Bell>,
}

/// Rung by whoever uses the worker while the loop sleeps, since they may take the event that it waits for.
struct Bell(OwnedFd);

impl Driver {
    pub fn new(worker: SharedWorker) -> std::io::Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { worker, bell: Arc::new(Bell(bell)) })
    }
}

#[pymethods]
impl Driver {
    /// One of these is readable when it is time to `drive` again.
    #[getter]
    fn descriptors(&self) -> (RawFd, RawFd) {
        (self.worker.as_fd().as_raw_fd(), self.bell.0.as_raw_fd())
    }

    fn drive(&self, py: Python) {
        // It fails only if the bell is silent.
        let _ = rustix::io::read(&self.bell.0, &mut [0; 8]);
        py.detach(|| self.worker.drive(&Waker::from(self.bell.clone())));
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        // It fails only if the bell is ringing already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}
