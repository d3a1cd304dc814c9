//! Requests, and the waits for them.

use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use ferrywire::{Error, ErrorKind, Shared, SharedWorker};
use parking_lot::Mutex;
use pyo3::exceptions::{PyTimeoutError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyGenericAlias, PyType};

use crate::errors::{raised, truncated};
use crate::event_loop::Driver;

/// Python's signal handlers run only between two waits.
const BETWEEN_SIGNALS: Duration = Duration::from_millis(100);

/// What a request waits for. Only `end` is called with the GIL, and none may run Python code, so that no array is dropped there.
pub trait Operation: Send {
    fn is_done(&mut self) -> bool;
    fn cancel(&mut self);
    /// Called once, when it is done.
    fn end(&mut self, py: Python) -> Result<Option<Py<PyAny>>, Failure>;
}

#[derive(Clone)]
pub struct Failure {
    pub error: Error,
    /// Of a message that is too long.
    pub tag: u64,
    pub len: usize,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, tag: 0, len: 0 }
    }
}

/// An operation of the Rust API, which keeps its buffer after its end.
pub struct Transfer<B: Send + 'static> {
    pub request: Option<ferrywire::Request<B, Shared>>,
    _buffer: Option<B>,
}

impl<B: Send + 'static> Transfer<B> {
    pub fn new(request: ferrywire::Request<B, Shared>, deadline: Option<Instant>) -> Self {
        let request = deadline.into_iter().fold(request, ferrywire::Request::with_deadline);
        Self { request: Some(request), _buffer: None }
    }

    /// One that had nothing to do.
    pub fn ended() -> Self {
        Self { request: None, _buffer: None }
    }

    /// The tag and length that have arrived.
    pub fn outcome(&mut self) -> Result<(u64, usize), Failure> {
        let Some(request) = self.request.take() else { return Ok((0, 0)) };
        let (buffer, outcome) = match request.wait() {
            Ok(done) => (done.buffer, Ok((done.tag, done.len))),
            Err(ferrywire::Failed { error, buffer, tag, len, .. }) => {
                (buffer, Err(Failure { error, tag, len }))
            }
        };
        self._buffer = Some(buffer);
        outcome
    }
}

impl<B: Send + 'static> Operation for Transfer<B> {
    fn is_done(&mut self) -> bool {
        self.request.as_ref().is_none_or(ferrywire::Request::is_done)
    }

    fn cancel(&mut self) {
        self.request.iter_mut().for_each(ferrywire::Request::cancel);
    }

    fn end(&mut self, _: Python) -> Result<Option<Py<PyAny>>, Failure> {
        self.outcome().map(|_| None)
    }
}

/// An operation that has started. `wait` for it, or `await` it.
#[pyclass(module = "ferrywire", frozen)]
pub struct Request {
    stage: Mutex<Stage>,
    worker: SharedWorker,
}

enum Stage {
    Running(Box<dyn Operation>),
    Ended(Result<Option<Py<PyAny>>, Failure>),
}

/// When a timeout in seconds is over. One that is too long to count never is.
pub fn deadline(timeout: Option<f64>) -> PyResult<Option<Instant>> {
    if timeout.is_some_and(f64::is_nan) {
        return Err(PyValueError::new_err("the timeout is not a number"));
    }
    let timeout = timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
    Ok(timeout.and_then(|timeout| Instant::now().checked_add(timeout)))
}

impl Request {
    pub fn new(worker: &SharedWorker, operation: impl Operation + 'static) -> Self {
        Self { stage: Mutex::new(Stage::Running(Box::new(operation))), worker: worker.clone() }
    }

    fn is_done(&self) -> bool {
        match &mut *self.stage.lock() {
            Stage::Running(operation) => operation.is_done(),
            Stage::Ended(_) => true,
        }
    }

    /// The outcome if it has one. Its arrays are then let go.
    fn outcome(&self, py: Python) -> Option<Result<Option<Py<PyAny>>, Failure>> {
        let _ended;
        let mut stage = self.stage.lock();
        if let Stage::Running(operation) = &mut *stage
            && operation.is_done()
        {
            let outcome = operation.end(py);
            _ended = std::mem::replace(&mut *stage, Stage::Ended(outcome));
        }
        let Stage::Ended(outcome) = &*stage else { return None };
        let value = outcome.as_ref().map(|value| value.as_ref().map(|value| value.clone_ref(py)));
        Some(value.map_err(Failure::clone))
    }
}

#[pymethods]
impl Request {
    /// Waits for the operation's end, and returns its result. After `timeout` seconds it raises
    /// `TimeoutError`, and the operation goes on.
    #[pyo3(signature = (timeout = None))]
    fn wait(&self, py: Python, timeout: Option<f64>) -> PyResult<Option<Py<PyAny>>> {
        let (deadline, mut is_late) = (deadline(timeout)?, false);
        let failure = loop {
            match self.outcome(py) {
                Some(Ok(value)) => return Ok(value),
                Some(Err(failure)) => break failure,
                None if is_late => {
                    let seconds = timeout.unwrap_or_default();
                    return Err(PyTimeoutError::new_err(format!(
                        "the operation has not ended within {seconds} s"
                    )));
                }
                None => {}
            }
            let left =
                deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
            let ready = || self.is_done().then_some(());
            if py.detach(|| self.worker.wait_for(Some(left.min(BETWEEN_SIGNALS)), ready)).is_none()
            {
                py.check_signals()?;
                is_late = left <= BETWEEN_SIGNALS;
            }
        };
        Err(match failure.error.kind() {
            ErrorKind::Truncated if failure.len != 0 => truncated(py, failure.tag, failure.len)?,
            _ => raised(failure.error),
        })
    }

    /// Progresses once, and says whether `wait` would return at once.
    fn done(&self, py: Python) -> bool {
        if !self.is_done() {
            py.detach(|| self.worker.progress());
        }
        self.outcome(py).is_some()
    }

    /// Takes back a send, receive or accept that has not been matched. `wait` then raises
    /// `concurrent.futures.CancelledError`; if it was too late, the operation ends as usual.
    fn cancel(&self) {
        if let Stage::Running(operation) = &mut *self.stage.lock() {
            operation.cancel();
        }
    }

    fn __await__<'py>(this: Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        static WAIT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let wait = WAIT.import(this.py(), "ferrywire._awaiting", "wait")?;
        wait.call1((this,))?.call_method0("__await__")
    }

    #[classmethod]
    fn __class_getitem__<'py>(
        class: &Bound<'py, PyType>,
        result: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyGenericAlias>> {
        PyGenericAlias::new(class.py(), class, result)
    }

    /// `done` without the progress, which would wake every sleeper.
    fn _has_ended(&self) -> bool {
        self.is_done()
    }

    /// Equal for the requests of one worker.
    fn _worker_id(&self) -> i32 {
        self.worker.as_fd().as_raw_fd()
    }

    fn _new_driver(&self) -> PyResult<Driver> {
        Ok(Driver::new(self.worker.clone())?)
    }
}
