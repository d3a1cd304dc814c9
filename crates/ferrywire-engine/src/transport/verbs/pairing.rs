//! Makes an RDMA link through a TCP connection whose other end has proved who it is.
//!
//! The sides swap their addresses, and then take each choice of routes through the same three steps: make queue pairs,
//! connect them, and probe them. After each step a side says which rails it still has, and both drop the others. So
//! both reach the same verdict on the same note, after which the socket is free to carry frames if RDMA does not work.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::link::VerbsLink;
use super::port_queues::PortQueues;
use super::rails::{Rail, Rails};
use super::routes::{Choice, choices};
use crate::error::{Error, ErrorKind, Result};
use crate::os::clock::Millis;
use crate::os::poller::Poller;
use crate::transport::tcp::Greeter;
use crate::verbs::{Port, QueuePair, Request};
use crate::wire::greeting::Greeting;
use crate::wire::verbs::{Gid, Note, PerRail, RAILS};

/// Few enough that a new socket takes them all at once.
const MAX_GIDS: usize = 64;
const PROBE_LIMIT: Millis = 2000;
/// A window of segments, and their credits.
const MAX_EARLY: usize = 1024;
const OUT_OF_STEP: Error = Error::protocol("the peer broke the order of RDMA pairing");

/// What pairing needs from the worker.
pub(crate) struct Site<'a> {
    pub(crate) port_queues: &'a mut Vec<PortQueues>,
    pub(crate) ports: &'a [Arc<Port>],
    pub(crate) poller: &'a Poller,
    pub(crate) now: Millis,
}

pub(crate) struct Pairing {
    greeter: Greeter,
    owner: u64,
    leads: bool,
    patience: Duration,
    stage: Stage,
    theirs: Vec<Gid>,
    untried: VecDeque<Choice>,
    /// The queue pair for segments, and its port's queues. The first rail stands for both.
    frames: Option<(usize, QueuePair)>,
    rails: [Option<Rail>; RAILS],
    /// Ours and the peer's.
    windows: (u32, u32),
    /// Segments, with their credits, from a peer that has heard the verdict first.
    early: Vec<(Vec<u8>, u32)>,
    /// Why the last rail was dropped.
    cause: Error,
}

/// What is awaited.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Gids,
    Queues,
    Connected,
    Probes { deadline: Millis },
    Probed,
}

/// How pairing has ended.
pub(crate) enum Paired {
    Linked(Box<VerbsLink>, Vec<(Vec<u8>, u32)>),
    /// RDMA does not work between the two.
    Failed(Greeter, Error),
}

impl Pairing {
    /// Exactly one side `leads`. Queue pairs will be listed as `owner`'s, and wait `patience` for an answer.
    pub(crate) fn new(
        greeter: Greeter,
        ports: &[Arc<Port>],
        owner: u64,
        leads: bool,
        patience: Duration,
    ) -> Result<Box<Self>> {
        let pairing = Box::new(Self {
            greeter,
            owner,
            leads,
            patience,
            stage: Stage::Gids,
            theirs: Vec::new(),
            untried: VecDeque::new(),
            frames: None,
            rails: Default::default(),
            windows: (0, 0),
            early: Vec::new(),
            cause: Error::new(
                ErrorKind::Unreachable,
                "the peer's RDMA ports are on another network",
            ),
        });
        let own = own_gids(ports);
        for (&gid, count) in own.iter().zip(1..) {
            pairing.say(Note::Gid { gid, last: count == own.len() })?;
        }
        Ok(pairing)
    }

