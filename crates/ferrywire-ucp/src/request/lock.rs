//! A worker's lock, which costs one predictable branch unless the worker is multi-threaded.
//!
//! It is held through callbacks, so that they stay in order, and is recursive, so that they can
//! call back in. Only the multi-threaded side reads a thread-local, and it is kept out of line.
//!
//! Unlocking is a plain store that wakes nobody, so a waiter spins and then naps. NIXL locks twice for each piece of a transfer,
//! and a mutex's second atomic instruction made that a tenth slower.

use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::RawThreadId;
use parking_lot::lock_api::RawReentrantMutex;
use spin::mutex::SpinMutex;

/// A turn or a launch is over within this time. A nap is as long.
const SPIN: Duration = Duration::from_micros(50);

pub struct Lock(Option<Mutex>);

struct Mutex {
    raw: RawReentrantMutex<SpinMutex<()>, RawThreadId>,
    /// How often a thread has begun to wait, and has got in after that.
    arrived: AtomicU64,
    admitted: AtomicU64,
}

#[must_use]
pub struct Guard<'a>(Option<&'a Mutex>, PhantomData<*const ()>);

impl Lock {
    pub fn new(multi_threaded: bool) -> Self {
        let mutex = Mutex { raw: RawReentrantMutex::INIT, arrived: 0.into(), admitted: 0.into() };
        Self(multi_threaded.then_some(mutex))
    }

    #[inline(always)]
    pub fn is_real(&self) -> bool {
        self.0.is_some()
    }

    pub fn is_held_elsewhere(&self) -> bool {
        self.0.as_ref().is_some_and(|it| it.raw.is_locked() && !it.raw.is_owned_by_current_thread())
    }

    /// A thread that polls calls this before it enters. It would otherwise be back in before a waiter has stirred, and keep
    /// that out for good.
    pub fn let_waiters_in(&self) {
        let Some(mutex) = &self.0 else { return };
        let arrived = mutex.arrived.load(Relaxed);
        while mutex.admitted.load(Relaxed) < arrived && !mutex.raw.is_owned_by_current_thread() {
            std::thread::yield_now();
        }
    }

    #[inline(always)]
    pub fn enter(&self) -> Guard<'_> {
        Guard(self.0.as_ref().inspect(|mutex| mutex.lock()), PhantomData)
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(mutex) = self.0 {
            // SAFETY: this thread locked it in `enter`, and the guard cannot leave the thread.
            unsafe { mutex.unlock() };
        }
    }
}

impl Mutex {
    #[cold]
    #[inline(never)]
    fn lock(&self) {
        if !self.raw.try_lock() {
            self.wait();
        }
    }

    #[inline(never)]
    fn wait(&self) {
        self.arrived.fetch_add(1, Relaxed);
        let start = Instant::now();
        while self.raw.is_locked() || !self.raw.try_lock() {
            if start.elapsed() < SPIN { std::hint::spin_loop() } else { std::thread::sleep(SPIN) }
        }
        self.admitted.fetch_add(1, Relaxed);
    }

    #[cold]
    #[inline(never)]
    unsafe fn unlock(&self) {
        // SAFETY: the caller holds the lock.
        unsafe { self.raw.unlock() };
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    #[test]
    fn a_waiter_gets_in_before_a_poller_is_back() {
        let (lock, has_entered) = (Lock::new(true), AtomicBool::new(false));
        let deadline = Instant::now() + Duration::from_secs(10);
        std::thread::scope(|scope| {
            let turn = lock.enter();
            scope.spawn(|| {
                let _guard = lock.enter();
                has_entered.store(true, Relaxed);
            });
            while lock.0.as_ref().unwrap().arrived.load(Relaxed) == 0 {
                assert!(Instant::now() < deadline);
                std::thread::yield_now();
            }
            // A callback that progresses must not wait for one who waits for it.
            lock.let_waiters_in();
            drop(turn);
            lock.let_waiters_in();
            let _next_turn = lock.enter();
            assert!(has_entered.load(Relaxed));
        });
    }
}
