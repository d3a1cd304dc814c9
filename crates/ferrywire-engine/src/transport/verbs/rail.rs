//! One queue pair's RDMA reads and writes.
//!
//! A NIC acknowledges a write before the bytes have crossed its bus, and nothing that comes through another NIC, or lands in
//! other memory, waits for them. A read does. So a run of writes ends with a read of its last byte, in the same post, and a job
//! that has finished is visible.

use std::collections::VecDeque;

use slotmap::{DefaultKey, SlotMap};

use super::port_queues::PortQueues;
use crate::error::Result;
use crate::kinds::Direction;
use crate::os::clock::Millis;
use crate::policy::tuning::STRIPE;
use crate::span::Span;
use crate::verbs::{CHAIN, Operation, QueuePair, Request, Route};
use crate::wire::verbs::{PortPair, RAILS};

/// What one more piece may take: a read behind the writes before it, itself, and a read behind it.
const MOST_ADDED: usize = 3;

/// One read or write.
#[derive(Clone, Copy)]
pub(crate) struct Job {
    /// The owner's name for it.
    pub(crate) ticket: u64,
    pub(crate) direction: Direction,
    pub(crate) local: Span,
    pub(crate) address: u64,
    /// Best first.
    pub(crate) lanes: [Option<Lane>; RAILS],
}

/// A rail that could carry a job, and the keys there.
#[derive(Clone, Copy)]
pub(crate) struct Lane {
    pub(crate) ports: PortPair,
    /// With none, the job's memory is host memory, and is copied through the port's buffers.
    pub(crate) local: Option<u32>,
    pub(crate) remote: u32,
}

pub(super) struct Progress {
    pub(super) job: Job,
    /// Bytes given to the NIC, and pieces that have not ended.
    pub(super) cursor: usize,
    pub(super) pieces: usize,
    pub(super) result: Result<()>,
}

pub(super) type Jobs = SlotMap<DefaultKey, Progress>;

/// A job's part in a request under way.
struct Piece {
    /// The queue pair's count of requests when it has ended.
    count: u32,
    job: DefaultKey,
    local: Span,
    /// The registered buffer that stands in for `local`.
    copy: Option<(u32, Span)>,
}

pub(super) struct Rail {
    pub(super) ports: PortPair,
    pub(super) route: Route,
    queues: usize,
    pub(super) queue: QueuePair,
    pub(super) stage: Stage,
    /// Whether anything is known to pass between its ports.
    pub(super) is_proven: bool,
    pieces: VecDeque<Piece>,
    /// Requests not yet posted.
    chain: Vec<Request>,
    /// The jobs whose writes no read follows yet, and the address and key of the last byte written.
    unread: Vec<DefaultKey>,
    last_written: (u64, u32),
    /// Bytes and registered buffers under way.
    pub(super) load: usize,
    copies: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// A new queue pair, which awaits the peer's number and then its word that it is ready.
    Offered,
    Connected,
    Probing {
        deadline: Millis,
    },
    Ready,
}

