//! A link's RDMA reads and writes, striped over its pairs of ports.
//!
//! A refused key breaks a queue pair, and a peer may revoke a key at any time. So a failure here ends only the jobs
//! under way, which their owners then do another way, and the two sides replace the queue pair.

use std::collections::VecDeque;
use std::time::Duration;

use slotmap::{DefaultKey, SlotMap};

use super::port_queues::PortQueues;
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Direction;
use crate::policy::tuning::STRIPE;
use crate::span::Span;
use crate::verbs::{CHAIN, Operation, Port, QueuePair, Request, Route};
use crate::wire::verbs::{Notice, PerRail, RAILS};

const BROKEN: Error = Error::new(ErrorKind::ConnectionReset, "the RDMA connection broke");

/// One read or write.
pub(crate) struct Job {
    /// The owner's name for it.
    pub(crate) ticket: u64,
    pub(crate) direction: Direction,
    pub(crate) local: Span,
    /// With none, `local` is host memory, and is copied through the buffers of the first rail's port.
    pub(crate) local_keys: PerRail,
    pub(crate) address: u64,
    pub(crate) remote_keys: PerRail,
}

struct Progress {
    job: Job,
    /// Bytes given to the NIC, and requests that have not ended.
    cursor: usize,
    pieces: usize,
    result: Result<()>,
}

/// A request under way.
struct Piece {
    /// The queue pair's count of requests when it has ended.
    count: u32,
    job: DefaultKey,
    local: Span,
    /// The registered buffer that stands in for `local`.
    copy: Option<(u32, Span)>,
}

pub(super) struct Rail {
    pub(super) queues: usize,
    pub(super) route: Route,
    pub(super) queue: QueuePair,
    stage: Stage,
    pieces: VecDeque<Piece>,
    /// Requests not yet posted, which are the last of `pieces`.
    chain: Vec<Request>,
    /// Bytes and registered buffers under way.
    load: usize,
    copies: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Ready,
    /// A new queue pair, which awaits the peer's number and then its word that it is ready.
    Offered,
    Connected,
}

pub(crate) struct Rails {
    rails: [Option<Rail>; RAILS],
    owner: u64,
    patience: Duration,
    jobs: SlotMap<DefaultKey, Progress>,
    /// Jobs with bytes that the NIC has not been given.
    waiting: VecDeque<DefaultKey>,
    pub(crate) finished: Vec<(u64, Result<()>)>,
    /// To be sent to the peer, before anything is done about the jobs that have finished.
    pub(crate) notices: Vec<Notice>,
}

impl Rail {
    pub(super) fn new(queues: usize, route: Route, queue: QueuePair) -> Self {
        let (pieces, chain) = Default::default();
        Self { queues, route, queue, stage: Stage::Ready, pieces, chain, load: 0, copies: 0 }
    }

    /// Adds a request for the next bytes of a job. False if there is no buffer for it.
    fn add(
        &mut self,
        index: usize,
        queues: &mut PortQueues,
        id: DefaultKey,
        at: &mut Progress,
    ) -> bool {
        let Job { direction, local, local_keys, address, remote_keys, .. } = at.job;
        let rest = local.len() - at.cursor;
        let mut local = local.part(at.cursor, rest.min(STRIPE).min(queues.port.max_message));
        let (mut key, mut copy) = (local_keys.0[index], None);
        if key.is_none() && (direction == Direction::Read || rest > self.queue.inline) {
            let Some((buffer, space, buffer_key)) = queues.lend(self.copies) else { return false };
            local = local.part(0, local.len().min(space.len()));
            if direction == Direction::Write {
                space.write(local.bytes());
            }
            (key, copy) = (Some(buffer_key), Some((buffer, space.part(0, local.len()))));
            self.copies += 1;
        }
        let address = address.wrapping_add(at.cursor as u64);
        let remote = remote_keys.0[index].unwrap_or_default();
        let operation = match direction {
            Direction::Read => Operation::Read { address, key: remote },
            Direction::Write => Operation::Write { address, key: remote },
        };
        self.chain.push(Request { operation, local: copy.map_or(local, |(_, copy)| copy), key });
        let count = self.queue.posted.wrapping_add(self.chain.len() as u32);
        self.pieces.push_back(Piece { count, job: id, local, copy });
        (at.cursor, at.pieces) = (at.cursor + local.len(), at.pieces + 1);
        self.load += local.len();
        true
    }

