//! Whether GPU messages between two workers go one way or both, which decides who makes the copies.

use crate::os::clock::Millis;

/// Traffic counts as going both ways for at most this long after our last offer.
const BOTH_WAYS: Millis = 20;

#[derive(Debug, Default)]
pub(crate) struct GpuTraffic {
    /// When we last offered the peer a GPU buffer.
    offered_at: Millis,
    /// The peer's messages since then.
    run: u32,
    /// How many of them have lately come between two of ours, at most.
    usual_run: u32,
}

impl GpuTraffic {
    pub(crate) fn offered(&mut self, now: Millis) {
        let run = std::mem::take(&mut self.run);
        if now > self.offered_at + BOTH_WAYS {
            self.usual_run = 0;
        } else if run != 0 {
            self.usual_run = run.max(self.usual_run - self.usual_run.div_ceil(4));
        }
        self.offered_at = now;
    }

    pub(crate) fn received(&mut self) {
        self.run = self.run.saturating_add(1);
    }

    /// Whether only the peer sends. An exchange has ended when its answer is overdue, in time or in messages.
    pub(crate) fn is_one_way(&self, now: Millis) -> bool {
        now > self.offered_at + BOTH_WAYS || self.run / 2 > self.usual_run
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One offer of ours and `run` of the peer's. Answers how many of those counted as one-way.
    fn exchange(traffic: &mut GpuTraffic, now: Millis, run: usize) -> usize {
        traffic.offered(now);
        (0..run).filter(|_| (traffic.received(), traffic.is_one_way(now)).1).count()
    }

    #[test]
    fn a_stream_after_a_ping_pong_is_one_way_at_once() {
        let mut traffic = GpuTraffic::default();
        assert_eq!([1, 1, 1, 10].map(|run| exchange(&mut traffic, 100, run)), [0, 0, 0, 7]);
    }

    #[test]
    fn windows_of_uneven_length_go_both_ways() {
        let mut traffic = GpuTraffic::default();
        exchange(&mut traffic, 100, 64);
        assert_eq!([64, 40, 88, 0, 64].map(|run| exchange(&mut traffic, 100, run)), [0; 5]);
        assert!(traffic.is_one_way(100 + BOTH_WAYS + 1));
    }
}
