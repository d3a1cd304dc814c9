//! Which flow takes the next stripe: the one with the least on its way, unless it is so slow that it would hold up the rest.

use crate::os::host::Effort;
use crate::policy::tuning::{FLOW_RETRIAL, FLOW_TRIAL, LONGEST_STRIPE, SLOW_FLOW};

#[derive(Default)]
pub(super) struct Balance {
    /// One for each flow.
    pub(super) loads: Vec<Load>,
    last: usize,
    since_trial: usize,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub(super) is_usable: bool,
    /// The bytes that it was given, and that the other host has yet to acknowledge.
    pub(super) backlog: usize,
    /// The socket's totals when they were last noted.
    totals: Effort,
    /// What it has done since its trial began.
    trial: Effort,
}

impl Load {
    /// What the socket has done since the last call is left out of the trial unless it `counts`.
    pub(super) fn note(&mut self, totals: Effort, counts: bool) {
        let before = std::mem::replace(&mut self.totals, totals);
        if counts {
            self.trial.bytes += totals.bytes.saturating_sub(before.bytes);
            self.trial.time += totals.time.saturating_sub(before.time);
        }
    }

    /// Too low until the trial is over.
    fn rate(&self) -> f64 {
        self.trial.bytes as f64 / self.trial.time.max(FLOW_TRIAL).as_secs_f64()
    }
}

impl Balance {
    /// The index of the flow that is to carry `len` bytes.
    pub(super) fn choose(&mut self, len: usize) -> usize {
        self.since_trial += len;
        if self.since_trial > FLOW_RETRIAL {
            self.since_trial = 0;
            self.loads.iter_mut().for_each(|load| load.trial = Effort::default());
        }
        let usable = self.loads.iter().filter(|load| load.is_usable);
        let enough = usable.map(Load::rate).fold(0.0, f64::max) / SLOW_FLOW;
        let helps =
            |load: &Load| load.is_usable && (load.trial.time < FLOW_TRIAL || load.rate() >= enough);
        // Those that differ by less than a stripe take turns.
        self.last = (1..=self.loads.len())
            .map(|step| (self.last + step) % self.loads.len())
            .filter(|&at| helps(&self.loads[at]))
            .min_by_key(|&at| self.loads[at].backlog / LONGEST_STRIPE)
            .unwrap_or(0);
        self.loads[self.last].backlog += len;
        self.last
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// How many of `count` stripes each flow gets, if the flows always have these backlogs, and take so many
    /// milliseconds over a stripe.
    fn shares<const N: usize>(flows: [(usize, Option<u64>); N], count: usize) -> [usize; N] {
        let mut balance = Balance { loads: vec![Load::default(); N], ..Balance::default() };
        let mut shares = [0; N];
        for _ in 0..count {
            for ((load, (backlog, time)), share) in balance.loads.iter_mut().zip(flows).zip(shares)
            {
                (load.backlog, load.is_usable) = (backlog, time.is_some());
                let time = Duration::from_millis(time.unwrap_or(0) * share as u64);
                load.note(Effort { bytes: (share * LONGEST_STRIPE) as u64, time }, true);
            }
            shares[balance.choose(LONGEST_STRIPE)] += 1;
        }
        shares
    }

    #[test]
    fn flows_that_keep_up_take_turns() {
        assert_eq!(shares([(8, Some(10)), (0, Some(30)), (0, Some(20))], 300), [100; 3]);
        assert_eq!(shares([(0, Some(0)), (0, Some(0))], 300), [150; 2]);
    }

    #[test]
    fn a_flow_that_is_behind_or_closed_gets_nothing() {
        assert_eq!(shares([(LONGEST_STRIPE, Some(1)), (0, Some(1)), (0, None)], 300), [0, 300, 0]);
    }

    #[test]
    fn a_slow_flow_gets_only_its_trials() {
        let flows = [(0, Some(1)), (0, Some(100))];
        assert_eq!(shares(flows, 300)[1], 11);
        assert!((20..25).contains(&shares(flows, FLOW_RETRIAL / LONGEST_STRIPE + 300)[1]));
    }
}