    /// Whether to post now: a chain has one completion, which its first jobs should not wait long for.
    fn is_due(&self) -> bool {
        self.chain.len() == CHAIN
            || self.chain.iter().map(|request| request.local.len()).sum::<usize>() >= STRIPE
    }
}

impl Rails {
    pub(super) fn new(rails: [Option<Rail>; RAILS], owner: u64, patience: Duration) -> Self {
        let (jobs, waiting, finished, notices) = Default::default();
        Self { rails, owner, patience, jobs, waiting, finished, notices }
    }

    /// The port of each rail that has not been given up.
    pub(crate) fn ports<'a>(&self, port_queues: &'a [PortQueues]) -> [Option<&'a Port>; RAILS] {
        self.rails.each_ref().map(|rail| Some(&*port_queues[rail.as_ref()?.queues].port))
    }

    /// The rails that could carry `job` now.
    fn usable<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = (usize, &'a Rail)> {
        let copied = job.local_keys == PerRail::default();
        self.rails.iter().enumerate().filter_map(move |(index, rail)| {
            let rail = rail.as_ref().filter(|rail| rail.stage == Stage::Ready)?;
            let keyed = job.remote_keys.0[index].is_some()
                && if copied { index == 0 } else { job.local_keys.0[index].is_some() };
            (keyed && (job.direction == Direction::Write || rail.route.reads() != 0))
                .then_some((index, rail))
        })
    }

    pub(crate) fn can_carry(&self, job: &Job) -> bool {
        self.usable(job).next().is_some()
    }

    /// Queues a job that is not empty. Its memory stays lent until `finished` names it.
    pub(crate) fn start(&mut self, job: Job) {
        let id = self.jobs.insert(Progress { job, cursor: 0, pieces: 0, result: Ok(()) });
        self.waiting.push_back(id);
    }

    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(crate) fn has_news(&self) -> bool {
        self.notices.len() | self.finished.len() != 0
    }

    /// Gives the NIC as much of the waiting jobs as it takes, each stripe to the rail with the least to do.
    pub(crate) fn issue(&mut self, port_queues: &mut [PortQueues]) {
        while let Some(&id) = self.waiting.front() {
            let job = &self.jobs[id].job;
            let open = self.usable(job).filter(|(_, rail)| rail.queue.room() > rail.chain.len());
            let Some((index, _)) = open.min_by_key(|(_, rail)| rail.load) else {
                if self.can_carry(job) {
                    break;
                }
                self.fail(id, BROKEN);
                continue;
            };
            let (Some(rail), at) = (&mut self.rails[index], &mut self.jobs[id]) else { break };
            if !rail.add(index, &mut port_queues[rail.queues], id, at) {
                break;
            }
            self.waiting.pop_front_if(|_| at.cursor == at.job.local.len());
            if rail.is_due() {
                self.post(port_queues, index);
            }
        }
        (0..RAILS).for_each(|index| self.post(port_queues, index));
    }

    fn post(&mut self, port_queues: &mut [PortQueues], index: usize) {
        let Some(rail) = self.rails[index].as_mut().filter(|rail| !rail.chain.is_empty()) else {
            return;
        };
        let posted = rail.queue.post(&rail.chain, true);
        rail.chain.clear();
        posted.unwrap_or_else(|error| self.renew(port_queues, index, error));
    }

    /// Acts on a completion. One from a queue pair that has been replaced finds nothing.
    pub(crate) fn on_ended(
        &mut self,
        port_queues: &mut [PortQueues],
        serial: u32,
        count: u32,
        result: Result<()>,
    ) {
        let named = |rail: &Option<Rail>| rail.as_ref().is_some_and(|at| at.queue.serial == serial);
        let Some(index) = self.rails.iter().position(named) else { return };
        if let Err(error) = result {
            return self.renew(port_queues, index, error);
        }
        while let Some(rail) = &mut self.rails[index] {
            rail.queue.ended = count;
            let ended = rail.pieces.pop_front_if(|piece| rail.queue.has_ended(piece.count));
            let Some(piece) = ended else { break };
            rail.load -= piece.local.len();
            if let Some((buffer, copy)) = piece.copy {
                if self.jobs[piece.job].job.direction == Direction::Read {
                    piece.local.write(copy.bytes());
                }
                rail.copies -= 1;
                port_queues[rail.queues].give_back(buffer);
            }
            self.jobs[piece.job].pieces -= 1;
            self.settle(piece.job);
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

    /// Destroys a rail's queue pair and fails the jobs that had a part in it. Returns where it ran.
    fn cut(
        &mut self,
        port_queues: &mut [PortQueues],
        index: usize,
        error: Error,
    ) -> Option<(usize, Route)> {
        let Rail { queues, route, queue, pieces, .. } = self.rails[index].take()?;
        port_queues[queues].destroy(queue, pieces.iter().filter_map(|piece| Some(piece.copy?.0)));
        for piece in pieces {
            self.jobs[piece.job].pieces -= 1;
            self.fail(piece.job, error);
        }
        Some((queues, route))
    }

    /// Replaces a rail's queue pair, or gives the rail up if its far end has gone silent.
    fn renew(&mut self, port_queues: &mut [PortQueues], index: usize, error: Error) {
        let place =
            self.cut(port_queues, index, error).filter(|_| error.kind() != ErrorKind::TimedOut);
        self.rails[index] = place.and_then(|(queues, route)| {
            let queue = port_queues[queues].rail_queue(self.owner).ok()?;
            Some(Rail { stage: Stage::Offered, ..Rail::new(queues, route, queue) })
        });
        let queue = self.rails[index].as_ref().map(|rail| rail.queue.number);
        self.notices.push(Notice::Renew { rail: index, queue });
    }

    /// The peer has replaced its end of a rail with queue pair number `theirs`, or given it up.
    pub(crate) fn on_renew(
        &mut self,
        port_queues: &mut [PortQueues],
        index: usize,
        theirs: Option<u32>,
    ) {
        let Some(Some(Rail { stage, .. })) = self.rails.get(index) else { return };
        let Some(theirs) = theirs else {
            self.cut(port_queues, index, BROKEN);
            return;
        };
        if *stage != Stage::Offered {
            self.renew(port_queues, index, BROKEN);
        }
        let Some(rail) = &mut self.rails[index] else { return };
        rail.stage = Stage::Connected;
        let notice = match rail.queue.connect(&rail.route, theirs, self.patience) {
            Ok(()) => Notice::Renewed { rail: index },
            Err(error) => {
                self.cut(port_queues, index, error);
                Notice::Renew { rail: index, queue: None }
            }
        };
        self.notices.push(notice);
    }

    pub(crate) fn on_renewed(&mut self, index: usize) {
        if let Some(Some(Rail { stage: stage @ Stage::Connected, .. })) = self.rails.get_mut(index)
        {
            *stage = Stage::Ready;
        }
    }

    pub(crate) fn close(&mut self, port_queues: &mut [PortQueues], error: Error) {
        (0..RAILS).for_each(|index| _ = self.cut(port_queues, index, error));
        while let Some(&id) = self.waiting.front() {
            self.fail(id, error);
        }
    }
}
