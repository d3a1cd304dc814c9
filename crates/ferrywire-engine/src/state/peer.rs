//! Another worker: the link to it, and everything that is queued for it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use hashbrown::HashMap;

use super::endpoint::Ordinals;
use super::event::{ActiveMessage, Token};
use super::gpu_traffic::GpuTraffic;
use super::ids::{EndpointId, GroupId, MessageId, PeerId, ReceiveId, SendId};
use super::nics::NicKeys;
use crate::error::Error;
use crate::gpu::{GpuContext, Route};
use crate::kinds::{Atomic, MemoryKind, Path};
use crate::memory::{Buffer, HeldAllocation, KeyTableView, RemoteKey};
use crate::os::clock::Millis;
use crate::os::cma::Guard;
use crate::os::mapping::FileName;
use crate::report::Ledger;
use crate::span::Span;
use crate::transport::Link;
use crate::wire::address::Address;
use crate::wire::frame::Frame;

pub(crate) struct Peer {
    pub(crate) link: Link,
    /// The kind of link, or the kind expected while there is none.
    pub(crate) path: Path,
    pub(crate) ledger: Arc<Ledger>,
    /// Messages that wait their turn. One that is partly written stays at the front.
    pub(crate) backlog: VecDeque<Outgoing>,
    /// Eager bytes that may still be sent, less the link's window.
    pub(crate) credit: isize,
    /// Whether the peer has asked for offers in place of eager messages.
    pub(crate) wants_offers: bool,
    /// Eager bytes that have arrived and not been credited.
    pub(crate) owed: usize,
    /// Whether we have asked the peer for offers.
    pub(crate) throttled: bool,
    /// Eager bytes that it has sent since then.
    pub(crate) overdraft: usize,
    /// The payload that is arriving.
    pub(crate) inbound: Option<Inbound>,

    /// Frames that answer the peer's. They overtake the backlog, which may be waiting for them.
    pub(crate) control: VecDeque<(Frame, Option<After>)>,
    /// Accepted offers whose payloads go through the link or through bounce buffers.
    pub(crate) bulk: VecDeque<SendId>,
    /// What to do when the link has written up to each mark.
    pub(crate) unwritten: VecDeque<(u64, After)>,
    /// The same for when it has delivered up to each mark.
    pub(crate) undelivered: VecDeque<(u64, After)>,
    /// The mark behind the last payload of the application's.
    pub(crate) last_payload: u64,
    /// The peer's offers and synchronous messages that wait in the store, by its names for them.
    pub(crate) unanswered: HashMap<u64, MessageId>,
    pub(crate) rma: Rma,
    pub(crate) refusals: Refusals,
    pub(crate) gpu_traffic: GpuTraffic,
    /// When we take over the GPU copies that were left to it.
    pub(crate) takeover_at: Option<Instant>,

    /// Whether we had sends in flight when we last copied from its host memory.
    pub(crate) exchanging: bool,

    /// Whether it is listed as busy, as hot, and whether its link has carried anything since the last tick.
    pub(crate) busy: bool,
    pub(crate) hot: bool,
    pub(crate) active: bool,
    /// The last turn in which its ring had something.
    pub(crate) read_in_turn: u64,
    /// Whether its ring was told at the last tick that we look away.
    pub(crate) cooling: bool,
    /// Whether a system call was made for it since the last progress, so that the next ones are worth merging.
    pub(crate) burst: bool,
    /// Whether its host may owe us an acknowledgement.
    pub(crate) unacknowledged: bool,

    /// The worker's id, or 0 until a listener's worker has answered.
    pub(crate) worker: u64,
    /// Its entry in the directory.
    pub(crate) listed_as: Option<u64>,
    pub(crate) address: Option<Address>,
    /// Whether the link was made through a listener, and so belongs to one endpoint and ends with it.
    pub(crate) private: bool,
    /// Whether the peer has closed its end of such a link.
    pub(crate) has_closed: bool,
    pub(crate) endpoints: BTreeMap<u32, EndpointId>,
    /// How many of them have failed or are closed.
    pub(crate) failed_endpoints: u32,
    pub(crate) ordinals: Ordinals,
    /// The ordinals of those that the engine made and whose counterparts have been closed, oldest first.
    pub(crate) retired: VecDeque<u32>,
    /// Set when it is doomed, or when this side cuts the link.
    pub(crate) failure: Option<Error>,
    /// Whether it was doomed, so that nothing more is to come through the link.
    pub(crate) broken: bool,
    pub(crate) ending: Ending,
    /// The failure, if payloads were then undelivered. The next flush of the worker, or orderly close, reports it.
    pub(crate) lost: Option<Error>,
    pub(crate) failure_detail: String,
}

/// How far a failed peer has been dealt with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    NotBegun,
    /// This side has shut the link down, and reads on until the peer has too.
    Draining,
    /// The link and all operations are gone.
    Ended,
}

/// Something that must reach the peer in the order of the application's calls.
pub(crate) enum Outgoing {
    Send(SendId),
    Frame(Box<Frame>),
    /// An atomic of this width that fetches nothing. It completes when everything before it is written.
    Posted(Token, usize),
    /// The oldest barrier, which passes once everything before it is written, and has landed if need be.
    Barrier,
}

/// What waits for a frame to be written, or to be delivered.
pub(crate) enum After {
    Send(SendId),
    /// A short send, which the link has copied.
    Short {
        token: Token,
        memory: MemoryKind,
        len: usize,
    },
    Receive(ReceiveId),
    Access(Token),
    Barrier,
    /// Staging that the link reads from.
    Drop {
        _buffer: Buffer,
    },
}

