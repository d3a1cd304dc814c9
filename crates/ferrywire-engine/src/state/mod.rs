//! A worker's state. The protocols above give it its behaviour, each in an `impl Engine` of its own.
//!
//! Two rules keep that simple. Links are dropped only by `reap`, never while a frame is being handled: whoever meets a
//! failure calls `doom`. And an operation completes only when it has an outcome and nothing holds its buffer.
#![forbid(unsafe_code)]

mod acceptor;
mod deadlines;
mod endpoint;
mod event;
mod gpu_traffic;
mod held;
mod ids;
mod nics;
mod operation;
mod ordered;
mod peer;
mod summons;

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Instant;

use hashbrown::HashMap;
use slotmap::SlotMap;

pub use acceptor::ConnectionRequest;
pub(crate) use acceptor::{Acceptor, PendingConnection, Source, Stage};
pub(crate) use deadlines::{Deadline, Deadlines};
pub(crate) use endpoint::{Endpoint, Owner, StreamReceive};
pub(crate) use event::Op;
pub use event::{ActiveMessage, Completion, Event, OpId, Probed, Received, Started, Token};
pub(crate) use held::{Body, Held, Store};
pub use ids::{EndpointId, ListenerId, MessageId};
pub(crate) use ids::{GroupId, Id, OrderedId, PeerId, PendingId, ReceiveId, SendId};
pub(crate) use nics::{Nics, RdmaOp};
pub use operation::Protocol;
pub(crate) use operation::{
    Direct, Life, Notify, Phase, PostedReceive, Receive, Send, Staged, Transfer, Waiter,
};
pub(crate) use ordered::{Call, CallStage, Ordered};
pub(crate) use peer::{
    AccessKind, AccessOp, AccessRun, After, Barrier, Ending, Inbound, Outgoing, Peer, Queued, Sink,
};
pub(crate) use summons::{Need, Summons};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::gpu::{BouncePool, Exports, Lanes};
use crate::matching::{Posted, Unexpected};
use crate::memory::Region;
use crate::os::clock::Millis;
use crate::os::cma::Remote;
use crate::os::poller::Poller;
use crate::span::Span;
use crate::wire::address::Address;

/// One worker. It never calls application code and never waits for a peer: a front end calls [`Engine::progress`],
/// and then takes [`Engine::next_event`] one at a time. Dropping it ends all access to the buffers lent to it.
pub struct Engine {
    /// First, so that GPU copies have ended before the buffers below are dropped.
    pub(crate) lanes: Lanes<Waiter>,
    pub(crate) exports: Exports<PeerId>,
    pub(crate) bounce: BouncePool<PeerId>,

    pub(crate) peers: SlotMap<PeerId, Peer>,
    /// After the peers, so that their queue pairs have stopped.
    pub(crate) nics: Nics,
    /// Peers by worker id, and those dialled through a listener by channel. Both are random words.
    pub(crate) directory: HashMap<u64, PeerId>,
    pub(crate) endpoints: SlotMap<EndpointId, Endpoint>,
    pub(crate) acceptors: SlotMap<ListenerId, Acceptor>,
    pub(crate) pending: SlotMap<PendingId, PendingConnection>,

    pub(crate) posted: Posted<PostedReceive>,
    pub(crate) unexpected: Unexpected<MessageId>,
    pub(crate) store: Store,
    pub(crate) sends: SlotMap<SendId, Send>,
    pub(crate) receives: SlotMap<ReceiveId, Receive>,
    /// Ends at any other operation, and at progress.
    pub(crate) run: Option<Box<AccessRun>>,
    pub(crate) ordered: Ordered,
    pub(crate) deadlines: Deadlines,
    /// Worker flushes: the peers still to answer, the result so far, and whom to tell.
    pub(crate) groups: SlotMap<GroupId, (usize, Result<()>, Token)>,
    /// How many flushes and orderly closes there have been.
    pub(crate) flushes: u32,
    /// Registrations that peers have used, by slot, so that serving them takes no lock shared with other workers.
    pub(crate) regions: HashMap<u32, Weak<Region>>,

