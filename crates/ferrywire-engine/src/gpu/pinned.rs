//! Shared host memory that is pinned in one context, so that two processes' GPUs can copy to and from it.

use super::context::GpuContext;
use super::release::{self, Leftover};
use crate::error::Result;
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
