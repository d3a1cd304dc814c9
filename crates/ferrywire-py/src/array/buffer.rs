//! Python's buffer protocol.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::sync::Arc;

use pyo3::ffi;
use pyo3::prelude::*;

use super::lent::{Array, Integers, Owner, View, of_objects, strided};

/// `None` if the object exports no buffer.
pub(super) fn borrow(object: &Bound<PyAny>) -> PyResult<Option<Array>> {
    // NumPy has no format for some types, such as bfloat16 and dates.
    let mut views = [ffi::PyBUF_RECORDS_RO, ffi::PyBUF_STRIDES].into_iter();
    let Some(view) = views.find_map(|flags| acquire(object, flags)) else { return Ok(None) };
    let ffi::Py_buffer { buf, len, readonly, itemsize, format, .. } = *view.0;
    // SAFETY: the buffer has been acquired, and its format is a string or null.
    let (is_dense, format) = unsafe {
        let format = if format.is_null() { c"" } else { CStr::from_ptr(format) };
        (ffi::PyBuffer_IsContiguous(&*view.0, b'C' as c_char) != 0, format.to_bytes())
    };
    // The names of a record's fields stand between colons.
    if format.split(|&byte| byte == b':').step_by(2).any(|types| types.contains(&b'O')) {
        return Err(of_objects());
    }
    if !is_dense {
        return Err(strided());
    }
    let integers = match format {
        [code] | [b'@' | b'=', code] if b"bhilqn".contains(&code.to_ascii_lowercase()) => {
            Some(Integers { width: itemsize as usize, are_signed: code.is_ascii_lowercase() })
        }
        _ => None,
    };
    let (address, len, owner) = (buf as usize, len as usize, Arc::new(Owner::View { _kept: view }));
    Ok(Some(Array { address, len, is_writable: readonly == 0, integers, pending: None, owner }))
}

fn acquire(object: &Bound<PyAny>, flags: i32) -> Option<View> {
    // SAFETY: the object is alive, the view is filled where it will stay, and a refusal is cleared.
    unsafe {
        if ffi::PyObject_CheckBuffer(object.as_ptr()) == 0 {
            return None;
        }
        let mut view = Box::new(ffi::Py_buffer::new());
        if ffi::PyObject_GetBuffer(object.as_ptr(), &mut *view, flags) != 0 {
            ffi::PyErr_Clear();
            return None;
        }
        Some(View(view))
    }
}
