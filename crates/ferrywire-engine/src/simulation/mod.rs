//! Deterministic simulation: many workers on one thread, on the kernel of `os::simulated`.
//!
//! One seed chooses the faults, the settings, every operation and who runs when. Everything above the kernel is the real
//! engine. [`model`] states what must hold, and panics when it does not.

mod application;
mod memory;
mod model;
mod scale;
mod scenario;
mod scheduler;

use std::collections::BTreeMap;
use std::fmt;

pub use scale::{Costs, Pattern, scale};

/// What happened in one run, or in several.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Summary {
    operations: usize,
    /// Operations that ended with an error, faults by name, and messages by path.
    counts: BTreeMap<&'static str, u64>,
    /// Depends on the order and the outcome of all completions.
    digest: u64,
}

/// Runs the scenario of `seed`, and prints each step if it `traces`.
pub fn simulate(seed: u64, traces: bool) -> Summary {
    fastrand::seed(seed);
    scheduler::run(scenario::Scenario::draw(), traces)
}

impl Summary {
    /// Counts another run in.
    pub fn add(&mut self, other: &Self) {
        self.operations += other.operations;
        self.digest ^= other.digest;
        other.counts.iter().for_each(|(name, &more)| self.count(name, more));
    }

    fn count(&mut self, name: &'static str, more: u64) {
        *self.counts.entry(name).or_default() += more;
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} operations, digest {:016x}", self.operations, self.digest)?;
        self.counts.iter().try_for_each(|(name, count)| write!(f, "\n{count:>12} {name}"))
    }
}
