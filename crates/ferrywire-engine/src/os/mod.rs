//! The operating system, behind safe types. Nothing here knows about messages.

pub(crate) mod alarm;
pub(crate) mod biased;
pub(crate) mod clock;
pub(crate) mod cma;
pub(crate) mod fork;
pub(crate) mod hint;
pub(crate) mod host;
pub(crate) mod local_socket;
pub(crate) mod mapping;
pub(crate) mod poller;
pub(crate) mod span;
pub(crate) mod tcp_socket;
pub(crate) mod thread;
pub(crate) mod unwind;

use crate::error::{Error, ErrorKind, Result};

/// Of the ways in which accepting fails, only exhaustion leaves the connection queued and so needs handling.
fn accepted<S>(result: std::io::Result<S>) -> Result<Option<S>> {
    match result.map_err(|error| Error::os("accepting a connection", error)) {
        Err(error) if error.kind() == ErrorKind::Exhausted => Err(error),
        result => Ok(result.ok()),
    }
}
