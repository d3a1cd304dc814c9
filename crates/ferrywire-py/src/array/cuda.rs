//! The CUDA array interface.

use std::sync::Arc;

use ferrywire::Vendor;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use super::lent::{Array, Owner, Pending, dense_count, misshapen, of_objects};

/// Older versions name no stream, and their producers work on this one.
const LEGACY_STREAM: usize = 1;

pub(super) fn borrow(object: &Bound<PyAny>, interface: &Bound<PyAny>) -> PyResult<Array> {
    let optional = |name| interface.call_method1("get", (name,));
    if !optional("mask")?.is_none() {
        return Err(PyValueError::new_err("a masked array cannot be used"));
    }
    let width = element_width(&interface.get_item("typestr")?.extract::<String>()?)?;
    let shape: Vec<i64> = interface.get_item("shape")?.extract()?;
    let strides: Option<Vec<i64>> = optional("strides")?.extract()?;
    let count = dense_count(&shape, strides.as_deref(), width.into())?;
    let (address, is_read_only): (usize, bool) = interface.get_item("data")?.extract()?;
    let stream = optional("stream")?.extract::<Option<usize>>()?.unwrap_or(LEGACY_STREAM);
    Ok(Array {
        address,
        len: count.checked_mul(width as usize).ok_or_else(misshapen)?,
        is_writable: !is_read_only,
        integers: None,
        pending: Some(Pending { vendor: Vendor::Cuda, stream }),
        owner: Arc::new(Owner::Object { _kept: object.clone().unbind() }),
    })
}

/// From a name such as `<f4` or `<M8[ns]`. Text is counted in characters of four bytes.
fn element_width(name: &str) -> PyResult<u32> {
    let number = name.get(2..).and_then(|rest| rest.split('[').next()?.parse::<u32>().ok());
    let width = match name.get(1..2) {
        Some("O") => return Err(of_objects()),
        Some("U") => number.and_then(|characters| characters.checked_mul(4)),
        _ => number,
    };
    width.ok_or_else(|| PyTypeError::new_err(format!("the array's typestr {name:?} has no size")))
}
