//! Starts accesses, and orders them. A fence or flush is a barrier in a peer's queue, which passes when the earlier accesses
//! have landed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};

use slotmap::SlotMap;

use super::lists::{List, Listed, Lists};
use crate::error::{Error, Result};
use crate::gpu::BlockList;
use crate::ids::{Asker, EndpointId, FlushId, ListId, PeerId, PerPeer, Token};
use crate::kinds::MemoryKind;
use crate::memory::Buffer;
use crate::mover::{AccessKind, AccessOp, access_mapped};
use crate::policy::Reach;
use crate::policy::tuning::LONG_COPY;
use crate::proto::event::Completion;
use crate::proto::io::{After, Io, Notify, Step};
use crate::proto::receiver::{Receive, Receiver};
use crate::proto::sender::{Message, Outgoing, Sender};
use crate::transport::Peer;
use crate::wire::{Envelope, Exposure, Frame, encode_places};

#[derive(Default)]
pub(crate) struct Initiator {
    peers: PerPeer<Accesses>,
    /// For each flush: the peers still to answer, the result so far, and whom to tell.
    flushes: SlotMap<FlushId, (usize, Result<()>, Asker)>,
    pub(crate) lists: Lists,
    /// The calls of each list that has been issued.
    listed: SlotMap<ListId, Vec<Token>>,
    /// Peers with accesses since the last fence.
    unfenced: Vec<PeerId>,
    /// Accesses and barriers that have not ended, to any peer.
    pub(crate) in_hand: usize,
}

#[derive(Default)]
struct Accesses {
    /// The barriers, and the accesses that wait behind them.
    queue: VecDeque<Queued>,
    /// Those that have started and not completed.
    outstanding: usize,
    /// Whether any went through the link since the last `Flush`, so that only the peer knows when they have landed.
    unconfirmed: bool,
    /// Whether the oldest barrier is on its way, and whether as a `Flush`.
    barrier_sent: bool,
    awaits_flushed: bool,
    /// The first that failed since the last flush.
    error: Option<Error>,
    unfenced: bool,
    /// Its service port, once it has had to make an access.
    port: u64,
    /// Whether a close waits for the queue to empty.
    is_closing: bool,
}

enum Queued {
    Access(AccessOp),
    /// Holds back messages too.
    Fence,
    Flush(FlushId),
}

impl Initiator {
    /// Whether no barrier holds a peer's accesses back.
    #[inline(always)]
    pub(crate) fn is_clear(&self, peer: PeerId) -> bool {
        self.peers[peer].queue.is_empty()
    }

    pub(crate) fn has_outstanding(&self, peer: PeerId) -> bool {
        self.peers[peer].outstanding != 0
    }

    /// Whether the peer owes an answer to an access, or to a flush of some.
    pub(crate) fn awaits(&self, peer: PeerId) -> bool {
        self.has_outstanding(peer) || self.peers[peer].awaits_flushed
    }

    /// For each sort of operation with a peer: how many have not ended, and what they wait for.
    pub(crate) fn waits(&self, peer: PeerId) -> [(&'static str, usize, &'static str); 4] {
        let Accesses { queue, outstanding, awaits_flushed, .. } = &self.peers[peer];
        let count = |is_it: fn(&Queued) -> bool| queue.iter().filter(|at| is_it(at)).count();
        let barrier = match (outstanding, awaits_flushed) {
            (1.., _) => "earlier accesses to end",
            (0, true) => "the peer to confirm that earlier accesses have landed",
            (0, false) => "earlier messages to reach the peer",
        };
        [
            ("access", *outstanding, "the peer's answer, or a copy to end"),
            ("access", count(|at| matches!(at, Queued::Access(_))), "an earlier fence or flush"),
            ("fence", count(|at| matches!(at, Queued::Fence)), barrier),
            ("flush", count(|at| matches!(at, Queued::Flush(_))), barrier),
        ]
    }

    /// Adds a call that has been checked, and that no barrier holds back, to a list if that is worth it. A lone access
    /// starts at once.
    pub(crate) fn gather(
        &mut self,
        io: &mut Io,
        peer: PeerId,
        (call, token): (Listed, Token),
        buffer: &Buffer,
    ) -> bool {
        let Some(location) = buffer.location().filter(|at| at.covers(call.local)) else {
            return false;
        };
        let capabilities = &io.links[peer].capabilities;
        let is_worth_it = match call.key.key().exposure {
            _ if matches!(call.kind, AccessKind::Atomic(_)) || call.local.len() > LONG_COPY => {
                false
            }
            Exposure::Gpu { .. } if capabilities.is_near(true) => true,
            _ if !location.kind.on_gpu() || capabilities.has_card() => false,
            Exposure::Host { pinned: Some(_), .. } if capabilities.is_near(true) => true,
            // Puts that must be staged anyway stream through the link with no round trip.
            _ => call.kind == AccessKind::Get,
        };
        let gathers = is_worth_it && (self.has_outstanding(peer) || !self.lists.is_empty());
        if gathers {
            let due = self.lists.add((call, token), peer, location);
            due.into_iter().for_each(|list| self.issue_list(io, list));
        }
        gathers
    }

