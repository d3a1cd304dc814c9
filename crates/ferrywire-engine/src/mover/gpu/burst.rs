//! Tells the offers of a burst, such as a halo's faces, from those that come alone.

use crate::policy::tuning::BURST_GAP;

#[derive(Default)]
pub(super) struct Bursts {
    /// The turn and the microsecond of the last offer.
    last: Option<(u64, u64)>,
    /// Whether that followed another.
    has_followed: bool,
}

impl Bursts {
    /// Notes an offer, and answers whether it is part of a burst. The first is taken for that if the offers before it were.
    pub(super) fn note(&mut self, turn: u64, micros: u64) -> bool {
        let last = self.last.replace((turn, micros));
        let follows = last.is_some_and(|last| last.0 == turn && micros <= last.1 + BURST_GAP);
        std::mem::replace(&mut self.has_followed, follows) || follows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_expected_after_a_burst() {
        let mut bursts = Bursts::default();
        let mut offers = |turn, times: &[u64]| -> Vec<bool> {
            times.iter().map(|&micros| bursts.note(turn, micros)).collect()
        };
        assert_eq!(offers(1, &[0, 1, 2]), [false, true, true]);
        assert_eq!(offers(2, &[3, 4, 5]), [true, true, true]);
        // A turn ends a burst, and so does a gap. One offer is then mistaken.
        assert_eq!(offers(3, &[6]), [true]);
        assert_eq!(offers(4, &[7, 8 + BURST_GAP]), [false, false]);
    }
}
