//! Entry points that older drivers lack, which `FERRYWIRE_SIM_DRIVER` can take away.
//!
//! Each is a GNU indirect function: the loader asks it for its address, and `dlsym` gives null if the
//! simulated version is older than the call.

use std::ffi::{c_int, c_uint};

use ferrywire_sys::cuda::*;

use super::copy::Batch;
use super::{Out, serve};
use crate::gpu::{Handle, die};

/// The version that is simulated, as `cuDriverGetVersion` reports it.
pub fn version() -> c_int {
    let Ok(version) = std::env::var("FERRYWIRE_SIM_DRIVER") else { return 13000 };
    version.parse().unwrap_or_else(|_| {
        die(format_args!("FERRYWIRE_SIM_DRIVER: `{version}` is not a version such as 12080"))
    })
}

macro_rules! export_since {
    ($($version:literal: $symbol:ident = $function:ident,)*) => {$(
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $symbol() -> *const () {
            // SAFETY: the directive emits no code. It only changes this symbol's type.
            unsafe { std::arch::asm!(concat!(".type ", stringify!($symbol), ", %gnu_indirect_function")) };
            if version() >= $version { $function as *const () } else { std::ptr::null() }
        }
    )*};
}

export_since! {
    12010: cuCtxSetFlags = set_flags,
    12050: cuCtxRecordEvent = record_context,
    12080: cuMemcpyBatchAsync = copy_batch_v1,
    13000: cuMemcpyBatchAsync_v2 = copy_batch,
}

extern "C" fn set_flags(flags: c_uint) -> CUresult {
    serve("cuCtxSetFlags", |gpu| gpu.set_context_synchronous(flags & CU_CTX_SYNC_MEMOPS != 0))
}

extern "C" fn record_context(context: Handle, event: Handle) -> CUresult {
    serve("cuCtxRecordEvent", |gpu| {
        let context = if context == 0 { gpu.top() } else { context };
        gpu.record_context(event, context)
    })
}

unsafe extern "C" fn copy_batch(
    dsts: *const u64,
    srcs: *const u64,
    lens: *const usize,
    count: usize,
    attributes: *const CUmemcpyAttributes,
    starts: *const usize,
    runs: usize,
    stream: Handle,
) -> CUresult {
    let batch = Batch { dsts, srcs, lens, count, attributes, starts, runs };
    // SAFETY: the caller keeps the rules of `cuMemcpyBatchAsync`.
    serve("cuMemcpyBatchAsync", |gpu| unsafe { batch.queue(gpu, stream) })
}

unsafe extern "C" fn copy_batch_v1(
    dsts: *const u64,
    srcs: *const u64,
    lens: *const usize,
    count: usize,
    attributes: *const CUmemcpyAttributes,
    starts: *const usize,
    runs: usize,
    failed_index: Out<usize>,
    stream: Handle,
) -> CUresult {
    // This value blames no copy in particular.
    if let Some(failed_index) = failed_index {
        failed_index.write(usize::MAX);
    }
    // SAFETY: the caller keeps the rules of `cuMemcpyBatchAsync`.
    unsafe { copy_batch(dsts, srcs, lens, count, attributes, starts, runs, stream) }
}