    /// Whether it needs calling as time passes, and not only when its socket is ready.
    pub(crate) fn is_probing(&self) -> bool {
        matches!(self.stage, Stage::Probes { .. })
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
                    self.untried = choices(&own_gids(site.ports), &self.theirs, self.leads).into();
                    return self.try_next(site);
                }
            }
            (Stage::Queues, Note::Queues { frames, rails, window }) => {
                self.windows.1 = window;
                self.keep(site, rails, |pairing, index, rail, theirs| {
                    if let (0, Some((_, queue))) = (index, &pairing.frames) {
                        queue.connect(&rail.route, frames.ok_or(OUT_OF_STEP)?, pairing.patience)?;
                    }
                    rail.queue.connect(&rail.route, theirs, pairing.patience)
                });
                self.stage = Stage::Connected;
                self.say(Note::Connected { rails: self.numbers() })?;
            }
            (Stage::Connected, Note::Connected { rails }) => {
                self.keep(site, rails, |_, _, rail, _| rail.queue.post(&[Request::PROBE], true));
                self.stage = Stage::Probes { deadline: site.now + PROBE_LIMIT };
            }
            (Stage::Probed, Note::Probed { rails }) => {
                self.keep(site, rails, |_, _, _, _| Ok(()));
                return if self.rails[0].is_some() { Ok(true) } else { self.try_next(site) };
            }
            _ => return Err(OUT_OF_STEP),
        }
        Ok(false)
    }

    /// Makes the queue pairs of the next choice. True if none is left.
    fn try_next(&mut self, site: &mut Site<'_>) -> Result<bool> {
        self.release(site.port_queues, site.now);
        let Some(choice) = self.untried.pop_front() else { return Ok(true) };
        for (index, route) in choice.into_iter().enumerate() {
            let Some(route) = route else { continue };
            let port = &site.ports[route.own.port as usize];
            let rail = PortQueues::open(site.port_queues, port, site.poller).and_then(|at| {
                let queues = &mut site.port_queues[at];
                if index == 0 {
                    self.frames = Some((at, queues.frame_queue(self.owner)?));
                    self.windows.0 = queues.pool.as_ref().map_or(0, |pool| pool.window());
                }
                Ok(Rail::new(at, route, queues.rail_queue(self.owner)?))
            });
            self.rails[index] = rail.inspect_err(|&error| self.cause = error).ok();
        }
        self.stage = Stage::Queues;
        let frames = self.frames.as_ref().map(|(_, queue)| queue.number);
        self.say(Note::Queues { frames, rails: self.numbers(), window: self.windows.0 })?;
        Ok(false)
    }

    /// Keeps the rails that the peer has too, and for which `step` succeeds.
    fn keep(
        &mut self,
        site: &mut Site<'_>,
        theirs: PerRail,
        step: impl Fn(&Self, usize, &mut Rail, u32) -> Result<()>,
    ) {
        const THEIRS: Error = Error::new(ErrorKind::Unreachable, "RDMA failed on the peer's side");
        for (index, theirs) in theirs.0.into_iter().enumerate() {
            let Some(mut rail) = self.rails[index].take() else { continue };
            match theirs.ok_or(THEIRS).and_then(|theirs| step(self, index, &mut rail, theirs)) {
                Ok(()) => self.rails[index] = Some(rail),
                Err(error) => {
                    self.cause = error;
                    site.port_queues[rail.queues].destroy(rail.queue, std::iter::empty());
                }
            }
        }
    }

    /// A probe that fails needs no call: it runs out of time.
    pub(crate) fn on_probe_answered(&mut self, serial: u32, count: u32) {
        let named = self.rails.iter_mut().flatten().find(|rail| rail.queue.serial == serial);
        named.into_iter().for_each(|rail| rail.queue.ended = count);
    }

    /// Ends the probing if every answer is in or the time is up. The delay may have been this worker's, so time counts
    /// only when it is `idle`.
    pub(crate) fn judge_probes(&mut self, site: &mut Site<'_>, idle: bool) -> Result<()> {
        const SILENT: Error =
            Error::new(ErrorKind::Unreachable, "the peer's RDMA port did not answer a probe");
        let Stage::Probes { deadline } = self.stage else { return Ok(()) };
        let answered = |rail: &Rail| rail.queue.has_ended(rail.queue.posted);
        let late = idle && site.now >= deadline;
        if !late && !self.rails.iter().flatten().all(answered) {
            return Ok(());
        }
        self.keep(site, self.numbers(), |_, _, rail, _| answered(rail).then_some(()).ok_or(SILENT));
        self.stage = Stage::Probed;
        self.say(Note::Probed { rails: self.numbers() })
    }

    pub(crate) fn on_early_segment(&mut self, bytes: &[u8], credits: u32) -> Result<()> {
        if self.stage != Stage::Probed || self.early.len() == MAX_EARLY {
            return Err(OUT_OF_STEP);
        }
        self.early.push((bytes.to_vec(), credits));
        Ok(())
    }

    pub(crate) fn finish(self) -> Paired {
        let Some((queues, queue)) = self.frames else {
            return Paired::Failed(self.greeter, self.cause);
        };
        let rails = Rails::new(self.rails, self.owner, self.patience);
        let link = VerbsLink::new((queues, queue), self.windows, rails, self.greeter.socket);
        Paired::Linked(Box::new(link), self.early)
    }

    /// Gives up the queue pairs that have been made.
    pub(crate) fn release(&mut self, port_queues: &mut [PortQueues], now: Millis) {
        if let Some((queues, queue)) = self.frames.take() {
            port_queues[queues].retire(queue, Vec::new(), now);
        }
        for rail in self.rails.iter_mut().filter_map(Option::take) {
            port_queues[rail.queues].destroy(rail.queue, std::iter::empty());
        }
    }

    fn numbers(&self) -> PerRail {
        PerRail(self.rails.each_ref().map(|rail| Some(rail.as_ref()?.queue.number)))
    }

    fn say(&self, note: Note) -> Result<()> {
        self.greeter.write(&Greeting::Pairing { note })?.then_some(()).ok_or(OUT_OF_STEP)
    }
}

/// Each port gets an equal share of the list. A table begins with the link-local addresses, which are the least use.
fn own_gids(ports: &[Arc<Port>]) -> Vec<Gid> {
    let share = (MAX_GIDS / ports.len().max(1)).max(1);
    ports
        .iter()
        .flat_map(|port| port.gids.iter().rev().take(share))
        .take(MAX_GIDS)
        .copied()
        .collect()
}
