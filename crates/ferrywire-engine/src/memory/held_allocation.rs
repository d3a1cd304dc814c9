//! A GPU allocation that a pending operation uses, and that can therefore not have changed since the driver described it.

use super::buffer::Buffer;
use crate::gpu::Location;
use crate::kinds::MemoryKind;
use crate::span::Span;

/// Valid only while that operation is pending.
pub struct HeldAllocation(Location);

impl HeldAllocation {
    /// [`Buffer::new`] with no question to the driver, for memory that lies in this allocation.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    #[inline]
    #[allow(unsafe_code)]
    pub unsafe fn buffer(&self, address: *mut u8, len: usize) -> Option<Buffer> {
        // SAFETY: the caller's promise.
        let span = unsafe { Span::new(address as usize, len) };
        (len != 0 && self.0.covers(span)).then(|| Buffer::located(span, Some(self.0)))
    }

    /// The bytes of `buffer`, if they are one piece of this allocation.
    #[inline]
    pub(crate) fn part(&self, buffer: &Buffer) -> Option<Span> {
        buffer
            .contiguous()
            .filter(|&span| buffer.allocation() == Some(self.0.id) && self.0.covers(span))
    }
}

impl Buffer {
    /// Other parts of a range of virtual memory can be unmapped while one is in use.
    pub(crate) fn held_allocation(&self) -> Option<HeldAllocation> {
        self.gpu()
            .filter(|location| location.kind != MemoryKind::Virtual)
            .copied()
            .map(HeldAllocation)
    }
}
