//! Sleeping until there is something to do.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use super::progress::{TICK, TIDY};
use crate::os::clock::{self, Millis};
use crate::os::poller::Signal;
use crate::state::Engine;
use crate::transport::Link;

/// How long after a ring's producer was last allowed to skip its fence the ring is looked at again.
const RECHECK: Millis = 10;
/// How often a sleeper looks whether an application's GPU stream has reached an operation.
const GPU_STREAM: Millis = 1;

impl Engine {
    /// Becomes readable when there is work, once [`Self::arm`] has answered true. It can be put in an epoll set.
    pub fn event_fd(&self) -> BorrowedFd<'_> {
        self.poller.descriptor()
    }

    /// A handle that wakes this worker from any thread.
    pub fn signal(&self) -> Signal {
        self.poller.signal()
    }

    /// Prepares to sleep on [`Self::event_fd`]. False means that there is work, or that the signal was raised: progress
    /// and ask again. GPU copies count as work, for they end within moments.
    pub fn arm(&mut self) -> bool {
        // The next turn must look at whatever ends the sleep.
        self.pace.poll_at = 0;
        self.pace.sleeps = true;
        if self.poller.take_signal() {
            return false;
        }
        let now = clock::now();
        let mut arrived = false;
        for link in self.work.hot.iter().filter_map(|&id| self.peers[id].link.shm()) {
            if !link.look_away() {
                self.pace.recheck_at = Some(now + RECHECK);
            }
            arrived |= link.is_ready();
        }
        for &id in self.work.hot.iter().filter(|_| self.pace.hot_sockets != 0) {
            if let Link::Tcp(link) = &mut self.peers[id].link {
                arrived |= !link.watch(true);
            }
        }
        for &id in &self.work.busy {
            self.peers.get_mut(id).into_iter().for_each(|peer| peer.link.ask_for_room());
        }
        self.cards.arm();
        // Room may have been made just before it was asked for.
        self.pace.in_progress = true;
        self.fetch_unwanted();
        let moved = self.do_work();
        self.pace.in_progress = false;
        if arrived
            || moved
            || self.lanes.is_busy()
            || self.ordered.gates.is_expecting()
            || self.has_events()
            || !self.work.streams.is_empty()
        {
            return false;
        }
        self.pace.recheck_at = self.pace.recheck_at.filter(|&time| time > now);
        self.poller.wake_after(self.next_duty());
        self.pace.armed = true;
        true
    }

    /// How long the worker may sleep before time alone gives it something to do.
    fn next_duty(&self) -> Option<Millis> {
        let peer = |id| self.peers.get(id).map(|peer| &peer.link);
        let dialling = self
            .work
            .dialling
            .iter()
            .any(|&id| matches!(peer(id), Some(Link::Dialling(dial)) if dial.needs_time()));
        let unlinked = self.work.busy.iter().any(|&id| {
            peer(id).is_some_and(|link| !link.can_write() && !matches!(link, Link::Dialling(_)))
        });
        let keepalive = self
            .context
            .config()
            .keepalive
            .filter(|_| self.peers.values().any(|peer| peer.unacknowledged));
        [
            self.pace.recheck_at.map(|_| RECHECK),
            self.ordered.gates.is_waiting().then_some(GPU_STREAM),
            self.deadlines.next().map(|time| {
                time.saturating_duration_since(Instant::now()).as_millis() as Millis + 1
            }),
            self.cards.needs_time().then_some(TIDY),
            (dialling || unlinked || !self.work.closing.is_empty()).then_some(TICK),
            (!self.work.muted.is_empty() || !self.work.unlinked.is_empty()).then_some(TICK),
            (self.lanes.has_imports() || !self.bounce.is_empty() || !self.visitors.is_empty())
                .then_some(TIDY),
            keepalive.map(|limit| TIDY.max(limit.as_millis() as Millis / 8)),
        ]
        .into_iter()
        .flatten()
        .min()
    }
}
