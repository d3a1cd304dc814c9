//! Fences and flushes. Each is a barrier in a peer's queue of accesses, which passes when the earlier ones have landed.

use std::sync::atomic::{Ordering::SeqCst, fence};

use crate::error::{Error, Result};
use crate::proto::transmit::Step;
use crate::state::{
    After, Barrier, Completion, EndpointId, Engine, Op, Outgoing, Peer, PeerId, Queued, Started,
    Token,
};
use crate::wire::frame::Frame;

impl Peer {
    fn has_landed(&self) -> bool {
        self.rma.outstanding == 0 && !self.rma.unconfirmed
    }

    fn has_sent_all(&mut self) -> bool {
        self.is_written() && self.has_delivered()
    }
}

impl Engine {
    /// Completes when the accesses started so far, on one endpoint or on all, have landed, and the messages sent so
    /// far arrive even if this process exits. A message that awaits its receive does so once its send has completed.
    /// It reports an access that the peer refused.
    pub fn flush(&mut self, endpoint: Option<EndpointId>, token: Token) -> Started {
        // For stores to mapped memory.
        fence(SeqCst);
        self.flushes = self.flushes.wrapping_add(1);
        self.started(token, |engine| {
            if let Some(endpoint) = endpoint {
                let peer = engine.peer_of(endpoint)?;
                engine.add_barrier(peer, Barrier::Flush(token));
                return Ok(Op::Other);
            }
            let (mut peers, mut lost) = (Vec::new(), None);
            for (id, peer) in &mut engine.peers {
                if peer.failure.is_some() {
                    lost = lost.or(peer.lost.take());
                } else if !(peer.has_landed()
                    && peer.rma.queue.is_empty()
                    && peer.rma.error.is_none()
                    && peer.has_sent_all())
                {
                    peers.push(id);
                }
            }
            // One more, so that the group outlives this loop.
            let group = engine.groups.insert((peers.len() + 1, lost.map_or(Ok(()), Err), token));
            peers.into_iter().for_each(|peer| engine.add_barrier(peer, Barrier::Group(group)));
            engine.tell(Barrier::Group(group), Ok(()));
            Ok(Op::Other)
        })
    }

    /// Has the accesses started so far land before any later access or message to the same peer.
    pub fn fence(&mut self) {
        fence(SeqCst);
        while let Some(id) = self.work.unfenced.pop() {
            if let Some(peer) = self.peers.get_mut(id).filter(|peer| peer.failure.is_none()) {
                peer.rma.unfenced = false;
                peer.rma.fenced += 1;
                self.add_barrier(id, Barrier::Fence);
            }
        }
    }

    pub(crate) fn add_barrier(&mut self, id: PeerId, barrier: Barrier) {
        self.peers[id].rma.queue.push_back(Queued::Barrier(barrier));
        self.advance_accesses(id);
        self.note_accessing(id);
    }

    /// Lists a peer whose accesses or barriers need more turns.
    pub(super) fn note_accessing(&mut self, id: PeerId) {
        let rma = &mut self.peers[id].rma;
        if !rma.accessing && (rma.outstanding != 0 || !rma.queue.is_empty()) {
            rma.accessing = true;
            self.work.accessing.push(id);
            self.summons.call();
        }
    }

    /// Takes those that have finished off that list.
    pub(crate) fn forget_accessed(&mut self) {
        self.work.accessing.retain(|&id| {
            self.peers.get_mut(id).is_some_and(|Peer { rma, .. }| {
                rma.accessing = rma.outstanding != 0 || !rma.queue.is_empty();
                rma.accessing
            })
        });
    }

    /// Sends a message of the application's, once the fences before it have passed.
    pub(crate) fn enqueue_fenced(&mut self, id: PeerId, message: Outgoing) {
        let rma = &mut self.peers[id].rma;
        if rma.fenced == 0 {
            return self.enqueue(id, message);
        }
        rma.fenced += 1;
        rma.queue.push_back(Queued::Message(message));
    }

