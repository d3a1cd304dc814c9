//! Keeps a progress thread out of the way of a thread that is posting a transfer in many pieces.
//!
//! Each turn would end the lists that the pieces gather in, and take the worker's lock and cache lines from the poster.
//! NIXL's progress thread made a transfer ten times as slow that way.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::RawThreadId;
use parking_lot::lock_api::GetThreadId;

use crate::request::{Guard, Lock};

/// A poster that has been quiet for so long has finished. The time doubles while it is busy, so that neither an interrupt nor
/// our looks at it disturb a long transfer.
const PAUSE: Range<Duration> = Duration::from_micros(10)..Duration::from_micros(80);
/// One that never finishes still lets the other thread take a turn this often.
const LONGEST_WAIT: Duration = Duration::from_millis(2);

/// In a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
pub struct Posting {
    /// The thread that has posted last, or 0, and a count of its posts and turns.
    thread: AtomicUsize,
    count: AtomicUsize,
}

impl Posting {
    /// A count that two threads lose between them does no harm.
    #[inline]
    pub fn note(&self) {
        self.thread.store(this_thread(), Relaxed);
        self.count.store(self.count.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Takes the lock after the threads that are posting or waiting for it.
    pub fn enter_last<'a>(&self, lock: &'a Lock) -> Guard<'a> {
        let poster = self.thread.load(Relaxed);
        if poster != 0 && poster == this_thread() {
            self.note();
        }
        loop {
            let gives_way = self.is_elsewhere();
            if gives_way {
                self.give_way(lock);
            }
            lock.let_waiters_in();
            let guard = lock.enter();
            // The call that it had to wait for may have been the first of a transfer.
            if gives_way || !self.is_elsewhere() {
                return guard;
            }
        }
    }

    fn is_elsewhere(&self) -> bool {
        let poster = self.thread.load(Relaxed);
        poster != 0 && poster != this_thread()
    }

    /// Waits while the other thread is posting, or is polling for what it has posted.
    ///
    /// A poster that is inside a call has not finished, however quiet: a launch can take longer than [`PAUSE`].
    fn give_way(&self, lock: &Lock) {
        let (start, mut seen, mut pause) = (Instant::now(), None, PAUSE.start);
        while start.elapsed() < LONGEST_WAIT {
            let count = (!lock.is_held_elsewhere()).then(|| self.count.load(Relaxed));
            let now = Instant::now();
            if std::mem::replace(&mut seen, count) == count && count.is_some() {
                break;
            }
            while now.elapsed() < pause {
                std::hint::spin_loop();
            }
            pause = PAUSE.end.min(2 * pause);
        }
        self.thread.store(0, Relaxed);
    }
}

fn this_thread() -> usize {
    RawThreadId::INIT.nonzero_thread_id().get()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poller_gives_way_to_a_transfer_that_began_while_it_waited() {
        let (lock, posting) = (Lock::new(true), Posting::default());
        std::thread::scope(|scope| {
            let first_call = lock.enter();
            let poller = scope.spawn(|| {
                let _turn = posting.enter_last(&lock);
                // Only giving way forgets the poster.
                posting.is_elsewhere()
            });
            std::thread::sleep(Duration::from_millis(50));
            posting.note();
            drop(first_call);
            assert!(!poller.join().unwrap());
        });
    }
}