impl Rail {
    pub(super) fn new(route: Route, (queues, queue): (usize, QueuePair), is_proven: bool) -> Self {
        let (ports, stage) =
            (PortPair { own: route.own.port, theirs: route.theirs.port }, Stage::Offered);
        let (pieces, chain, unread, last_written, load, copies) = Default::default();
        Self {
            ports,
            route,
            queues,
            queue,
            stage,
            is_proven,
            pieces,
            chain,
            unread,
            last_written,
            load,
            copies,
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.stage == Stage::Ready && self.queue.room() >= self.chain.len() + MOST_ADDED
    }

    /// Whether to post before more is added: a chain has one completion, which its first jobs should not wait long for.
    pub(super) fn is_due(&self) -> bool {
        self.chain.len() + MOST_ADDED > CHAIN
            || self.chain.iter().map(|request| request.local.len()).sum::<usize>() >= STRIPE
    }

    /// Adds a request for up to `most` more bytes of a job. False if there is no buffer for it.
    pub(super) fn add(
        &mut self,
        port_queues: &mut [PortQueues],
        (id, at): (DefaultKey, &mut Progress),
        lane: Lane,
        most: usize,
    ) -> bool {
        let (queues, Job { direction, local, address, .. }) =
            (&mut port_queues[self.queues], &at.job);
        let (rest, address) = (local.len() - at.cursor, address.wrapping_add(at.cursor as u64));
        let mut local = local.part(at.cursor, rest.min(most).min(queues.port.max_message));
        let (mut key, mut copy) = (lane.local, None);
        if key.is_none() && (*direction == Direction::Read || rest > self.queue.inline) {
            let Some((buffer, space, buffer_key)) = queues.outgoing.lend(self.copies) else {
                return false;
            };
            local = local.part(0, local.len().min(space.len()));
            if *direction == Direction::Write {
                space.write(local.bytes());
            }
            (key, copy) = (Some(buffer_key), Some((buffer, space.part(0, local.len()))));
            self.copies += 1;
        }
        let mut operation = Operation::Read { address, key: lane.remote };
        if *direction == Direction::Write {
            // Another key may lead to another GPU.
            if lane.remote != self.last_written.1 {
                self.read_back(queues);
            }
            self.unread.push(id);
            at.pieces += 1;
            self.last_written = (address.wrapping_add(local.len() as u64 - 1), lane.remote);
            operation = Operation::Write { address, key: lane.remote };
        }
        let count =
            self.push(Request { operation, local: copy.map_or(local, |(_, copy)| copy), key });
        self.pieces.push_back(Piece { count, job: id, local, copy });
        (at.cursor, at.pieces) = (at.cursor + local.len(), at.pieces + 1);
        self.load += local.len();
        true
    }

    /// Answers the count of requests at which it has ended.
    fn push(&mut self, request: Request) -> u32 {
        self.chain.push(request);
        self.queue.posted.wrapping_add(self.chain.len() as u32)
    }

    fn read_back(&mut self, queues: &PortQueues) {
        if !self.unread.is_empty() {
            let ((address, key), (local, own)) = (self.last_written, queues.outgoing.sink());
            let count = self.push(Request {
                operation: Operation::Read { address, key },
                local,
                key: Some(own),
            });
            self.pieces.extend(self.unread.drain(..).map(|job| Piece {
                count,
                job,
                local: Span::EMPTY,
                copy: None,
            }));
        }
    }

    /// Gives the NIC the chain. Unless more `follows` at once, that ends the run of writes.
    pub(super) fn post(&mut self, port_queues: &[PortQueues], follows: bool) -> Result<()> {
        if !follows {
            self.read_back(&port_queues[self.queues]);
        }
        let posted =
            if self.chain.is_empty() { Ok(()) } else { self.queue.post(&self.chain, true) };
        self.chain.clear();
        posted
    }

    /// The job of the oldest piece, if that has ended.
    pub(super) fn next_ended(
        &mut self,
        port_queues: &mut [PortQueues],
        jobs: &Jobs,
    ) -> Option<DefaultKey> {
        let piece = self.pieces.pop_front_if(|piece| self.queue.has_ended(piece.count))?;
        self.load -= piece.local.len();
        if let Some((buffer, copy)) = piece.copy {
            if jobs[piece.job].job.direction == Direction::Read {
                piece.local.write(copy.bytes());
            }
            self.copies -= 1;
            port_queues[self.queues].outgoing.give_back(buffer);
        }
        Some(piece.job)
    }

    /// Destroys the queue pair, and answers the job of each piece that has not ended.
    pub(super) fn destroy(self, port_queues: &mut [PortQueues]) -> Vec<DefaultKey> {
        let buffers = self.pieces.iter().filter_map(|piece| Some(piece.copy?.0));
        port_queues[self.queues].destroy(self.queue, buffers);
        self.pieces.iter().map(|piece| piece.job).chain(self.unread).collect()
    }
}
