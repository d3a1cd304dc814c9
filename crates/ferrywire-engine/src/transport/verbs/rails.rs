//! A link's RDMA reads and writes, on the pairs of ports that are nearest to their buffers.
//!
//! A rail is made when a job first needs it. A refused key breaks its queue pair, and a peer may revoke a key at any time. So
//! a failure here ends only the jobs under way, which their owners then do another way, and the two sides replace the queue pair.

use std::collections::VecDeque;
use std::time::Duration;

use slotmap::DefaultKey;

use super::port_queues::{PortQueues, Site};
use super::rail::{Job, Jobs, Lane, Progress, Rail, Stage};
use super::routes::PROBE_LIMIT;
use super::wiring::Wiring;
use crate::error::{Error, ErrorKind, Result};
use crate::os::clock::{self, Millis};
use crate::policy::tuning::{STRIPE, WORTH_STRIPING};
use crate::verbs::Request;
use crate::wire::verbs::{Notice, PortPair};

const BROKEN: Error = Error::new(ErrorKind::ConnectionReset, "the RDMA connection broke");
const UNWIRED: Error = Error::new(
    ErrorKind::Unreachable,
    "the RDMA ports nearest to the two buffers do not reach each other",
);

pub(crate) struct Rails {
    rails: Vec<Rail>,
    pub(crate) wiring: Wiring,
    owner: u64,
    patience: Duration,
    jobs: Jobs,
    /// Jobs with bytes that the NIC has not been given.
    waiting: VecDeque<DefaultKey>,
    /// Why the last rail was given up.
    cause: Error,
    pub(crate) finished: Vec<(u64, Result<()>)>,
    /// To be sent to the peer, before anything is done about the jobs that have finished.
    pub(crate) notices: Vec<Notice>,
}

impl Rails {
    pub(super) fn new(wiring: Wiring, owner: u64, patience: Duration) -> Self {
        let (rails, jobs, waiting, finished, notices) = Default::default();
        Self { rails, wiring, owner, patience, jobs, waiting, cause: BROKEN, finished, notices }
    }

    /// Queues a job that is not empty. Its memory stays lent until `finished` names it.
    pub(crate) fn start(&mut self, job: Job) {
        let id = self.jobs.insert(Progress { job, cursor: 0, pieces: 0, result: Ok(()) });
        self.waiting.push_back(id);
    }

    #[inline]
    pub(super) fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn has_news(&self) -> bool {
        self.notices.len() | self.finished.len() != 0
    }

    pub(super) fn is_probing(&self) -> bool {
        self.rails.iter().any(|rail| matches!(rail.stage, Stage::Probing { .. }))
    }

    fn find(&self, ports: PortPair) -> Option<usize> {
        self.rails.iter().position(|rail| rail.ports == ports)
    }

    /// Gives the NIC as much of the waiting jobs as it takes, each stripe to the rail with the least to do.
    pub(super) fn issue(&mut self, site: &mut Site<'_>) {
        while let Some(&id) = self.waiting.front() {
            if !self.open_lanes(site, id) {
                self.fail(id, self.cause);
                continue;
            }
            let Some((index, lane, most)) = self.next_stripe(id) else { break };
            if self.rails[index].is_due() {
                self.post(site, index, true);
                continue;
            }
            let at = &mut self.jobs[id];
            if !self.rails[index].add(site.port_queues, (id, at), lane, most) {
                break;
            }
            self.waiting.pop_front_if(|_| at.cursor == at.job.local.len());
        }
        (0..self.rails.len()).rev().for_each(|index| self.post(site, index, false));
    }

    /// Sees to it that a job's first lane has a rail, and the next too if there is enough to do. False if none can.
    fn open_lanes(&mut self, site: &mut Site<'_>, id: DefaultKey) -> bool {
        let (Job { local, lanes, .. }, mut load) = (self.jobs[id].job, None);
        for Lane { ports, .. } in lanes.into_iter().flatten() {
            if self.find(ports).is_none()
                && load.is_none_or(|load| load + local.len() >= WORTH_STRIPING)
            {
                self.offer(site, ports, false);
            }
            load = load.or(self.find(ports).map(|index| self.rails[index].load));
        }
        load.is_some()
    }

