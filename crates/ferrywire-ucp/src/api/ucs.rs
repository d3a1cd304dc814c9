//! The two `ucs_*` calls that UCP's clients make.
//!
//! No other may be added. A real libucs can be loaded beside this library, and its own calls bind
//! to ours, which is harmless only for functions that keep no state.

use std::arch::naked_asm;
use std::ffi::{c_char, c_uint};

use ferrywire_engine::logging;

use crate::pointer::Text;
use crate::status::Status;

#[unsafe(no_mangle)]
extern "C" fn ucs_status_string(status: Status) -> *const c_char {
    status.text().as_ptr()
}

unsafe extern "C" {
    /// Variadic, in `csrc/log.c`.
    fn ferrywire_log_dispatch();
}

/// Rust exports only its own symbols, so this one jumps to C with every argument in place but the third, which becomes
/// [`write`].
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn ucs_log_dispatch() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("lea rdx, [rip + {}]", "jmp {}", sym write, sym ferrywire_log_dispatch);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("adrp x2, {0}", "add x2, x2, :lo12:{0}", "b {1}", sym write, sym ferrywire_log_dispatch);
}

extern "C" fn write(file: Text, line: c_uint, level: c_uint, message: Text) {
    const LEVELS: [&str; 6] = ["FATAL", "ERROR", "WARN", "DIAG", "INFO", "DEBUG"];
    let [file, message] = [file, message].map(|text| text.read().unwrap_or_default());
    let file = file.rsplit('/').next().unwrap_or_default();
    logging::install();
    logging::write_line(
        format_args!("{file}:{line}"),
        LEVELS.get(level as usize).unwrap_or(&"TRACE"),
        message,
    );
}
