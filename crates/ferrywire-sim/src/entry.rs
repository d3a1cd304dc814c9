//! What every vendor's entry points share. One loaded copy of this library serves one vendor.
//!
//! One lock serialises every call. Handles cross the boundary as integers, and single outputs as
//! optional references, both of which have the ABI of the pointers in the vendors' headers.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::{LazyLock, Mutex, MutexGuard};

use ferrywire_sys::cuda::*;

use crate::calls::Calls;
use crate::gpu::{self, CaptureMode, Device, Error, Gpu, Result, require};

pub const DEVICE_NAME: &str = "Simulated GPU";

/// Exports functions that run `body` on the started driver, under the rules of the vendor's `serve`.
macro_rules! entry_points {
    ($(fn $name:ident($gpu:pat_param $(, $arg:ident: $ty:ty)* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $ty),*) -> std::ffi::c_uint {
            serve(const { $crate::entry::unversioned(stringify!($name)) }, |$gpu| $body)
        }
    )*};
}

/// The same for the calls that synchronise. They unlock the driver for as long as a stream is held.
macro_rules! waiting_entry_points {
    ($(fn $name:ident($gpu:pat_param $(, $arg:ident: $ty:ty)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($arg: $ty),*) -> std::ffi::c_uint {
            $crate::entry::patiently(|| serve(stringify!($name), |$gpu| $body))
        }
    )*};
}

pub(crate) use {entry_points, waiting_entry_points};

pub fn patiently(wait: impl Fn() -> CUresult) -> CUresult {
    loop {
        match wait() {
            CUDA_ERROR_NOT_READY => std::thread::sleep(std::time::Duration::from_micros(20)),
            code => return code,
        }
    }
}

pub struct Driver {
    pub calls: Calls,
    /// None until the driver has started.
    pub gpu: Option<Gpu>,
}

/// Where a call puts a result.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

pub fn driver() -> MutexGuard<'static, Driver> {
    static DRIVER: LazyLock<Mutex<Driver>> =
        LazyLock::new(|| Mutex::new(Driver { calls: Calls::from_env(), gpu: None }));
    DRIVER.lock().expect("a panic in an entry point aborts")
}

/// Counts the call, and runs it unless a failure was injected.
pub fn enter(call: &'static str, body: impl FnOnce(&mut Option<Gpu>) -> Result) -> CUresult {
    // Checked before locking: the thread that held the lock may not exist in a forked child.
    if gpu::forked() {
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    let driver = &mut *driver();
    driver.calls.enter(call).unwrap_or_else(|| code(body(&mut driver.gpu)))
}

pub const fn unversioned(symbol: &'static str) -> &'static str {
    match symbol.as_bytes() {
        [name @ .., b'_', b'v', _] => symbol.split_at(name.len()).0,
        _ => symbol,
    }
}

/// Stores what `make` returns. It is not run if there is nowhere to store it.
pub fn put<T>(out: Out<T>, make: impl FnOnce() -> Result<T>) -> Result {
    out.ok_or(Error::InvalidValue)?.write(make()?);
    Ok(())
}

/// # Safety
/// `first` is null, or points to `count` values that outlive the result.
pub unsafe fn array<'a, T>(first: *const T, count: usize) -> Result<&'a [T]> {
    require(!first.is_null() && count > 0)?;
    // SAFETY: passed on to the caller.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

/// The variable lists indices or UUID prefixes, and ends at the first that names nothing.
pub fn visible_devices(variable: &str) -> Vec<Device> {
    let installed = gpu::installed_devices();
    let Ok(list) = std::env::var(variable) else { return (0..installed).collect() };
    let named = |name: &str| match name.strip_prefix("GPU-") {
        Some(prefix) => (0..installed).find(|&device| {
            let digits = format!("{:032x}", u128::from_be_bytes(gpu::uuid(device)));
            digits.starts_with(&prefix.replace('-', ""))
        }),
        None => name.parse().ok().filter(|&device| device < installed),
    };
    list.split(',').map_while(|name| named(name.trim())).collect()
}

/// HIP numbers these errors as CUDA does.
pub fn code(result: Result) -> CUresult {
    let Err(error) = result else { return CUDA_SUCCESS };
    match error {
        Error::InvalidValue => CUDA_ERROR_INVALID_VALUE,
        Error::OutOfMemory => CUDA_ERROR_OUT_OF_MEMORY,
        Error::NotInitialized => CUDA_ERROR_NOT_INITIALIZED,
        Error::NoDevice => CUDA_ERROR_NO_DEVICE,
        Error::InvalidDevice => CUDA_ERROR_INVALID_DEVICE,
        Error::InvalidImage => CUDA_ERROR_INVALID_IMAGE,
        Error::InvalidContext => CUDA_ERROR_INVALID_CONTEXT,

        Error::OperatingSystem => CUDA_ERROR_OPERATING_SYSTEM,
        Error::InvalidHandle => CUDA_ERROR_INVALID_HANDLE,
        Error::NotFound => CUDA_ERROR_NOT_FOUND,
        Error::NotReady => CUDA_ERROR_NOT_READY,
        Error::IllegalAddress => CUDA_ERROR_ILLEGAL_ADDRESS,
        Error::ContextDestroyed => CUDA_ERROR_CONTEXT_IS_DESTROYED,
        Error::AlreadyRegistered => CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
        Error::NotRegistered => CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
        Error::NotSupported => CUDA_ERROR_NOT_SUPPORTED,
        Error::NoPeerAccess => CUDA_ERROR_PEER_ACCESS_UNSUPPORTED,
        Error::CaptureUnsupported => CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
        Error::CaptureSpoiled => CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
        Error::CaptureImplied => CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
    }
}

/// # Safety
/// `name` is null, or has room for `room` bytes.
pub unsafe fn write_text(text: &str, name: *mut u8, room: c_int) -> Result {
    require(!name.is_null() && room > 0)?;
    let len = text.len().min(room as usize - 1);
    // SAFETY: the caller has room for more than `len` bytes.
    unsafe {
        name.copy_from(text.as_ptr(), len);
        name.add(len).write(0);
    }
    Ok(())
}

pub fn exchange_capture_mode(mode: Option<&mut CUstreamCaptureMode>) -> Result {
    let mode = mode.ok_or(Error::InvalidValue)?;
    *mode = CaptureMode::numbered(*mode)?.exchange() as CUstreamCaptureMode;
    Ok(())
}
