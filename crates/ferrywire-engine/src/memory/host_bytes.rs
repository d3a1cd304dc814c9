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

    /// `None` unless it is ordinary host memory. No driver is asked if it is `known` to be.
    ///
    /// # Safety
    /// As for [`super::Buffer::new`].
    #[inline(always)]
    #[allow(unsafe_code)]
    pub unsafe fn new(address: *mut u8, len: usize, known: bool) -> Option<Self> {
        let plain = !address.is_null()
            && len <= isize::MAX as usize
            && (known || gpu::is_plain(address as usize));
        // SAFETY: the caller's promise.
        let span = plain.then(|| unsafe { Span::new(address as usize, len) })?;
        Some(Self { span, kind: MemoryKind::Host })
    }

    /// The same if that can be told with no call at all.
    ///
    /// # Safety
    /// As for [`super::Buffer::new`].
    #[inline(always)]
    #[allow(unsafe_code)]
    pub unsafe fn evident(address: *mut u8, len: usize, known: bool) -> Option<Self> {
        if !(known || gpu::is_plainly_plain(address as usize)) {
            return None;
        }
        // SAFETY: the caller's promise.
        unsafe { Self::new(address, len, true) }
    }
}