    /// Starts what has been gathered. It comes before every barrier and every turn.
    #[inline]
    pub(crate) fn issue_lists(&mut self, io: &mut Io) {
        if !self.lists.is_empty() {
            self.lists.take().into_iter().for_each(|list| self.issue_list(io, list));
            io.movers.gpu.lanes.submit();
        }
    }

    fn issue_list(&mut self, io: &mut Io, list: List) {
        let List { kind, peer, endpoint, key, location, pieces, offsets, tokens, .. } = list;
        let (buffer, asker) =
            (Buffer::list(Some(location), pieces), Asker::List(self.listed.insert(tokens)));
        self.start(
            io,
            AccessOp {
                kind,
                peer,
                endpoint,
                buffer,
                address: key.address(),
                offsets: offsets.into(),
                key,
                asker,
            },
        );
    }

    pub(crate) fn start(&mut self, io: &mut Io, op: AccessOp) {
        self.take_in_hand(io, op.peer);
        if self.is_clear(op.peer) {
            self.issue(io, op)
        } else {
            self.peers[op.peer].queue.push_back(Queued::Access(op))
        }
    }

    /// Starts the `blocks` of an access that names a whole buffer and a whole key, if a GPU can make them now.
    pub(super) fn try_blocks(
        &mut self,
        io: &mut Io,
        op: AccessOp,
        blocks: &Arc<BlockList>,
    ) -> bool {
        let peer = op.peer;
        Self::open(io, &op);
        let is_started = self.is_clear(peer) && io.movers.access_blocks(&io.links, op, blocks);
        if is_started {
            self.take_in_hand(io, peer);
            self.peers[peer].outstanding += 1;
        }
        is_started
    }

    fn take_in_hand(&mut self, io: &mut Io, peer: PeerId) {
        io.links.mark_unflushed(peer);
        let is_first = !std::mem::replace(&mut self.peers[peer].unfenced, true);
        self.unfenced.extend(is_first.then_some(peer));
        self.in_hand += 1;
    }

    /// Makes the link and maps the key, as far as that has not been done.
    fn open(io: &mut Io, op: &AccessOp) {
        match io.links[op.peer].capabilities.reach {
            // A failure shows when the access goes as a message.
            Reach::Host => _ = io.open(op.peer),
            Reach::Nic => io.wireup.watch(&mut io.links, op.peer),
            _ => {}
        }
        if op.key.is_live().is_none() {
            io.movers.open_key(&mut io.links, op.peer, &op.key);
        }
    }

    fn issue(&mut self, io: &mut Io, op: AccessOp) {
        let (peer, offset) = (op.peer, (op.address - op.key.address()) as usize);
        self.peers[peer].outstanding += 1;
        Self::open(io, &op);
        let revoked = (op.key.is_live() == Some(false)).then_some(Err(Error::REVOKED));
        let mapped = || access_mapped(&io.links[peer], op.kind, &op.buffer, (&op.key, offset));
        match revoked.or_else(|| op.offsets.is_empty().then(mapped)?) {
            Some(result) => self.done(io, peer, op.asker, result),
            None => io.movers.access(&mut io.links, op),
        }
    }

