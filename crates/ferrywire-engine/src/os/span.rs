//! A range of addresses that the engine may touch.
//!
//! This is where the engine's one memory rule is used. A span is made only by an `unsafe` call that vouches for
//! its memory, or by the memory's owner. Whoever hands a span to a link or a GPU lane keeps that owner, and does not
//! complete the operation, until the link or lane has finished with it. Spans of GPU memory go only to the driver.
#![allow(unsafe_code)]

use std::arch::asm;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::{ptr, slice};

/// Laid out as an `iovec`, so that a list of spans can go straight to the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Span {
    address: usize,
    len: usize,
}

impl Span {
    pub(crate) const EMPTY: Self = Self { address: 0, len: 0 };

    /// # Safety
    /// The range stays valid for as long as this module's rule says.
    #[inline(always)]
    pub(crate) unsafe fn new(address: usize, len: usize) -> Self {
        Self { address, len }
    }

    /// The span of a heap block, which its owner neither resizes nor borrows while the span is in use.
    pub(crate) fn of_vec(bytes: &mut Vec<u8>) -> Self {
        Self { address: bytes.as_mut_ptr() as usize, len: bytes.len() }
    }

    #[inline(always)]
    pub(crate) fn address(self) -> usize {
        self.address
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    /// The part at `offset`, if it lies inside. For numbers that come from a peer.
    #[inline(always)]
    pub(crate) fn get(self, offset: usize, len: usize) -> Option<Self> {
        (offset <= self.len && len <= self.len - offset)
            .then(|| Self { address: self.address + offset, len })
    }

    /// The part at `offset`, which the caller knows to lie inside.
    #[inline(always)]
    pub(crate) fn part(self, offset: usize, len: usize) -> Self {
        self.get(offset, len).expect("a part lies inside its span")
    }

    /// Both spans as one, if `next` begins where this ends.
    pub(crate) fn join(self, next: Self) -> Option<Self> {
        (self.address + self.len == next.address)
            .then(|| Self { address: self.address, len: self.len + next.len })
    }

    /// Host memory only.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        if self.len == 0 {
            return &[];
        }
        // SAFETY: the range is valid by the module's rule.
        unsafe { slice::from_raw_parts(self.address as *const u8, self.len) }
    }

    /// Copies `from` to the start of this host span.
    #[inline(always)]
    pub(crate) fn write(self, from: &[u8]) {
        assert!(from.len() <= self.len);
        let (source, to, len) = (from.as_ptr(), self.address as *mut u8, from.len());
        // SAFETY: both ranges hold `len` bytes. Each arm loads before it stores, so they may overlap, as they do
        // when a worker puts into its own memory. A call to memmove would double the cost of the shortest messages.
        unsafe {
            if (8..=16).contains(&len) {
                let (head, tail) = (source.cast::<u64>(), source.add(len - 8).cast::<u64>());
                let (head, tail) = (head.read_unaligned(), tail.read_unaligned());
                to.cast::<u64>().write_unaligned(head);
                to.add(len - 8).cast::<u64>().write_unaligned(tail);
            } else if len != 0 {
                ptr::copy(source, to, len);
            }
        }
    }

    /// Starts to fetch the cache line at `offset`.
    #[inline(always)]
    pub(crate) fn prefetch(self, offset: usize) {
        let line = self.address + offset;
        // SAFETY: a prefetch is only a hint, and never faults.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("prefetcht0 [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
            #[cfg(target_arch = "aarch64")]
            asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
        }
    }

    /// The same, and takes it away from other cores.
    #[inline(always)]
    pub(crate) fn prefetch_to_write(self, offset: usize) {
        let line = self.address.wrapping_add(offset);
        // SAFETY: as above.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
            #[cfg(target_arch = "aarch64")]
            asm!("prfm pstl1keep, [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
        }
    }

    /// Atomically replaces this aligned host word of 4 or 8 bytes, and returns its old value.
    pub(crate) fn update(self, new: impl Fn(u64) -> u64) -> u64 {
        assert!(matches!(self.len, 4 | 8) && self.address.is_multiple_of(self.len));
        if self.len == 4 {
            // SAFETY: valid by the module's rule, and aligned.
            let word = unsafe { AtomicU32::from_ptr(self.address as *mut u32) };
            word.fetch_update(SeqCst, SeqCst, |old| Some(new(old.into()) as u32))
                .unwrap_or_else(|old| old)
                .into()
        } else {
            // SAFETY: as above.
            let word = unsafe { AtomicU64::from_ptr(self.address as *mut u64) };
            word.fetch_update(SeqCst, SeqCst, |old| Some(new(old))).unwrap_or_else(|old| old)
        }
    }
}
