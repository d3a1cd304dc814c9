//! The times at which operations are taken back.
//!
//! An operation that ends in time leaves its entry behind, which is harmless. Those are swept out whenever the number of
//! entries has doubled.

use std::collections::BTreeMap;
use std::time::Instant;

use super::event::{Op, Token};

const FIRST_SWEEP: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    pub(crate) time: Instant,
    pub(crate) op: Op,
    pub(crate) token: Token,
    /// Whether the deadline itself has passed, and this is the end of the wait for the peer's answer.
    pub(crate) overdue: bool,
}

#[derive(Default)]
pub(crate) struct Deadlines {
    /// Equal times are told apart by a serial number.
    entries: BTreeMap<(Instant, u64), Deadline>,
    serial: u64,
    after_last_sweep: usize,
}

impl Deadlines {
    pub(crate) fn add(&mut self, deadline: Deadline) {
        self.serial += 1;
        self.entries.insert((deadline.time, self.serial), deadline);
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.entries.first_key_value().map(|(_, deadline)| deadline.time)
    }

    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<Deadline> {
        Some(self.entries.first_entry().filter(|first| first.get().time <= now)?.remove())
    }

    pub(crate) fn needs_sweep(&self) -> bool {
        self.entries.len() >= FIRST_SWEEP.max(2 * self.after_last_sweep)
    }

    pub(crate) fn retain(&mut self, is_pending: impl Fn(Op) -> bool) {
        self.entries.retain(|_, deadline| is_pending(deadline.op));
        self.after_last_sweep = self.entries.len();
    }
}
