//! What the two kinds of listening socket share.

use crate::error::{Error, ErrorKind, Result};

/// Of the ways in which accepting fails, only exhaustion leaves the connection queued and so needs handling.
pub(super) fn accepted<S>(result: std::io::Result<S>) -> Result<Option<S>> {
    match result.map_err(|error| Error::os("accepting a connection", error)) {
        Err(error) if error.kind() == ErrorKind::Exhausted => Err(error),
        result => Ok(result.ok()),
    }
}
