//! The library's objects and status codes.

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;

use crate::error::{Error, Result};

/// An object that the library made.
pub(super) struct Object<T>(NonNull<T>);

// SAFETY: verbs objects may be used from any thread, and the library locks them.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// For the calls that answer null and set `errno`.
    pub(super) fn made(doing: &'static str, pointer: *mut T) -> Result<Self> {
        NonNull::new(pointer).map(Self).ok_or_else(|| Error::os(doing, io::Error::last_os_error()))
    }

    #[inline]
    pub(super) fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }
}

/// For the calls that answer an `errno`. Some providers negate it.
#[inline]
pub(super) fn checked(doing: &'static str, code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::os(doing, io::Error::from_raw_os_error(code.abs()))) }
}
