//! A buffer in the only form that the short path takes.

use crate::gpu;
use crate::kinds::MemoryKind;
use crate::span::Span;

/// One piece of memory that the CPU may touch. Unlike a [`super::Buffer`], it stays in registers.
#[derive(Clone, Copy, Debug)]
pub struct HostBytes {
    pub(crate) span: Span,
    pub(crate) kind: MemoryKind,
}

impl HostBytes {
    /// The longest payload that the tiny sends take.
    pub const TINY: usize = Span::TINY;

    /// `None` unless it is `known` to be ordinary host memory, or that can be told without asking a driver.
    ///
    /// # Safety
    /// As for [`super::Buffer::new`].
    #[inline(always)]
    #[allow(unsafe_code)]
    pub unsafe fn new(address: *mut u8, len: usize, known: bool) -> Option<Self> {
        let plain = if address.is_null() {
            // As in every barrier.
            len == 0
        } else {
            len <= isize::MAX as usize && (known || gpu::is_plain(address as usize))
        };
        // SAFETY: the caller's promise.
        let span = plain.then(|| unsafe { Span::new(address as usize, len) })?;
        Some(Self { span, kind: MemoryKind::Host })
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use super::*;

    #[test]
    fn null_is_host_memory_only_with_a_length_of_zero() {
        // SAFETY: neither is used.
        let null = |len| unsafe { HostBytes::new(std::ptr::null_mut(), len, false) };
        assert!(null(0).is_some() && null(1).is_none());
    }
}
