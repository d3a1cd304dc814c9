//! Progress, blocking waits and task polls over a worker's state.
//!
//! No wake-up is lost, by two rules. A sleeper leaves its waker, then arms the engine, then looks
//! once more at what it waits for. And whoever may have left the engine unarmed, or with new
//! work, wakes every sleeper: all of them, since any one task may never be polled again.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::mode::Mode;
use super::sleep::Bell;
use super::state::State;

/// Idle turns in a row before a waiter gives way: a few microseconds, a shared-memory round trip.
const SPINS: u32 = 128;
/// How long an idle thread yields before it sleeps: well over a loopback TCP round trip.
const YIELD_FOR: Duration = Duration::from_micros(200);

/// A counted reference to a worker's state.
pub(crate) struct Driver<M: Mode>(M::Handle<State>);

impl<M: Mode> Driver<M> {
    pub fn new(state: State) -> Self {
        Self(M::share(state))
    }

    /// Visits the state without giving the engine anything to do.
    #[inline]
    pub fn peek<R>(&self, visit: impl FnOnce(&mut State) -> R) -> R {
        M::with(&self.0, visit)
    }

    /// Visits the state, and then wakes the sleepers.
    #[inline]
    pub fn act<R>(&self, visit: impl FnOnce(&mut State) -> R) -> R {
        let (result, sleepers) = self.peek(|state| {
            let result = visit(state);
            (result, mem::take(&mut state.sleep.occupied).then(|| state.sleep.sleepers.clone()))
        });
        if let Some(sleepers) = sleepers {
            sleepers.wake_all();
        }
        result
    }

    pub fn event_fd(&self) -> Arc<OwnedFd> {
        self.peek(|state| state.sleep.sleepers.events.clone())
    }

    /// Advances the engine for a caller who may not arm it afterwards.
    #[inline]
    pub fn progress(&self) -> bool {
        self.turn(true)
    }

    /// Progresses until `ready` has a value, sleeping when idle. `None` means that time ran out.
    #[inline]
    pub fn wait<T>(
        &self,
        timeout: Option<Duration>,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        if let value @ Some(_) = ready() {
            return value;
        }
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut idle_since = None;
        let value = loop {
            let (value, busy) = self.spin(&mut ready, if idle_since.is_some() { 1 } else { SPINS });
            if value.is_some() {
                break value;
            }
            let now = Instant::now();
            if deadline.is_some_and(|deadline| now >= deadline) {
                break None;
            } else if busy {
                idle_since = None;
            } else if now - *idle_since.get_or_insert(now) < YIELD_FOR {
                thread::yield_now();
            } else if let value @ Some(_) = self.sleep(deadline.map(|at| at - now), &mut ready) {
                break value;
            }
        };
        self.wake_sleepers();
        value
    }

    /// The same for a task.
    pub fn poll<T>(&self, waker: &Waker, mut ready: impl FnMut() -> Option<T>) -> Poll<T> {
        if let Some(value) = ready() {
            return Poll::Ready(value);
        }
        let mut value = self.spin(&mut ready, SPINS).0;
        if value.is_none() {
            if !self.arm_for(waker) || self.peek(|state| state.sleep.watch()).is_err() {
                self.wake_sleepers();
            }
            value = ready();
        }
        let Some(value) = value else { return Poll::Pending };
        self.wake_sleepers();
        Poll::Ready(value)
    }

    /// Progresses and arms for a sleeper that watches the engine's descriptor itself.
    pub fn drive(&self, waker: &Waker) {
        self.spin(&mut || None::<()>, SPINS);
        if !self.arm_for(waker) {
            self.wake_sleepers();
        }
    }

    /// Takes up to `turns` turns. It answers the value, if any, and whether anything happened.
    #[inline]
    fn spin<T>(&self, ready: &mut impl FnMut() -> Option<T>, turns: u32) -> (Option<T>, bool) {
        let mut busy = false;
        for _ in 0..turns {
            busy |= self.turn(false);
            if let value @ Some(_) = ready() {
                return (value, busy);
            }
        }
        (None, busy)
    }

    /// An idle turn wakes sleepers only if `leaving`: idle waiters must not keep each other awake.
    #[inline]
    fn turn(&self, leaving: bool) -> bool {
        let (busy, has_upcalls, occupied) =
            self.peek(|state| (state.progress(), state.has_upcalls(), state.sleep.occupied));
        if occupied && (busy || leaving) {
            self.wake_sleepers();
        }
        while has_upcalls && let Some(upcall) = self.act(State::next_upcall) {
            upcall();
        }
        busy
    }

    #[cold]
    fn sleep<T>(
        &self,
        timeout: Option<Duration>,
        ready: &mut impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let Some(bell) = self.peek(|state| state.sleep.bells.pop()).or_else(|| Bell::new().ok())
        else {
            // Out of descriptors, this thread can only keep looking.
            thread::yield_now();
            return None;
        };
        let armed = self.arm_for(&Waker::from(bell.clone()));
        let value = ready();
        if !armed {
            // The engine may have consumed a signal that was meant for another sleeper.
            self.wake_sleepers();
            thread::yield_now();
        } else if value.is_none() {
            bell.sleep(Some(&self.event_fd()), timeout);
        }
        self.peek(|state| state.sleep.bells.push(bell));
        value
    }

    /// False means that the engine is busy.
    fn arm_for(&self, waker: &Waker) -> bool {
        self.peek(|state| state.sleep.sleepers.clone()).add(waker);
        self.peek(|state| {
            state.sleep.occupied = true;
            state.engine().arm()
        })
    }

    #[inline]
    pub fn wake_sleepers(&self) {
        self.act(|_| ());
    }
}

impl<M: Mode> Clone for Driver<M> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
