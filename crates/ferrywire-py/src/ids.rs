//! Reads a list of block ids.

use pyo3::exceptions::{PyIndexError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyList, PyRange, PyTuple};

use crate::array::{self, Integers, Ordering};

/// The ids in `object`, all of which are below `count`. `name` is the argument's, and `memory` says what they index.
pub fn read(
    object: &Bound<PyAny>,
    name: &str,
    (count, memory): (usize, &str),
) -> PyResult<Vec<u64>> {
    let ids = match in_place(object) {
        Some(ids) => ids,
        None => one_by_one(object, name)?,
    };
    match ids.iter().position(|&id| id >= count as u64) {
        None => Ok(ids),
        Some(at) => Err(PyIndexError::new_err(format!(
            "{name}[{at}] is {}, which is out of range: {memory} has {count} blocks",
            ids[at] as i64
        ))),
    }
}

/// From a contiguous array in host memory. A negative id comes out as a huge one.
fn in_place(object: &Bound<PyAny>) -> Option<Vec<u64>> {
    fn each<const N: usize>(bytes: &[u8], id: impl Fn([u8; N]) -> u64) -> Option<Vec<u64>> {
        Some(bytes.as_chunks().0.iter().copied().map(id).collect())
    }
    let is_sequence = object.is_instance_of::<PyList>()
        || object.is_instance_of::<PyTuple>()
        || object.is_instance_of::<PyRange>();
    let array = (!is_sequence).then(|| array::borrow(object, Ordering::Callers).ok())??;
    match array.integer_bytes(object.py())? {
        (Integers { width: 8, .. }, bytes) => each(bytes, u64::from_ne_bytes),
        (Integers { width: 4, are_signed: true }, bytes) => {
            each(bytes, |id| i32::from_ne_bytes(id) as u64)
        }
        (Integers { width: 4, .. }, bytes) => each(bytes, |id| u32::from_ne_bytes(id).into()),
        _ => None,
    }
}

fn one_by_one(object: &Bound<PyAny>, name: &str) -> PyResult<Vec<u64>> {
    // An array on a GPU would otherwise be fetched item by item.
    let list =
        object.getattr_opt(intern!(object.py(), "tolist"))?.map(|at| at.call0()).transpose()?;
    let id = |item: Bound<PyAny>| match item.extract::<i64>() {
        // A mask is not a list of ids.
        Ok(id) if !item.is_instance_of::<PyBool>() => Ok(id as u64),
        _ => Err(PyTypeError::new_err(format!("{name} holds {item:?}, which is no block id"))),
    };
    list.as_ref().unwrap_or(object).try_iter()?.map(|item| id(item?)).collect()
}
