//! The `ferrywire_sim_*` exports, through which a test steers the driver in its own process.
//! [`crate::Hooks`] documents them.

use std::ffi::c_char;

use ferrywire_sys::cuda::CUresult;

use super::{driver, entry_points, serve, text};
use crate::gpu::{Gpu, Handle};

#[unsafe(no_mangle)]
unsafe extern "C" fn ferrywire_sim_fail(call: *const c_char, code: CUresult, times: u64) {
    // SAFETY: the name is a C string.
    driver().calls.fail(unsafe { text(call) }.unwrap_or_default(), code, times);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ferrywire_sim_calls(call: *const c_char) -> u64 {
    // SAFETY: the name is a C string.
    driver().calls.count(unsafe { text(call) }.unwrap_or_default())
}

#[unsafe(no_mangle)]
extern "C" fn ferrywire_sim_misuses() -> u64 {
    driver().gpu.as_ref().map_or(0, Gpu::misuses)
}

#[unsafe(no_mangle)]
extern "C" fn ferrywire_sim_default_queries() -> u64 {
    driver().gpu.as_ref().map_or(0, |gpu| gpu.default_queries)
}

/// For `tests/fabric/strict.c`: the host address behind a range of device memory, or 0.
#[unsafe(no_mangle)]
extern "C" fn ferrywire_sim_pages(address: u64, len: usize) -> u64 {
    driver().gpu.as_ref().and_then(|gpu| gpu.pages(address, len)).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn ferrywire_sim_stop_spinning() {
    if let Some(gpu) = &mut driver().gpu {
        gpu.stop_spinning();
    }
}

entry_points! {
    fn ferrywire_sim_spin(gpu, stream: Handle) {
        gpu.spin(stream, false)
    }

    fn ferrywire_sim_fill(gpu, stream: Handle) {
        gpu.spin(stream, true)
    }

    fn ferrywire_sim_linger(gpu, stream: Handle) {
        gpu.linger(stream)
    }
}
