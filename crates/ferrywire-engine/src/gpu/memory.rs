//! Memory that the library allocates from a GPU driver.

use super::context::GpuContext;
use super::driver::{Driver, Handle, Location, Piece};
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::{MemoryKind, Vendor};
use crate::os::span::Span;

/// Dropping it waits for the context's kernels, as the driver's own free does.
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
        let driver = super::start(vendor)?;
        let handle = match device {
            Some(device) => driver.primary_context(device, true)?,
            None => driver
                .current_context()
                .ok_or(Error::new(ErrorKind::NoDevice, "this thread has no current GPU context"))?,
        };
        let memory = Self::new(GpuContext::new(driver, handle)?, kind, len)?;
        blocking(&memory.context, |driver, stream| driver.zero(memory.span, stream))?;
        Ok(memory)
    }

    #[allow(unsafe_code)]
    pub(super) fn new(context: GpuContext, kind: MemoryKind, len: usize) -> Result<Self> {
        let len = len.max(1);
        let address = blocking(&context, |driver, stream| driver.allocate(kind, len, stream))?;
        // SAFETY: this value owns the allocation.
        Ok(Self { context, kind, span: unsafe { Span::new(address, len) } })
    }

    pub(crate) fn span(&self) -> Span {
        self.span
    }

    pub(super) fn location(&self) -> Option<Location> {
        self.context.driver.locate(self.span.address())
    }

    /// Makes a copy that involves this memory, and waits for it.
    pub(crate) fn copy(&self, piece: Piece) -> Result<()> {
        blocking(&self.context, |driver, stream| driver.copy(piece, stream))
    }
}

impl Drop for GpuMemory {
    fn drop(&mut self) {
        let _ = blocking(&self.context, |driver, stream| {
            driver.free(self.kind, self.span, stream);
            Ok(())
        });
    }
}

/// Does `work` on a stream of its own and waits for that stream alone.
fn blocking<T>(
    context: &GpuContext,
    work: impl FnOnce(&dyn Driver, Handle) -> Result<T>,
) -> Result<T> {
    let driver = context.enter()?;
    let stream = driver.create_stream()?;
    let result =
        work(&*driver, stream).and_then(|value| driver.synchronize(stream).map(|()| value));
    driver.destroy_stream(stream);
    result
}
