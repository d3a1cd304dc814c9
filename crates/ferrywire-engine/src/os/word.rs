//! A word of shared memory. A trait, so that loom can run a handshake's own code on its model of weak ordering.

use std::sync::atomic::Ordering;

/// Each method is the standard library's.
pub(crate) trait Word {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    fn fetch_add(&self, value: u64, order: Ordering) -> u64;
    fn fetch_or(&self, value: u64, order: Ordering) -> u64;
    /// Relaxed, as are the next two.
    fn swap(&self, value: u64) -> u64;
    fn compare_exchange(&self, old: u64, new: u64) -> Result<u64, u64>;
    fn fetch_update(&self, new: impl FnMut(u64) -> Option<u64>) -> Result<u64, u64>;
    /// Sequentially consistent. Loom models that ordering for fences alone.
    fn fence();
}

macro_rules! word {
    ($root:ident) => {
        impl Word for $root::sync::atomic::AtomicU64 {
            #[inline(always)]
            fn load(&self, order: Ordering) -> u64 {
                self.load(order)
            }

            #[inline(always)]
            fn store(&self, value: u64, order: Ordering) {
                self.store(value, order);
            }

            #[inline(always)]
            fn fetch_add(&self, value: u64, order: Ordering) -> u64 {
                self.fetch_add(value, order)
            }

            #[inline(always)]
            fn fetch_or(&self, value: u64, order: Ordering) -> u64 {
                self.fetch_or(value, order)
            }

            #[inline(always)]
            fn swap(&self, value: u64) -> u64 {
                self.swap(value, Ordering::Relaxed)
            }

            #[inline(always)]
            fn compare_exchange(&self, old: u64, new: u64) -> Result<u64, u64> {
                self.compare_exchange(old, new, Ordering::Relaxed, Ordering::Relaxed)
            }

            #[inline(always)]
            fn fetch_update(&self, new: impl FnMut(u64) -> Option<u64>) -> Result<u64, u64> {
                self.fetch_update(Ordering::Relaxed, Ordering::Relaxed, new)
            }

            #[inline(always)]
            fn fence() {
                $root::sync::atomic::fence(Ordering::SeqCst);
            }
        }
    };
}

word!(std);
#[cfg(test)]
word!(loom);
