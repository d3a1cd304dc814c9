//! Sends and receives in flight.

use std::collections::VecDeque;

use super::event::{Completion, Token};
use super::ids::{EndpointId, MessageId, PeerId, ReceiveId, SendId};
use crate::error::{Error, Result};
use crate::kinds::{MemoryKind, Path};
use crate::memory::{Buffer, KeyInUse, Lease};
use crate::transport::Share;
use crate::wire::{Envelope, Exposure};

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

/// Who hears that an operation has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Notify {
    Application(Token),
    /// The application, of a put, get or atomic, which also holds up flushes.
    Access(Token),
    /// A peer's put has landed.
    Put,
    /// Nobody: this was the answer to a peer's get, or a message that is thrown away.
    Nobody,
    /// Bytes have landed in a stream's oldest receive.
    Stream(EndpointId),
    /// A stream's payload was fetched, to be handed out in parts.
    Fetched(EndpointId, MessageId),
}

/// What decides when an operation completes.
#[derive(Debug, Default)]
pub(crate) struct Life {
    /// GPU copies, unwritten frames and peers that may still touch the buffer.
    pub(crate) holds: u32,
    pub(crate) outcome: Option<Result<()>>,
}

impl Life {
    /// The first error stands.
    pub(crate) fn end(&mut self, result: Result<()>) {
        if self.outcome.is_none_or(|outcome| outcome.is_ok()) {
            self.outcome = Some(result);
        }
    }

    pub(crate) fn release(&mut self, result: Result<()>) {
        self.holds -= 1;
        if result.is_err() {
            self.end(result);
        }
    }

    /// The result, once the operation can complete.
    pub(crate) fn settled(&self) -> Option<Result<()>> {
        self.outcome.filter(|_| self.holds == 0)
    }

    pub(crate) fn is_over(&self) -> bool {
        self.outcome.is_some()
    }
}

pub(crate) struct Send {
    pub(crate) peer: PeerId,
    /// Absent for the answer to a get.
    pub(crate) endpoint: Option<EndpointId>,
    pub(crate) envelope: Envelope,
    /// An active message's header.
    pub(crate) extra: Vec<u8>,
    /// An eager GPU payload is replaced by its staged copy.
    pub(crate) buffer: Buffer,
    pub(crate) memory: MemoryKind,
    pub(crate) protocol: Protocol,
    pub(crate) synchronous: bool,
    /// Whether its offer let the peer copy from the buffer.
    pub(crate) shown: bool,
    pub(crate) notify: Notify,
    pub(crate) life: Life,
    pub(crate) phase: Phase,
    pub(crate) path: Option<Path>,
    /// The peer's name for the receive, and how much it wants.
    pub(crate) receive: u64,
    pub(crate) len: usize,
    /// Bytes given to the link or to bounce buffers.
    pub(crate) cursor: usize,
    /// Downloads from the GPU, in order, that the link has not taken.
    pub(crate) staged: VecDeque<Staged>,
    /// Keeps an offered buffer registered with RDMA NICs.
    pub(crate) lease: Option<Box<Lease>>,
    /// Why the peer was asked to give it back.
    pub(crate) withdrawn: Option<Error>,
    /// The worker's count of flushes when it started.
    pub(crate) flushes: u32,
}

pub(crate) enum Phase {
    /// In the peer's backlog.
    Queued,
    /// Waiting for the receiver.
    Sent,
    Streaming,
    Bouncing,
    Writing(Box<Direct>),
}

pub(crate) struct Staged {
    pub(crate) offset: usize,
    pub(crate) buffer: Buffer,
    pub(crate) ready: bool,
}

/// This side's share of a copy between two processes' own buffers.
pub(crate) struct Direct {
    pub(crate) remote: Exposure,
    /// Without a share in a claim, this side copies everything from `cursor` on.
    pub(crate) share: Option<Share>,
    pub(crate) cursor: usize,
    /// Whether the other side is given some time to take the work.
    pub(crate) delegated: bool,
}

pub(crate) struct PostedReceive {
    pub(crate) buffer: Buffer,
    pub(crate) token: Token,
}

