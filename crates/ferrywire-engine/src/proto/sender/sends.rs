//! Sends in flight, what waits for each peer, and how a send ends.

use std::collections::VecDeque;

use slotmap::SlotMap;

use crate::error::{Error, Result};
use crate::gpu::Home;
use crate::ids::{EndpointId, Id, PeerId, PerPeer, Records, SendId};
use crate::kinds::{MemoryKind, Path};
use crate::memory::{Buffer, Lease, Life};
use crate::mover::{Movers, Pins, StandIn, Waiter};
use crate::policy::Reach;
use crate::policy::tuning::{FRAGMENT, RENDEZVOUS_PACKED};
use crate::proto::credit::Credit;
use crate::proto::event::Completion;
use crate::proto::io::{After, Io, Notify};
use crate::transport::{Links, Peer, Share};
use crate::wire::{Envelope, Exposure, Frame};

/// Whether a payload travels with its header, or waits until the receiver has a place for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// Whichever is faster.
    #[default]
    Auto,
    /// With its header.
    Eager,
    /// When the receiver asks for it.
    Rendezvous,
}

/// What a tagged send's completion waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    /// Until its buffer is free.
    Standard,
    /// The same for a caller that does nothing else meanwhile, and so has time to copy a longer payload itself.
    Blocking,
    /// Until a receive has matched, too.
    Synchronous,
}

/// How to send an active message.
#[derive(Clone, Copy, Debug, Default)]
pub struct AmOptions {
    /// Whether the receiver gets an endpoint to answer on.
    pub reply: bool,
    /// How the payload travels.
    pub protocol: Protocol,
}

#[derive(Default)]
pub(crate) struct Sender {
    pub(super) sends: SlotMap<SendId, Send>,
    pub(crate) outboxes: PerPeer<Outbox>,
    /// Each endpoint's sends in flight, among some that have ended.
    pub(super) by_endpoint: Records<EndpointId, Vec<SendId>>,
    /// Transfers in which this side has copying to do.
    pub(crate) pushing: Vec<SendId>,
    /// The brief offers that may have to be recalled, each with the microsecond at which that is due.
    pub(crate) brief: VecDeque<(SendId, u64)>,
    /// How many sends only [await their match](Send::awaits_match).
    pub(super) unmatched: usize,
    /// How many flushes and orderly closes there have been.
    pub(crate) flushes: u32,
    /// The shortest payload that is not sent whole.
    pub(crate) whole_limit: usize,
}

#[derive(Default)]
pub(crate) struct Outbox {
    /// What waits its turn. A message that is partly written stays at the front.
    pub(super) backlog: VecDeque<Outgoing>,
    /// For each fence that has yet to pass, the application's messages behind it.
    pub(super) fenced: VecDeque<Vec<Outgoing>>,
    pub(crate) credit: Credit,
    /// How many brief offers have not ended, and those that have been recalled.
    pub(super) brief: usize,
    pub(super) recalled: VecDeque<SendId>,
    /// Accepted offers whose payloads go through the link or through the device ring.
    pub(super) bulk: VecDeque<SendId>,
    /// The mark behind the last payload of the application's.
    pub(super) last_payload: u64,
    /// Answers to the peer's gets and atomics that are on their way.
    pub(crate) replies: usize,
    /// The link's failure, if payloads were then undelivered. The next flush of the worker, or orderly close, reports it.
    pub(crate) lost: Option<Error>,
}

impl Outbox {
    /// Whether a message may be written now.
    #[inline(always)]
    pub(crate) fn is_clear(&self, peer: &Peer, needs_credit: bool) -> bool {
        self.backlog.len() | self.fenced.len() == 0
            && (!needs_credit
                || (!self.credit.wants_offers && self.credit.is_within(peer.capabilities.window)))
    }

    /// Whether the application's payloads that the link has taken arrive even if this process exits.
    pub(crate) fn has_delivered(&self, peer: &mut Peer) -> bool {
        peer.link.has_delivered(self.last_payload)
    }

