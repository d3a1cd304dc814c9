//! Loads and stores on a peer's memory that is mapped here.

use std::sync::Arc;

use super::contract::AccessKind;
use crate::error::{Error, Result};
use crate::kinds::Path;
use crate::memory::{Buffer, KeyTableView, RemoteKey};
use crate::os::mapping::FileName;
use crate::transport::Peer;

/// A peer's table of live keys, or that it could not be mapped.
#[derive(Default)]
pub(super) struct Table(Option<(FileName, Option<Arc<KeyTableView>>)>);

impl Table {
    /// Maps the table and the memory of a key of process `pid`, as far as that can be done.
    pub(super) fn open(&mut self, pid: i32, key: &RemoteKey, shares_memory: bool) {
        let Some(name) = key.key().table else { return };
        if self.0.as_ref().is_none_or(|&(known, _)| known != name) {
            let mapped = KeyTableView::open(pid, name)
                .inspect_err(|error| log::debug!("keys cannot be checked here: {error}"));
            self.0 = Some((name, mapped.ok()));
        }
        if let Some((_, Some(table))) = &self.0 {
            key.open(pid, table.clone(), shares_memory);
        }
    }
}

/// Makes the access at `offset` of the key's memory, if that is mapped and the buffer is the host's. The target uses the
/// same CPU atomics for the initiators that cannot.
#[inline]
pub(crate) fn access(
    peer: &Peer,
    kind: AccessKind,
    buffer: &Buffer,
    (key, offset): (&RemoteKey, usize),
) -> Option<Result<()>> {
    let (len, _) = kind.needs(buffer);
    let remote =
        key.mapped(offset, len).filter(|_| buffer.gpu().is_none() && buffer.generic().is_none())?;
    if key.is_live() != Some(true) {
        return Some(Err(Error::REVOKED));
    }
    match kind {
        AccessKind::Put => buffer.read(0, remote),
        AccessKind::Get => buffer.write(0, remote.bytes()),
        AccessKind::Atomic(_) if !remote.address().is_multiple_of(len) => return None,
        AccessKind::Atomic(atomic) => {
            buffer.write(0, &remote.update(|old| atomic.apply(old)).to_le_bytes()[..buffer.len()])
        }
    }
    peer.ledger.count(Path::Mapped, buffer.kind(), len);
    Some(Ok(()))
}