    /// Has the target make an access that no mover could.
    pub(crate) fn send(
        &mut self,
        io: &mut Io,
        sender: &mut Sender,
        receiver: &mut Receiver,
        op: AccessOp,
    ) {
        let list = encode_places(op.places().map(|(offset, span)| (offset, span.len())));
        let AccessOp { kind, peer, endpoint, buffer, address, key, asker, .. } = op;
        if let Err(error) = io.links.sound(peer) {
            return self.done(io, peer, asker, Err(error));
        }
        let (target, (len, _), notify) =
            (key.target(address), kind.needs(&buffer), Notify::Access(asker));
        self.peers[peer].unconfirmed |= kind == AccessKind::Put || buffer.is_empty();
        let on_gpu = buffer.gpu().is_some() || !matches!(key.key().exposure, Exposure::Host { .. });
        let capabilities = &io.links[peer].capabilities;
        if capabilities.reach == Reach::Host || (on_gpu && capabilities.is_near(true)) {
            self.peers[peer].port = key.key().port;
            io.movers.calls.expect(&mut io.links, peer, key.key().port);
        }
        let mut reply =
            |buffer| receiver.await_reply(peer, endpoint, Receive::new(buffer, 0, notify));
        let frame = match kind {
            AccessKind::Put => {
                let message = Message::new(
                    peer,
                    Some(endpoint),
                    Envelope::Put { target, list_len: list.len() as u32 },
                    buffer,
                    notify,
                );
                let error = sender.start(io, message, &list).err();
                return error.into_iter().for_each(|error| self.done(io, peer, asker, Err(error)));
            }
            AccessKind::Get => Frame::Get { target, len, receive: reply(buffer) },
            AccessKind::Atomic(atomic) if !buffer.is_empty() => {
                Frame::Atomic { target, atomic, receive: reply(buffer) }
            }
            AccessKind::Atomic(atomic) => {
                sender.send_frame(io, peer, Frame::Atomic { target, atomic, receive: 0 }, list);
                // It completes as a put does: when it is on its way for good.
                let after = After::Whole {
                    notify,
                    memory: MemoryKind::Host,
                    len,
                    _buffer: Buffer::default(),
                };
                return sender.enqueue(io, peer, Outgoing::Mark(Box::new(after)));
            }
        };
        sender.send_frame(io, peer, frame, list);
    }

    pub(crate) fn done(&mut self, io: &mut Io, peer: PeerId, asker: Asker, result: Result<()>) {
        let is_late = match asker {
            Asker::One(_) => io.links.pace.in_progress,
            // It is issued inside some other call than its own, which cannot report for it.
            Asker::List(_) => true,
            // It reports for itself, and the next table's flush must not.
            Asker::Table(_) => false,
        };
        self.complete(io, asker, result);
        self.in_hand -= 1;
        let Some(accesses) = self.peers.get_mut(peer) else { return };
        accesses.outstanding -= 1;
        // A program that frees its requests at once hears of a failure only through its next flush.
        accesses.error = accesses.error.or(result.err().filter(|_| is_late));
        if !accesses.queue.is_empty() {
            io.links.mark_busy(peer);
        }
    }

    #[inline]
    fn complete(&mut self, io: &mut Io, asker: Asker, result: Result<()>) {
        match asker {
            Asker::One(token) => io.events.complete(token, Completion::of(result)),
            Asker::List(id) => {
                io.events.complete_list(&self.listed.remove(id).unwrap_or_default(), result)
            }
            Asker::Table(id) => io.steps.push_back(Step::Table(id, result)),
        }
    }

    pub(crate) fn fence(&mut self, io: &mut Io, sender: &mut Sender) {
        fence(SeqCst);
        while let Some(peer) = self.unfenced.pop() {
            if io.links.sound(peer).is_ok() {
                self.peers[peer].unfenced = false;
                sender.raise_fence(peer);
                self.add_barrier(io, sender, peer, Queued::Fence);
            }
        }
    }

    /// Flushes one peer, or all.
    pub(crate) fn flush(
        &mut self,
        io: &mut Io,
        sender: &mut Sender,
        peer: Option<PeerId>,
        asker: Asker,
    ) {
        // For stores to mapped memory.
        fence(SeqCst);
        sender.flushes = sender.flushes.wrapping_add(1);
        let (mut all, mut lost) = (Vec::new(), None);
        if peer.is_none() {
            all = io.links.find_unflushed(|id, peer| match peer.failure {
                Some(_) => sender.outboxes[id].lost.is_none(),
                None => self.is_flushed(sender, id, peer),
            });
            for id in all.extract_if(.., |id| io.links[*id].failure.is_some()) {
                lost = lost.or(sender.outboxes[id].lost.take());
            }
        }
        let one = peer.filter(|&id| !self.is_flushed(sender, id, &mut io.links[id]));
        let (awaited, result) = (all.len() + usize::from(one.is_some()), lost.map_or(Ok(()), Err));
        if awaited == 0 {
            return self.complete(io, asker, result);
        }
        let id = self.flushes.insert((awaited, result, asker));
        for peer in all.into_iter().chain(one) {
            self.add_barrier(io, sender, peer, Queued::Flush(id));
        }
    }

    /// Whether a flush has nothing to wait for or to report.
    #[inline(always)]
    fn is_flushed(&self, sender: &Sender, id: PeerId, peer: &mut Peer) -> bool {
        let Accesses { queue, outstanding, unconfirmed, error, is_closing, .. } = &self.peers[id];
        queue.len() | outstanding == 0
            && !(*unconfirmed || *is_closing || error.is_some())
            && sender.outboxes[id].has_sent_all(peer)
    }

