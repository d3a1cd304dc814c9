//! Stands in for `libamdhip64.so.6` on an NVIDIA GPU, so that the HIP back end meets copies that really run in the
//! background. It is for tests only, and has only the calls that Ferrywire and its conformance suite make.
//!
//! A HIP device is that device's primary context. The two vendors give the same numbers to errors, flags and
//! pointer attributes.
#![allow(unsafe_code, non_snake_case, non_upper_case_globals)]

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use ferrywire_sys::cuda::*;
use ferrywire_sys::hip::*;

static DRIVER: OnceLock<Option<Cuda>> = OnceLock::new();

thread_local! {
    static HAS_DEVICE: Cell<bool> = const { Cell::new(false) };
    static LAST_ERROR: Cell<hipError_t> = const { Cell::new(hipSuccess) };
}

/// Exports functions that run `body` with the thread's device current.
macro_rules! forward {
    ($cuda:ident; $(fn $name:ident($($arg:ident: $ty:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $ty),*) -> hipError_t {
            // SAFETY: the caller keeps HIP's rules for the arguments, which are the driver's too.
            serve(|$cuda| unsafe { $body })
        }
    )*};
}

/// Returns the code unless it is success.
macro_rules! attempt {
    ($call:expr) => {
        match $call {
            CUDA_SUCCESS => {}
            code => return code,
        }
    };
}

