//! Listening sockets, and the connections that have come through them but not yet proved anything.

use std::net::SocketAddr;

use super::ids::{Id, ListenerId, PeerId, PendingId};
use crate::os::clock::Millis;
use crate::os::local_socket::LocalSocket;
use crate::os::poller::Watched;
use crate::os::tcp_socket::TcpSocket;
use crate::transport::tcp::Greeter;
use crate::wire::address::Identity;
use crate::wire::greeting::Greeting;

pub(crate) enum Acceptor {
    /// For peers that have the worker's address.
    Local(Watched<LocalSocket>),
    Tcp(Watched<TcpSocket>),
    /// The application's, for clients that have only a socket address.
    Listener(Watched<TcpSocket>),
}

pub(crate) enum PendingConnection {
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
pub(crate) enum Stage {
    /// Has said nothing yet, or is a client that has proved the shared secret and is yet to knock.
    Silent { proved: bool },
    /// Has said hello, and is kept waiting because another connection to that worker is up or on its way.
    Parked { from: u64, theirs: u64 },
    /// Has been answered with the nonce `ours`.
    Answered { from: u64, theirs: u64, ours: u64 },
}

/// A client that waits at a listener. Any worker can accept it, and dropping it rejects it.
pub struct ConnectionRequest {
    pub(crate) socket: Option<TcpSocket>,
    pub(crate) from: SocketAddr,
    pub(crate) client: Identity,
    pub(crate) channel: u64,
    pub(crate) client_id: u64,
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
pub(crate) enum Source {
    Acceptor(ListenerId),
    PendingConnection(PendingId),
    Peer(PeerId),
}

/// The sort goes in the top bits of an id's index, which is its low half.
const SORT_SHIFT: u32 = 30;

impl Source {
    pub(crate) fn label(self) -> u64 {
        match self {
            Self::Acceptor(id) => id.word(),
            Self::PendingConnection(id) => id.word() | 1 << SORT_SHIFT,
            Self::Peer(id) => id.word() | 2 << SORT_SHIFT,
        }
    }

    pub(crate) fn from_label(label: u64) -> Self {
        let word = label & !(3 << SORT_SHIFT);
        match (label >> SORT_SHIFT) & 3 {
            0 => Self::Acceptor(Id::from_word(word)),
            1 => Self::PendingConnection(Id::from_word(word)),
            _ => Self::Peer(Id::from_word(word)),
        }
    }
}
