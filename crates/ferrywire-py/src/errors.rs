//! Ferrywire's errors as the exceptions that Python programs already catch.

use ferrywire::{Error, ErrorKind};
use pyo3::exceptions::{
    PyConnectionError, PyConnectionRefusedError, PyIndexError, PyMemoryError, PyOSError,
    PyRuntimeError, PyTimeoutError, PyValueError,
};
use pyo3::prelude::*;

pyo3::create_exception!(
    ferrywire,
    Truncated,
    PyValueError,
    "A message is too long for its array. It has `tag` and `nbytes`, and waits for another receive."
);
pyo3::import_exception!(concurrent.futures, CancelledError);

pub fn raised(error: impl Into<Error>) -> PyErr {
    use ErrorKind::*;
    let error = error.into();
    let text = error.to_string();
    match error.kind() {
        InvalidArgument | InvalidAddress | InvalidKey => PyValueError::new_err(text),
        OutOfRange => PyIndexError::new_err(text),
        Canceled => CancelledError::new_err(text),
        Expired => PyTimeoutError::new_err(text),
        Rejected => PyConnectionRefusedError::new_err(text),
        Unreachable | ConnectionReset | TimedOut | Protocol => PyConnectionError::new_err(text),
        Exhausted => PyMemoryError::new_err(text),
        AddressInUse | Io => PyOSError::new_err(text),
        _ => PyRuntimeError::new_err(text),
    }
}

pub fn truncated(py: Python, tag: u64, len: usize) -> PyResult<PyErr> {
    let error = Truncated::new_err(format!(
        "the array is too short for the message with tag {tag}, which has {len} bytes and waits for another receive"
    ));
    error.value(py).setattr("tag", tag)?;
    error.value(py).setattr("nbytes", len)?;
    Ok(error)
}
