//! Peers' GPU allocations that are mapped in one context.
//!
//! They are known by owner and buffer id, never by address, so a reused address cannot serve old bytes. A mapping
//! keeps its memory allocated after the owner frees it, and making one takes 100 us or more. So it is
//! closed when it has to be, and no sooner: when the owner has announced the free or gone, or its keys have ended.

use std::sync::{Arc, Weak};

use hashbrown::HashMap;

use super::context::GpuContext;
use super::driver::NO_PEER_ACCESS;
use super::mapping::Mapped;
use super::release;
use crate::error::{Error, Result};
use crate::os::clock::Millis;
use crate::wire::{DeviceId, Export, ExportHandle};

/// How long a mapping outlasts its last use when its keys have ended. Some programs make a new key for each transfer.
const NEXT_KEY_WITHIN: Millis = 500;
/// How much memory that its owners have freed may stay mapped while more is mapped.
const MOST_UNUSED_BYTES: usize = 512 << 20;

/// A peer's key. Its owner does not know who holds it, and so announces no free to them.
pub(crate) trait Revocable: Send + Sync {
    fn is_revoked(&self) -> bool;
}

/// Bytes in another worker's GPU memory.
pub(crate) struct Foreign<'a> {
    pub(crate) device: DeviceId,
    /// The worker and its handle, unless it is in this process.
    pub(crate) export: Option<(u64, &'a Export)>,
    /// That worker's process, if this one can see it.
    pub(crate) pid: Option<i32>,
    pub(crate) address: u64,
    pub(crate) len: usize,
    /// They are there once the allocation's first word has reached this.
    pub(crate) ready: u64,
    /// The key that names them. With none, their owner will announce their free.
    pub(crate) key: Option<Weak<dyn Revocable>>,
}

#[derive(Default)]
pub(super) struct Imports {
    all: HashMap<(u64, u64), Import>,
    /// The GPUs to which the driver has refused peer access, which it will always do, each with whether that was for an IPC
    /// handle. It maps those even of a GPU that is hidden from this process, but no virtual or pool memory.
    apart: Vec<(DeviceId, bool)>,
}

struct Import {
    mapping: Arc<Mapped>,
    /// Those through which it has been used.
    keys: Vec<Weak<dyn Revocable>>,
    used_at: Millis,
}

fn stands(key: &Weak<dyn Revocable>) -> bool {
    key.upgrade().is_some_and(|key| !key.is_revoked())
}

impl Imports {
    /// Whether one may have to be closed with no further word from its owner.
    pub(super) fn may_end_unannounced(&self) -> bool {
        self.all.values().any(|import| !import.keys.is_empty())
    }

    pub(super) fn has_any_of(&self, owner: u64) -> bool {
        self.all.iter().any(|(&(by, _), import)| by == owner && !import.mapping.is_on_host())
    }

    pub(super) fn is_apart(&self, device: DeviceId) -> bool {
        self.apart.contains(&(device, true))
    }

    /// The mapping that holds the bytes, which is made if there is none, and where in it they begin.
    pub(super) fn mapping(
        &mut self,
        context: &GpuContext,
        at: &Foreign,
        now: Millis,
    ) -> Result<(Arc<Mapped>, usize)> {
        let (owner, export) = at.export.as_ref().ok_or(Error::REVOKED)?;
        let import = match self.all.get_mut(&(*owner, export.id)) {
            Some(import) => import,
            None => {
                let mapping = Arc::new(self.open(context, at, *owner, export)?);
                self.all.entry((*owner, export.id)).or_insert(Import {
                    mapping,
                    keys: Vec::new(),
                    used_at: now,
                })
            }
        };
        import.used_at = now;
        if let Some(key) =
            at.key.as_ref().filter(|key| !import.keys.iter().any(|known| known.ptr_eq(key)))
        {
            import.keys.retain(stands);
            import.keys.push(key.clone());
        }
        Ok((import.mapping.clone(), at.address.wrapping_sub(export.base) as usize))
    }

    fn open(
        &mut self,
        context: &GpuContext,
        &Foreign { device, pid, .. }: &Foreign,
        owner: u64,
        export: &Export,
    ) -> Result<Mapped> {
        let is_ipc = matches!(export.handle, ExportHandle::Ipc { .. });
        if !export.is_on_host() && (self.is_apart(device) || self.apart.contains(&(device, is_ipc)))
        {
            return Err(NO_PEER_ACCESS);
        }
        // Closing costs a change of turn, so freed memory may wait for the next tidying, but not pile up.
        if release::pending_bytes() >= MOST_UNUSED_BYTES {
            release::retry();
        }
        match Mapped::open(context, export, pid) {
            Err(NO_PEER_ACCESS) => self.apart.push((device, is_ipc)),
            Err(_) if is_ipc => {
                // The driver refuses while an earlier allocation at the same place is still mapped.
                self.retire(owner, None);
                release::retry();
                return Mapped::open(context, export, pid);
            }
            opened => return opened,
        }
        Err(NO_PEER_ACCESS)
    }

    /// A batch that uses one of them keeps it until it has ended.
    pub(super) fn retire(&mut self, owner: u64, export: Option<u64>) {
        match export {
            Some(export) => drop(self.all.remove(&(owner, export))),
            None => self.all.retain(|&(by, _), _| by != owner),
        }
    }

    pub(super) fn forget_unused(&mut self, now: Millis) {
        self.all.retain(|_, Import { keys, used_at, .. }| {
            keys.is_empty() || now < *used_at + NEXT_KEY_WITHIN || keys.iter().any(stands)
        });
    }
}