#[unsafe(no_mangle)]
extern "C" fn hsa_system_get_info(_attribute: hsa_system_info_t, major: &mut u16) -> hsa_status_t {
    *major = 1;
    let started = DRIVER.get().is_some_and(Option::is_some);
    if started { HSA_STATUS_SUCCESS } else { HSA_STATUS_ERROR_NOT_INITIALIZED }
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> hipError_t {
    LAST_ERROR.replace(hipSuccess)
}

forward! { cuda;
    fn hipGetDeviceCount(count: *mut c_int) { (cuda.cuDeviceGetCount)(count) }
    fn hipGetDevice(ordinal: *mut c_int) { (cuda.cuCtxGetDevice)(ordinal) }
    fn hipDeviceGetName(name: *mut c_char, len: c_int, device: c_int) { (cuda.cuDeviceGetName)(name, len, device) }
    fn hipDeviceGetUuid(uuid: *mut CUuuid, device: c_int) { (cuda.cuDeviceGetUuid)(uuid, device) }
    fn hipSetDevice(ordinal: c_int) { select(cuda, ordinal) }

    fn hipMalloc(address: *mut u64, len: usize) { (cuda.cuMemAlloc)(address, len) }
    fn hipMallocManaged(address: *mut u64, len: usize, flags: c_uint) { (cuda.cuMemAllocManaged)(address, len, flags) }
    fn hipExtMallocWithFlags(address: *mut *mut c_void, len: usize, _signal: c_uint) { (cuda.cuMemHostAlloc)(address, len, 0) }
    fn hipFree(address: u64) { (cuda.cuMemFree)(address) }
    fn hipMallocAsync(address: *mut u64, len: usize, stream: CUstream) { (cuda.cuMemAllocAsync)(address, len, stream) }
    fn hipFreeAsync(address: u64, stream: CUstream) { (cuda.cuMemFreeAsync)(address, stream) }
    fn hipHostMalloc(address: *mut *mut c_void, len: usize, flags: c_uint) { (cuda.cuMemHostAlloc)(address, len, flags) }
    fn hipHostFree(address: *mut c_void) { (cuda.cuMemFreeHost)(address) }
    fn hipHostRegister(address: *mut c_void, len: usize, flags: c_uint) { (cuda.cuMemHostRegister)(address, len, flags) }
    fn hipHostUnregister(address: *mut c_void) { (cuda.cuMemHostUnregister)(address) }

    fn hipMemAddressReserve(address: *mut u64, len: usize, alignment: usize, hint: u64, flags: u64) {
        (cuda.cuMemAddressReserve)(address, len, alignment, hint, flags)
    }
    fn hipMemAddressFree(address: u64, len: usize) { (cuda.cuMemAddressFree)(address, len) }
    fn hipMemCreate(handle: *mut u64, len: usize, prop: *const CUmemAllocationProp, flags: u64) {
        (cuda.cuMemCreate)(handle, len, prop, flags)
    }
    fn hipMemRelease(handle: u64) { (cuda.cuMemRelease)(handle) }
    fn hipMemMap(address: u64, len: usize, offset: usize, handle: u64, flags: u64) {
        (cuda.cuMemMap)(address, len, offset, handle, flags)
    }
    fn hipMemUnmap(address: u64, len: usize) { (cuda.cuMemUnmap)(address, len) }
    fn hipMemSetAccess(address: u64, len: usize, grants: *const CUmemAccessDesc, count: usize) {
        (cuda.cuMemSetAccess)(address, len, grants, count)
    }
    fn hipMemGetAccess(flags: *mut u64, _location: *const hipMemLocation, address: u64) {
        let is = |name| attribute(cuda, name, address) != 0;
        if is(CU_POINTER_ATTRIBUTE_CONTEXT) || is(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) {
            return hipErrorInvalidValue;
        }
        *flags = hipMemAccessFlagsProtReadWrite.into();
        hipSuccess
    }

    fn hipMemGetAddressRange(base: *mut u64, len: *mut usize, address: u64) { (cuda.cuMemGetAddressRange)(base, len, address) }
    fn hipDrvPointerGetAttributes(count: c_uint, names: *mut c_uint, values: *mut *mut c_void, address: u64) {
        (cuda.cuPointerGetAttributes)(count, names, values, address)
    }

    fn hipIpcGetMemHandle(handle: *mut CUipcMemHandle, address: u64) { (cuda.cuIpcGetMemHandle)(handle, address) }
    fn hipIpcOpenMemHandle(address: *mut u64, handle: CUipcMemHandle, flags: c_uint) {
        (cuda.cuIpcOpenMemHandle)(address, handle, flags)
    }
    fn hipIpcCloseMemHandle(address: u64) { (cuda.cuIpcCloseMemHandle)(address) }

    fn hipStreamCreateWithFlags(stream: *mut CUstream, flags: c_uint) { (cuda.cuStreamCreate)(stream, flags) }
    fn hipStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int) {
        (cuda.cuStreamCreateWithPriority)(stream, flags, priority)
    }
    fn hipStreamIsCapturing(stream: CUstream, status: *mut c_uint) { (cuda.cuStreamIsCapturing)(stream, status) }
    fn hipStreamBeginCapture(stream: CUstream, mode: c_uint) { (cuda.cuStreamBeginCapture)(stream, mode) }
    fn hipStreamEndCapture(stream: CUstream, graph: *mut CUgraph) { (cuda.cuStreamEndCapture)(stream, graph) }
    fn hipGraphDestroy(graph: CUgraph) { (cuda.cuGraphDestroy)(graph) }
    fn hipStreamWaitValue64(stream: CUstream, word: u64, value: u64, flags: c_uint, _mask: u64) {
        (cuda.cuStreamWaitValue64)(stream, word, value, flags)
    }
    fn hipStreamWriteValue32(stream: CUstream, word: u64, value: u32, flags: c_uint) {
        (cuda.cuStreamWriteValue32)(stream, word, value, flags)
    }
    fn hipStreamDestroy(stream: CUstream) { (cuda.cuStreamDestroy)(stream) }
    fn hipStreamQuery(stream: CUstream) { (cuda.cuStreamQuery)(stream) }
    fn hipStreamSynchronize(stream: CUstream) { (cuda.cuStreamSynchronize)(stream) }
    fn hipThreadExchangeStreamCaptureMode(mode: *mut c_uint) { (cuda.cuThreadExchangeStreamCaptureMode)(mode) }
    fn hipEventCreateWithFlags(event: *mut CUevent, flags: c_uint) { (cuda.cuEventCreate)(event, flags) }
    fn hipEventDestroy(event: CUevent) { (cuda.cuEventDestroy)(event) }
    fn hipEventRecord(event: CUevent, stream: CUstream) { (cuda.cuEventRecord)(event, stream) }
    fn hipEventQuery(event: CUevent) { (cuda.cuEventQuery)(event) }

    fn hipMemcpy(dst: u64, src: u64, len: usize, _kind: hipMemcpyKind) {
        attempt!((cuda.cuMemcpy)(dst, src, len));
        // HIP's copy from pageable memory has landed on return.
        (cuda.cuStreamSynchronize)(null_mut())
    }
    fn hipMemcpyAsync(dst: u64, src: u64, len: usize, _kind: hipMemcpyKind, stream: CUstream) {
        (cuda.cuMemcpyAsync)(dst, src, len, stream)
    }
    fn hipMemsetAsync(dst: u64, value: c_int, len: usize, stream: CUstream) {
        (cuda.cuMemsetD8Async)(dst, value as u8, len, stream)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hipGetStreamDeviceId(stream: CUstream) -> c_int {
    let (mut context, mut ordinal) = (null_mut(), -1);
    // SAFETY: as in `forward!`.
    serve(|cuda| unsafe {
        attempt!((cuda.cuStreamGetCtx)(stream, &mut context));
        attempt!((cuda.cuCtxPushCurrent)(context));
        (cuda.cuCtxGetDevice)(&mut ordinal);
        (cuda.cuCtxPopCurrent)(&mut context)
    });
    ordinal
}

fn serve(body: impl FnOnce(&Cuda) -> CUresult) -> hipError_t {
    // SAFETY: takes no pointer.
    let start = || Cuda::open().ok().filter(|cuda| unsafe { (cuda.cuInit)(0) } == CUDA_SUCCESS);
    let Some(cuda) = DRIVER.get_or_init(start) else { return hipErrorNoDevice };
    if !HAS_DEVICE.get() {
        // SAFETY: the driver has started.
        attempt!(unsafe { select(cuda, 0) });
    }
    let code = body(cuda);
    if !matches!(code, hipSuccess | hipErrorNotReady) {
        LAST_ERROR.set(code);
    }
    code
}

/// # Safety
/// The driver has started.
unsafe fn select(cuda: &Cuda, ordinal: c_int) -> CUresult {
    let mut context = null_mut();
    // SAFETY: the pointer is to a local, and the context is retained for good.
    unsafe {
        attempt!((cuda.cuDevicePrimaryCtxRetain)(&mut context, ordinal));
        attempt!((cuda.cuCtxSetCurrent)(context));
    }
    HAS_DEVICE.set(true);
    CUDA_SUCCESS
}

fn attribute(cuda: &Cuda, mut name: CUpointer_attribute, address: u64) -> u64 {
    let mut value = 0u64;
    // SAFETY: no attribute that is asked for here is wider than a word.
    unsafe { (cuda.cuPointerGetAttributes)(1, &mut name, &mut (&raw mut value).cast(), address) };
    value
}