    /// The same, and nothing else is to be written.
    #[inline]
    pub(crate) fn has_sent_all(&self, peer: &mut Peer) -> bool {
        self.backlog.len() | self.brief == 0 && peer.unwritten() == 0 && self.has_delivered(peer)
    }
}

/// Something that must reach the peer in the order of the application's calls.
pub(crate) enum Outgoing {
    Send(SendId),
    /// With the bytes that follow its header.
    Frame(Box<(Frame, Vec<u8>)>),
    /// Waits until everything before it is written, and a barrier until that is delivered too.
    Mark(Box<After>),
}

impl Outgoing {
    pub(crate) fn frame(frame: Frame) -> Self {
        Self::Frame(Box::new((frame, Vec::new())))
    }
}

pub(crate) struct Message {
    pub(crate) peer: PeerId,
    /// Absent for the answer to a get.
    pub(crate) endpoint: Option<EndpointId>,
    pub(crate) envelope: Envelope,
    /// An eager GPU payload is replaced by its staged copy.
    pub(crate) buffer: Buffer,
    pub(crate) notify: Notify,
    pub(crate) protocol: Protocol,
    pub(crate) mode: SendMode,
}

impl Message {
    #[inline(always)]
    pub(crate) fn new(
        peer: PeerId,
        endpoint: Option<EndpointId>,
        envelope: Envelope,
        buffer: Buffer,
        notify: Notify,
    ) -> Self {
        let (protocol, mode) = (Protocol::Auto, SendMode::Standard);
        Self { peer, endpoint, envelope, buffer, notify, protocol, mode }
    }

    #[inline(always)]
    pub(super) fn is_synchronous(&self) -> bool {
        self.mode == SendMode::Synchronous
    }
}

pub(super) struct Send {
    pub(super) message: Message,
    /// An active message's header, or a put's list.
    pub(super) extra: Vec<u8>,
    pub(super) memory: MemoryKind,
    pub(super) life: Life,
    pub(super) phase: Phase,
    /// Whether its offer let the peer copy from the buffer.
    pub(super) shown: bool,
    /// Whether it is synchronous, and a ring has all its bytes. A peer that has no room for the answer calls the service thread.
    pub(super) awaits_match: bool,
    pub(super) pins: Pins,
    /// Present for a GPU buffer that is offered, or is to be.
    pub(super) gpu: Option<GpuOffer>,
    /// How many of the application's calls it stands for.
    pub(super) operations: u32,
    pub(super) path: Option<Path>,
    /// The peer's name for the receive, and how much it wants.
    pub(super) receive: u64,
    pub(super) len: usize,
    /// Bytes given to the link or to a mover.
    pub(super) cursor: usize,
    /// Downloads from the GPU, in order, that the link has not taken.
    pub(super) staged: VecDeque<Staged>,
    /// The same for bytes that have been packed ahead.
    pub(super) packed: VecDeque<u8>,
    /// Why the peer was asked to give it back.
    pub(super) withdrawn: Option<Error>,
    /// The worker's count of flushes when it started.
    pub(super) flushes: u32,
}

#[derive(Default)]
pub(super) struct GpuOffer {
    /// For a brief offer: the ticket with which it can be recalled, which is 0 until it has been written.
    pub(super) brief: Option<u32>,
    pub(super) stand_in: Option<StandIn>,
    pub(super) ahead: Option<Ahead>,
    /// If there is to be a report, why the direct paths could not be taken when the offer was made.
    pub(super) obstacles: Vec<Option<String>>,
}

/// A copy of the whole payload into the host ring, which was started before the receiver asked for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ahead {
    Filling,
    Filled { slot: u32 },
}

