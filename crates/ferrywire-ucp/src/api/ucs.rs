//! The two `ucs_*` calls that UCP's clients make.
//!
//! No other may be added. A real libucs can be loaded beside this library, and its own calls bind
//! to ours, which is harmless only for functions that keep no state.

use std::arch::naked_asm;
use std::ffi::c_char;

use crate::status::Status;

#[unsafe(no_mangle)]
extern "C" fn ucs_status_string(status: Status) -> *const c_char {
    status.text().as_ptr()
}

unsafe extern "C" {
    /// Variadic, in `csrc/log.c`.
    fn ferrywire_log_dispatch();
}

/// Rust exports only its own symbols, so this one jumps to C with every argument in place.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn ucs_log_dispatch() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("jmp {}", sym ferrywire_log_dispatch);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("b {}", sym ferrywire_log_dispatch);
}