    /// Starts the accesses and messages that no barrier holds back. True if anything moved.
    pub(in crate::proto) fn advance_accesses(&mut self, id: PeerId) -> bool {
        let mut moved = false;
        loop {
            let peer = &mut self.peers[id];
            match peer.rma.queue.front() {
                Some(Queued::Access(_)) => {
                    if let Some(Queued::Access(op)) = peer.rma.queue.pop_front() {
                        self.issue(id, op);
                    }
                }
                Some(Queued::Message(_)) => {
                    if let Some(Queued::Message(message)) = peer.rma.queue.pop_front() {
                        peer.rma.fenced -= 1;
                        self.enqueue(id, message);
                    }
                }
                _ if !peer.rma.batch.is_empty() => self.run_batch(id),
                None => return moved,
                Some(_) if peer.rma.barrier_sent || peer.rma.outstanding != 0 => return moved,
                Some(&Queued::Barrier(barrier)) => {
                    peer.rma.barrier_sent = true;
                    if peer.has_landed()
                        && (matches!(barrier, Barrier::Fence) || peer.has_sent_all())
                    {
                        self.pass_barrier(id, Ok(()));
                    } else {
                        self.enqueue(id, Outgoing::Barrier);
                    }
                }
            }
            moved = true;
        }
    }

    /// The oldest barrier has reached the front of the backlog.
    pub(in crate::proto) fn write_barrier(&mut self, id: PeerId) -> Step {
        let peer = &mut self.peers[id];
        if peer.rma.unconfirmed && !peer.write(&Frame::Flush, &[], None) {
            return Step::Stuck;
        }
        peer.backlog.pop_front();
        if std::mem::take(&mut peer.rma.unconfirmed) {
            peer.rma.awaits_flushed = true;
        } else {
            self.once_delivered(id, After::Barrier);
        }
        Step::Moved
    }

    pub(in crate::proto) fn on_flushed(&mut self, id: PeerId, result: Result<()>) -> Result<()> {
        if self.peers[id].failure == Some(Error::MISPAIRED) {
            return Ok(());
        }
        if !std::mem::take(&mut self.peers[id].rma.awaits_flushed) {
            return Err(Error::protocol("the peer answered a flush that was not asked for"));
        }
        self.pass_barrier(id, result);
        Ok(())
    }

    pub(in crate::proto) fn pass_barrier(&mut self, id: PeerId, result: Result<()>) {
        // Accesses that waited in the queue may have been stores to mapped memory, and so may those behind it.
        fence(SeqCst);
        let rma = &mut self.peers[id].rma;
        rma.barrier_sent = false;
        rma.error = rma.error.or(result.err());
        let Some(Queued::Barrier(barrier)) = rma.queue.pop_front() else { return };
        let is_fence = matches!(barrier, Barrier::Fence);
        rma.fenced -= usize::from(is_fence);
        // A fence has nobody to tell, so an error waits for the next flush.
        let error = if is_fence { None } else { rma.error.take() };
        if !rma.queue.is_empty() {
            self.mark_busy(id);
        } else if self.peers[id].private && !self.work.closing.is_empty() {
            // The close that this may have held up goes on at a tick.
            self.pace.hasten();
        }
        self.tell(barrier, error.map_or(Ok(()), Err));
    }

    fn tell(&mut self, barrier: Barrier, result: Result<()>) {
        match barrier {
            Barrier::Fence => {}
            Barrier::Flush(token) => self.complete(token, Completion::of(result)),
            Barrier::Group(id) => {
                let (left, all, token) = &mut self.groups[id];
                (*left, *all) = (*left - 1, all.and(result));
                if let (0, all, token) = (*left, *all, *token) {
                    self.groups.remove(id);
                    self.complete(token, Completion::of(all));
                }
            }
        }
    }

    /// Fails the accesses that have not started: one endpoint's, or else everything in the queue.
    pub(crate) fn fail_accesses(&mut self, id: PeerId, endpoint: Option<EndpointId>, error: Error) {
        let rma = &mut self.peers[id].rma;
        let named = |at: EndpointId| endpoint.is_none_or(|endpoint| endpoint == at);
        let batch: Vec<_> = rma.batch.extract_if(.., |op| named(op.endpoint)).collect();
        let (failed, kept): (Vec<_>, Vec<_>) =
            std::mem::take(&mut rma.queue).into_iter().partition(|queued| match queued {
                Queued::Access(op) => named(op.endpoint),
                Queued::Barrier(_) | Queued::Message(_) => endpoint.is_none(),
            });
        rma.queue = kept.into();
        if endpoint.is_none() {
            rma.fenced = 0;
        }
        batch.into_iter().for_each(|op| self.access_done(id, op.token, Err(error)));
        for queued in failed {
            match queued {
                Queued::Access(op) => self.complete(op.token, Completion::of(Err(error))),
                Queued::Barrier(barrier) => self.tell(barrier, Err(error)),
                Queued::Message(Outgoing::Send(send)) => self.end_send(send, Err(error)),
                Queued::Message(_) => {}
            }
        }
    }
}
