//! An array's memory, and what keeps that valid.
#![allow(unsafe_code)]

use std::sync::Arc;

use ferrywire::{Foreign, Vendor};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;

/// What an operation holds.
pub type Lent = Foreign<Arc<Owner>>;

/// Contiguous bytes that stay in place while this or a clone lives.
#[derive(Clone)]
pub struct Array {
    pub(super) address: usize,
    pub len: usize,
    pub is_writable: bool,
    /// Present if they are integers in host memory.
    pub integers: Option<Integers>,
    /// Present if they are on a GPU.
    pub pending: Option<Pending>,
    pub(super) owner: Arc<Owner>,
}

#[derive(Clone, Copy)]
pub struct Integers {
    pub width: usize,
    pub are_signed: bool,
}

/// The stream that may hold work on an array.
#[derive(Clone, Copy)]
pub struct Pending {
    pub vendor: Vendor,
    pub stream: usize,
}

/// Who sees to it that the GPU's work on an array has ended before it is used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ordering {
    /// This side, by [`Array::pending`].
    Ours,
    /// The caller, who has named a stream.
    Callers,
}

pub enum Owner {
    View { _kept: View },
    Object { _kept: Py<PyAny> },
}

/// A buffer that has been acquired. Its exporter may point into it, so it must not move.
pub struct View(pub(super) Box<ffi::Py_buffer>);

// SAFETY: it is only released, which happens attached to the interpreter.
unsafe impl Send for View {}
// SAFETY: nothing changes it through a shared reference.
unsafe impl Sync for View {}

impl Drop for View {
    fn drop(&mut self) {
        // SAFETY: it was acquired, and is released once. After the interpreter's end there is nobody to tell.
        Python::try_attach(|_| unsafe { ffi::PyBuffer_Release(&mut *self.0) });
    }
}

impl Array {
    /// For an operation that only reads it.
    pub fn lend(self) -> Lent {
        // SAFETY: the owner keeps the bytes in place. Python code cannot be kept from using them meanwhile, but Rust makes
        // no reference to them, so that costs at worst wrong values.
        unsafe { Foreign::new(self.address as *mut u8, self.len, self.owner) }
    }

    pub fn lend_mut(self) -> PyResult<Lent> {
        if self.is_writable || self.len == 0 {
            return Ok(self.lend());
        }
        Err(PyValueError::new_err("the array is read-only, and this would write it"))
    }

    /// Its bytes, if they are [`Integers`].
    pub fn integer_bytes(&self, _: Python) -> Option<(Integers, &[u8])> {
        let integers = self.integers.filter(|_| self.len != 0)?;
        // SAFETY: they are in host memory, and the GIL keeps Python code from changing them.
        Some((integers, unsafe { std::slice::from_raw_parts(self.address as *const u8, self.len) }))
    }
}

/// How many elements an array has, if they lie in row-major order with no gaps. Its strides count in `unit` for one element.
pub(super) fn dense_count(shape: &[i64], strides: Option<&[i64]>, unit: i64) -> PyResult<usize> {
    if shape.contains(&0) {
        return Ok(0);
    }
    let mut count = 1usize;
    for (axis, &len) in shape.iter().enumerate().rev() {
        let dense = (count as i64).checked_mul(unit);
        if len != 1 && strides.is_some_and(|strides| strides.get(axis).copied() != dense) {
            return Err(strided());
        }
        count = usize::try_from(len)
            .ok()
            .and_then(|len| count.checked_mul(len))
            .ok_or_else(misshapen)?;
    }
    Ok(count)
}

pub(super) fn strided() -> PyErr {
    PyValueError::new_err(
        "the array is strided, and only a C-contiguous one can be used: make a contiguous copy",
    )
}

pub(super) fn misshapen() -> PyErr {
    PyValueError::new_err("the array's shape is impossible")
}

pub(super) fn of_objects() -> PyErr {
    PyTypeError::new_err("an array of Python objects holds only addresses, and cannot be used")
}