    /// The rail and lane for a job's next bytes, and how many of them.
    fn next_stripe(&self, id: DefaultKey) -> Option<(usize, Lane, usize)> {
        let Job { local, lanes, .. } = self.jobs[id].job;
        let railed =
            || lanes.into_iter().flatten().filter_map(|lane| Some((self.find(lane.ports)?, lane)));
        let count = |wanted: fn(Stage) -> bool| {
            railed().filter(|&(index, _)| wanted(self.rails[index].stage)).count()
        };
        // A probe takes a moment, and needs nothing of the peer.
        if local.len() >= WORTH_STRIPING
            && count(|stage| matches!(stage, Stage::Probing { .. })) != 0
        {
            return None;
        }
        let open = railed().filter(|&(index, _)| self.rails[index].has_room());
        let (index, lane) = open.min_by_key(|&(index, _)| self.rails[index].load)?;
        Some((index, lane, STRIPE.max(local.len().div_ceil(count(|stage| stage == Stage::Ready)))))
    }

    fn post(&mut self, site: &mut Site<'_>, index: usize, follows: bool) {
        let posted = self.rails[index].post(site.port_queues, follows);
        posted.unwrap_or_else(|error| self.on_broken(site, index, error));
    }

    /// Acts on a completion. One from a queue pair that has been replaced finds nothing.
    pub(crate) fn on_ended(
        &mut self,
        site: &mut Site<'_>,
        serial: u32,
        count: u32,
        result: Result<()>,
    ) {
        let Some(index) = self.rails.iter().position(|rail| rail.queue.serial == serial) else {
            return;
        };
        if let Err(error) = result {
            return self.on_broken(site, index, error);
        }
        let rail = &mut self.rails[index];
        (rail.queue.ended, rail.stage, rail.is_proven) = (count, Stage::Ready, true);
        while let Some(id) = self.rails[index].next_ended(site.port_queues, &self.jobs) {
            self.jobs[id].pieces -= 1;
            self.settle(id);
        }
    }

    fn fail(&mut self, id: DefaultKey, error: Error) {
        let at = &mut self.jobs[id];
        at.result = at.result.and(Err(error));
        // Only the oldest waiting job has been begun, or is failed for want of a rail.
        self.waiting.pop_front_if(|front| *front == id);
        at.cursor = at.job.local.len();
        self.settle(id);
    }

    fn settle(&mut self, id: DefaultKey) {
        let at = &self.jobs[id];
        if at.pieces == 0 && at.cursor == at.job.local.len() {
            self.finished.push((at.job.ticket, at.result));
            self.jobs.remove(id);
        }
    }

    /// Destroys a rail's queue pair, and fails the jobs that had a part in it. Answers whether it was proven.
    fn cut(&mut self, port_queues: &mut [PortQueues], ports: PortPair, error: Error) -> bool {
        let Some(rail) = self.find(ports).map(|index| self.rails.remove(index)) else {
            return false;
        };
        let is_proven = rail.is_proven;
        for id in rail.destroy(port_queues) {
            self.jobs[id].pieces -= 1;
            self.fail(id, error);
        }
        is_proven
    }

    /// Replaces a rail's queue pair, or gives the rail up if its far end is silent.
    fn on_broken(&mut self, site: &mut Site<'_>, index: usize, error: Error) {
        match self.rails[index] {
            Rail { ports, is_proven: false, .. } => self.give_up(site.port_queues, ports, UNWIRED),
            Rail { ports, .. } if error.kind() == ErrorKind::TimedOut => {
                self.give_up(site.port_queues, ports, error)
            }
            Rail { ports, .. } => {
                self.cut(site.port_queues, ports, error);
                self.offer(site, ports, true);
            }
        }
    }

    fn give_up(&mut self, port_queues: &mut [PortQueues], ports: PortPair, cause: Error) {
        self.lose(port_queues, ports, cause);
        self.notices.push(Notice::Lost { ports, is_unwired: cause == UNWIRED });
    }

    fn lose(&mut self, port_queues: &mut [PortQueues], ports: PortPair, cause: Error) {
        self.cut(port_queues, ports, cause);
        self.wiring.lose(ports, cause == UNWIRED);
        self.cause = cause;
    }

    /// Makes a queue pair for a rail that has none, and answers the rail's place.
    fn make(&mut self, site: &mut Site<'_>, ports: PortPair, is_proven: bool) -> Result<usize> {
        let route = self
            .wiring
            .route(ports)
            .filter(|_| site.ports[usize::from(ports.own)].is_up())
            .ok_or(BROKEN)?;
        let queue = site.rail_queue(ports.own, self.owner)?;
        self.rails.push(Rail::new(route, queue, is_proven || self.wiring.is_proven(ports)));
        Ok(self.rails.len() - 1)
    }

