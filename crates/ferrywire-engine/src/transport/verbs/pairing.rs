//! Makes an RDMA link through a TCP connection whose other end has proved who it is.
//!
//! The sides swap their addresses, and then take each choice of route through the same three steps: make a queue pair,
//! connect it, and probe it. After each step a side says whether it still has one, and both go on only if both do. So
//! both reach the same verdict on the same note, after which the socket is free to carry frames if RDMA does not work.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::credits::Window;
use super::link::VerbsLink;
use super::liveness::Liveness;
use super::port_queues::{PortQueues, Site};
use super::rails::Rails;
use super::routes::{PROBE_LIMIT, choices};
use super::wiring::Wiring;
use crate::error::{Error, ErrorKind, Result};
use crate::os::clock::{self, Millis};
use crate::transport::tcp::Greeter;
use crate::verbs::{Port, QueuePair, Request, Route};
use crate::wire::greeting::Greeting;
use crate::wire::verbs::{Gid, Note};

/// Few enough that a new socket takes them all at once.
const MAX_GIDS: usize = 64;
/// A window of segments, and their credits.
const MAX_EARLY: usize = 1024;
const OUT_OF_STEP: Error = Error::protocol("the peer broke the order of RDMA pairing");
const THEIRS: Error = Error::new(ErrorKind::Unreachable, "RDMA failed on the peer's side");
const SILENT: Error =
    Error::new(ErrorKind::Unreachable, "the peer's RDMA port did not answer a probe");
const APART: Error = Error::new(
    ErrorKind::Unreachable,
    "the peer's RDMA ports are on another network, subnet or partition",
);

/// What the worker decides for a link.
pub(crate) struct Terms {
    /// Whose its queue pairs are listed as.
    pub(crate) owner: u64,
    /// True on exactly one side.
    pub(crate) leads: bool,
    /// How long they wait for an answer.
    pub(crate) patience: Duration,
    /// Present if the socket may be kept.
    pub(crate) lifeline: Option<Arc<()>>,
}

pub(crate) struct Pairing {
    greeter: Greeter,
    terms: Terms,
    stage: Stage,
    own: Vec<Gid>,
    theirs: Vec<Gid>,
    /// The first is being tried.
    routes: VecDeque<Route>,
    /// Whether one between unlike ports has failed.
    has_failed_across: bool,
    /// With its port's queues and the peer's window.
    queue: Option<(usize, QueuePair, Window)>,
    credits: u32,
    /// Segments, with their immediate data, from a peer that has heard the verdict first.
    early: Vec<(Vec<u8>, u32)>,
    /// Why the last route was dropped.
    cause: Error,
}

/// What is awaited.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Gids,
    Queue,
    Connected,
    Probe { deadline: Millis },
    Probed,
}

/// How pairing has ended.
pub(crate) enum Paired {
    Linked(Box<VerbsLink>, Vec<(Vec<u8>, u32)>),
    /// RDMA does not work between the two.
    Failed(Greeter, Error),
}

impl Pairing {
    pub(crate) fn new(greeter: Greeter, ports: &[Arc<Port>], terms: Terms) -> Result<Box<Self>> {
        let pairing = Box::new(Self {
            greeter,
            terms,
            stage: Stage::Gids,
            own: own_gids(ports),
            theirs: Vec::new(),
            routes: VecDeque::new(),
            has_failed_across: false,
            queue: None,
            credits: 0,
            early: Vec::new(),
            cause: APART,
        });
        for (&gid, count) in pairing.own.iter().zip(1..) {
            pairing.say(Note::Gid { gid, last: count == pairing.own.len() })?;
        }
        Ok(pairing)
    }

    /// Whether it needs calling as time passes, and not only when its socket is ready.
    pub(crate) fn is_probing(&self) -> bool {
        matches!(self.stage, Stage::Probe { .. })
    }

