//! A peer's registration, with whatever of it is mapped in this process.

use std::sync::{Arc, OnceLock};

use super::key_table::{KeyInUse, KeyTableView};
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::{Foreign, Revocable};
use crate::kinds::Access;
use crate::os::cma::Guard;
use crate::os::mapping::{Mapping, SharedFile};
use crate::span::Span;
use crate::wire::Target;
use crate::wire::key::{Key, Place};

/// Opens a peer's registered memory, on any endpoint to that peer's context.
#[derive(Clone)]
pub struct RemoteKey(Arc<Opened>);

struct Opened {
    key: Key,
    /// Set once the owner's process is known, which may be only after the key has been read.
    local: OnceLock<Local>,
}

struct Local {
    /// The owner's table of live secrets.
    table: Arc<KeyTableView>,
    /// The memory itself.
    memory: Option<Mapping>,
}

impl Opened {
    #[inline]
    fn is_live(&self) -> Option<bool> {
        let Target { slot, secret, .. } = self.key.start;
        Some(self.local.get()?.table.holds(slot, secret))
    }
}

impl Revocable for Opened {
    fn is_revoked(&self) -> bool {
        self.is_live() != Some(true)
    }
}

impl RemoteKey {
    /// How many bytes [`Self::packed_len`] needs.
    pub const PREFIX_LEN: usize = Key::PREFIX_LEN;

    /// The length of the packed key that begins with `prefix`.
    pub fn packed_len(prefix: &[u8; Self::PREFIX_LEN]) -> Result<usize> {
        Key::packed_len(prefix)
    }

    /// Reads a packed key without mapping anything.
    pub fn decode(packed: &[u8]) -> Result<Self> {
        Ok(Self(Arc::new(Opened { key: Key::unpack(packed)?, local: OnceLock::new() })))
    }

    /// The memory's first byte, in the owner's address space.
    pub fn address(&self) -> u64 {
        self.0.key.start.address
    }

    /// The memory's length in bytes.
    pub fn len(&self) -> usize {
        self.0.key.len
    }

    /// Whether the length is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Equal for keys of one registration, and different for any others.
    pub fn identity(&self) -> (u64, u64) {
        (self.0.key.start.secret, self.0.key.start.slot.into())
    }

    /// Where the owner's byte at `remote` is mapped in this process, for as long as this key lives.
    pub fn local_pointer(&self, remote: u64) -> Result<*mut u8> {
        let offset = self.0.key.offset_of(remote, 1, Access::NONE)?;
        let cause = "only host memory that the library allocated, on this machine, can be mapped";
        let byte = self.mapped(offset, 1).ok_or(Error::new(ErrorKind::Unreachable, cause))?;
        Ok(byte.address() as *mut u8)
    }

    /// Maps what it can of a key whose owner is process `pid`, and whose table is already mapped. The memory itself is
    /// mapped only if the link `shares_memory`.
    pub(crate) fn open(&self, pid: i32, table: Arc<KeyTableView>, shares_memory: bool) {
        let key = &self.0.key;
        let map = |Place { file, offset }| {
            SharedFile::open(pid, file, key.access.write)?.map(offset, key.len, key.access.write)
        };
        self.0.local.get_or_init(|| Local {
            table,
            memory: key.place.filter(|_| shares_memory).and_then(|at| map(at).ok()),
        });
    }

    /// Whether the two are clones of one.
    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[inline]
    pub(crate) fn key(&self) -> &Key {
        &self.0.key
    }

    pub(crate) fn target(&self, address: u64) -> Target {
        Target { address, ..self.0.key.start }
    }

    /// Whether the registration still stands, if that can be seen from here.
    #[inline]
    pub(crate) fn is_live(&self) -> Option<bool> {
        self.0.is_live()
    }

    /// The same bytes, whose mapping will end with this key.
    pub(crate) fn naming<'a>(&self, foreign: Foreign<'a>) -> Foreign<'a> {
        Foreign { key: Some(Arc::<Opened>::downgrade(&self.0)), ..foreign }
    }

    /// Keeps the owner from releasing the memory until the answer is dropped. `None` if the key is revoked, or if
    /// that cannot be seen from here.
    pub(crate) fn enter(&self) -> Option<KeyInUse> {
        let Target { slot, secret, .. } = self.0.key.start;
        self.0.local.get()?.table.enter(slot, secret)
    }

    /// Whether the registration still stands, for cross-memory attach to ask.
    pub(crate) fn guard(&self) -> Guard {
        Guard { address: self.0.key.entry, value: self.0.key.start.secret }
    }

    #[inline]
    pub(crate) fn mapped(&self, offset: usize, len: usize) -> Option<Span> {
        self.0.local.get()?.memory.as_ref()?.span().get(offset, len)
    }
}