    /// Events in their smallest form, which are older than `events`.
    pub(crate) received: VecDeque<Received>,
    pub(crate) events: VecDeque<Event>,
    #[expect(clippy::vec_box, reason = "the boxes themselves are what is reused")]
    pub(crate) spare_messages: Vec<Box<ActiveMessage>>,
    pub(crate) readable_streams: VecDeque<EndpointId>,
    /// The shortest payload that needs an operation to send it.
    pub(crate) inline_limit: usize,
    pub(crate) work: Work,
    pub(crate) pace: Pace,

    pub(crate) summons: Arc<Summons>,
    pub(crate) poller: Poller,
    pub(crate) address: Address,
    pub(crate) context: Arc<Context>,
}

/// What the next progress has to look at, so that it need not look at anything else.
#[derive(Default)]
pub(crate) struct Work {
    /// Peers whose links are polled. The others announce themselves through the poller.
    pub(crate) hot: Vec<PeerId>,
    /// Those of them that have become hot since the poller was last asked.
    pub(crate) woken: Vec<PeerId>,
    /// Peers with something to write or issue.
    pub(crate) busy: Vec<PeerId>,
    pub(crate) dialling: Vec<PeerId>,
    /// Peers that should have a link by now although nothing waits to be sent, each with the time since when.
    pub(crate) unlinked: Vec<(PeerId, Millis)>,
    /// Sockets that are left alone until the next tick, because descriptors have run out.
    pub(crate) muted: Vec<Source>,
    pub(crate) doomed: Vec<PeerId>,
    /// Peers that were told that the store is full.
    pub(crate) throttled: Vec<PeerId>,
    /// Peers with puts, gets or atomics since the last fence.
    pub(crate) unfenced: Vec<PeerId>,
    /// Peers that may have accesses or barriers in hand.
    pub(crate) accessing: Vec<PeerId>,
    /// Transfers in which this side has copying to do.
    pub(crate) pulling: Vec<ReceiveId>,
    pub(crate) pushing: Vec<SendId>,
    pub(crate) streams: Vec<EndpointId>,
    /// Endpoints whose streams have offers.
    pub(crate) offering_streams: Vec<EndpointId>,
    /// Endpoints that the application has closed, and whose operations have yet to end.
    pub(crate) closing: Vec<EndpointId>,
    /// Emptied lists, kept for their memory.
    pub(crate) labels: Vec<u64>,
    pub(crate) serving: Vec<PeerId>,
    pub(crate) spans: Vec<Span>,
    pub(crate) remotes: Vec<Remote>,
    pub(crate) copied: Vec<(Waiter, Result<()>)>,
}

/// When the slower duties are due.
#[derive(Default)]
pub(crate) struct Pace {
    /// Whether a call of `progress` is running, which will itself write and submit what is queued.
    pub(crate) in_progress: bool,
    /// The time when last read.
    pub(crate) now: Millis,
    pub(crate) turn: u64,
    /// The turn in which the poller is asked at the latest.
    pub(crate) poll_at: u64,
    pub(crate) next_tick: Millis,
    pub(crate) next_tidy: Millis,
    /// See [`crate::os::fork::generation`].
    pub(crate) generation: u32,
    /// Whether this worker has ever been armed, so that its rings' producers must fence.
    pub(crate) sleeps: bool,
    /// Whether it has been armed, and nothing has happened since.
    pub(crate) armed: bool,
    /// Since when it has been awake with nothing to do.
    pub(crate) idle_since: Option<Instant>,
    /// Whether the poller last had any socket ready.
    pub(crate) sockets_ready: bool,
    /// Whether the service thread is taking the turns, and whether it leaves the rings to the application.
    pub(crate) unattended: bool,
    pub(crate) skips_rings: bool,
    /// The memory of the events that have gathered in such turns.
    pub(crate) unheard: usize,
    /// Until when no ring is posted, because the kernel holds too many that nobody has taken yet, and since when.
    pub(crate) crowded: Option<(Millis, Millis)>,
    /// When rings that were left without a fence can be trusted to ring their doorbells.
    pub(crate) recheck_at: Option<Millis>,
    /// Links that are up, and how many of them are TCP links that are hot.
    pub(crate) links: usize,
    pub(crate) hot_sockets: usize,
    /// Links that are up or pairing, and began as a TCP connection.
    pub(crate) network_links: usize,
}

