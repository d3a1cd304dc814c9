//! Asks the dynamic loader what the process has loaded, without loading anything.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};

use libc::dl_phdr_info;

/// A number that grows whenever the process loads a library.
pub fn load_count() -> u64 {
    let mut count = 0;
    visit(|object| {
        count = object.dlpi_adds;
        false
    });
    count
}

/// The paths of the loaded libraries whose file names start with `stem`.
pub fn loaded_libraries(stem: &str) -> Vec<String> {
    let mut paths = Vec::new();
    visit(|object| {
        // SAFETY: the loader's names are C strings, which it keeps for the length of the visit.
        let path = unsafe { CStr::from_ptr(object.dlpi_name) }.to_str().unwrap_or_default();
        if path.rsplit('/').next().is_some_and(|name| name.starts_with(stem)) {
            paths.push(path.to_owned());
        }
        true
    });
    paths
}

/// Shows each loaded object to `visitor` for as long as that answers true.
fn visit<F: FnMut(&dl_phdr_info) -> bool>(mut visitor: F) {
    unsafe extern "C" fn step<F: FnMut(&dl_phdr_info) -> bool>(
        object: *mut dl_phdr_info,
        _size: usize,
        visitor: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a filled record, and the pointer that it was given below.
        (!unsafe { (*visitor.cast::<F>())(&*object) }).into()
    }
    // SAFETY: `step` takes its last argument for an `F`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(step::<F>), (&raw mut visitor).cast()) };
}