    /// Unless the rail has been given up, asks the peer for its end of it.
    fn offer(&mut self, site: &mut Site<'_>, ports: PortPair, is_proven: bool) {
        match self.make(site, ports, is_proven) {
            Ok(index) => {
                self.notices.push(Notice::Offer { ports, queue: self.rails[index].queue.number })
            }
            Err(error) if is_proven || self.wiring.distance(ports).is_some() => {
                self.give_up(site.port_queues, ports, error)
            }
            Err(_) => {}
        }
    }

    /// Connects a rail to the peer's queue pair number `to`, and says so. False if it has been given up instead.
    fn join(&mut self, site: &mut Site<'_>, index: usize, to: u32) -> bool {
        let Rail { ports, route, queue, stage, .. } = &mut self.rails[index];
        let joined = queue.connect(route, to, self.patience);
        *stage = Stage::Connected;
        match joined {
            Ok(()) => self.notices.push(Notice::Joined { ports: *ports, queue: queue.number, to }),
            Err(_) => {
                let ports = *ports;
                self.give_up(site.port_queues, ports, UNWIRED);
            }
        }
        joined.is_ok()
    }

    pub(crate) fn on_notice(&mut self, site: &mut Site<'_>, notice: Notice) {
        match notice {
            Notice::Offer { ports, queue } => self.on_offer(site, ports.reversed(), queue),
            Notice::Joined { ports, queue, to } => {
                self.on_joined(site, ports.reversed(), queue, to)
            }
            Notice::Lost { ports, is_unwired } => self.lose(
                site.port_queues,
                ports.reversed(),
                if is_unwired { UNWIRED } else { BROKEN },
            ),
            Notice::PortUp { port } => self.wiring.revive(|ports| ports.theirs == port),
            Notice::AskKeys { .. } | Notice::Keys { .. } => {}
        }
    }

    /// Where both sides have offered at once, each takes the other's for the answer.
    fn on_offer(&mut self, site: &mut Site<'_>, ports: PortPair, theirs: u32) {
        let offered = self.find(ports).filter(|&index| self.rails[index].stage == Stage::Offered);
        let made = offered.map(Ok).unwrap_or_else(|| {
            let is_proven = self.cut(site.port_queues, ports, BROKEN);
            self.make(site, ports, is_proven)
        });
        match made {
            Ok(index) => _ = self.join(site, index, theirs),
            Err(error) => self.give_up(site.port_queues, ports, error),
        }
    }

    /// An answer to an offer that has been replaced or given up is ignored, for the peer is about to hear of that.
    fn on_joined(&mut self, site: &mut Site<'_>, ports: PortPair, theirs: u32, to: u32) {
        let Some(index) = self.find(ports).filter(|&index| self.rails[index].queue.number == to)
        else {
            return;
        };
        if self.rails[index].stage == Stage::Offered && !self.join(site, index, theirs) {
            return;
        }
        let rail = &mut self.rails[index];
        match rail.stage {
            Stage::Connected if rail.is_proven => rail.stage = Stage::Ready,
            Stage::Connected => {
                rail.stage = Stage::Probing { deadline: clock::now() + PROBE_LIMIT };
                let posted = rail.queue.post(&[Request::PROBE], true);
                posted.unwrap_or_else(|error| self.on_broken(site, index, error));
            }
            _ => {}
        }
    }

    /// Gives up the rails whose probes had not been answered in time when the completions were last `polled`.
    pub(super) fn judge_probes(&mut self, port_queues: &mut [PortQueues], polled: Option<Millis>) {
        let is_late = |rail: &&Rail| matches!(rail.stage, Stage::Probing { deadline } if polled >= Some(deadline));
        while let Some(&Rail { ports, .. }) = self.rails.iter().find(is_late) {
            self.give_up(port_queues, ports, UNWIRED);
        }
    }

    /// The jobs of a port that has gone down need not wait for the NIC to give them up.
    pub(super) fn on_port_change(&mut self, port_queues: &mut [PortQueues], port: u8, is_up: bool) {
        if is_up {
            self.wiring.revive(|ports| ports.own == port);
            return self.notices.push(Notice::PortUp { port });
        }
        while let Some(&Rail { ports, .. }) = self.rails.iter().find(|rail| rail.ports.own == port)
        {
            self.give_up(port_queues, ports, BROKEN);
        }
    }

    pub(crate) fn close(&mut self, port_queues: &mut [PortQueues], error: Error) {
        while let Some(&Rail { ports, .. }) = self.rails.last() {
            self.cut(port_queues, ports, error);
        }
        while let Some(&id) = self.waiting.front() {
            self.fail(id, error);
        }
    }
}
