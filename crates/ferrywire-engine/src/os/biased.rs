//! A lock for a value that one thread, its owner, uses all the time, and that another visits now and then.
//!
//! The owner pays two plain stores and a load. Each side raises its flag and then looks at the other's, which needs a
//! full fence between the two on both sides. The borrower pays for both: `membarrier` runs one on every core that runs
//! this process.
#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rustix::thread::{MembarrierCommand, membarrier};

use super::lock::lock;
use crate::error::{Error, Result};

#[repr(C)]
struct Shared<T> {
    owner_inside: AtomicBool,
    visited: AtomicBool,
    owner_waits: AtomicBool,
    /// Held for a whole visit, so that the owner can sleep through one.
    visit: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: the flags let one thread at a time reach the value.
unsafe impl<T: Send> Sync for Shared<T> {}

/// The owner's side. It can move to another thread, but is not shared between threads.
pub(crate) struct Owner<T>(Arc<Shared<T>>, PhantomData<Cell<()>>);

/// The other side, which does not keep the value alive.
pub(crate) struct Borrower<T>(Weak<Shared<T>>);

/// Access to a value, for as long as this lives.
pub struct Guard<'a, T>(&'a Shared<T>, PhantomData<&'a mut T>);

/// Whether values are being visited in this process.
static HAS_VISITOR: AtomicBool = AtomicBool::new(false);

/// Must have succeeded before any visit can.
pub(crate) fn allow_visits() -> Result<()> {
    membarrier(MembarrierCommand::RegisterPrivateExpedited)
        .map(|()| HAS_VISITOR.store(true, Relaxed))
        .map_err(|errno| Error::os("registering for membarrier", errno))
}

pub(crate) fn end_visits() {
    HAS_VISITOR.store(false, Relaxed);
}

pub(crate) fn has_visitor() -> bool {
    HAS_VISITOR.load(Relaxed)
}

impl<T> Owner<T> {
    pub(crate) fn new(value: T) -> Self {
        let shared = Shared {
            owner_inside: AtomicBool::new(false),
            visited: AtomicBool::new(false),
            owner_waits: AtomicBool::new(false),
            visit: Mutex::new(()),
            value: UnsafeCell::new(value),
        };
        Self(Arc::new(shared), PhantomData)
    }

    pub(crate) fn borrower(&self) -> Borrower<T> {
        Borrower(Arc::downgrade(&self.0))
    }

    /// `None` during a visit, or if the owner holds the lock already.
    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<Guard<'_, T>> {
        let shared = &*self.0;
        if shared.owner_inside.load(Relaxed) {
            return None;
        }
        shared.owner_inside.store(true, Relaxed);
        // Becomes a full fence through the barrier in `Shared::visit`.
        compiler_fence(SeqCst);
        // Pairs with the store that ends a visit.
        Some(Guard(shared, PhantomData)).filter(|_| !shared.visited.load(Acquire))
    }

    /// Panics if the owner holds the lock already.
    #[inline(always)]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_after_visit())
    }

    #[cold]
    #[inline(never)]
    fn lock_after_visit(&self) -> Guard<'_, T> {
        let shared = &*self.0;
        assert!(!shared.owner_inside.load(Relaxed), "the worker was entered twice");
        shared.owner_waits.store(true, Relaxed);
        let _no_visit = lock(&shared.visit);
        shared.owner_waits.store(false, Relaxed);
        shared.owner_inside.store(true, Relaxed);
        Guard(shared, PhantomData)
    }
}

impl<T> Borrower<T> {
    /// Runs `work`, unless the owner is using the value or waits to. Its second argument says whether the owner has come
    /// meanwhile.
    pub(crate) fn visit<R>(&self, work: impl FnOnce(&mut T, &dyn Fn() -> bool) -> R) -> Option<R> {
        let shared = self.0.upgrade()?;
        if shared.owner_waits.load(Relaxed) || shared.owner_inside.load(Relaxed) {
            return None;
        }
        shared.visit(|| false, work)
    }

    /// The same, but an owner that is inside is waited for until `deadline`, and kept out once it has left. So this also gets
    /// in between the calls of an owner that spins.
    pub(crate) fn visit_by<R>(
        &self,
        deadline: Instant,
        work: impl FnOnce(&mut T, &dyn Fn() -> bool) -> R,
    ) -> Option<R> {
        let waits = || {
            std::thread::sleep(Duration::from_micros(100));
            Instant::now() < deadline
        };
        self.0.upgrade()?.visit(waits, work)
    }
}

impl<T> Shared<T> {
    /// `waits` is asked for as long as the owner is inside.
    fn visit<R>(
        &self,
        waits: impl Fn() -> bool,
        work: impl FnOnce(&mut T, &dyn Fn() -> bool) -> R,
    ) -> Option<R> {
        let _visit = lock(&self.visit);
        self.visited.store(true, SeqCst);
        let is_fenced = membarrier(MembarrierCommand::PrivateExpedited).is_ok();
        let is_alone = is_fenced
            && loop {
                // The load pairs with the store in `Guard::drop`.
                let is_outside = !self.owner_inside.load(Acquire);
                if is_outside || !waits() {
                    break is_outside;
                }
            };
        let owner_waits = || self.owner_waits.load(Relaxed);
        // SAFETY: the owner is outside, and from now on sees `visited` before it touches the value.
        let result = is_alone.then(|| work(unsafe { &mut *self.value.get() }, &owner_waits));
        self.visited.store(false, Release);
        result
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: a guard is handed out only while there is no visit and no other guard.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.owner_inside.store(false, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An increment that two threads must not interleave.
    fn count(value: &mut u64) {
        *value = std::hint::black_box(*value) + 1;
    }

    #[test]
    fn no_update_is_lost_between_owner_and_borrower() {
        allow_visits().unwrap();
        let (owner, visits) = (Owner::new(0), 2_000);
        let borrower = owner.borrower();
        let thread = std::thread::spawn(move || {
            let attempts = std::iter::repeat_with(|| borrower.visit(|value, _| count(value)));
            attempts.flatten().take(visits).count()
        });
        let mut own = 0;
        while !thread.is_finished() {
            count(&mut owner.lock());
            own += 1;
        }
        assert_eq!(*owner.lock(), own + thread.join().unwrap() as u64);
    }

    #[test]
    fn a_held_lock_admits_nobody() {
        allow_visits().unwrap();
        let owner = Owner::new(0);
        let guard = owner.lock();
        assert!(owner.try_lock().is_none() && owner.borrower().visit(|_, _| ()).is_none());
        assert!(owner.borrower().visit_by(Instant::now(), |_, _| ()).is_none());
        drop(guard);
        assert!(owner.borrower().visit(|_, _| ()).is_some());
    }
}