    /// True when there is a verdict for [`Self::finish`].
    pub(crate) fn advance(&mut self, site: &mut Site<'_>) -> Result<bool> {
        while !self.is_probing() {
            let note = match self.greeter.read()? {
                Some(Greeting::Pairing { note }) => note,
                Some(_) => return Err(OUT_OF_STEP),
                None => return Ok(false),
            };
            if self.on_note(site, note)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn on_note(&mut self, site: &mut Site<'_>, note: Note) -> Result<bool> {
        match (self.stage, note) {
            (Stage::Gids, Note::Gid { gid, last }) if self.theirs.len() < MAX_GIDS => {
                self.theirs.push(gid);
                if last {
                    self.routes = choices(&self.own, &self.theirs, self.terms.leads).into();
                    return self.try_route(site);
                }
            }
            (Stage::Queue, Note::Queue { number, window, keeps_socket }) => {
                self.terms.lifeline.take_if(|_| !keeps_socket);
                let (route, patience) = (self.routes[0], self.terms.patience);
                self.step(site, |queue| queue.connect(&route, number.ok_or(THEIRS)?, patience));
                (self.stage, self.credits) = (Stage::Connected, window);
                self.say(Note::Connected { is_ready: self.queue.is_some() })?;
            }
            (Stage::Connected, Note::Connected { is_ready }) => {
                self.step(site, |queue| {
                    if is_ready { queue.post(&[Request::PROBE], true) } else { Err(THEIRS) }
                });
                self.stage = Stage::Probe { deadline: clock::now() + PROBE_LIMIT };
            }
            (Stage::Probed, Note::Probed { is_answered }) => {
                self.step(site, |_| is_answered.then_some(()).ok_or(THEIRS));
                if self.queue.is_some() {
                    return Ok(true);
                }
                self.has_failed_across |=
                    self.routes.pop_front().is_some_and(|at| at.own.port != at.theirs.port);
                return self.try_route(site);
            }
            _ => return Err(OUT_OF_STEP),
        }
        Ok(false)
    }

    /// Makes the queue pair for the first route. True if none is left.
    fn try_route(&mut self, site: &mut Site<'_>) -> Result<bool> {
        let Some(route) = self.routes.front() else { return Ok(true) };
        self.queue = site
            .frame_queue(route.own.port, self.terms.owner)
            .inspect_err(|&error| self.cause = error)
            .ok();
        self.stage = Stage::Queue;
        let (number, window) =
            self.queue.as_ref().map(|(_, queue, window)| (queue.number, window.size())).unzip();
        let keeps_socket = self.terms.lifeline.is_some();
        self.say(Note::Queue { number, window: window.unwrap_or(0), keeps_socket }).and(Ok(false))
    }

    /// Keeps the queue pair if `act` succeeds.
    fn step(&mut self, site: &mut Site<'_>, act: impl FnOnce(&mut QueuePair) -> Result<()>) {
        if let Some(Err(error)) = self.queue.as_mut().map(|(_, queue, _)| act(queue)) {
            self.cause = error;
            self.release(site.port_queues, clock::now());
        }
    }

    /// A probe that fails needs no call: it runs out of time.
    pub(crate) fn on_probe_answered(&mut self, serial: u32, count: u32) {
        let named = self.queue.iter_mut().filter(|(_, queue, _)| queue.serial == serial);
        named.for_each(|(_, queue, _)| queue.ended = count);
    }

    /// Ends the probing if the answer is in or the time is up. The delay may have been this worker's, so time counts
    /// only when it is `idle`.
    pub(crate) fn judge_probe(&mut self, site: &mut Site<'_>, idle: bool) -> Result<()> {
        let Stage::Probe { deadline } = self.stage else { return Ok(()) };
        let awaits =
            self.queue.as_ref().is_some_and(|(_, queue, _)| !queue.has_ended(queue.posted));
        if awaits && !(idle && clock::now() >= deadline) {
            return Ok(());
        }
        self.step(site, |_| if awaits { Err(SILENT) } else { Ok(()) });
        self.stage = Stage::Probed;
        self.say(Note::Probed { is_answered: self.queue.is_some() })
    }

    pub(crate) fn on_early_segment(&mut self, bytes: &[u8], immediate: u32) -> Result<()> {
        if self.stage != Stage::Probed || self.early.len() == MAX_EARLY {
            return Err(OUT_OF_STEP);
        }
        self.early.push((bytes.to_vec(), immediate));
        Ok(())
    }

    pub(crate) fn finish(self) -> Paired {
        let Some(queue) = self.queue else { return Paired::Failed(self.greeter, self.cause) };
        let Terms { owner, leads, patience, lifeline } = self.terms;
        let wiring =
            Wiring::new((self.own, self.theirs), leads, self.routes[0], self.has_failed_across);
        let liveness = Liveness::new(lifeline.map(|share| (self.greeter.socket, share)));
        let link =
            VerbsLink::new(queue, self.credits, liveness, Rails::new(wiring, owner, patience));
        Paired::Linked(Box::new(link), self.early)
    }

    /// Gives up the queue pair.
    pub(crate) fn release(&mut self, port_queues: &mut [PortQueues], now: Millis) {
        if let Some((queues, queue, window)) = self.queue.take() {
            port_queues[queues].retire((queue, window), Vec::new(), false, now);
        }
    }

    fn say(&self, note: Note) -> Result<()> {
        self.greeter.write(&Greeting::Pairing { note })?.then_some(()).ok_or(OUT_OF_STEP)
    }
}

/// Each port gets an equal share of the list. A table begins with the link-local addresses, which are the least use.
/// Ports that are down are left out, unless all are.
fn own_gids(ports: &[Arc<Port>]) -> Vec<Gid> {
    let (share, any_is_up) = (MAX_GIDS / ports.len().max(1), ports.iter().any(|port| port.is_up()));
    let usable = ports.iter().filter(|port| port.is_up() || !any_is_up);
    usable.flat_map(|port| port.gids.iter().rev().take(share)).copied().collect()
}
