//! Endpoints. All those to one worker share its link. The nth from A to B is paired with the nth from B to A.
//!
//! So an endpoint from a worker to itself is its own counterpart, unless it is one of two twins.

use std::collections::VecDeque;
use std::net::SocketAddr;

use super::event::Token;
use super::ids::{MessageId, PeerId, SendId};
use crate::error::Error;
use crate::memory::Buffer;

pub(crate) struct Endpoint {
    pub(crate) peer: PeerId,
    pub(crate) ordinal: u32,
    pub(crate) owner: Owner,
    pub(crate) failure: Option<Error>,
    /// Local and remote, if it was made through a listener.
    pub(crate) sockets: Option<(SocketAddr, SocketAddr)>,
    pub(crate) stream: Box<Stream>,
    /// Its sends in flight, among some that have ended.
    pub(crate) sends: Vec<SendId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Application,
    /// Made because the peer used its counterpart first. The application gets it if it connects.
    Engine,
    /// Closed, and kept only until its operations have ended. The peer has yet to be told.
    Nobody {
        forced: bool,
    },
}

/// The receiving side of an endpoint's byte stream.
#[derive(Default)]
pub(crate) struct Stream {
    pub(crate) arrivals: VecDeque<MessageId>,
    /// Bytes already handed out of the oldest arrival.
    pub(crate) taken: usize,
    pub(crate) receives: VecDeque<StreamReceive>,
    pub(crate) next_serial: u32,
    /// The arrivals that came as offers, though some may have been taken since.
    pub(crate) offers: VecDeque<MessageId>,
    /// Why no more will arrive.
    pub(crate) ended: Option<Error>,
    /// Whether the endpoint is listed as readable.
    pub(crate) announced: bool,
}

pub(crate) struct StreamReceive {
    /// Absent while bytes are landing in it.
    pub(crate) buffer: Option<Buffer>,
    pub(crate) filled: usize,
    /// It may complete at any multiple of this.
    pub(crate) unit: usize,
    pub(crate) serial: u32,
    pub(crate) token: Token,
}

impl Endpoint {
    pub(crate) fn new(peer: PeerId, ordinal: u32, owner: Owner) -> Self {
        let (stream, sends) = Default::default();
        Self { peer, ordinal, owner, failure: None, sockets: None, stream, sends }
    }

    /// Lists a send. Those that have ended are swept out whenever the list is full.
    #[inline]
    pub(crate) fn add_send(&mut self, id: SendId, is_in_flight: impl Fn(SendId) -> bool) {
        if self.sends.len() == self.sends.capacity() {
            self.sends.retain(|&send| is_in_flight(send));
            self.sends.reserve(self.sends.len());
        }
        self.sends.push(id);
    }

    /// The ordinal of the endpoint that this one is paired with.
    #[inline]
    pub(crate) fn counterpart(&self) -> u32 {
        self.ordinal ^ (self.ordinal / TWINS)
    }
}

/// The ordinals from here on are twins': each even one is paired with the next.
const TWINS: u32 = 1 << 31;

/// How many endpoints the application has made to one peer: ordinary ones, and twins.
#[derive(Default)]
pub(crate) struct Ordinals([u32; 2]);

impl Ordinals {
    pub(crate) fn take(&mut self, twin: bool) -> Option<u32> {
        let count = Some(&mut self.0[usize::from(twin)]).filter(|count| **count < TWINS)?;
        *count += 1;
        Some(*count - 1 + u32::from(twin) * TWINS)
    }

    pub(crate) fn is_taken(&self, ordinal: u32) -> bool {
        ordinal % TWINS < self.0[(ordinal / TWINS) as usize]
    }
}
