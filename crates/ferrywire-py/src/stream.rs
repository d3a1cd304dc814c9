//! Orders operations after the GPU's work on their arrays.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::OnceLock;
use std::time::Duration;

use ferrywire::{GpuStream, SharedWorker, Vendor};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;

use crate::array::{self, Array, Ordering, Pending};
use crate::errors::raised;

/// No event tells of a GPU's progress, so this must end before the worker would go to sleep.
const LOOK_FOR: Duration = Duration::from_micros(100);

/// An array that the GPU has finished with, or else the stream of the caller's that its operation takes its turn in.
pub fn ordered(
    worker: &SharedWorker,
    object: &Bound<PyAny>,
    stream: Option<&Bound<PyAny>>,
    overlap: bool,
) -> PyResult<(Array, Option<GpuStream>)> {
    let Some(stream) = stream else { return Ok((finished(worker, object)?, None)) };
    let array = array::borrow(object, Ordering::Callers)?;
    let stream = named(vendor_for(&array)?, stream)?;
    Ok((array, Some(if overlap { stream.overlapping() } else { stream })))
}

/// Whose streams an operation on `array` takes its turn in.
pub fn vendor_for(array: &Array) -> PyResult<Vendor> {
    array.pending.map_or_else(vendor_of_this_machine, |at| Ok(at.vendor))
}

pub fn named(vendor: Vendor, stream: &Bound<PyAny>) -> PyResult<GpuStream> {
    Ok(wrap(Pending { vendor, stream: handle_of(stream)? }))
}

/// Borrows an array, and waits for the work that its library has queued. The worker progresses meanwhile, since that work
/// may be waiting for it.
pub fn finished(worker: &SharedWorker, object: &Bound<PyAny>) -> PyResult<Array> {
    let array = array::borrow(object, Ordering::Ours)?;
    let event = array.pending.map(|pending| wrap(pending).event_for(&mut array.clone().lend()));
    if let Some(event) = event.transpose().map_err(raised)?.flatten() {
        let ended = || event.has_happened().map(|has| has.then_some(())).transpose();
        loop {
            match object.py().detach(|| worker.wait_for(Some(LOOK_FOR), ended)) {
                Some(result) => break result.map_err(raised)?,
                None => object.py().check_signals()?,
            }
        }
    }
    Ok(array)
}

fn wrap(Pending { vendor, stream }: Pending) -> GpuStream {
    // SAFETY: the caller or the array names it as a live stream, and it is used only during their call.
    unsafe { GpuStream::new(vendor, stream as *mut c_void) }
}

/// By the CUDA stream protocol, as PyTorch or CuPy name it, or as a number.
fn handle_of(stream: &Bound<PyAny>) -> PyResult<usize> {
    let py = stream.py();
    if let Some(protocol) = stream.getattr_opt(intern!(py, "__cuda_stream__"))? {
        return protocol.call0()?.get_item(1)?.extract();
    }
    for name in [intern!(py, "cuda_stream"), intern!(py, "ptr")] {
        if let Some(handle) = stream.getattr_opt(name)? {
            return handle.extract();
        }
    }
    // `True` would pass for the default stream, whatever the current one is.
    let number = stream.extract().ok().filter(|_| !stream.is_instance_of::<pyo3::types::PyBool>());
    number.ok_or_else(|| {
        PyTypeError::new_err(format!("{stream:?} is no CUDA or HIP stream, nor the handle of one"))
    })
}

/// For a stream that is given with an array in host memory.
fn vendor_of_this_machine() -> PyResult<Vendor> {
    static VENDOR: OnceLock<ferrywire::Result<Vendor>> = OnceLock::new();
    let first = |gpus: Vec<ferrywire::Gpu>| gpus.first().map_or(Vendor::Cuda, |gpu| gpu.vendor);
    VENDOR.get_or_init(|| ferrywire::gpus().map(first)).clone().map_err(raised)
}
