//! Types and constants of the HIP and HSA runtimes, under the names of their headers.
//!
//! C enums are plain integers here, because a newer runtime may return values that we do not know.
#![allow(missing_docs, non_camel_case_types, non_upper_case_globals)]

use std::ffi::{c_int, c_uint, c_void};

use crate::table::{constants, handles};

pub type hipError_t = c_uint;
pub type hipDevice_t = c_int;
pub type hipDeviceptr_t = *mut c_void;
pub type hipMemcpyKind = c_uint;
pub type hipPointer_attribute = c_uint;
pub type hipStreamCaptureMode = c_uint;
pub type hipStreamCaptureStatus = c_uint;
pub type hsa_status_t = c_uint;
pub type hsa_system_info_t = c_uint;

handles! {
    hipStream_t => ihipStream_t,
    hipEvent_t => ihipEvent_t,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct hipUUID {
    pub bytes: [u8; 16],
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct hipIpcMemHandle_t {
    pub reserved: [u8; 64],
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct hipMemLocation {
    pub r#type: c_uint,
    pub id: c_int,
}

/// The values that `hipIpcMemLazyEnablePeerAccess` has had: the present one, and that of ROCm 5.2.
pub const LAZY_PEER_ACCESS: [c_uint; 2] = [1, 0];

constants! {
    hipSuccess = 0,
    hipErrorInvalidValue = 1,
    hipErrorOutOfMemory = 2,
    hipErrorNoDevice = 100,
    hipErrorInvalidDevice = 101,
    hipErrorPeerAccessUnsupported = 217,
    hipErrorNotReady = 600,

    HIP_POINTER_ATTRIBUTE_HOST_POINTER = 4,
    HIP_POINTER_ATTRIBUTE_BUFFER_ID = 7,
    HIP_POINTER_ATTRIBUTE_IS_MANAGED = 8,
    HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,

    hipEventDisableTiming = 2,
    hipHostMallocPortable = 1,
    hipHostRegisterPortable = 1,
    hipMallocSignalMemory = 2,
    hipMemAccessFlagsProtReadWrite = 3,
    hipMemAttachGlobal = 1,
    hipMemLocationTypeDevice = 1,
    hipMemcpyDefault = 4,
    hipStreamCaptureModeRelaxed = 2,
    hipStreamCaptureStatusNone = 0,
    hipStreamNonBlocking = 1,
    hipStreamWaitValueGte = 0,

    HSA_STATUS_SUCCESS = 0,
    HSA_STATUS_ERROR_NOT_INITIALIZED = 0x100B,
    HSA_SYSTEM_INFO_VERSION_MAJOR = 0,
}
