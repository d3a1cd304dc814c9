//! Receives in flight, what is kept for each peer, and how a receive ends.

use hashbrown::HashMap;
use slotmap::SlotMap;

use crate::error::{Error, Result};
use crate::gpu::Home;
use crate::ids::{EndpointId, MessageId, PeerId, PerPeer, ReceiveId, Token};
use crate::kinds::Path;
use crate::matching::{Position, Posted};
use crate::memory::{Buffer, Generic, Lease, Life};
use crate::mover::{Pins, Tried};
use crate::proto::credit::Debt;
use crate::proto::event::{ActiveMessage, Completion};
use crate::proto::io::{After, Io, Notify, Step};
use crate::proto::store::{Body, Store};
use crate::span::Span;
use crate::transport::{End, Share};
use crate::wire::{DeviceId, Exposure, Frame};

#[derive(Default)]
pub(crate) struct Receiver {
    pub(crate) posted: Posted<PostedReceive>,
    pub(super) receives: SlotMap<ReceiveId, Receive>,
    pub(crate) store: Store,
    pub(super) inboxes: PerPeer<Inbox>,
    /// Transfers in which this side has copying to do.
    pub(crate) pulling: Vec<ReceiveId>,
    /// How many transfers are in host memory, and how many involve a GPU. Their senders may be waiting for this side's next step.
    pub(crate) transfers: [usize; 2],
    /// The posted receives that are worth matching while the application is away, among some that have gone.
    pub(super) awaited: Vec<Position>,
    /// For how many more copies of host memory the worker counts as exchanging, because it has made one with sends in flight.
    pub(super) exchanging: u8,
    /// Whether a tagged message that is too long for its receive fails that untouched, and waits for another.
    pub(crate) keeps_long: bool,
    /// Peers that were told that the store is full.
    pub(super) throttled: Vec<PeerId>,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub(super) debt: Debt,
    /// Where the payload that is arriving goes, and how much of it is still to come.
    pub(super) inbound: Option<(Sink, usize)>,
    /// The peer's offers and synchronous messages that wait in the store, by its names for them.
    pub(super) unanswered: HashMap<u64, MessageId>,
    /// The receives that have matched an offer too late, and await its payload.
    pub(super) recalled: HashMap<u64, ReceiveId>,
}

/// A message's header, less its envelope.
#[derive(Clone, Copy)]
pub(crate) struct Arrival<'a> {
    pub(crate) peer: PeerId,
    pub(crate) len: usize,
    /// The peer's name for a send that awaits `Done`, or 0.
    pub(crate) send: u64,
    /// Present for an offer.
    pub(crate) source: Option<&'a Exposure>,
}

pub(crate) enum Sink {
    Receive(ReceiveId),
    /// For the stream of this endpoint, if any.
    Held(MessageId, Option<EndpointId>),
    Active(Box<ActiveMessage>),
    Nowhere,
}

pub(crate) struct PostedReceive {
    pub(super) buffer: Buffer,
    pub(super) token: Token,
}

impl PostedReceive {
    /// Where `len` bytes go and whom to tell, if the buffer is plain memory with enough room.
    #[inline(always)]
    pub(crate) fn place(&self, len: usize) -> Option<(Span, Token)> {
        self.buffer.plain().filter(|span| len <= span.len()).map(|span| (span, self.token))
    }

    /// The same for a generic datatype.
    #[inline(always)]
    pub(crate) fn generic(&self, len: usize) -> Option<(&dyn Generic, Token)> {
        self.buffer.generic().filter(|_| len <= self.buffer.len()).map(|at| (at, self.token))
    }
}

/// A receive that has met its message, or awaits the answer to a get.
#[derive(Default)]
pub(crate) struct Receive {
    /// Null for bytes that have all arrived from a peer that needs no answer.
    pub(super) peer: PeerId,
    pub(super) buffer: Buffer,
    /// Where in the buffer the message begins.
    pub(super) base: usize,
    pub(super) notify: Notify,
    pub(super) life: Life,
    pub(super) tag: u64,
    /// The length that was sent, how much of it fits, and how much has been dealt with.
    pub(super) sent: usize,
    pub(super) len: usize,
    pub(super) cursor: usize,
    /// The peer's name for a send that awaits `Done`, or 0.
    pub(super) send: u64,
    pub(super) path: Option<Path>,
    /// For a get or atomic, until its answer begins to arrive: the endpoint that asked.
    pub(super) asked_by: Option<EndpointId>,
    pub(super) transfer: Option<Box<Transfer>>,
}

