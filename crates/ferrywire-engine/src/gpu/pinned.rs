//! Host memory that is pinned in one context. If it is shared, two processes' GPUs can copy to and from it.

use super::context::GpuContext;
use super::release::{self, Leftover};
use crate::error::{Error, ErrorKind, Result};
use crate::os::mapping::{Mapping, SharedFile};
use crate::span::Span;

/// Dropping it unpins and unmaps it, as soon as that can be done.
pub(super) struct Pinned {
    context: GpuContext,
    span: Span,
    pages: Option<Mapping>,
}

impl Pinned {
    pub(super) fn map(context: &GpuContext, file: &SharedFile, len: usize) -> Result<Self> {
        // A driver pins no page that is read-only.
        let pages = file.map(0, len, true)?;
        context.enter()?.pin(pages.span())?;
        Ok(Self { context: *context, span: pages.span(), pages: Some(pages) })
    }

    /// Zeroed pages, which the GPU reaches at their host address.
    pub(super) fn private(context: &GpuContext, len: usize) -> Result<Self> {
        const UNMAPPED: Error =
            Error::new(ErrorKind::Unsupported, "the GPU cannot reach pinned memory at its address");
        let pages = Mapping::private(len)?;
        let is_mapped = context.enter()?.pin(pages.span())?;
        let pinned = Self { context: *context, span: pages.span(), pages: Some(pages) };
        is_mapped.then_some(pinned).ok_or(UNMAPPED)
    }

    pub(super) fn span(&self) -> Span {
        self.span
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let Some(pages) = self.pages.take() {
            release::put_off(self.context, Leftover::Pinned(pages), self.span);
        }
    }
}
