//! What a worker keeps for its RDMA links, beyond the links themselves.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::link::VerbsLink;
use super::port_queues::{PortQueues, Site};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::PeerId;
use crate::os::clock::Millis;
use crate::os::poller::{Poller, Watched};
use crate::policy::tuning::{MOST_WATCHED, TICK, TIDY};
use crate::span::Span;
use crate::verbs::{Completion, Events, Port};

const FAILED: Error = Error::new(ErrorKind::Io, "the RDMA card has failed");

#[derive(Default)]
pub(crate) struct Nics {
    pub(crate) queues: Vec<PortQueues>,
    /// Peers that are being paired.
    pub(crate) pairing: Vec<PeerId>,
    /// Completions that have yet to be acted on, each with its place in `queues`.
    pub(crate) completions: VecDeque<(usize, Completion)>,
    /// Segments that came before their links were up, with their immediate data.
    pub(crate) early: VecDeque<(PeerId, Vec<u8>, u32)>,
    pub(crate) reading: Option<Segment>,
    /// Peers whose rails may have notices or finished jobs.
    pub(crate) stirred: Vec<PeerId>,
    /// Each link that keeps its socket holds this.
    lifelines: Arc<()>,
    /// Of every NIC, from the first link on.
    events: Vec<Watched<Events>>,
    /// By port, its count of alarms and whether it was up when the links were last checked.
    seen: Vec<(u32, bool)>,
    /// When they are next checked, and how soon a sleeper must see to that.
    pub(crate) check_at: Millis,
    check_within: Option<Millis>,
}

/// A segment whose frames are being handed out.
pub(crate) struct Segment {
    pub(crate) peer: PeerId,
    pub(crate) rest: Span,
    /// The place in `queues` and the buffer to give back there, or else the bytes themselves.
    pub(crate) home: std::result::Result<(usize, u32), Vec<u8>>,
}

impl Nics {
    /// Has the poller report `label` while a NIC has events.
    pub(crate) fn watch(&mut self, ports: &[Arc<Port>], poller: &Poller, label: u64) -> Result<()> {
        if self.events.is_empty() {
            let is_first = |port: &&Arc<Port>| {
                !ports[..port.index.into()].iter().any(|at| at.shares_nic(port))
            };
            let watch = |port: &Arc<Port>| poller.watch(Events::of(port)?, label);
            self.events = ports.iter().filter(is_first).map(watch).collect::<Result<_>>()?;
            self.seen = ports.iter().map(|port| (port.alarms(), port.is_up())).collect();
            self.read_events();
        }
        Ok(())
    }

    pub(crate) fn read_events(&mut self) {
        self.events.iter().for_each(|events| events.read());
        self.check_soon();
    }

    /// Has the links checked in the next turn.
    pub(crate) fn check_soon(&mut self) {
        (self.check_at, self.check_within) = (0, Some(TICK));
    }

    /// Leave for one more link to keep its socket. Without a keepalive time nothing else would tell of a death.
    pub(crate) fn lifeline(&self, keepalive: Option<Duration>) -> Option<Arc<()>> {
        (Arc::strong_count(&self.lifelines) <= MOST_WATCHED || keepalive.is_none())
            .then(|| self.lifelines.clone())
    }

    /// Gives the NIC a link's frames, reads and writes. Also answers whether it needs another turn for the latter or for
    /// credits.
    pub(crate) fn transmit(
        &mut self,
        (id, link): (PeerId, &mut VerbsLink),
        ports: &[Arc<Port>],
        poller: &Poller,
    ) -> (Result<()>, bool) {
        let result = link.post(&mut self.queues);
        if link.rails.is_waiting() {
            link.rails.issue(&mut Site { port_queues: &mut self.queues, ports, poller });
            self.stirred.extend(link.rails.has_news().then_some(id));
        }
        (result, link.rails.is_waiting() || link.owes_credits())
    }

    /// Acts on the NICs' events and on the time that has passed, and answers the links that have failed. `idle` says that the
    /// completion queues have been found empty since `now`.
    pub(crate) fn check<'a>(
        &mut self,
        links: impl Iterator<Item = (PeerId, &'a mut VerbsLink)>,
        (ports, keepalive): (&[Arc<Port>], Option<Duration>),
        (now, idle): (Millis, bool),
    ) -> Vec<(PeerId, Error)> {
        let mut changes = Vec::new();
        for (port, seen) in ports.iter().zip(&mut self.seen) {
            let (alarms, was_up) = std::mem::replace(seen, (port.alarms(), port.is_up()));
            changes.extend((*seen != (alarms, was_up)).then_some((port, seen.1)));
        }
        // A quarter, and then the NIC takes up to half.
        let (interval, polled) =
            (keepalive.map(|limit| limit.as_millis() as Millis / 4), idle.then_some(now));
        let (mut failed, mut within) = (Vec::new(), None);
        for (id, link) in links {
            for &(port, is_up) in &changes {
                link.rails.on_port_change(&mut self.queues, port.index, is_up);
            }
            link.rails.judge_probes(&mut self.queues, polled);
            self.stirred.extend(link.rails.has_news().then_some(id));
            let port = &self.queues[link.queues].port;
            let is_alarmed = changes.iter().any(|(changed, _)| changed.index == port.index);
            let result = if port.has_failed() {
                Err(FAILED)
            } else {
                link.check_peer(interval, polled, is_alarmed)
            };
            failed.extend(result.err().map(|error| (id, error)));
            let needed =
                if link.is_in_doubt() { Some(TICK) } else { interval.map(|it| TIDY.max(it / 2)) };
            within = within.into_iter().chain(needed).min();
        }
        (self.check_at, self.check_within) = (now + within.unwrap_or(TIDY).min(TIDY), within);
        failed
    }

    /// Has the next completion on any port end a sleep.
    pub(crate) fn arm(&self) {
        self.queues.iter().flat_map(|queues| &queues.completions).for_each(|queue| queue.arm());
    }

    /// How long the worker may sleep before time alone gives it something to do.
    pub(crate) fn next_duty(&self) -> Option<Millis> {
        let waits = !self.pairing.is_empty() || self.queues.iter().any(PortQueues::has_resting);
        let check = self.check_within.filter(|_| !self.queues.is_empty());
        waits.then_some(TIDY).into_iter().chain(check).min()
    }
}
