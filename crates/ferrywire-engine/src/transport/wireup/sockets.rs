//! Listening sockets, and the connections that have come through them but not yet proved anything.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use slotmap::SlotMap;

use crate::error::{Error, Result};
use crate::ids::{Id, ListenerId, PeerId, PendingId};
use crate::os::clock::{self, Millis};
use crate::os::local_socket::LocalSocket;
use crate::os::poller::Watched;
use crate::os::tcp_socket::TcpSocket;
use crate::transport::links::Links;
use crate::transport::shm::Inbound;
use crate::transport::tcp::Greeter;
use crate::wire::Identity;
use crate::wire::greeting::Greeting;

/// How long a pending connection may stay without proving a secret or knocking.
pub(super) const SILENCE_LIMIT: Millis = 10_000;

#[derive(Default)]
pub(crate) struct Wireup {
    pub(super) acceptors: SlotMap<ListenerId, Acceptor>,
    pub(super) pending: SlotMap<PendingId, PendingConnection>,
    pub(super) dialling: Vec<PeerId>,
    /// Peers that should have a link by now although nothing waits to be sent, each with the time since when.
    pub(super) unlinked: Vec<(PeerId, Millis)>,
    /// Sockets that are left alone until the next tick, because descriptors have run out.
    pub(super) muted: Vec<Source>,
    /// Until when no ring is posted, because the kernel holds too many that nobody has taken yet, and since when.
    pub(super) crowded: Option<(Millis, Millis)>,
    /// Rings from peers whose earlier rings have yet to be read out.
    pub(super) successors: VecDeque<(PeerId, Inbound)>,
    pub(crate) news: VecDeque<News>,
}

/// What the protocols must hear before they read another frame.
pub(crate) enum News {
    Knock(ListenerId, Box<ConnectionRequest>),
    /// Both sides have dialled, and the peer must be told which of its rings is answered.
    Paired(PeerId, u64),
    /// A link cannot be made for want of descriptors or memory, which may come back.
    Starved(PeerId, Error),
}

pub(super) enum Acceptor {
    /// For peers that have the worker's address.
    Local(Watched<LocalSocket>),
    Tcp(Watched<TcpSocket>),
    /// The application's, for clients that have only a socket address.
    Listener(Watched<TcpSocket>),
}

pub(super) enum PendingConnection {
    Local {
        socket: Watched<LocalSocket>,
        /// Absent once it has spoken, and waits only for room for its descriptor.
        since: Option<Millis>,
    },
    Tcp {
        greeter: Greeter,
        since: Millis,
        stage: Stage,
        /// The application's listener that it came to, if any, and from where.
        client: Option<(ListenerId, SocketAddr)>,
    },
}

/// How far a TCP pending connection has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Has said nothing yet, or is a client that has proved the shared secret and is yet to knock.
    Silent { proved: bool },
    /// Has said hello, and is kept waiting because another connection to that worker is up or on its way.
    Parked { from: u64, theirs: u64 },
    /// Has been answered with the nonce `ours`.
    Answered { from: u64, theirs: u64, ours: u64 },
}

/// A client that waits at a listener. Any worker can accept it, and dropping it rejects it.
pub struct ConnectionRequest {
    pub(super) socket: Option<TcpSocket>,
    pub(super) from: SocketAddr,
    pub(super) client: Identity,
    pub(super) channel: u64,
    pub(super) client_id: u64,
}

impl ConnectionRequest {
    /// Where the client connects from.
    pub fn client_address(&self) -> SocketAddr {
        self.from
    }

    /// The number that the client chose to be known by.
    pub fn client_id(&self) -> u64 {
        self.client_id
    }
}

impl Drop for ConnectionRequest {
    fn drop(&mut self) {
        // If this fails the client sees the connection close, which says much the same.
        self.socket.iter().for_each(|socket| _ = socket.send(&Greeting::Rejected.encode()));
    }
}

