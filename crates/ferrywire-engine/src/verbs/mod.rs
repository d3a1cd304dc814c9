//! RDMA NICs through libibverbs: owners for its objects, and no policy.
//!
//! Each object keeps alive what it was made from, so they can be dropped in any order. A forked child shares its
//! parent's objects in the kernel, so it neither uses nor destroys them.
#![allow(unsafe_code)]

mod completions;
mod pin;
mod port;
mod queue_pair;

pub(crate) use completions::{Completion, Completions, SharedReceives};
pub(crate) use pin::{Keys, LOCK_LIMIT, Pin, Rights};
pub(crate) use port::{Port, ports};
pub(crate) use queue_pair::{CHAIN, Operation, QueuePair, Request, Route};

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;

use crate::error::{Error, Result};

/// An object that the library made.
struct Object<T>(NonNull<T>);

// SAFETY: verbs objects may be used from any thread, and the library locks them.
unsafe impl<T> Send for Object<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// For the calls that answer null and set `errno`.
    fn made(doing: &'static str, pointer: *mut T) -> Result<Self> {
        NonNull::new(pointer).map(Self).ok_or_else(|| Error::os(doing, io::Error::last_os_error()))
    }

    #[inline]
    fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }
}

/// For the calls that answer an `errno`. Some providers negate it.
#[inline]
fn checked(doing: &'static str, code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::os(doing, io::Error::from_raw_os_error(code.abs()))) }
}