/// The receiver's side of a rendezvous.
pub(super) struct Transfer {
    pub(super) source: Exposure,
    pub(super) tried: Tried,
    pub(super) is_on_gpu: bool,
    /// Whether this attempt has failed, so that another begins once both sides have stopped.
    pub(super) failed: bool,
    /// The sender's, while it may be writing to the buffer.
    pub(super) shared: Option<Lease>,
    pub(super) pins: Pins,
    pub(super) pull: Option<Pull>,
    /// The sender's ring, if this attempt goes through one.
    pub(super) ring: Option<Home>,
}

/// This side's part in a copy: the chunks that it can claim, or everything from `cursor` on if it has no share in a claim.
pub(super) struct Pull {
    pub(super) share: Option<Share>,
    pub(super) cursor: usize,
    /// Whether the sender is given some time to take the work.
    pub(super) delegated: bool,
}

impl Transfer {
    /// The GPU of a source that is exported, and the ordinal of the sink's.
    pub(super) fn gpus(&self, sink: &Buffer) -> Option<(DeviceId, u32)> {
        let source = self.source.gpu().filter(|at| at.export.is_some())?;
        Some((source.device, sink.gpu()?.device))
    }
}

impl Receive {
    /// One that has not been told of its message, which is to begin at `base`.
    pub(crate) fn new(buffer: Buffer, base: usize, notify: Notify) -> Self {
        Self { buffer, base, notify, ..Self::default() }
    }

    pub(super) fn ring(&self) -> Option<Home> {
        self.transfer.as_ref()?.ring
    }

    pub(super) fn is_shared(&self) -> bool {
        self.transfer.as_ref().is_some_and(|transfer| transfer.shared.is_some())
    }
}

impl Receiver {
    pub(crate) fn new(budget: usize) -> Self {
        Self { store: Store::new(budget), ..Self::default() }
    }

    /// The receive, unless it has its outcome.
    pub(super) fn open(&mut self, id: ReceiveId) -> Option<&mut Receive> {
        self.receives.get_mut(id).filter(|receive| !receive.life.is_over())
    }

    fn from(&self, peer: PeerId, wanted: impl Fn(&Receive) -> bool) -> Vec<ReceiveId> {
        let found = self.receives.iter().filter(|(_, at)| at.peer == peer && wanted(at));
        found.map(|(id, _)| id).collect()
    }

    pub(crate) fn has_any_from(&self, peer: PeerId) -> bool {
        self.receives.values().any(|receive| receive.peer == peer)
    }

    /// Whether a GPU is copying out of `peer`'s host ring.
    pub(crate) fn is_uploading_from(&self, peer: PeerId) -> bool {
        let is_uploading = |at: &Receive| at.ring() == Some(Home::Host) && at.life.is_lent();
        self.receives.values().any(|receive| receive.peer == peer && is_uploading(receive))
    }

    /// Cancels the gets and atomics of `endpoint` whose answers have not begun to arrive.
    pub(crate) fn cancel_asked(&mut self, io: &mut Io, peer: PeerId, endpoint: EndpointId) {
        for id in self.from(peer, |receive| receive.asked_by == Some(endpoint)) {
            self.end(io, id, Err(Error::CANCELED));
        }
    }

    /// Ends the receives that a peer may be writing to, as soon as it stops. True if it has yet to.
    pub(crate) fn recall(&mut self, io: &mut Io, peer: PeerId, error: Error) -> bool {
        self.from(peer, Receive::is_shared).into_iter().for_each(|id| self.end(io, id, Err(error)));
        !self.from(peer, Receive::is_shared).is_empty()
    }

    /// Fails what a failed peer was to send. If its link `drains`, what it has already written still arrives.
    pub(crate) fn fail(&mut self, io: &mut Io, peer: PeerId, error: Error, drains: bool) {
        // A receive that only waits for its own GPU copies has all its bytes.
        // A put that comes through the link may be complete for its sender, and nobody here waits for it.
        // So may a message that was recalled.
        let is_recalled =
            |at: &Receive| at.transfer.as_ref().is_some_and(|at| at.source.recall_ticket() != 0);
        let goes_on = |at: &Receive| {
            drains && (is_recalled(at) || (matches!(at.notify, Notify::Put) && at.path.is_none()))
        };
        for id in self.from(peer, |at| at.is_shared() || !(at.life.is_over() || goes_on(at))) {
            // A NIC's writes have stopped with its rails.
            let end = if io.links[peer].may_write_here() { Self::end } else { Self::abort };
            end(self, io, id, Err(error));
        }
        for held in self.store.iter_mut().filter(|held| held.peer == peer) {
            let may_come = match &held.body {
                Body::Eager(_) => drains || held.whole().is_some(),
                Body::Offer(source) => drains && source.recall_ticket() != 0,
                _ => false,
            };
            if !may_come {
                held.body = Body::Lost(error);
            }
        }
        if !drains {
            self.inboxes.take(peer);
            self.throttled.retain(|&other| other != peer);
        }
    }

