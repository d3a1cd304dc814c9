//! A range of addresses that the engine may touch.
//!
//! This is where the engine's one memory rule is used. A span is made only by an `unsafe` call that vouches for
//! its memory, or by the memory's owner. Whoever hands a span to a link or a GPU lane keeps that owner, and does not
//! complete the operation, until the link or lane has finished with it. Spans of GPU memory go only to the driver.
#![allow(unsafe_code)]

use std::arch::asm;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::{ptr, slice};

/// The lengths that a plain loop copies faster than glibc does, when one side is in another core's cache (shm_bw_4k).
#[cfg(target_arch = "x86_64")]
const BY_LINES: std::ops::RangeInclusive<usize> = 512..=32 << 10;

/// Laid out as an `iovec`, so that a list of spans can go straight to the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Span {
    address: usize,
    len: usize,
}

impl Span {
    pub(crate) const EMPTY: Self = Self { address: 0, len: 0 };
    pub(crate) const TINY: usize = 64;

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

    /// Lends this host span to code that only writes it.
    pub(crate) fn fill<R>(self, write: impl FnOnce(&mut [MaybeUninit<u8>]) -> R) -> R {
        // SAFETY: the range is valid by the module's rule, and nothing is assumed of its bytes.
        write(unsafe { slice::from_raw_parts_mut(self.address as *mut MaybeUninit<u8>, self.len) })
    }

    /// Copies `from` to the start of this host span.
    #[inline(always)]
    pub(crate) fn write(self, from: &[u8]) {
        assert!(from.len() <= self.len);
        if from.len() <= Self::TINY {
            return self.write_tiny(from);
        }
        #[cfg(target_arch = "x86_64")]
        if BY_LINES.contains(&from.len()) {
            return self.write_middling(from);
        }
        // SAFETY: both ranges hold that many bytes. They may overlap, as they do when a worker puts into its own memory.
        unsafe { ptr::copy(from.as_ptr(), self.address as *mut u8, from.len()) };
    }

    /// The same for the lengths in [`BY_LINES`].
    #[cfg(target_arch = "x86_64")]
    fn write_middling(self, from: &[u8]) {
        /// # Safety
        /// The processor has AVX, and the ranges are apart and hold `len` bytes, which is at least 64.
        #[target_feature(enable = "avx")]
        unsafe fn by_lines(from: *const u8, to: *mut u8, len: usize) {
            type Line = [std::arch::x86_64::__m256i; 2];
            // SAFETY: the caller's promise, since no line starts later than the last.
            let line = |at: usize| unsafe {
                to.add(at)
                    .cast::<Line>()
                    .write_unaligned(from.add(at).cast::<Line>().read_unaligned());
            };
            (64 - to as usize % 64..len - 64).step_by(64).for_each(line);
            line(len - 64);
            // In a ring, this is the line that the reader polls.
            line(0);
        }
        let (source, to, len) = (from.as_ptr(), self.address as *mut u8, from.len());
        assert!(len <= self.len && len >= 64);
        if self.address.abs_diff(source as usize) >= len && is_x86_feature_detected!("avx") {
            // SAFETY: all of that has just been checked.
            unsafe { by_lines(source, to, len) }
        } else {
            // SAFETY: both ranges hold that many bytes.
            unsafe { ptr::copy(source, to, len) }
        }
    }