impl Send {
    /// One that has yet to be written.
    #[inline(always)]
    pub(super) fn new(message: Message, flushes: u32) -> Self {
        Self {
            extra: Vec::new(),
            memory: message.buffer.kind(),
            life: Life::default(),
            phase: Phase::Queued,
            shown: false,
            awaits_match: false,
            pins: None,
            gpu: None,
            operations: message.buffer.operations() as u32,
            path: None,
            receive: 0,
            len: message.buffer.len(),
            cursor: 0,
            staged: VecDeque::new(),
            packed: VecDeque::new(),
            withdrawn: None,
            flushes,
            message,
        }
    }

    pub(super) fn is_brief(&self) -> bool {
        self.gpu.as_ref().is_some_and(|offer| offer.brief.is_some())
    }
}

pub(super) enum Phase {
    /// In the peer's backlog.
    Queued,
    /// Waiting for the receiver.
    Sent,
    /// A brief offer whose payload follows after all.
    Recalled,
    Streaming,
    /// Copying into the ring.
    Bouncing(Home),
    /// Copying into the peer's buffer: the chunks that it can claim, or everything if it has no share in a claim.
    Writing(Box<Exposure>, Option<Share>),
}

pub(super) struct Staged {
    pub(super) offset: usize,
    pub(super) buffer: Buffer,
    pub(super) ready: bool,
}

impl Sender {
    pub(crate) fn new(rendezvous_threshold: Option<usize>) -> Self {
        let whole_limit = rendezvous_threshold.unwrap_or(usize::MAX).min(FRAGMENT + 1);
        Self { whole_limit, ..Self::default() }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.sends.len()
    }

    /// The sends for which a peer may need this side to do more.
    #[inline(always)]
    pub(crate) fn in_hand(&self) -> usize {
        self.sends.len() - self.unmatched
    }

    pub(crate) fn contains(&self, id: SendId) -> bool {
        self.sends.contains_key(id)
    }

    /// The length from which a message like this one goes by rendezvous.
    pub(crate) fn eager_limit(links: &Links, message: &Message) -> usize {
        Self::limit_as_set(links, message.envelope.is_access(), || {
            let (peer, buffer) = (&links[message.peer], &message.buffer);
            let on_gpu = buffer.gpu().is_some();
            if message.mode == SendMode::Blocking && !on_gpu && !peer.capabilities.is_remote() {
                return links.local.blocking_share();
            }
            let is_registered =
                Movers::is_registered(links, message.peer, buffer.part(0, buffer.len()));
            let limit = peer.capabilities.eager_limit(on_gpu, is_registered);
            let limit = buffer.generic().map_or(limit, |_| limit.max(RENDEZVOUS_PACKED));
            peer.link.rings().map_or(limit, |_| limit.min(links.local.eager_share()))
        })
    }

    /// What the setting makes of our `own` limit. It never raises that for a put or get, whose speed would then depend on a choice
    /// made for messages: NIXL turns rendezvous off.
    #[inline(always)]
    fn limit_as_set(links: &Links, is_access: bool, own: impl FnOnce() -> usize) -> usize {
        match links.context.config().rendezvous_threshold {
            Some(set) if is_access => set.min(own()),
            set => set.unwrap_or_else(own),
        }
    }

    /// Whether `len` bytes go whole past [`Self::whole_limit`], from a worker that awaits messages itself. Its local peer is then
    /// probably sending too, and has no time to copy one fragment out while the next goes in, so fragments would only cost both
    /// sides a record (mpi/patterns).
    #[inline(never)]
    pub(crate) fn is_whole_in_exchange(links: &Links, id: PeerId, len: usize) -> bool {
        let peer = &links[id];
        let own = || peer.capabilities.eager_limit(false, false).min(links.local.eager_share());
        peer.capabilities.reach == Reach::Host
            && len <= peer.longest_payload()
            && len < Self::limit_as_set(links, false, own)
    }

    /// The send, unless it has its outcome.
    pub(super) fn open(&mut self, id: SendId) -> Option<&mut Send> {
        self.sends.get_mut(id).filter(|send| !send.life.is_over())
    }

