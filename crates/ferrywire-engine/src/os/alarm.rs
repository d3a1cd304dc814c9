//! What the service thread sleeps on: a wake-up call, and descriptors that belong to others.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::time::{ClockId, clock_gettime};

use super::fork::Descriptor;
use super::linux::clock;
use super::linux::poller::{OWN, wait};
use crate::error::{Error, Result};

pub(crate) struct Alarm {
    epoll: Descriptor,
    event: Descriptor,
}

impl Alarm {
    pub(crate) fn new() -> Result<Self> {
        let failed = |errno| Error::os("creating the service thread's descriptors", errno);
        let epoll = Descriptor::open(|| epoll::create(epoll::CreateFlags::CLOEXEC));
        let event = Descriptor::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK));
        let alarm = Self { epoll: epoll.map_err(failed)?, event: event.map_err(failed)? };
        alarm.watch(alarm.event.as_fd(), OWN).map(|()| alarm)
    }

    /// Ends the current sleep, or else the next.
    pub(crate) fn ring(&self) {
        // Each write is an edge, so the counter is never read. It cannot fill in a process's lifetime.
        let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
    }

    /// Reports `label` once for each thing that happens on `descriptor`. Reading it is left to its owner.
    pub(crate) fn watch(&self, descriptor: BorrowedFd<'_>, label: u64) -> Result<()> {
        let flags = EventFlags::IN | EventFlags::ET;
        epoll::add(&self.epoll, descriptor, EventData::new_u64(label), flags)
            .map_err(|errno| Error::os("watching a worker", errno))
    }

    pub(crate) fn forget(&self, descriptor: BorrowedFd<'_>) {
        // It fails only if there is no such watch.
        let _ = epoll::delete(&self.epoll, descriptor);
    }

    /// Sleeps, and gives `each` the labels that ended the sleep.
    pub(crate) fn sleep(&self, timeout: Option<Duration>, mut each: impl FnMut(u64)) {
        // The epoll call itself counts whole milliseconds.
        let timeout = timeout.and_then(|time| Timespec::try_from(time).ok());
        if poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], timeout.as_ref()) == Ok(0) {
            return;
        }
        wait(&self.epoll, 0, |label| {
            if label != OWN {
                each(label);
            }
        });
    }
}

/// The first [`clock::beat`] of `period` that is at least half a period away.
pub(crate) fn beat(period: Duration) -> Instant {
    let (time, period) = (clock_gettime(ClockId::Monotonic), period.as_nanos() as u64);
    let now = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
    Instant::now() + Duration::from_nanos(clock::beat(now + period / 2, period) - now)
}
