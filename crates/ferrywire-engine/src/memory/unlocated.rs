//! Memory that is lent to an operation before any driver has been asked about it.
#![allow(unsafe_code)]

use crate::span::Span;

/// For the calls that can tell what it is by its address, because a pending operation uses the same allocation.
#[derive(Clone, Copy)]
pub struct Unlocated(pub(crate) Span);

impl Unlocated {
    /// # Safety
    /// As for [`super::Buffer::new`].
    #[inline(always)]
    pub unsafe fn new(address: *mut u8, len: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Span::new(address as usize, len) })
    }
}
