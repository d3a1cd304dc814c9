//! DLPack. The capsule is kept and never consumed, so its own destructor gives the memory back.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::slice;
use std::sync::Arc;

use ferrywire::Vendor;
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use super::lent::{Array, Integers, Ordering, Owner, Pending, dense_count, misshapen};

/// `DLTensor`, with which an unversioned capsule begins.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    dimensions: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`, as major version 1 has it.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    manager: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

const READ_ONLY: u64 = 1 << 0;
/// Elements of less than a byte take a whole one each.
const PADDED: u64 = 1 << 2;
const SIGNED: u8 = 0;
const UNSIGNED: u8 = 1;

/// For memory on a GPU, its default stream as DLPack numbers that.
fn default_stream(device_type: i32) -> PyResult<Option<Pending>> {
    const CPU: i32 = 1;
    const CUDA: i32 = 2;
    const CUDA_HOST: i32 = 3;
    const ROCM: i32 = 10;
    const ROCM_HOST: i32 = 11;
    const CUDA_MANAGED: i32 = 13;
    match device_type {
        CPU | CUDA_HOST | ROCM_HOST => Ok(None),
        CUDA | CUDA_MANAGED => Ok(Some(Pending { vendor: Vendor::Cuda, stream: 1 })),
        ROCM => Ok(Some(Pending { vendor: Vendor::Rocm, stream: 0 })),
        _ => Err(PyTypeError::new_err(format!(
            "the array is on DLPack device type {device_type}, which is not the host, CUDA or ROCm"
        ))),
    }
}

/// Asks for a capsule. If the ordering is ours, the producer has the default stream wait for its work on the array.
pub(super) fn export<'py>(
    object: &Bound<'py, PyAny>,
    ordering: Ordering,
) -> PyResult<Bound<'py, PyCapsule>> {
    const NO_STREAM: i64 = -1;
    let (py, options) = (object.py(), PyDict::new(object.py()));
    let (device_type, _): (i32, Bound<PyAny>) =
        object.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
    if let Some(Pending { stream, .. }) = default_stream(device_type)? {
        let stream = if ordering == Ordering::Ours { stream as i64 } else { NO_STREAM };
        options.set_item(intern!(py, "stream"), stream)?;
    }
    let newer = options.copy()?;
    newer.set_item(intern!(py, "max_version"), (1, 0))?;
    newer.set_item(intern!(py, "copy"), false)?;
    let export = |options| object.call_method(intern!(py, "__dlpack__"), (), Some(options));
    let capsule = match export(&newer) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => export(&options),
        exported => exported,
    };
    Ok(capsule?.cast_into()?)
}

pub(super) fn borrow(capsule: Bound<PyCapsule>) -> PyResult<Array> {
    const VERSIONED: Option<&std::ffi::CStr> = Some(c"dltensor_versioned");
    let (tensor, flags) = if capsule.is_valid_checked(VERSIONED) {
        let versioned = capsule.pointer_checked(VERSIONED)?;
        // SAFETY: every version begins with its major number.
        if unsafe { versioned.cast::<u32>().read() } != 1 {
            return Err(PyTypeError::new_err("the array's DLPack version is not 1"));
        }
        // SAFETY: the capsule's name and version say what it holds, for as long as it lives.
        let versioned = unsafe { versioned.cast::<Versioned>().as_ref() };
        (&versioned.tensor, versioned.flags)
    } else {
        // SAFETY: as above.
        (unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref() }, 0)
    };
    let dimensions = usize::try_from(tensor.dimensions).map_err(|_| misshapen())?;
    // SAFETY: DLPack gives each of the two arrays an item for each dimension, unless it is null.
    let axes =
        |at: *const i64| (!at.is_null()).then(|| unsafe { slice::from_raw_parts(at, dimensions) });
    let count = dense_count(axes(tensor.shape).unwrap_or_default(), axes(tensor.strides), 1)?;
    let bits = usize::from(tensor.bits) * usize::from(tensor.lanes);
    let bits = if flags & PADDED == 0 { bits } else { bits.next_multiple_of(8) };
    let pending = default_stream(tensor.device_type)?;
    let are_integers =
        pending.is_none() && tensor.lanes == 1 && matches!(tensor.type_code, SIGNED | UNSIGNED);
    Ok(Array {
        address: (tensor.data as usize).wrapping_add(tensor.byte_offset as usize),
        len: count.checked_mul(bits).ok_or_else(misshapen)?.div_ceil(8),
        is_writable: flags & READ_ONLY == 0,
        integers: are_integers
            .then_some(Integers { width: bits / 8, are_signed: tensor.type_code == SIGNED }),
        pending,
        owner: Arc::new(Owner::Object { _kept: capsule.into_any().unbind() }),
    })
}
