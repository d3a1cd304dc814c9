//! Peers' GPU allocations that are mapped in one context.
//!
//! They are known by owner and buffer id, never by address, so a reused address cannot serve old bytes. A mapping
//! keeps its memory allocated after the owner frees it, and closing one waits for the application's kernels. So it is
//! closed when it has to be, and no sooner: when the owner has announced the free or gone, or its key has ended.

use std::sync::Weak;

use hashbrown::HashMap;

use super::context::GpuContext;
use super::release::{self, Leftover};
use crate::error::{Error, Result};
use crate::kinds::Vendor;
use crate::os::clock::Millis;
use crate::span::Span;
use crate::wire::Export;

/// How long a mapping outlasts its last use when its key has ended. Some programs make a new key for each transfer.
const NEXT_KEY_WITHIN: Millis = 1000;

/// A peer's key. Its owner does not know who holds it, and so announces no free to them.
pub(crate) trait Revocable: Send + Sync {
    fn is_revoked(&self) -> bool;
}

/// Bytes in another worker's GPU memory.
pub(crate) struct Foreign {
    pub(crate) vendor: Vendor,
    /// The worker and its handle, unless it is in this process.
    pub(crate) export: Option<(u64, Export)>,
    pub(crate) address: u64,
    pub(crate) len: usize,
    /// The key that names them. With none, their owner will announce their free.
    pub(crate) key: Option<Weak<dyn Revocable>>,
}

#[derive(Default)]
pub(super) struct Imports(HashMap<(u64, u64), Import>);

struct Import {
    span: Span,
    retired: bool,
    /// The last key through which it was used, if any.
    key: Option<Weak<dyn Revocable>>,
    used_at: Millis,
}

impl Import {
    fn is_unused(&self, now: Millis) -> bool {
        let ended = |key: &Weak<dyn Revocable>| key.upgrade().is_none_or(|key| key.is_revoked());
        self.retired
            || (self.used_at + NEXT_KEY_WITHIN <= now && self.key.as_ref().is_some_and(ended))
    }
}

impl Imports {
    /// Whether one may have to be closed with no further word from its owner.
    pub(super) fn may_end_unannounced(&self) -> bool {
        self.0.values().any(|import| import.retired || import.key.is_some())
    }

    pub(super) fn has_any_of(&self, owner: u64) -> bool {
        self.0.keys().any(|&(by, _)| by == owner)
    }

    pub(super) fn contains(&self, owner: u64, export: &Export) -> bool {
        self.0.contains_key(&(owner, export.id))
    }

    #[allow(unsafe_code)]
    pub(super) fn open(&mut self, context: &GpuContext, owner: u64, export: &Export) -> Result<()> {
        let address = context.enter()?.import(export.handle)?;
        // The size comes from our own driver, not from the peer.
        let len = context
            .driver
            .locate(address)
            .map_or(0, |mapped| (mapped.base + mapped.size).saturating_sub(address));
        // SAFETY: it stays mapped until `close_unused` or `release_all`, which the lane calls only when no copy is running.
        let span = unsafe { Span::new(address, len) };
        self.0.insert((owner, export.id), Import { span, retired: false, key: None, used_at: 0 });
        Ok(())
    }

    /// The mapped bytes, whose mapping ends with their key from now on if they have one.
    pub(super) fn span(
        &mut self,
        owner: u64,
        export: &Export,
        at: &Foreign,
        now: Millis,
    ) -> Result<Span> {
        let span = self.0.get_mut(&(owner, export.id)).and_then(|import| {
            (import.used_at, import.key) = (now, at.key.clone().or(import.key.take()));
            import.span.get(at.address.wrapping_sub(export.base) as usize, at.len)
        });
        span.ok_or(Error::protocol("the peer named bytes outside its GPU allocation"))
    }

    pub(super) fn retire(&mut self, owner: u64, export: Option<u64>) {
        let named = self
            .0
            .iter_mut()
            .filter(|((by, id), _)| *by == owner && export.is_none_or(|export| export == *id));
        named.for_each(|(_, import)| import.retired = true);
    }

    pub(super) fn unused_bytes(&self, now: Millis) -> usize {
        self.0.values().filter(|import| import.is_unused(now)).map(|import| import.span.len()).sum()
    }

    pub(super) fn has_unused(&self, now: Millis) -> bool {
        self.0.values().any(|import| import.is_unused(now))
    }

    /// Waits for the context's kernels.
    pub(super) fn close_unused(&mut self, context: &GpuContext, now: Millis) {
        let Ok(driver) = context.enter() else { return };
        for (_, import) in self.0.extract_if(|_, import| import.is_unused(now)) {
            driver.close_import(import.span.address());
        }
    }

    pub(super) fn release_all(&mut self, context: GpuContext) {
        release::release(context, self.0.drain().map(|(_, import)| Leftover::Import(import.span)));
    }
}
