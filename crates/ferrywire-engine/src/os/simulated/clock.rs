//! A clock that stands still until it is moved.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub(crate) use crate::os::linux::clock::{Millis, beat};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(crate) fn now() -> Millis {
    super::with(|kernel| kernel.now.as_millis() as Millis)
}

pub(crate) fn precise() -> Instant {
    *EPOCH + super::with(|kernel| kernel.now)
}

pub(crate) fn advance(by: Duration) {
    super::with(|kernel| kernel.now += by);
}