    /// The same for at most [`Self::TINY`] bytes. A call to memmove would double the cost of the shortest messages.
    #[inline(always)]
    pub(crate) fn write_tiny(self, from: &[u8]) {
        /// # Safety
        /// Both ranges hold `len` bytes, and that is one to two times the size of `T`.
        #[inline(always)]
        unsafe fn both_ends<T>(from: *const u8, to: *mut u8, len: usize) {
            // SAFETY: the caller's promise. Both loads come before the stores, so the ranges may overlap.
            unsafe {
                let last = len - size_of::<T>();
                let (head, tail) = (
                    from.cast::<T>().read_unaligned(),
                    from.add(last).cast::<T>().read_unaligned(),
                );
                to.cast::<T>().write_unaligned(head);
                to.add(last).cast::<T>().write_unaligned(tail);
            }
        }
        let (source, to, len) = (from.as_ptr(), self.address as *mut u8, from.len());
        assert!(len <= self.len.min(Self::TINY));
        // SAFETY: both ranges hold `len` bytes.
        unsafe {
            if len > 16 {
                if len > 32 {
                    both_ends::<[u128; 2]>(source, to, len);
                } else {
                    both_ends::<u128>(source, to, len);
                }
            } else if len >= 8 {
                both_ends::<u64>(source, to, len);
            } else if len >= 4 {
                both_ends::<u32>(source, to, len);
            } else if len >= 2 {
                both_ends::<u16>(source, to, len);
            } else if len == 1 {
                to.write(source.read());
            }
        }
    }

    /// Makes `bytes` a copy of `from`, as quickly as [`Self::write`] does.
    #[inline(always)]
    pub(crate) fn refill(bytes: &mut Vec<u8>, from: &[u8]) {
        bytes.clear();
        bytes.reserve(from.len());
        Self { address: bytes.as_mut_ptr() as usize, len: from.len() }.write(from);
        // SAFETY: that many bytes were reserved, and have just been written.
        unsafe { bytes.set_len(from.len()) };
    }

    /// [`Self::write`] that goes past the caches, for another core to read. The two must not overlap.
    #[cfg(target_arch = "x86_64")]
    pub(crate) fn stream(self, from: &[u8]) {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        assert!(from.len() <= self.len);
        let (head, rest) = from.split_at((self.address.wrapping_neg() % 64).min(from.len()));
        let (lines, tail) = rest.as_chunks::<64>();
        self.part(from.len() - tail.len(), tail.len()).write(tail);
        let to = (self.address + head.len()) as *mut [__m128i; 4];
        for (index, line) in lines.iter().enumerate() {
            for part in 0..4 {
                // SAFETY: the line lies in the span and is aligned, and the fence below comes before any other access.
                unsafe {
                    let bytes = _mm_loadu_si128(line.as_ptr().cast::<__m128i>().add(part));
                    _mm_stream_si128(to.add(index).cast::<__m128i>().add(part), bytes);
                }
            }
        }
        // SAFETY: every x86-64 processor has it.
        unsafe { _mm_sfence() };
        self.write(head);
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub(crate) fn stream(self, from: &[u8]) {
        self.write(from);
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

    /// The value of this aligned host word of 4 or 8 bytes, which a device may be writing.
    pub(crate) fn load(self) -> u64 {
        assert!(matches!(self.len, 4 | 8) && self.address.is_multiple_of(self.len));
        // SAFETY: valid by the module's rule, and aligned.
        unsafe {
            match self.len {
                4 => AtomicU32::from_ptr(self.address as *mut u32).load(SeqCst).into(),
                _ => AtomicU64::from_ptr(self.address as *mut u64).load(SeqCst),
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_of_any_length_and_alignment_moves_its_bytes_and_no_others() {
        let pattern: Vec<u8> = (0..70_000u32).map(|at| (at % 251) as u8).collect();
        for len in (0..130).chain(500..650).chain([4096, 32 << 10, (32 << 10) + 1]) {
            // The last two overlap their source, unless they are short.
            for (from, to) in [(35_000, 0), (35_001, 16), (3, 35_063), (9, 70), (70, 9)] {
                let (mut bytes, mut expected) = (pattern.clone(), pattern.clone());
                let whole = Span::of_vec(&mut bytes);
                whole.part(to, len).write(whole.part(from, len).bytes());
                expected.copy_within(from..from + len, to);
                assert!(bytes == expected, "{len} bytes from {from} to {to}");
            }
        }
    }
}
