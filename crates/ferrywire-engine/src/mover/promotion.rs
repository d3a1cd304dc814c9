//! Promotes host memory that is copied again and again to huge pages.
//!
//! Cross-memory attach looks up and pins a buffer's pages one by one, in every call.

use std::time::{Duration, Instant};

use hashbrown::HashMap;

use crate::os::huge_pages::{self, HUGE_PAGE};
use crate::policy::tuning::{COPIED_FOR_A_MICROSECOND, PROMOTING, WORTH_A_HUGE_PAGE};
use crate::span::Span;

/// Beyond so many ranges, the counts begin again.
const MOST_COUNTED: usize = 8192;

#[derive(Default)]
pub(super) struct Promotion {
    /// By the address of a huge page.
    ranges: HashMap<usize, Traffic>,
    /// The bytes copied in all.
    copied: u64,
    /// The time spent promoting. The kernel may have to compact memory or wait for other cores, so it cannot be known ahead.
    spent: Duration,
}

#[derive(Default)]
struct Traffic {
    copied: usize,
    /// What that was at the last try. The next comes when it has doubled, even after a success, since the memory may have been replaced.
    tried_at: usize,
}

impl Promotion {
    /// Counts a payload that is about to be copied, and promotes at most one range.
    pub(super) fn note(&mut self, payload: Span) {
        let Some(start) = self.count(payload.address(), payload.len()) else { return };
        let began = Instant::now();
        if let Err(error) = huge_pages::collapse(start) {
            log::debug!("the memory at {start:#x} gets no huge page: {error}");
        }
        self.spent += began.elapsed();
    }

    /// Answers with a range to try.
    fn count(&mut self, address: usize, len: usize) -> Option<usize> {
        if self.ranges.len() > MOST_COUNTED {
            self.ranges.clear();
        }
        let (end, mut chosen) = (address + len, None);
        for start in (address / HUGE_PAGE * HUGE_PAGE..end).step_by(HUGE_PAGE).take(MOST_COUNTED) {
            let Traffic { copied, tried_at } = self.ranges.entry(start).or_default();
            let share = end.min(start + HUGE_PAGE) - address.max(start);
            *copied += share;
            self.copied += share as u64;
            let is_due = *copied >= WORTH_A_HUGE_PAGE.max(2 * *tried_at);
            let earned = || Duration::from_micros(self.copied / COPIED_FOR_A_MICROSECOND);
            if is_due && chosen.is_none() && self.spent < PROMOTING + earned() {
                (*tried_at, chosen) = (*copied, Some(start));
            }
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSES: usize = WORTH_A_HUGE_PAGE / HUGE_PAGE;

    /// The passes over a buffer in which a range is tried, and which.
    fn tries(
        promotion: &mut Promotion,
        buffer: (usize, usize),
        passes: usize,
    ) -> Vec<(usize, usize)> {
        let pass = |pass| Some((pass, promotion.count(buffer.0, buffer.1)? / HUGE_PAGE));
        (1..=passes).filter_map(pass).collect()
    }

    #[test]
    fn a_range_is_tried_whenever_its_traffic_has_doubled() {
        let quarter = (7 * HUGE_PAGE + 100, HUGE_PAGE / 4);
        let seen = tries(&mut Promotion::default(), quarter, 20 * PASSES);
        assert_eq!(seen, [4, 8, 16].map(|times| (times * PASSES, 7)));
    }

    #[test]
    fn a_message_promotes_one_range_and_half_used_ones_come_later() {
        let buffer = (HUGE_PAGE / 2, 5 * HUGE_PAGE / 2);
        let seen = tries(&mut Promotion::default(), buffer, 2 * PASSES);
        assert_eq!(seen, [(PASSES, 1), (PASSES + 1, 2), (2 * PASSES, 0)]);
    }

    #[test]
    fn slow_tries_take_a_small_share_of_the_time() {
        const TRY: Duration = Duration::from_millis(2);
        const LEN: usize = 64 << 20;
        let mut promotion = Promotion::default();
        for message in 0..200 {
            if promotion.count(message % 4 * LEN, LEN).is_some() {
                promotion.spent += TRY;
            }
        }
        let copying = Duration::from_secs_f64(200.0 * LEN as f64 / 8e9);
        let share = (promotion.spent - PROMOTING).div_duration_f64(copying);
        assert!((0.02..0.04).contains(&share), "{share}");
    }

    #[test]
    fn the_counts_take_bounded_memory() {
        let mut promotion = Promotion::default();
        for buffer in 0..5 {
            assert_eq!(promotion.count(buffer << 50, isize::MAX as usize), None);
            assert!(promotion.ranges.len() <= 2 * MOST_COUNTED);
        }
    }
}
