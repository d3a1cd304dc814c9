//! Memory that the library allocates from a GPU driver.

use super::context::GpuContext;
use super::driver::{Location, Piece};
use super::installed::start;
use super::release::{self, Leftover};
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::{MemoryKind, Vendor};
use crate::span::Span;

/// Dropping it frees it once the context's kernels have ended, since they may be using it.
pub(crate) struct GpuMemory {
    pub(super) context: GpuContext,
    kind: MemoryKind,
    span: Span,
}

impl GpuMemory {
    /// Zeroed memory that the application asked for: on `device`, or else in the thread's current context.
    pub(crate) fn requested(
        vendor: Option<Vendor>,
        kind: MemoryKind,
        device: Option<u32>,
        len: usize,
    ) -> Result<Self> {
        let driver = start(vendor)?;
        let handle = match device {
            Some(device) => driver.primary_context(device, true)?,
            None => driver
                .current_context()
                .ok_or(Error::new(ErrorKind::NoDevice, "this thread has no current GPU context"))?,
        };
        let context = GpuContext::new(driver, handle)?;
        let _ = context.prepare();
        let memory = Self::new(context, kind, len).or_else(|error| {
            if error.kind() != ErrorKind::Exhausted || !release::is_pending() {
                return Err(error);
            }
            // A GPU that never rests must not fill up with what the application has freed.
            release::insist(&context);
            Self::new(context, kind, len)
        })?;
        context.blocking(|driver, stream| driver.zero(memory.span, stream))?;
        Ok(memory)
    }

    #[allow(unsafe_code)]
    pub(super) fn new(context: GpuContext, kind: MemoryKind, len: usize) -> Result<Self> {
        let len = len.max(1);
        release::retry();
        let address = context.blocking(|driver, stream| driver.allocate(kind, len, stream))?;
        // SAFETY: this value owns the allocation.
        Ok(Self { context, kind, span: unsafe { Span::new(address, len) } })
    }

    /// A zeroed [word](super::driver::Driver::allocate_word), on a driver that frees those as it does device memory.
    pub(super) fn word(context: &GpuContext) -> Result<Self> {
        let span = context.enter()?.allocate_word()?;
        span.update(|_| 0);
        Ok(Self { context: *context, kind: MemoryKind::Device, span })
    }

    pub(crate) fn span(&self) -> Span {
        self.span
    }

    pub(super) fn location(&self) -> Option<Location> {
        self.context.driver.locate(self.span.address())
    }

    /// Makes a copy that involves this memory, and waits for it.
    pub(crate) fn copy(&self, piece: Piece) -> Result<()> {
        self.context.blocking(|driver, stream| driver.copy(piece, stream))
    }

    /// Frees device memory that the application has never seen, so that its kernels need not be waited for.
    pub(super) fn free_unused(self) {
        if self.context.blocking(|driver, stream| driver.free_unused(self.span, stream)).is_ok() {
            std::mem::forget(self);
        }
    }
}

impl Drop for GpuMemory {
    fn drop(&mut self) {
        release::put_off(self.context, Leftover::Memory(self.kind), self.span);
        release::retry();
    }
}
