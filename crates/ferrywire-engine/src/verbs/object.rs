//! The library's objects and status codes.

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;

use crate::error::{Error, Result};
use crate::os::fork;

type Destroy<T> = unsafe extern "C" fn(*mut T) -> c_int;

/// An object that the library made, with its destructor and the [`fork::generation`] of its owner. Its holder drops it
/// before the objects that it was made from.
pub(crate) struct Object<T>(NonNull<T>, Destroy<T>, u32);

// SAFETY: verbs objects may be used from any thread, and the library locks them.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// For the calls that answer null and set `errno`.
    pub(crate) fn made(doing: &'static str, pointer: *mut T, destroy: Destroy<T>) -> Result<Self> {
        let made = NonNull::new(pointer).map(|at| Self(at, destroy, fork::watched_generation()));
        made.ok_or_else(|| Error::os(doing, io::Error::last_os_error()))
    }

    pub(crate) fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }

    /// False in a forked child.
    pub(crate) fn is_ours(&self) -> bool {
        self.2 == fork::generation()
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        if self.is_ours() {
            // SAFETY: this value owns it, and whatever was made from it has been dropped.
            unsafe { self.1(self.raw()) };
        }
    }
}

/// For the calls that answer an `errno`. Some providers negate it.
pub(super) fn checked(doing: &'static str, code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::os(doing, io::Error::from_raw_os_error(code.abs()))) }
}
