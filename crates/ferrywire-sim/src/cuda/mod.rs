//! The CUDA driver's entry points: they check flags and layouts, and leave behaviour to the model.
#![allow(unsafe_code, non_snake_case)]

mod context;
mod copy;
mod direct;
mod graph;
mod hooks;
mod memory;
mod newer;
mod sharing;
mod stream;

use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::sync::LazyLock;

use ferrywire_sys::cuda::*;

use crate::entry::{Out, array, code, driver, enter, entry_points, put, visible_devices};
use crate::gpu::{Error, Gpu, Result, require};

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: c_uint) -> CUresult {
    enter("cuInit", |gpu| {
        require(flags == 0)?;
        if gpu.is_none() {
            *gpu = Some(Gpu::new(visible_devices("CUDA_VISIBLE_DEVICES"))?);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<c_int>) -> CUresult {
    code(put(version, || Ok(newer::version())))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(error: CUresult, name: Out<*const c_char>) -> CUresult {
    static NAMES: LazyLock<Vec<(CUresult, CString)>> = LazyLock::new(|| {
        let results = CONSTANTS.iter().filter(|(name, _)| name.starts_with("CUDA_"));
        results.filter_map(|&(name, code)| Some((code, CString::new(name).ok()?))).collect()
    });
    let found = NAMES.iter().find(|(code, _)| *code == error).map(|(_, name)| name.as_ptr());
    code(put(name, || Ok(found.unwrap_or_default())).and(require(found.is_some())))
}

/// As [`enter`], for the calls that need `cuInit` first.
fn serve(call: &'static str, body: impl FnOnce(&mut Gpu) -> Result) -> CUresult {
    enter(call, |gpu| {
        let gpu = gpu.as_mut().ok_or(Error::NotInitialized)?;
        gpu.begin_call(call)?;
        body(gpu)
    })
}

/// # Safety
/// `text` is null, or a C string that outlives the result.
unsafe fn text<'a>(text: *const c_char) -> Result<&'a str> {
    require(!text.is_null())?;
    // SAFETY: passed on to the caller.
    unsafe { CStr::from_ptr(text) }.to_str().map_err(|_| Error::InvalidValue)
}
