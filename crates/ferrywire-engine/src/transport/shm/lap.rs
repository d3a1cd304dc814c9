//! How much of a ring its writer uses, and so how much memory the ring takes.
//!
//! A lap begins short, and doubles when it is full or goes round quickly, for as long as the worker's budget lasts. So
//! memory grows with the peers that are busy. While its reader keeps up it may end sooner, to stay in the cache and off fresh pages.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::ring::{CAPACITY, HEADER, LINE};
use crate::os::clock::Millis;
use crate::policy::tuning::{CACHED_LAPS, FIRST_LAP, IDLE_LAP, LAP_BUDGET, RECORDS_IN_A_LAP};

/// The smallest that a machine has.
pub(super) const PAGE: usize = 4096;

/// What one worker's rings share.
#[derive(Clone, Default)]
pub(crate) struct Budget(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Their laps, added up.
    spent: AtomicUsize,
    busy_rings: AtomicUsize,
}

impl Budget {
    pub(crate) fn share_cache(&self, busy_rings: usize) {
        self.0.busy_rings.store(busy_rings, Relaxed);
    }

    fn spent(&self) -> usize {
        self.0.spent.load(Relaxed)
    }
}

pub(super) struct Lap {
    len: usize,
    /// How much of it lies on pages that have been touched.
    resident: usize,
    budget: Budget,
    ended_at: Millis,
}

impl Lap {
    pub(super) fn new(budget: Budget) -> Self {
        Self { len: 0, resident: page_end(FIRST_LAP - PAGE), budget, ended_at: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Where it ends if the reader keeps up, for a writer that is at `offset` with a record of `len` bytes. Only a lap that
    /// goes round quickly moves on to a fresh page, since both sides' faults take longer than a halo exchange (mpi/patterns).
    pub(super) fn usual_len(&mut self, offset: usize, len: usize, now: Millis) -> usize {
        let (cached, behind_record) = (self.cached_len(len), offset + len + 3 * LINE);
        let moves_on = now == self.ended_at && behind_record <= cached;
        let reached = page_end(if moves_on { behind_record } else { offset });
        self.resident = self.resident.max(reached).min(self.len);
        self.resident.min(cached)
    }

    /// As much as lets all the busy rings stay in the cache.
    fn cached_len(&self, len: usize) -> usize {
        let share = CACHED_LAPS / self.budget.0.busy_rings.load(Relaxed).max(1);
        share.max(RECORDS_IN_A_LAP * len).max(FIRST_LAP).next_multiple_of(LINE).min(self.len)
    }

    /// Makes it at least so long, whatever the budget says.
    pub(super) fn fit(&mut self, len: usize) {
        self.resize(len.max(FIRST_LAP).max(self.len));
    }

    /// False if it cannot.
    pub(super) fn grow(&mut self) -> bool {
        let more = self.len.min(CAPACITY - self.len);
        let grows = more != 0 && self.budget.spent() + more <= LAP_BUDGET;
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
            && self.budget.spent() + CAPACITY / 2 > LAP_BUDGET
    }

    pub(super) fn shrink(&mut self, now: Millis) {
        (self.ended_at, self.resident) = (now, FIRST_LAP);
        self.resize(FIRST_LAP);
    }

    fn resize(&mut self, len: usize) {
        if len != self.len {
            self.budget
                .0
                .spent
                .fetch_add(len.wrapping_sub(std::mem::replace(&mut self.len, len)), Relaxed);
        }
    }
}

impl Drop for Lap {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// Where in a lap the page ends that holds the byte before `offset`.
fn page_end(offset: usize) -> usize {
    (HEADER + offset).next_multiple_of(PAGE) - HEADER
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
        assert_eq!(budget.spent(), 0);
    }

    #[test]
    fn only_a_quick_lap_moves_on_to_a_fresh_page() {
        let mut lap = Lap::new(Budget::default());
        lap.fit(CAPACITY);
        lap.note_end(100);
        let third_page = 3 * PAGE - HEADER;
        assert_eq!(lap.usual_len(third_page - 500, 1000, 101), third_page);
        assert_eq!(lap.usual_len(third_page - 500, 1000, 100), third_page + PAGE);
        assert_eq!(lap.usual_len(0, 1000, 200), third_page + PAGE);
        // A burst has taken it further.
        assert_eq!(lap.usual_len(10 * PAGE, 1000, 200), 11 * PAGE - HEADER);
    }

    #[test]
    fn busy_rings_share_the_cache_unless_their_records_are_long() {
        let budget = Budget::default();
        let mut lap = Lap::new(budget.clone());
        lap.fit(CAPACITY);
        let kib = |(rings, len)| {
            budget.share_cache(rings);
            lap.cached_len(len) >> 10
        };
        let cases = [(1, 8), (3, 8), (16, 4 << 10), (16, 16 << 10), (16, 40 << 10), (255, 8)];
        assert_eq!(cases.map(kib), [256, 256, 48, 128, 256, 12]);
    }
}
