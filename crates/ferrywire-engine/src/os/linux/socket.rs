//! What the two kinds of socket share.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};

use crate::error::{Error, ErrorKind, Result};

/// Of the ways in which accepting fails, only exhaustion leaves the connection queued and so needs handling.
pub(super) fn accepted<S>(result: std::io::Result<S>) -> Result<Option<S>> {
    match result.map_err(|error| Error::os("accepting a connection", error)) {
        Err(error) if error.kind() == ErrorKind::Exhausted => Err(error),
        result => Ok(result.ok()),
    }
}

/// Reads a socket option into `value`, which stays as it is on failure.
///
/// # Safety
/// Any bytes make a `T`.
pub(super) unsafe fn option<T>(socket: impl AsFd, level: i32, name: i32, mut value: T) -> T {
    let (socket, mut len) = (socket.as_fd().as_raw_fd(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes.
    unsafe { libc::getsockopt(socket, level, name, (&raw mut value).cast(), &mut len) };
    value
}