/// A receive that has met its message, or awaits the answer to a get.
pub(crate) struct Receive {
    /// Null for bytes that have all arrived from a peer that needs no answer.
    pub(crate) peer: PeerId,
    pub(crate) buffer: Buffer,
    /// Where in the buffer the message begins.
    pub(crate) base: usize,
    pub(crate) notify: Notify,
    pub(crate) life: Life,
    pub(crate) tag: u64,
    /// The length that was sent, how much of it fits, and how much has been dealt with.
    pub(crate) sent: usize,
    pub(crate) len: usize,
    pub(crate) cursor: usize,
    /// The peer's name for a send that awaits `Done`, or 0.
    pub(crate) send: u64,
    pub(crate) path: Option<Path>,
    /// For a get or atomic, until its answer begins to arrive: the endpoint that asked.
    pub(crate) asked_by: Option<EndpointId>,
    pub(crate) transfer: Option<Box<Transfer>>,
}

/// The receiver's side of a rendezvous.
pub(crate) struct Transfer {
    pub(crate) source: Exposure,
    pub(crate) tried: Tried,
    /// Whether this attempt has failed, so that another begins once both sides have stopped.
    pub(crate) failed: bool,
    /// Whether the sender may be writing to the buffer, which counts as a hold.
    pub(crate) shared: bool,
    pub(crate) direct: Option<Direct>,
    /// Keeps the buffer open to the sender's RDMA writes.
    pub(crate) lease: Option<Lease>,
}

/// The ways of moving a payload that have failed for it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tried {
    pub(crate) read: bool,
    pub(crate) write: bool,
    pub(crate) bounce: bool,
}

impl Transfer {
    /// One that has made no attempt yet.
    #[inline(always)]
    pub(crate) fn of(source: Exposure) -> Self {
        let tried = Tried::default();
        Self { source, tried, failed: false, shared: false, direct: None, lease: None }
    }
}

impl Receive {
    /// A receive that has not been told of its message.
    pub(crate) fn new(buffer: Buffer, notify: Notify) -> Self {
        Self {
            peer: PeerId::default(),
            buffer,
            base: 0,
            notify,
            life: Life::default(),
            tag: 0,
            sent: 0,
            len: 0,
            cursor: 0,
            send: 0,
            path: None,
            asked_by: None,
            transfer: None,
        }
    }

    /// Whether the sender may be writing to the buffer.
    pub(crate) fn is_shared(&self) -> bool {
        self.transfer.as_ref().is_some_and(|transfer| transfer.shared)
    }

    /// Tells it of a message of `sent` bytes.
    pub(crate) fn meet(&mut self, peer: PeerId, sent: usize, send: u64) {
        (self.peer, self.sent, self.send, self.asked_by) = (peer, sent, send, None);
        self.len = sent.min(self.buffer.len() - self.base);
    }
}

/// What to do when a GPU copy has ended.
pub(crate) enum Waiter {
    /// A send's bytes from this offset on are in host memory.
    Downloaded(SendId, usize),
    /// Staged bytes have reached a receive's buffer.
    Uploaded(ReceiveId),
    /// So many bytes were copied from or to the peer's own buffer.
    Pulled(ReceiveId, usize),
    Pushed(SendId, usize),
    /// So many bytes were copied into a bounce buffer, or out of the peer's.
    BouncedIn {
        send: SendId,
        lease: u32,
        len: usize,
    },
    BouncedOut {
        receive: ReceiveId,
        lease: u32,
    },
    /// A worker's message to itself.
    Looped(SendId, ReceiveId),
    /// A put or get on the peer's own buffer.
    Accessed {
        peer: PeerId,
        token: Token,
        buffer: Buffer,
        _in_use: KeyInUse,
    },
    /// The same for a later one of a run.
    Followed {
        peer: PeerId,
        token: Token,
        memory: MemoryKind,
        len: usize,
        _in_use: Option<KeyInUse>,
    },
    /// A local copy, with its buffers.
    Copied(Token, Box<(Completion, [Buffer; 2])>),
}