    /// Has the worker's next turn go on with the close of a peer's link, as soon as its barriers have passed.
    pub(crate) fn expect_close(&mut self, peer: PeerId) {
        self.peers[peer].is_closing = true;
    }

    fn add_barrier(&mut self, io: &mut Io, sender: &mut Sender, peer: PeerId, barrier: Queued) {
        self.in_hand += 1;
        self.peers[peer].queue.push_back(barrier);
        io.links.mark_unflushed(peer);
        // No further access can join the chain that a NIC is yet to be given.
        if self.has_outstanding(peer) && io.links.rails(peer).is_some() {
            io.links.transmit(peer);
        }
        self.advance(io, sender, peer);
    }

    /// Starts the accesses that no barrier holds back, and the barrier that is next. True if anything moved.
    pub(crate) fn advance(&mut self, io: &mut Io, sender: &mut Sender, peer: PeerId) -> bool {
        let mut moved = false;
        while let Some(at) = self.peers.get_mut(peer)
            && let Some(next) = at.queue.front()
        {
            match next {
                Queued::Access(_) => {
                    if let Some(Queued::Access(op)) = at.queue.pop_front() {
                        self.issue(io, op);
                    }
                }
                _ if at.barrier_sent || at.outstanding != 0 => break,
                _ if at.unconfirmed => {
                    (at.unconfirmed, at.barrier_sent, at.awaits_flushed) = (false, true, true);
                    io.movers.calls.expect(&mut io.links, peer, at.port);
                    sender.send_frame(io, peer, Frame::Flush, Vec::new());
                }
                Queued::Flush(_) if !sender.outboxes[peer].has_sent_all(&mut io.links[peer]) => {
                    at.barrier_sent = true;
                    sender.enqueue(io, peer, Outgoing::Mark(Box::new(After::Barrier)));
                }
                _ => self.pass(io, sender, peer, Ok(())),
            }
            moved = true;
        }
        moved
    }

    pub(crate) fn on_flushed(
        &mut self,
        io: &mut Io,
        sender: &mut Sender,
        peer: PeerId,
        result: Result<()>,
    ) -> Result<()> {
        if !std::mem::take(&mut self.peers[peer].awaits_flushed) {
            return Err(Error::protocol("the peer answered a flush that was not asked for"));
        }
        self.pass(io, sender, peer, result);
        Ok(())
    }

    /// Passes the oldest barrier.
    pub(crate) fn pass(
        &mut self,
        io: &mut Io,
        sender: &mut Sender,
        peer: PeerId,
        result: Result<()>,
    ) {
        // Accesses that waited in the queue may have been stores to mapped memory, and so may those behind it.
        fence(SeqCst);
        let at = &mut self.peers[peer];
        (at.barrier_sent, at.error) = (false, at.error.or(result.err()));
        let Some(barrier) = at.queue.pop_front() else { return };
        self.in_hand -= 1;
        if !at.queue.is_empty() {
            io.links.mark_busy(peer);
        } else if at.is_closing {
            io.links.pace.hasten();
        }
        match barrier {
            Queued::Flush(id) => {
                let error = at.error.take();
                self.tell(io, id, error.map_or(Ok(()), Err));
            }
            // A fence has nobody to tell, so an error waits for the next flush.
            _ => sender.lift_fence(io, peer),
        }
    }

    fn tell(&mut self, io: &mut Io, id: FlushId, result: Result<()>) {
        let (left, all, asker) = &mut self.flushes[id];
        (*left, *all) = (*left - 1, all.and(result));
        if *left == 0 {
            let (asker, result) = (*asker, *all);
            self.flushes.remove(id);
            self.complete(io, asker, result);
        }
    }

    /// Fails the accesses that have not started: one endpoint's, or else everything in the queue.
    pub(crate) fn fail(
        &mut self,
        io: &mut Io,
        peer: PeerId,
        endpoint: Option<EndpointId>,
        error: Error,
    ) {
        for queued in std::mem::take(&mut self.peers[peer].queue) {
            match queued {
                Queued::Access(op) if endpoint.is_none_or(|named| named == op.endpoint) => {
                    self.complete(io, op.asker, Err(error))
                }
                Queued::Flush(id) if endpoint.is_none() => self.tell(io, id, Err(error)),
                Queued::Fence if endpoint.is_none() => {}
                kept => {
                    self.peers[peer].queue.push_back(kept);
                    continue;
                }
            }
            self.in_hand -= 1;
        }
        self.unfenced.retain(|&other| other != peer || endpoint.is_some());
    }
}
