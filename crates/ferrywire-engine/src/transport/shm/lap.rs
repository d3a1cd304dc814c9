//! How much of a ring its writer uses, and so how much memory the ring takes.
//!
//! A lap begins short, and doubles when it is full or goes round quickly, for as long as the worker's budget lasts. So
//! memory grows with the peers that are busy.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::ring::CAPACITY;
use crate::os::clock::Millis;
use crate::policy::tuning::{FIRST_LAP, IDLE_LAP, LAP_BUDGET};

/// The laps of one worker's rings, added up.
#[derive(Clone, Default)]
pub(crate) struct Budget(Arc<AtomicUsize>);

pub(super) struct Lap {
    len: usize,
    budget: Budget,
    ended_at: Millis,
}

impl Lap {
    pub(super) fn new(budget: Budget) -> Self {
        Self { len: 0, budget, ended_at: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Makes it at least so long, whatever the budget says.
    pub(super) fn fit(&mut self, len: usize) {
        self.resize(len.max(FIRST_LAP).max(self.len));
    }

    /// False if it cannot.
    pub(super) fn grow(&mut self) -> bool {
        let more = self.len.min(CAPACITY - self.len);
        let grows = more != 0 && self.budget.0.load(Relaxed) + more <= LAP_BUDGET;
        grows.then(|| self.resize(self.len + more)).is_some()
    }

    /// The writer has begun another lap. Each costs both sides a cache miss, which only a busy ring feels.
    pub(super) fn note_end(&mut self, now: Millis) {
        if std::mem::replace(&mut self.ended_at, now) == now {
            self.grow();
        }
    }

    /// Whether other rings may have more use for its memory.
    pub(super) fn is_wasted(&self, now: Millis) -> bool {
        self.len > FIRST_LAP
            && now >= self.ended_at + IDLE_LAP
            && self.budget.0.load(Relaxed) + CAPACITY / 2 > LAP_BUDGET
    }

    pub(super) fn shrink(&mut self, now: Millis) {
        self.ended_at = now;
        self.resize(FIRST_LAP);
    }

    fn resize(&mut self, len: usize) {
        if len != self.len {
            self.budget
                .0
                .fetch_add(len.wrapping_sub(std::mem::replace(&mut self.len, len)), Relaxed);
        }
    }
}

impl Drop for Lap {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_rings_share_the_budget_and_idle_ones_give_it_back() {
        let budget = Budget::default();
        let mut laps: Vec<_> = (0..100).map(|_| Lap::new(budget.clone())).collect();
        laps.iter_mut().for_each(|lap| lap.fit(0));
        assert!(!laps[0].is_wasted(IDLE_LAP));
        laps.iter_mut().for_each(|lap| while lap.grow() {});
        assert_eq!((laps[0].len(), laps[99].len()), (CAPACITY, FIRST_LAP));
        assert!(laps.iter().map(Lap::len).sum::<usize>() <= LAP_BUDGET);
        assert!(laps[0].is_wasted(IDLE_LAP) && !laps[0].is_wasted(IDLE_LAP - 1));
        laps[0].shrink(IDLE_LAP);
        assert!(laps[99].grow());
        drop(laps);
        assert_eq!(budget.0.load(Relaxed), 0);
    }
}
