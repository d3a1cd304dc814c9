//! `ucp_device_*`: communication started by GPU kernels, which Ferrywire does not offer.
//! The symbols exist because NIXL imports them. No list or counter can ever be made.

use crate::abi::*;
use crate::status::{Status, fail};

#[unsafe(no_mangle)]
extern "C" fn ucp_device_local_mem_list_create(_params: Pointer, _list: Pointer) -> Status {
    unsupported()
}

#[unsafe(no_mangle)]
extern "C" fn ucp_device_remote_mem_list_create(_params: Pointer, _list: Pointer) -> Status {
    unsupported()
}

#[unsafe(no_mangle)]
extern "C" fn ucp_device_get_mem_list_length(_list: Pointer) -> u32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ucp_device_mem_list_release(_list: Pointer) {}

#[unsafe(no_mangle)]
extern "C" fn ucp_device_counter_init(_worker: Pointer, _params: Pointer, _at: Pointer) -> Status {
    unsupported()
}

#[unsafe(no_mangle)]
extern "C" fn ucp_device_counter_read(_worker: Pointer, _params: Pointer, _at: Pointer) -> u64 {
    0
}

fn unsupported() -> Status {
    fail!(UCS_ERR_UNSUPPORTED, "GPU kernels cannot start transfers (ucp_device_*) in Ferrywire")
}