    /// Starts to bring part of a send's GPU buffer to the host.
    pub(super) fn download(
        &mut self,
        io: &mut Io,
        id: SendId,
        offset: usize,
        len: usize,
    ) -> Result<()> {
        let Send { message, life, staged, .. } = &mut self.sends[id];
        let waiter = || Waiter::Downloaded(id, offset, life.lend());
        let buffer = io.movers.gpu.download(&io.links, message.buffer.part(offset, len), waiter)?;
        staged.push_back(Staged { offset, buffer, ready: false });
        Ok(())
    }

    pub(crate) fn on_downloaded(
        &mut self,
        io: &mut Io,
        id: SendId,
        offset: usize,
        result: Result<()>,
    ) {
        let staged = self.sends[id].staged.iter_mut().find(|staged| staged.offset == offset);
        match result {
            Ok(()) => staged.into_iter().for_each(|staged| staged.ready = true),
            Err(error) => self.abort(io, id, error),
        }
    }

    /// Ends a send whose own side has failed, and tells a receive that awaits it.
    pub(super) fn abort(&mut self, io: &mut Io, id: SendId, error: Error) {
        let Some(Send { message, receive, phase, gpu, .. }) = self.sends.get(id) else { return };
        if let (Phase::Recalled, Some(ticket)) = (phase, gpu.as_ref().and_then(|offer| offer.brief))
        {
            io.answer(
                message.peer,
                Frame::Recalled { send: id.word(), ticket, result: Err(error) },
            );
        }
        let receive =
            if let Envelope::Reply { receive } = message.envelope { receive } else { *receive };
        if receive != 0 {
            io.answer(message.peer, Frame::Abort { receive, result: Err(error) });
        }
        self.end(io, id, Err(error));
    }

    /// Gives a send its outcome.
    pub(super) fn end(&mut self, io: &mut Io, id: SendId, result: Result<()>) {
        if let Some(send) = self.sends.get_mut(id) {
            send.life.end(result);
            self.settle(io, id);
        }
    }

    pub(crate) fn release(&mut self, io: &mut Io, id: SendId, lease: Lease, result: Result<()>) {
        self.sends[id].life.take_back(lease, result);
        self.settle(io, id);
    }

    /// The one place where a send with a record completes.
    fn settle(&mut self, io: &mut Io, id: SendId) {
        let Some(result) = self.sends[id].life.settled() else { return };
        let removed = &mut self.sends.remove(id);
        let &mut Some(Send {
            ref message,
            memory,
            ref phase,
            shown,
            awaits_match,
            path,
            ref mut gpu,
            operations,
            ..
        }) = removed
        else {
            return;
        };
        self.unmatched -= usize::from(awaits_match);
        if let Some(offer) = gpu {
            let past_the_host = path.filter(|_| !matches!(phase, Phase::Bouncing(Home::Host)));
            self.end_gpu_offer(io, message, offer, result.ok().map(|()| past_the_host));
        }
        if let Some(peer) = io.links.peers.get_mut(message.peer) {
            if message.endpoint.is_none() {
                self.outboxes[message.peer].replies -= 1;
            } else if result.is_ok() {
                peer.ledger.count_many(
                    path.unwrap_or(peer.path()),
                    memory,
                    (operations.into(), message.buffer.len()),
                );
                if (shown || path == Some(Path::GpuBounce)) && !matches!(phase, Phase::Recalled) {
                    let declined = &mut io.movers.refusals[message.peer].declined;
                    declined[usize::from(memory.on_gpu())] =
                        matches!(phase, Phase::Streaming | Phase::Bouncing(Home::Host));
                }
            }
            if let Some(rings) = peer.link.rings_mut() {
                rings.give_ticket_back(message.envelope.ticket());
            }
        }
        io.notify(message.peer, message.notify, Completion::of(result));
    }
}
