//! A clock that is cheap enough to read on every idle turn.

use std::time::Instant;

use rustix::time::{ClockId, clock_gettime};

/// Milliseconds on the monotonic clock.
pub(crate) type Millis = u64;

/// The time at the kernel's last tick, so at most 10 ms old.
#[inline(always)]
pub(crate) fn now() -> Millis {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}

/// The time to the nanosecond, which takes several times as long to read.
pub(crate) fn precise() -> Instant {
    Instant::now()
}

/// The next multiple of `period`, on which all the processes of a machine agree. Ranks that wait for each other then lose
/// the time of a chore once, and not once for each rank.
pub(crate) fn beat(now: u64, period: u64) -> u64 {
    (now + 1).next_multiple_of(period)
}
