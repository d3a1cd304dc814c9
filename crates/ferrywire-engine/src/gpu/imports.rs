//! Peers' GPU allocations that are mapped in one context.
//!
//! They are known by owner and buffer id, never by address, so a reused address cannot serve old bytes. A mapping
//! keeps its memory allocated after the owner frees it, so none stays long unused.

use hashbrown::HashMap;

use super::UNUSED_LIMIT;
use super::context::GpuContext;
use crate::error::{Error, Result};
use crate::os::clock::Millis;
use crate::os::span::Span;
use crate::wire::Export;

#[derive(Default)]
pub(super) struct Imports(HashMap<(u64, u64), Import>);

struct Import {
    span: Span,
    /// When it may be closed.
    expires: Millis,
}

impl Imports {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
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
        // SAFETY: it stays mapped until `close_unused`, which the lane calls only when no copy is running.
        let span = unsafe { Span::new(address, len) };
        self.0.insert((owner, export.id), Import { span, expires: 0 });
        Ok(())
    }

    /// The mapped bytes at the owner's `address`.
    pub(super) fn span(
        &mut self,
        owner: u64,
        export: &Export,
        address: u64,
        len: usize,
        now: Millis,
    ) -> Result<Span> {
        let span = self.0.get_mut(&(owner, export.id)).and_then(|import| {
            import.expires = now + UNUSED_LIMIT;
            import.span.get(address.wrapping_sub(export.base) as usize, len)
        });
        span.ok_or(Error::protocol("the peer named bytes outside its GPU allocation"))
    }

    pub(super) fn retire(&mut self, owner: u64, export: Option<u64>) {
        let named = self
            .0
            .iter_mut()
            .filter(|((by, id), _)| *by == owner && export.is_none_or(|export| export == *id));
        named.for_each(|(_, import)| import.expires = 0);
    }

    pub(super) fn unused_bytes(&self, now: Millis) -> usize {
        self.0.values().filter(|import| import.expires <= now).map(|import| import.span.len()).sum()
    }

    pub(super) fn has_unused(&self, now: Millis) -> bool {
        self.0.values().any(|import| import.expires <= now)
    }

    /// Waits for the context's kernels.
    pub(super) fn close_unused(&mut self, context: &GpuContext, now: Millis) {
        let Ok(driver) = context.enter() else { return };
        for (_, import) in self.0.extract_if(|_, import| import.expires <= now) {
            driver.close_import(import.span.address());
        }
    }
}
