//! The library's objects and status codes.

use std::ffi::c_int;
use std::io;

use ferrywire_sys::fabric::*;

use crate::error::{Error, ErrorKind, Result};
use crate::verbs::Object;

/// Calls `name` in the table that `object`, a pointer, has in the field `table`. A provider fills its tables whole.
macro_rules! call {
    ($object:expr, $table:ident.$name:ident($($argument:expr),*)) => {
        (*(*$object).$table).$name.map_or(-libc::ENOSYS as _, |function| function($($argument),*))
    };
}

pub(super) use call;

/// The object that `open` leaves in the place that it is given. `T` begins with a [`fid`].
pub(super) fn opened<T>(
    doing: &'static str,
    open: impl FnOnce(*mut *mut T) -> c_int,
) -> Result<Object<T>> {
    unsafe extern "C" fn close<T>(object: *mut T) -> c_int {
        let object = object.cast::<fid>();
        // SAFETY: its owner is done with it.
        unsafe { call!(object, ops.close(object)) }
    }
    let mut object = std::ptr::null_mut();
    checked(doing, open(&raw mut object))?;
    Object::made(doing, object, close)
}

/// For the calls that answer a negative code.
pub(super) fn checked(doing: &'static str, code: c_int) -> Result<()> {
    if code >= 0 { Ok(()) } else { Err(failure(doing, code)) }
}

/// The lower codes are the system's.
pub(super) fn failure(doing: &'static str, code: c_int) -> Error {
    match code.saturating_abs() {
        code @ 1..FI_ERRNO_OFFSET => Error::os(doing, io::Error::from_raw_os_error(code)),
        FI_ENOKEY => Error::driver(ErrorKind::InvalidKey, doing, FI_ENOKEY as u32),
        code => Error::driver(ErrorKind::Io, doing, code as u32),
    }
}
