//! AMD's HIP runtime, for ROCm 5.2 to 7.x.
//!
//! Names are those of `hip_runtime_api.h`, whose documentation applies. The table holds only what is the same in all
//! of those releases. That leaves out `hipPointerAttribute_t`, `hipMemoryType` and `hipMemAllocationProp`, whose
//! layouts or values changed.

mod loaded;
mod types;

use std::ffi::{c_char, c_int, c_uint, c_ulonglong, c_void};

use crate::{LoadError, table};
pub use loaded::{load_count, loaded_libraries};
pub use types::*;

/// What the runtime's file name starts with, also where a package has renamed its own copy.
pub const HIP_STEM: &str = "libamdhip64";
/// The same for the HSA runtime, on which HIP is built.
pub const HSA_STEM: &str = "libhsa-runtime64";
/// The runtime's sonames, newest first.
pub const SONAMES: [&str; 3] = ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"];

impl Hip {
    /// Loads the runtime by name or path. It initialises itself at the first call of any function.
    pub fn open(library: &str) -> Result<Self, LoadError> {
        Self::load(library)
    }
}

impl Hsa {
    /// Finds the HSA runtime in `library` or among its dependencies.
    pub fn open(library: &str) -> Result<Self, LoadError> {
        Self::load(library)
    }
}

table! {
    /// The HSA runtime's one entry point that we use. Unlike HIP's, it initialises nothing.
    pub struct Hsa {
        required {
            fn hsa_system_get_info(attribute: hsa_system_info_t, value: *mut c_void) -> hsa_status_t;
        }
        optional {}
    }
}

table! {
    /// The runtime's entry points.
    pub struct Hip {
        required {
            fn hipGetLastError() -> hipError_t;

            fn hipGetDeviceCount(count: *mut c_int) -> hipError_t;
            fn hipGetDevice(ordinal: *mut c_int) -> hipError_t;
            fn hipSetDevice(ordinal: c_int) -> hipError_t;
            fn hipDeviceGetName(name: *mut c_char, len: c_int, device: hipDevice_t) -> hipError_t;
            fn hipDeviceGetUuid(uuid: *mut hipUUID, device: hipDevice_t) -> hipError_t;

            /// Succeeds for any address but null. Attributes that do not apply are zeroed or left alone.
            fn hipDrvPointerGetAttributes(
                count: c_uint,
                attributes: *mut hipPointer_attribute,
                values: *mut *mut c_void,
                address: hipDeviceptr_t,
            ) -> hipError_t;
            fn hipMemGetAddressRange(base: *mut hipDeviceptr_t, size: *mut usize, address: hipDeviceptr_t) -> hipError_t;
            fn hipMemGetAccess(flags: *mut c_ulonglong, location: *const hipMemLocation, address: *mut c_void) -> hipError_t;

            fn hipMalloc(address: *mut *mut c_void, size: usize) -> hipError_t;
            fn hipMallocManaged(address: *mut *mut c_void, size: usize, flags: c_uint) -> hipError_t;
            fn hipExtMallocWithFlags(address: *mut *mut c_void, size: usize, flags: c_uint) -> hipError_t;
            fn hipFree(address: *mut c_void) -> hipError_t;
            fn hipMallocAsync(address: *mut *mut c_void, size: usize, stream: hipStream_t) -> hipError_t;
            fn hipFreeAsync(address: *mut c_void, stream: hipStream_t) -> hipError_t;
            fn hipHostMalloc(address: *mut *mut c_void, size: usize, flags: c_uint) -> hipError_t;
            fn hipHostFree(address: *mut c_void) -> hipError_t;
            fn hipHostRegister(address: *mut c_void, size: usize, flags: c_uint) -> hipError_t;
            fn hipHostUnregister(address: *mut c_void) -> hipError_t;

            fn hipStreamCreateWithPriority(stream: *mut hipStream_t, flags: c_uint, priority: c_int) -> hipError_t;
            /// Negative for what is no stream.
            fn hipGetStreamDeviceId(stream: hipStream_t) -> c_int;
            fn hipStreamIsCapturing(stream: hipStream_t, status: *mut hipStreamCaptureStatus) -> hipError_t;
            fn hipStreamWaitValue64(stream: hipStream_t, word: *mut c_void, value: u64, flags: c_uint, mask: u64) -> hipError_t;
            fn hipStreamWriteValue32(stream: hipStream_t, word: *mut c_void, value: u32, flags: c_uint) -> hipError_t;
            fn hipStreamDestroy(stream: hipStream_t) -> hipError_t;
            fn hipStreamQuery(stream: hipStream_t) -> hipError_t;
            fn hipStreamSynchronize(stream: hipStream_t) -> hipError_t;
            fn hipThreadExchangeStreamCaptureMode(mode: *mut hipStreamCaptureMode) -> hipError_t;
            fn hipEventCreateWithFlags(event: *mut hipEvent_t, flags: c_uint) -> hipError_t;
            fn hipEventRecord(event: hipEvent_t, stream: hipStream_t) -> hipError_t;
            fn hipEventQuery(event: hipEvent_t) -> hipError_t;
            fn hipEventDestroy(event: hipEvent_t) -> hipError_t;

            fn hipMemcpyAsync(dst: *mut c_void, src: *const c_void, size: usize, kind: hipMemcpyKind, stream: hipStream_t) -> hipError_t;
            fn hipMemsetAsync(dst: *mut c_void, value: c_int, size: usize, stream: hipStream_t) -> hipError_t;

            fn hipIpcGetMemHandle(handle: *mut hipIpcMemHandle_t, address: *mut c_void) -> hipError_t;
            fn hipIpcOpenMemHandle(address: *mut *mut c_void, handle: hipIpcMemHandle_t, flags: c_uint) -> hipError_t;
            fn hipIpcCloseMemHandle(address: *mut c_void) -> hipError_t;
        }
        optional {
            /// Only RDMA needs it, and can do without.
            fn hipDeviceGetPCIBusId(name: *mut c_char, len: c_int, device: c_int) -> hipError_t;
        }
    }
}
