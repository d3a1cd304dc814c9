//! Whatever makes one run differ from the next: time, chance, sockets and other processes. `os::simulated` has the same
//! modules.

pub(crate) mod clock;
pub(crate) mod local_socket;
pub(crate) mod poller;
pub(crate) mod process;
pub(crate) mod tcp_socket;

use crate::error::{Error, ErrorKind, Result};

/// Of the ways in which accepting fails, only exhaustion leaves the connection queued and so needs handling.
fn accepted<S>(result: std::io::Result<S>) -> Result<Option<S>> {
    match result.map_err(|error| Error::os("accepting a connection", error)) {
        Err(error) if error.kind() == ErrorKind::Exhausted => Err(error),
        result => Ok(result.ok()),
    }
}