impl Pace {
    /// Has the next turn ask the poller, and tick.
    pub(crate) fn hasten(&mut self) {
        (self.poll_at, self.next_tick) = (0, 0);
    }

    /// Whether the sockets must be able to end a sleep.
    pub(crate) fn may_sleep(&self) -> bool {
        self.sleeps || self.unattended
    }

    /// The same for the rings.
    pub(crate) fn needs_doorbells(&self) -> bool {
        self.sleeps || (self.unattended && !self.skips_rings)
    }
}

impl Engine {
    /// The address that peers connect to.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The oldest event. Any call can queue events.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        if let Some(Received { token, tag, len }) = self.received.pop_front() {
            return Some(Event::Done(token, Completion { result: Ok(()), tag, len }));
        }
        let is_open = |id| self.endpoints.get(id).is_some_and(|at| at.owner == Owner::Application);
        loop {
            match self.events.pop_front()? {
                Event::EndpointFailed(id, _) if !is_open(id) => {}
                event => return Some(event),
            }
        }
    }

    /// Whether [`Self::next_event`] has something.
    #[inline(always)]
    pub fn has_events(&self) -> bool {
        self.received.len() | self.events.len() != 0
    }

    #[inline]
    pub(crate) fn complete(&mut self, token: Token, completion: Completion) {
        if !self.ordered.running.is_empty() {
            self.ordered.on_complete(token);
        }
        self.events.push_back(Event::Done(token, completion));
    }

    /// Runs `start`, and answers for it: if the operation completed meanwhile, its event is taken back.
    pub(crate) fn started(
        &mut self,
        token: Token,
        start: impl FnOnce(&mut Self) -> Result<Op>,
    ) -> Started {
        self.run = None;
        let before = self.events.len();
        let op = match start(self) {
            Ok(op) => op,
            Err(error) => return Started::Done(Completion::of(Err(error))),
        };
        self.wake_sleeper();
        let is_own = |event: &Event| matches!(event, Event::Done(done, _) if *done == token);
        match self
            .events
            .range(before..)
            .rposition(is_own)
            .and_then(|at| self.events.remove(before + at))
        {
            Some(Event::Done(_, completion)) => Started::Done(completion),
            _ => {
                self.summons.call();
                Started::Pending(OpId(op))
            }
        }
    }

    /// Turns an operation that has ended at once into one that an event will end, behind those that are queued now.
    pub fn postpone(&mut self, token: Token, started: Started) -> Started {
        let Started::Done(completion) = started else { return started };
        self.complete(token, completion);
        self.wake_sleeper();
        Started::Pending(OpId(Op::Other))
    }

    /// A call from another thread than the one that sleeps may have left work that no peer's doorbell will announce.
    #[inline]
    pub(crate) fn wake_sleeper(&mut self) {
        if std::mem::take(&mut self.pace.armed) {
            self.poller.signal().nudge();
        }
    }

    /// The peer behind an endpoint that can be used.
    #[inline]
    pub(crate) fn peer_of(&self, endpoint: EndpointId) -> Result<PeerId> {
        let endpoint = self.endpoints.get(endpoint).ok_or(Error::CLOSED)?;
        endpoint.failure.map_or(Ok(endpoint.peer), Err)
    }

    #[inline]
    pub(crate) fn mark_busy(&mut self, id: PeerId) {
        if let Some(peer) = self.peers.get_mut(id).filter(|peer| !peer.busy) {
            peer.busy = true;
            self.work.busy.push(id);
        }
    }

    /// Has the next `reap` fail a peer whose link has broken. `detail` says more than `error` can.
    #[cold]
    pub(crate) fn doom(&mut self, id: PeerId, error: Error, detail: String) {
        let Some(peer) = self.peers.get_mut(id) else { return };
        peer.broken = true;
        if peer.failure.is_none() {
            peer.failure_detail = detail;
        }
        self.cut(id, error);
    }

    /// The same for a link that either side gives up. What the peer still sends through it arrives.
    #[cold]
    pub(crate) fn cut(&mut self, id: PeerId, error: Error) {
        let peer = &mut self.peers[id];
        if peer.failure.is_none() || peer.ending == Ending::Draining {
            peer.failure.get_or_insert(error);
            self.work.doomed.push(id);
        }
    }
}
