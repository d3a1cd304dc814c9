//! Borrows the memory of an array, with no copy, by whichever protocol it speaks.

mod buffer;
mod cuda;
mod dlpack;
mod lent;

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;

pub use self::lent::{Array, Integers, Lent, Ordering, Pending};

/// The quickest protocol comes first, and the one that keeps least alive comes last. The first refusal is the one reported.
pub fn borrow(object: &Bound<PyAny>, ordering: Ordering) -> PyResult<Array> {
    let (py, mut refusal) = (object.py(), None);
    let mut note = |error| _ = refusal.get_or_insert(error);
    if let Some(array) = buffer::borrow(object)? {
        return Ok(array);
    }
    if object.hasattr(intern!(py, "__dlpack__"))? {
        match dlpack::export(object, ordering) {
            Ok(capsule) => return dlpack::borrow(capsule),
            Err(error) => note(error),
        }
    }
    match object.getattr_opt(intern!(py, "__cuda_array_interface__")) {
        Ok(Some(interface)) => return cuda::borrow(object, &interface),
        Ok(None) => {}
        Err(error) => note(error),
    }
    let name = object.get_type().name()?;
    Err(refusal.unwrap_or_else(|| {
        PyTypeError::new_err(format!(
            "an array is needed, and {name} has no buffer protocol, DLPack or CUDA array interface"
        ))
    }))
}
