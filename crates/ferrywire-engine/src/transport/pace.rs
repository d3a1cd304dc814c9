//! Who takes the worker's turns, and when the slower duties are due.

use std::time::Instant;

use crate::kinds::Path;
use crate::os::clock::{self, Millis};
use crate::policy::tuning::{BYTES_PER_TURN, LONGEST_CHUNK};

#[derive(Default)]
pub(crate) struct Pace {
    /// Whether a turn is running, which will itself write and submit what is queued.
    pub(crate) in_progress: bool,
    /// The time when last read.
    pub(crate) now: Millis,
    pub(crate) turn: u64,
    /// The turn in which the poller is asked at the latest.
    pub(crate) poll_at: u64,
    pub(crate) next_tick: Millis,
    pub(crate) cooled_in: u64,
    /// The last turn that took a message from the same ring as the one before it.
    pub(crate) run_in_turn: u64,
    /// Whether a turn has left a message in its ring, where no probe finds it.
    pub(crate) has_left_early: bool,
    /// Whether this worker has ever been armed, so that its rings' producers must fence.
    pub(crate) sleeps: bool,
    /// Whether the service thread is taking the turns, and whether it leaves the rings to the application.
    pub(crate) unattended: bool,
    pub(crate) skips_rings: bool,
    /// When rings that were left without a fence can be trusted to ring their doorbells.
    pub(super) recheck_at: Option<Millis>,
    epoch: Option<Instant>,
}

impl Pace {
    pub(super) fn new() -> Self {
        Self { now: clock::now(), ..Self::default() }
    }

    /// Has the next turn ask the poller, and tick.
    pub(crate) fn hasten(&mut self) {
        (self.poll_at, self.next_tick) = (0, 0);
    }

    /// The microseconds since this was first asked.
    pub(crate) fn micros(&mut self) -> u64 {
        let now = clock::precise();
        (now - *self.epoch.get_or_insert(now)).as_micros() as u64
    }

    /// The most that one transfer copies by `path` in a turn.
    pub(crate) fn most_copied(&self, path: Path) -> usize {
        match path {
            Path::Cma if self.unattended => LONGEST_CHUNK,
            Path::Cma => BYTES_PER_TURN,
            _ => usize::MAX,
        }
    }

    /// Whether the rings must be able to end a sleep.
    pub(super) fn needs_doorbells(&self) -> bool {
        self.sleeps || (self.unattended && !self.skips_rings)
    }
}