pub(crate) struct Inbound {
    pub(crate) sink: Sink,
    pub(crate) remaining: usize,
}

/// Where an arriving payload goes.
pub(crate) enum Sink {
    Receive(ReceiveId),
    /// For the stream of this endpoint, if any.
    Held(MessageId, Option<EndpointId>),
    Active(Box<ActiveMessage>),
    Nowhere,
}

/// Direct paths that have failed with this peer. A refusal of cross-memory attach is final. GPU failures are often
/// passing, so those paths are only left alone until the time given.
#[derive(Default)]
pub(crate) struct Refusals {
    pub(crate) cma: bool,
    pub(crate) gpu_read: Millis,
    pub(crate) gpu_write: Millis,
    pub(crate) bounce: Millis,
    /// The two sides' GPUs have been seen to be of different vendors.
    pub(crate) exports: bool,
    /// Whether the peer had our last host buffer, and our last GPU buffer, streamed although it was shown them. This
    /// decides nothing: it is all that a sender learns of the receiver's obstacles.
    pub(crate) declined: [bool; 2],
}

/// Puts, gets and atomics, in both directions.
#[derive(Default)]
pub(crate) struct Rma {
    /// Ours that wait behind a barrier, the barriers, and the messages that wait behind a fence.
    pub(crate) queue: VecDeque<Queued>,
    /// The fences and messages in the queue. While there are any, a new message joins them.
    pub(crate) fenced: usize,
    /// Ours that will share one cross-memory call.
    pub(crate) batch: Vec<AccessOp>,
    /// Ours that have started and not completed.
    pub(crate) outstanding: usize,
    /// Whether any went through the link since the last `Flush`, so that only the peer knows when they have landed.
    pub(crate) unconfirmed: bool,
    /// Whether the oldest barrier has entered the backlog, and whether its `Flush` is written.
    pub(crate) barrier_sent: bool,
    pub(crate) awaits_flushed: bool,
    /// The first that the peer refused since the last flush.
    pub(crate) error: Option<Error>,
    /// Whether the peer is listed as unfenced, and as accessing.
    pub(crate) unfenced: bool,
    pub(crate) accessing: bool,
    /// The peer's table of live keys, or that it could not be mapped.
    pub(crate) table: Option<(FileName, Option<Arc<KeyTableView>>)>,
    /// The guard that cross-memory attach last found in place, and when.
    pub(crate) verified: Option<(Guard, Millis)>,
    pub(crate) nic_keys: NicKeys,

    /// The peer's puts that are landing here.
    pub(crate) landing: usize,
    /// Answers to its gets and atomics that are on their way.
    pub(crate) replies: usize,
    pub(crate) flush_asked: bool,
    /// The first of the peer's that we refused since its last `Flush`.
    pub(crate) refused: Option<Error>,
}

pub(crate) enum Queued {
    Access(AccessOp),
    Barrier(Barrier),
    Message(Outgoing),
}

/// Holds back later accesses until the earlier ones have landed. A fence holds back messages too.
#[derive(Clone, Copy)]
pub(crate) enum Barrier {
    Fence,
    Flush(Token),
    /// One peer's part of a worker flush.
    Group(GroupId),
}

/// A put, get or atomic whose range has been checked against its key.
pub(crate) struct AccessOp {
    pub(crate) kind: AccessKind,
    pub(crate) endpoint: EndpointId,
    /// Empty for an atomic that fetches nothing.
    pub(crate) buffer: Buffer,
    pub(crate) address: u64,
    pub(crate) key: RemoteKey,
    pub(crate) token: Token,
}

/// What the accesses of a run share.
pub(crate) struct AccessRun {
    pub(crate) peer: PeerId,
    pub(crate) key: RemoteKey,
    pub(crate) local: HeldAllocation,
    /// The key's memory, as the lane of `context` has mapped it.
    pub(crate) remote: Span,
    pub(crate) context: GpuContext,
    pub(crate) route: Route,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AccessKind {
    Put,
    Get,
    Atomic(Atomic),
}

impl Peer {
    pub(crate) fn new(worker: u64, path: Path) -> Self {
        Self {
            link: Link::Down,
            path,
            ledger: Ledger::open(worker),
            backlog: VecDeque::new(),
            credit: 0,
            wants_offers: false,
            owed: 0,
            throttled: false,
            overdraft: 0,
            inbound: None,
            control: VecDeque::new(),
            bulk: VecDeque::new(),
            unwritten: VecDeque::new(),
            undelivered: VecDeque::new(),
            last_payload: 0,
            unanswered: HashMap::new(),
            rma: Rma::default(),
            refusals: Refusals::default(),
            gpu_traffic: GpuTraffic::default(),
            takeover_at: None,
            exchanging: false,
            busy: false,
            hot: false,
            active: false,
            read_in_turn: 0,
            cooling: false,
            burst: false,
            unacknowledged: false,
            worker,
            listed_as: None,
            address: None,
            private: false,
            has_closed: false,
            endpoints: BTreeMap::new(),
            failed_endpoints: 0,
            ordinals: Ordinals::default(),
            retired: VecDeque::new(),
            failure: None,
            broken: false,
            ending: Ending::NotBegun,
            lost: None,
            failure_detail: String::new(),
        }
    }

    /// Whether nothing that the application asked for is still to be written.
    pub(crate) fn is_written(&self) -> bool {
        self.backlog.is_empty() && self.link.written() == self.link.queued()
    }

    /// Whether the payloads given to the link so far arrive even if this process exits.
    pub(crate) fn has_delivered(&mut self) -> bool {
        self.link.has_delivered(self.last_payload)
    }
}
