//! Sleeping until there is something to do.

use std::os::fd::BorrowedFd;

use super::progress::{TICK, TIDY};
use crate::os::clock::{self, Millis};
use crate::os::poller::Signal;
use crate::policy::tuning::DOZE;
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
        self.poller.signal().clone()
    }

    /// Prepares to sleep on [`Self::event_fd`]. False means that there is work, or that the signal was raised: progress
    /// and ask again. GPU copies count as work, for they end within moments.
    pub fn arm(&mut self) -> bool {
        (self.pace.sleeps, self.pace.poll_at) = (true, 0);
        !self.poller.signal().take() && self.fall_quiet()
    }

    /// Called after each turn, this lets an application sleep on the descriptor without arming again, as UCX's clients
    /// do: it is readable for as long as the worker is not armed, and a worker that has run out of work arms itself.
    pub fn stay_armed(&mut self, was_active: bool) {
        if was_active {
            (self.pace.armed, self.pace.idle_since) = (false, None);
        }
        if self.pace.armed {
            // The next turn must look at whatever ends the sleep.
            self.pace.poll_at = 0;
            return;
        }
        self.poller.signal().nudge();
        let mut has_idled = |now| now - *self.pace.idle_since.get_or_insert(now) >= DOZE;
        if !was_active && has_idled(clock::precise()) {
            self.fall_quiet();
        }
    }

    fn fall_quiet(&mut self) -> bool {
        (self.pace.poll_at, self.pace.idle_since) = (0, None);
        self.pace.armed = self.prepare_to_sleep() && !self.has_events();
        if self.pace.armed {
            self.poller.signal().drain();
        } else {
            self.poller.signal().nudge();
        }
        self.pace.armed
    }

    /// Has whatever gives the worker work make its descriptor readable. False if there is work already.
    pub(super) fn prepare_to_sleep(&mut self) -> bool {
        let now = clock::now();
        let mut arrived = false;
        let polled = self.work.hot.iter().filter(|_| !self.pace.skips_rings);
        for link in polled.filter_map(|&id| self.peers[id].link.shm()) {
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
        self.nics.arm();
        // Room may have been made just before it was asked for.
        self.pace.in_progress = true;
        self.fetch_unwanted();
        let moved = self.do_work();
        self.pace.in_progress = false;
        if arrived
            || moved
            || self.lanes.is_busy()
            || self.ordered.gates.is_expecting()
            || !self.work.streams.is_empty()
        {
            return false;
        }
        self.pace.recheck_at = self.pace.recheck_at.filter(|&time| time > now);
        self.poller.wake_after(self.next_duty());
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
        // No event tells of an acknowledgement.
        let undelivered = |&id| self.peers.get(id).is_some_and(|at| !at.undelivered.is_empty());
        let tidies_gpu =
            self.pace.sleeps && (self.lanes.needs_tidying() || self.exports.needs_tidying());
        let keepalive = self
            .context
            .config()
            .keepalive
            .filter(|_| self.peers.values().any(|peer| peer.unacknowledged));
        [
            self.pace.recheck_at.map(|_| RECHECK),
            self.ordered.gates.is_waiting().then_some(GPU_STREAM),
            self.deadlines.next().map(|time| {
                time.saturating_duration_since(clock::precise()).as_millis() as Millis + 1
            }),
            self.work.busy.iter().any(undelivered).then_some(TICK),
            self.nics.needs_time().then_some(TIDY),
            (dialling || unlinked || !self.work.closing.is_empty()).then_some(TICK),
            (!self.work.offering_streams.is_empty()).then_some(TIDY),
            (!self.work.muted.is_empty() || !self.work.unlinked.is_empty()).then_some(TICK),
            (tidies_gpu || !self.pending.is_empty()).then_some(TIDY),
            keepalive.map(|limit| TIDY.max(limit.as_millis() as Millis / 8)),
        ]
        .into_iter()
        .flatten()
        .min()
    }
}
