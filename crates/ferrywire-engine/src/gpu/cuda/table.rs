//! The driver's entry points, and what their result codes mean.

use ferrywire_sys::cuda::*;

use crate::error::{Error, ErrorKind, Result};
use crate::gpu::driver::NO_PEER_ACCESS;

pub(super) struct CudaDriver(pub(super) Cuda);

/// Calls the driver, and names the call in the error.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: pointer arguments are references to locals of the declared types, handles come from this driver
        // and are used only while their context lives, and the memory behind spans and pieces is valid by their rule.
        checked(stringify!($name), unsafe { ($driver.0.$name)($($argument),*) })
    };
}

pub(super) use call;

/// Names the refusals that only mean that two GPUs cannot reach each other.
pub(super) fn unless_apart(result: Result<()>) -> Result<()> {
    const APART: [CUresult; 3] =
        [CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, CUDA_ERROR_TOO_MANY_PEERS, CUDA_ERROR_INVALID_DEVICE];
    result.map_err(|error| {
        if error.driver_code().is_some_and(|code| APART.contains(&code)) {
            NO_PEER_ACCESS
        } else {
            error
        }
    })
}

pub(super) fn checked(call: &'static str, code: CUresult) -> Result<()> {
    match code {
        CUDA_SUCCESS => Ok(()),
        CUDA_ERROR_OUT_OF_MEMORY => Err(Error::driver(ErrorKind::Exhausted, call, code)),
        CUDA_ERROR_NO_DEVICE | CUDA_ERROR_INVALID_DEVICE | CUDA_ERROR_STUB_LIBRARY => {
            Err(Error::driver(ErrorKind::NoDevice, call, code))
        }
        _ => Err(Error::driver(ErrorKind::Gpu, call, code)),
    }
}
