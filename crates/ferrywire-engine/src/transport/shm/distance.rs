//! How far a ring's reader is from its writer.
//!
//! AMD's cores share a cache only within a chiplet. Between chiplets, taking a line back from the reader costs more than
//! going through memory, so long records are written past the caches (shm_bw_4k). Virtual cores hide their chiplets and
//! move between them, so the distance is measured: once a lap, the writer has to fetch a line that the reader wrote.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use crate::policy::tuning::FAR;

/// So many samples in a row change the verdict.
const CONVINCING: u8 = 3;

#[derive(Debug, Default)]
pub(super) struct Distance {
    far: bool,
    /// The samples in a row that have contradicted it.
    doubts: u8,
}

impl Distance {
    #[inline(always)]
    pub(super) fn is_far(&self) -> bool {
        self.far
    }

    /// Times `fetch`, which answers whether the reader has written the line since the last fetch.
    pub(super) fn measure(&mut self, fetch: impl FnOnce() -> bool) {
        // The first reading only warms the clock up, and the last shows what a reading costs.
        let [_, before] = [Instant::now(), Instant::now()];
        let fresh = fetch();
        let [after, again] = [Instant::now(), Instant::now()];
        if fresh {
            self.note((after - before).saturating_sub(again - after));
        }
    }

    fn note(&mut self, sample: Duration) {
        self.doubts = if (sample >= FAR) == self.far { 0 } else { self.doubts + 1 };
        if self.doubts == CONVINCING {
            *self = Self { far: !self.far, doubts: 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stray_sample_changes_nothing() {
        let mut distance = Distance::default();
        let verdicts = [40, 900, 40, 130, 130, 130, 40, 130, 40, 40, 40].map(|nanos| {
            distance.note(Duration::from_nanos(nanos));
            u8::from(distance.is_far())
        });
        assert_eq!(verdicts, [0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 0]);
    }
}
