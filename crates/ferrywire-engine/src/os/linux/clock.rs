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
