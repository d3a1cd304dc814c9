//! What a Rust test needs to put the simulated driver in place and to steer it.
//!
//! Everything here goes through the dynamic loader: the copy of the model that is linked into the
//! test program is not the one that the code under test talks to.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_uint};
use std::io;
use std::path::Path;

use ferrywire_sys::LoadError;
use ferrywire_sys::cuda::{CUresult, CUstream};

/// Links the simulated driver into `folder` as `libcuda.so.1`.
///
/// Processes that have `folder` in `LD_LIBRARY_PATH` then share two simulated devices. The caller is
/// a test whose package depends on this one, so Cargo has built the library beside it.
pub fn install(folder: &Path) -> io::Result<()> {
    let library = std::env::current_exe()?.with_file_name("libferrywire_sim.so");
    if !library.exists() {
        let message =
            format!("{} is missing: add ferrywire-sim to dev-dependencies", library.display());
        return Err(io::Error::new(io::ErrorKind::NotFound, message));
    }
    std::os::unix::fs::symlink(library, folder.join("libcuda.so.1"))
}

/// The `ferrywire_sim_*` hooks of the driver that this process uses.
#[derive(Clone, Copy, Debug)]
pub struct Hooks(Table);

impl Hooks {
    /// Fails if `libcuda.so.1` is missing or is a real driver.
    pub fn open() -> Result<Self, LoadError> {
        Table::load("libcuda.so.1").map(Self)
    }

    /// Makes the next `times` calls of `call` return `code`. Zero times lifts the failure.
    pub fn fail(&self, call: &CStr, code: CUresult, times: u64) {
        // SAFETY: the name is a C string.
        unsafe { (self.0.ferrywire_sim_fail)(call.as_ptr(), code, times) }
    }

    /// How often this process has called `call`, named without its version suffix.
    pub fn calls(&self, call: &CStr) -> u64 {
        // SAFETY: the name is a C string.
        unsafe { (self.0.ferrywire_sim_calls)(call.as_ptr()) }
    }

    /// How often this process has done what a library must not, though the driver may allow it.
    pub fn misuses(&self) -> u64 {
        // SAFETY: there are no arguments.
        unsafe { (self.0.ferrywire_sim_misuses)() }
    }

    /// Queues a kernel on `stream` that spins until [`Self::stop_spinning`].
    #[allow(clippy::not_unsafe_ptr_arg_deref, reason = "handles are looked up, never followed")]
    pub fn spin(&self, stream: CUstream) -> CUresult {
        // SAFETY: any handle value is allowed.
        unsafe { (self.0.ferrywire_sim_spin)(stream) }
    }

    /// Queues a kernel on `stream` that outlasts every query, and ends when something waits for it.
    #[allow(clippy::not_unsafe_ptr_arg_deref, reason = "handles are looked up, never followed")]
    pub fn linger(&self, stream: CUstream) -> CUresult {
        // SAFETY: any handle value is allowed.
        unsafe { (self.0.ferrywire_sim_linger)(stream) }
    }

    /// Ends every spinning kernel of this process.
    pub fn stop_spinning(&self) {
        // SAFETY: there are no arguments.
        unsafe { (self.0.ferrywire_sim_stop_spinning)() }
    }
}

ferrywire_sys::table! {
    struct Table {
        required {
            fn ferrywire_sim_fail(call: *const c_char, code: c_uint, times: u64);
            fn ferrywire_sim_calls(call: *const c_char) -> u64;
            fn ferrywire_sim_misuses() -> u64;
            fn ferrywire_sim_spin(stream: CUstream) -> CUresult;
            fn ferrywire_sim_linger(stream: CUstream) -> CUresult;
            fn ferrywire_sim_stop_spinning();
        }
        optional {}
    }
}
