//! Reads and writes on a peer's memory, cut into pieces.
//!
//! A peer that gives a link up takes its buffers back at once, and not every provider can stop a read of them. So a read
//! of an offer counts only if the peer's guard, read afterwards, still stands.

use std::collections::VecDeque;
use std::sync::Arc;

use slotmap::{DefaultKey, SlotMap};

use super::pool::{Buffer, DATAGRAM};
use super::station::{Address, Purpose, Station};
use crate::error::{Error, Result};
use crate::fabric::{Operation, Pin, Request};
use crate::ids::{PeerId, PerPeer};
use crate::kinds::Direction;
use crate::policy::tuning::LONGEST_DATA;
use crate::span::Span;
use crate::wire::fabric::Remote;

/// A peer's pieces under way.
const DEPTH: usize = 32;

/// One read or write that is not empty.
pub(crate) struct FabricJob {
    /// The owner's name for it.
    pub(crate) ticket: u64,
    pub(crate) direction: Direction,
    pub(crate) local: Span,
    /// With none, `local` is host memory, and is copied through the pool's buffers.
    pub(crate) pin: Option<Arc<Pin>>,
    pub(crate) remote: Remote,
    pub(crate) is_offer: bool,
}

struct Progress {
    job: FabricJob,
    peer: PeerId,
    address: Address,
    /// The peer's guard and what it should hold, until that is being read.
    guard: Option<Remote>,
    expected: u64,
    /// Bytes given to the provider, and pieces that have not ended.
    cursor: usize,
    pieces: usize,
    result: Result<()>,
}

#[derive(Default)]
struct Queue {
    /// Jobs with bytes that the provider has not been given.
    waiting: VecDeque<DefaultKey>,
    pieces: usize,
}

#[derive(Default)]
pub(crate) struct Jobs {
    all: SlotMap<DefaultKey, Progress>,
    queues: PerPeer<Queue>,
    pub(crate) finished: Vec<(u64, Result<()>)>,
}

impl Jobs {
    /// The job's memory stays lent until `finished` names it. `guard` is the peer's, with what it holds.
    pub(super) fn start(
        &mut self,
        station: &mut Station,
        (peer, address): (PeerId, Address),
        (guard, expected): (Remote, u64),
        job: FabricJob,
    ) {
        let guard = job.is_offer.then_some(guard);
        let at =
            Progress { job, peer, address, guard, expected, cursor: 0, pieces: 0, result: Ok(()) };
        let id = self.all.insert(at);
        self.queues[peer].waiting.push_back(id);
        self.issue(station, peer);
    }

    fn issue(&mut self, station: &mut Station, peer: PeerId) {
        while let Some(queue) = self.queues.get_mut(peer).filter(|queue| queue.pieces < DEPTH)
            && let Some(&id) = queue.waiting.front()
        {
            let at = &mut self.all[id];
            match at.result.and_then(|()| at.add_piece(station, id)) {
                Ok(()) => queue.pieces += 1,
                Err(error) => (at.result, at.cursor) = (Err(error), at.job.local.len()),
            }
            if at.cursor == at.job.local.len() {
                queue.waiting.pop_front();
                self.settle(station, id);
            }
        }
    }

    /// A piece has ended. `buffer` has stood in for `local`, or holds the guard.
    pub(crate) fn on_ended(
        &mut self,
        station: &mut Station,
        (id, local): (DefaultKey, Span),
        buffer: Option<Buffer>,
        result: Result<()>,
    ) {
        let at = &mut self.all[id];
        (at.pieces, at.result) = (at.pieces - 1, at.result.and(result));
        match buffer.as_ref().filter(|_| at.result.is_ok() && at.job.direction == Direction::Read) {
            Some(word) if local.len() == 0 => {
                let stands = word.span.bytes().starts_with(&at.expected.to_le_bytes());
                at.result = stands.then_some(()).ok_or(Error::PEER_GONE);
            }
            Some(copy) => local.write(copy.span.part(0, local.len()).bytes()),
            None => {}
        }
        station.give_back(buffer);
        let peer = at.peer;
        let queue = self.queues.get_mut(peer).filter(|_| local.len() != 0);
        queue.into_iter().for_each(|queue| queue.pieces -= 1);
        self.settle(station, id);
        self.issue(station, peer);
    }

    fn settle(&mut self, station: &mut Station, id: DefaultKey) {
        let at = &mut self.all[id];
        if at.pieces != 0 || at.cursor != at.job.local.len() {
            return;
        }
        if let (Some(guard), Ok(())) = (at.guard.take(), at.result) {
            match station.buffer() {
                Ok(buffer) => {
                    let (local, descriptor) = (buffer.span.part(0, 8), buffer.descriptor);
                    let operation = Operation::Read(*at.address, guard);
                    let request = Request { operation, local, descriptor };
                    return at.post(
                        station,
                        request,
                        Purpose::Piece(id, Span::EMPTY),
                        Some(buffer),
                    );
                }
                Err(error) => at.result = Err(error),
            }
        }
        self.finished.push((at.job.ticket, at.result));
        self.all.remove(id);
    }

    /// Fails a peer's jobs. Those of which the provider has a piece finish when it gives that back.
    pub(crate) fn fail(&mut self, station: &mut Station, peer: PeerId, error: Error) {
        station.withdraw(peer, |purpose| matches!(purpose, Purpose::Piece(..)));
        for at in self.all.values_mut().filter(|at| at.peer == peer) {
            (at.result, at.cursor) = (at.result.and(Err(error)), at.job.local.len());
        }
        let waiting = self.queues.get_mut(peer).map(|queue| std::mem::take(&mut queue.waiting));
        waiting.into_iter().flatten().for_each(|id| self.settle(station, id));
    }
}

impl Progress {
    fn add_piece(&mut self, station: &mut Station, id: DefaultKey) -> Result<()> {
        let FabricJob { direction, local, remote, ref pin, .. } = self.job;
        let buffer = pin.is_none().then(|| station.buffer()).transpose()?;
        let longest = if pin.is_some() {
            LONGEST_DATA.min(station.endpoint.provider.longest())
        } else {
            DATAGRAM
        };
        let part = local.part(self.cursor, longest.min(local.len() - self.cursor));
        let remote = remote.add(self.cursor as u64);
        let (local, descriptor) = match &buffer {
            Some(buffer) => (buffer.span.part(0, part.len()), buffer.descriptor),
            None => (part, pin.as_ref().map_or(0, |pin| pin.descriptor)),
        };
        let operation = match direction {
            Direction::Read => Operation::Read(*self.address, remote),
            Direction::Write => Operation::Write(*self.address, remote),
        };
        if direction == Direction::Write && buffer.is_some() {
            local.write(part.bytes());
        }
        self.cursor += part.len();
        self.post(
            station,
            Request { operation, local, descriptor },
            Purpose::Piece(id, part),
            buffer,
        );
        Ok(())
    }

    fn post(
        &mut self,
        station: &mut Station,
        request: Request,
        purpose: Purpose,
        buffer: Option<Buffer>,
    ) {
        self.pieces += 1;
        station.start(request, self.peer, purpose, buffer, Some(&self.address));
    }
}