    /// Ends a receive whose sender has already ended its side, and so will touch nothing more.
    pub(crate) fn abort(&mut self, io: &mut Io, id: ReceiveId, result: Result<()>) {
        let Some(receive) = self.receives.get_mut(id) else { return };
        receive.send = 0;
        self.end_attempt(io, id);
        self.end(io, id, result);
    }

    /// Gives a receive its outcome.
    pub(crate) fn end(&mut self, io: &mut Io, id: ReceiveId, result: Result<()>) {
        if let Some(receive) = self.receives.get_mut(id) {
            receive.life.end(result);
            self.stop_sharing(io, id);
            self.settle(io, id);
        }
    }

    pub(crate) fn release(&mut self, io: &mut Io, id: ReceiveId, lease: Lease, result: Result<()>) {
        self.receives[id].life.take_back(lease, result);
        self.settle(io, id);
    }

    /// Takes the bytes that nobody has begun to copy, so that the attempt ends as soon as those under way have.
    pub(super) fn stop_sharing(&mut self, io: &mut Io, id: ReceiveId) {
        let Receive { peer, transfer, cursor, len, .. } = &mut self.receives[id];
        let pull = transfer.as_mut().and_then(|transfer| transfer.pull.as_mut());
        let Some((pull, peer)) = pull.zip(io.links.peers.get(*peer)) else { return };
        let rest = peer.next_chunk(&mut pull.share, &mut pull.cursor, (*len, *len), End::All);
        *cursor = (*len).min(*cursor + rest.map_or(0, |range| range.len()));
        if cursor == len {
            self.end_attempt(io, id);
        }
    }

    /// The sender will write no more.
    pub(super) fn end_attempt(&mut self, io: &mut Io, id: ReceiveId) {
        let Receive { peer, life, transfer: Some(transfer), .. } = &mut self.receives[id] else {
            return;
        };
        transfer.shared.take().into_iter().for_each(|lease| life.take_back(lease, Ok(())));
        // A write that has failed leaves the buffer open to the peer's NIC until now.
        transfer.pins = None;
        let rings = io.links.peers.get_mut(*peer).and_then(|peer| peer.link.rings_mut());
        if let Some((share, rings)) = transfer.pull.take().and_then(|pull| pull.share).zip(rings) {
            rings.close_claim(share.claim);
        }
    }

    /// The one place where a receive with a record completes.
    fn settle(&mut self, io: &mut Io, id: ReceiveId) {
        let receive = &mut self.receives[id];
        let Some(result) = receive.life.settled() else { return };
        if let Some(peer) = io.links.peers.get(receive.peer) {
            let (path, send) =
                (receive.path.unwrap_or(peer.path()), std::mem::take(&mut receive.send));
            // The application may never progress again once this completes, so the answer is written first.
            let done = Frame::Done { send, result, path };
            if send != 0 && !io.answer_in_ring(receive.peer, &done) {
                let after = Some(After::Receive(id, receive.life.lend()));
                return io.answer_then(receive.peer, &done, after);
            }
            if let (Notify::Access(_), Ok(())) = (receive.notify, result) {
                io.links[receive.peer].ledger.count_many(
                    path,
                    receive.buffer.kind(),
                    (receive.buffer.operations(), receive.len),
                );
            }
        }
        let Some(Receive { peer, buffer, notify, tag, sent, len, transfer, .. }) =
            self.receives.remove(id)
        else {
            return;
        };
        transfer.into_iter().for_each(|at| self.transfers[usize::from(at.is_on_gpu)] -= 1);
        match notify {
            Notify::Stream(endpoint) => {
                return io.steps.push_back(Step::StreamFilled(
                    endpoint,
                    buffer,
                    result.map(|()| len),
                ));
            }
            Notify::Fetched(_, message) => {
                let body = result.map_or_else(Body::Lost, |()| Body::Eager(buffer.into_vec()));
                self.store.get_mut(message).map(|held| held.body = body).unwrap_or_default()
            }
            _ => {}
        }
        let received = Completion::received(tag, sent, len);
        io.notify(peer, notify, Completion { result: result.and(received.result), ..received });
    }
}
