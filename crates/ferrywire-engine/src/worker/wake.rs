//! Sleeping until there is something to do.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use super::engine::Engine;
use crate::os::clock::{self, Millis};
use crate::os::poller::Signal;
use crate::policy::tuning::{DOZE, SILENCE, TICK, TIDY};
use crate::proto::Protocols;

/// How often a sleeper looks whether an application's GPU stream has reached an operation, or a channel's start.
const GPU_STREAM: Millis = 1;

impl Engine {
    /// Becomes readable when there is work, once [`Self::arm`] has answered true. It can be put in an epoll set.
    pub fn event_fd(&self) -> BorrowedFd<'_> {
        self.proto.io.links.poller.descriptor()
    }

    /// A handle that wakes this worker from any thread.
    pub fn signal(&self) -> Signal {
        self.proto.io.links.poller.signal().clone()
    }

    /// Prepares to sleep on [`Self::event_fd`]. False means that there is work, or that the signal was raised: progress
    /// and ask again. GPU copies count as work, for they end within moments.
    pub fn arm(&mut self) -> bool {
        (self.proto.io.links.pace.sleeps, self.proto.io.links.pace.poll_at) = (true, 0);
        !self.proto.io.links.poller.signal().take() && self.fall_quiet()
    }

    /// Called after each turn, this lets an application sleep on the descriptor without arming again, as UCX's clients
    /// do: it is readable for as long as the worker is not armed, and a worker that has run out of work arms itself.
    pub fn stay_armed(&mut self, was_active: bool) {
        if was_active {
            (self.armed, self.idle_since) = (false, None);
        }
        if self.armed {
            // The next turn must look at whatever ends the sleep.
            self.proto.io.links.pace.poll_at = 0;
            return;
        }
        self.proto.io.links.poller.signal().nudge();
        let mut has_idled = |now| now - *self.idle_since.get_or_insert(now) >= DOZE;
        if !was_active && has_idled(clock::precise()) {
            self.fall_quiet();
        }
    }

    fn fall_quiet(&mut self) -> bool {
        (self.proto.io.links.pace.poll_at, self.idle_since) = (0, None);
        self.armed = self.prepare_to_sleep() && !self.has_events();
        if self.armed {
            self.proto.io.links.poller.signal().drain();
        } else {
            self.proto.io.links.poller.signal().nudge();
        }
        self.armed
    }

    /// Has whatever gives the worker work make its descriptor readable. False if there is work already.
    pub(super) fn prepare_to_sleep(&mut self) -> bool {
        let Protocols { io, streams, receiver, .. } = &mut self.proto;
        let is_quiet = io.links.arm();
        // Room may have been made just before it was asked for.
        io.links.pace.in_progress = true;
        streams.fetch_unwanted(io, receiver);
        let moved = self.proto.route() | self.do_work();
        self.proto.io.links.pace.in_progress = false;
        let calls_soon =
            self.proto.io.movers.calls.next().is_some_and(|left| left <= SILENCE.start);
        if moved || !is_quiet || self.awaits_gpu() || calls_soon {
            return false;
        }
        let duty = self.next_duty();
        self.proto.io.links.poller.wake_after(duty);
        true
    }

    /// No event tells of a GPU's progress.
    pub(super) fn awaits_gpu(&self) -> bool {
        self.is_copying()
            || self.proto.io.movers.gpu.gates.is_expecting()
            || self.proto.channels.is_lively()
    }

    /// How long the worker may sleep before time alone gives it something to do.
    fn next_duty(&mut self) -> Option<Millis> {
        let Protocols { io, endpoints, streams, channels, .. } = &mut self.proto;
        let left = |time: Instant| time.saturating_duration_since(clock::precise()).as_millis();
        // No event tells of an acknowledgement.
        let undelivered = io.links.busy.iter().any(|&id| io.awaits_delivery(id));
        let duties = [
            io.links.next_duty(),
            io.wireup.next_duty(&io.links),
            (io.movers.gpu.gates.is_waiting() || !channels.polled.is_empty()).then_some(GPU_STREAM),
            channels.needs_tidying().then_some(TIDY),
            io.movers.calls.next().map(|left| left.as_millis() as Millis + 1),
            self.deadlines.next().map(|time| left(time) as Millis + 1),
            (undelivered || !endpoints.closing.is_empty()).then_some(TICK),
            (io.movers.needs_tidying(&io.links) || !streams.offering.is_empty()).then_some(TIDY),
        ];
        duties.into_iter().flatten().min()
    }
}
