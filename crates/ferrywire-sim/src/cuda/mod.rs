//! The CUDA driver's entry points: they check flags and layouts, and leave behaviour to the model.
//!
//! One lock serialises every call. Handles cross the boundary as integers, and single outputs as
//! optional references, both of which have the ABI of the pointers in `cuda.h`.
#![allow(unsafe_code, non_snake_case)]

/// Exports functions that run `body` on the started driver, under the rules of [`serve`].
macro_rules! entry_points {
    ($(fn $name:ident($gpu:pat_param $(, $arg:ident: $ty:ty)* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $ty),*) -> CUresult {
            super::serve(const { super::unversioned(stringify!($name)) }, |$gpu| $body)
        }
    )*};
}

mod context;
mod copy;
mod hooks;
mod memory;
mod newer;
mod stream;

use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::mem::MaybeUninit;
use std::sync::{LazyLock, Mutex, MutexGuard};

use ferrywire_sys::cuda::*;

use crate::calls::Calls;
use crate::gpu::{self, DEVICES, Device, Error, Gpu, Result, require};

struct Driver {
    calls: Calls,
    /// None until `cuInit`.
    gpu: Option<Gpu>,
}

/// Where a call puts a result.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: c_uint) -> CUresult {
    enter("cuInit", |gpu| {
        require(flags == 0)?;
        if gpu.is_none() {
            *gpu = Some(Gpu::new(visible_devices())?);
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

fn driver() -> MutexGuard<'static, Driver> {
    static DRIVER: LazyLock<Mutex<Driver>> =
        LazyLock::new(|| Mutex::new(Driver { calls: Calls::from_env(), gpu: None }));
    DRIVER.lock().expect("a panic in an entry point aborts")
}

/// Counts the call, and runs it unless a failure was injected.
fn enter(call: &'static str, body: impl FnOnce(&mut Option<Gpu>) -> Result) -> CUresult {
    // Checked before locking: the thread that held the lock may not exist in a forked child.
    if gpu::forked() {
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    let driver = &mut *driver();
    driver.calls.enter(call).unwrap_or_else(|| code(body(&mut driver.gpu)))
}

/// As [`enter`], for the calls that need `cuInit` first.
fn serve(call: &'static str, body: impl FnOnce(&mut Gpu) -> Result) -> CUresult {
    enter(call, |gpu| {
        let gpu = gpu.as_mut().ok_or(Error::NotInitialized)?;
        gpu.call = call;
        body(gpu)
    })
}

const fn unversioned(symbol: &'static str) -> &'static str {
    match symbol.as_bytes() {
        [name @ .., b'_', b'v', _] => symbol.split_at(name.len()).0,
        _ => symbol,
    }
}

/// Stores what `make` returns. It is not run if there is nowhere to store it.
fn put<T>(out: Out<T>, make: impl FnOnce() -> Result<T>) -> Result {
    out.ok_or(Error::InvalidValue)?.write(make()?);
    Ok(())
}

/// # Safety
/// `text` is null, or a C string that outlives the result.
unsafe fn text<'a>(text: *const c_char) -> Result<&'a str> {
    require(!text.is_null())?;
    // SAFETY: passed on to the caller.
    unsafe { CStr::from_ptr(text) }.to_str().map_err(|_| Error::InvalidValue)
}

/// # Safety
/// `first` is null, or points to `count` values that outlive the result.
unsafe fn array<'a, T>(first: *const T, count: usize) -> Result<&'a [T]> {
    require(!first.is_null() && count > 0)?;
    // SAFETY: passed on to the caller.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

/// `CUDA_VISIBLE_DEVICES` lists indices or UUID prefixes, and ends at the first that names nothing.
fn visible_devices() -> Vec<Device> {
    let Ok(list) = std::env::var("CUDA_VISIBLE_DEVICES") else { return (0..DEVICES).collect() };
    let named = |name: &str| match name.strip_prefix("GPU-") {
        Some(prefix) => (0..DEVICES).find(|&device| {
            let digits = format!("{:032x}", u128::from_be_bytes(gpu::uuid(device)));
            digits.starts_with(&prefix.replace('-', ""))
        }),
        None => name.parse().ok().filter(|&device| device < DEVICES),
    };
    list.split(',').map_while(|name| named(name.trim())).collect()
}

fn code(result: Result) -> CUresult {
    let Err(error) = result else { return CUDA_SUCCESS };
    match error {
        Error::InvalidValue => CUDA_ERROR_INVALID_VALUE,
        Error::OutOfMemory => CUDA_ERROR_OUT_OF_MEMORY,
        Error::NotInitialized => CUDA_ERROR_NOT_INITIALIZED,
        Error::NoDevice => CUDA_ERROR_NO_DEVICE,
        Error::InvalidDevice => CUDA_ERROR_INVALID_DEVICE,
        Error::InvalidImage => CUDA_ERROR_INVALID_IMAGE,
        Error::InvalidContext => CUDA_ERROR_INVALID_CONTEXT,
        Error::AlreadyMapped => CUDA_ERROR_ALREADY_MAPPED,
        Error::OperatingSystem => CUDA_ERROR_OPERATING_SYSTEM,
        Error::InvalidHandle => CUDA_ERROR_INVALID_HANDLE,
        Error::NotFound => CUDA_ERROR_NOT_FOUND,
        Error::NotReady => CUDA_ERROR_NOT_READY,
        Error::IllegalAddress => CUDA_ERROR_ILLEGAL_ADDRESS,
        Error::ContextDestroyed => CUDA_ERROR_CONTEXT_IS_DESTROYED,
        Error::AlreadyRegistered => CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
        Error::NotRegistered => CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
        Error::NotSupported => CUDA_ERROR_NOT_SUPPORTED,
    }
}