/// Whose socket the poller has found ready.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Acceptor(ListenerId),
    PendingConnection(PendingId),
    Peer(PeerId),
    Doorbell,
    /// An RDMA card has events.
    Card,
}

/// The sort goes in the top bits of an id's index, which is its low half.
const SORT_SHIFT: u32 = 30;

impl Source {
    pub(crate) fn label(self) -> u64 {
        match self {
            Self::Acceptor(id) => id.word(),
            Self::PendingConnection(id) => id.word() | 1 << SORT_SHIFT,
            Self::Peer(id) => id.word() | 2 << SORT_SHIFT,
            Self::Doorbell => 3 << SORT_SHIFT,
            Self::Card => 3 << SORT_SHIFT | 1,
        }
    }

    pub(crate) fn from_label(label: u64) -> Self {
        let word = label & !(3 << SORT_SHIFT);
        match (label >> SORT_SHIFT) & 3 {
            0 => Self::Acceptor(Id::from_word(word)),
            1 => Self::PendingConnection(Id::from_word(word)),
            2 => Self::Peer(Id::from_word(word)),
            _ if word == 1 => Self::Card,
            _ => Self::Doorbell,
        }
    }
}

impl PendingConnection {
    /// When it came, if it has yet to show that it is no stranger.
    pub(super) fn silent_since(&self) -> Option<Millis> {
        match *self {
            Self::Local { since, .. } => since,
            Self::Tcp { since, stage: Stage::Silent { proved: false }, .. } => Some(since),
            Self::Tcp { .. } => None,
        }
    }
}

impl Wireup {
    pub(super) fn add_acceptor<S: AsFd>(
        &mut self,
        links: &Links,
        socket: S,
        sort: fn(Watched<S>) -> Acceptor,
    ) -> Result<ListenerId> {
        let watch = |id| links.poller.watch(socket, Source::Acceptor(id).label()).map(sort);
        self.acceptors.try_insert_with_key(watch)
    }

    /// Has the ticks see to it that a peer gets a link, or fails.
    pub(super) fn expect_link(&mut self, id: PeerId) {
        if self.unlinked.iter().all(|&(other, _)| other != id) {
            self.unlinked.push((id, clock::now()));
        }
    }

    pub(super) fn strangers(&self) -> impl Iterator<Item = (Millis, PendingId)> {
        self.pending.iter().filter_map(|(id, connection)| Some((connection.silent_since()?, id)))
    }

    pub(super) fn drop_oldest_stranger(&mut self, came_by: Millis) {
        if let Some((_, id)) = self.strangers().min().filter(|&(since, _)| since <= came_by) {
            self.pending.remove(id);
        }
    }

    /// Leaves a socket alone until the next tick. It stays readable while descriptors are short, and would let the
    /// worker get no sleep.
    pub(super) fn starve(&mut self, links: &Links, source: Source) {
        crate::report::warn_starved();
        self.drop_oldest_stranger(links.pace.now.saturating_sub(SILENCE_LIMIT / 10));
        self.set_muted(source, true);
        self.muted.push(source);
    }

    pub(super) fn set_muted(&self, source: Source, muted: bool) {
        fn set<S: AsFd>(socket: &Watched<S>, source: Source, muted: bool) {
            if muted { socket.mute() } else { socket.relabel(source.label(), false) }
        }
        match source {
            Source::Acceptor(id) => match self.acceptors.get(id) {
                Some(Acceptor::Local(socket)) => set(socket, source, muted),
                Some(Acceptor::Tcp(socket) | Acceptor::Listener(socket)) => {
                    set(socket, source, muted)
                }
                None => {}
            },
            Source::PendingConnection(id) => {
                if let Some(PendingConnection::Local { socket, .. }) = self.pending.get(id) {
                    set(socket, source, muted);
                }
            }
            Source::Peer(_) | Source::Doorbell | Source::Card => {}
        }
    }
}
