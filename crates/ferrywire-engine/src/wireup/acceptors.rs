//! Opens a worker's listening sockets, and lets pending connections in.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use crate::error::{ErrorKind, Result};
use crate::kinds::Path;
use crate::os::clock::Millis;
use crate::os::local_socket::LocalSocket;
use crate::os::poller::Watched;
use crate::os::tcp_socket::TcpSocket;
use crate::report::warn_once;
use crate::state::{Acceptor, Engine, ListenerId, PendingConnection, PendingId, Source, Stage};
use crate::transport::tcp::Greeter;
use crate::wire::address::Address;

/// How long a pending connection may stay without proving a secret or knocking, and how many such pending connections may wait at once.
pub(super) const SILENCE_LIMIT: Millis = 10_000;
const MAX_STRANGERS: usize = 256;
const ACCEPTS_PER_TURN: usize = 64;

impl PendingConnection {
    /// When it came, if it has yet to show that it is no stranger.
    fn silent_since(&self) -> Option<Millis> {
        match *self {
            Self::Local { since, .. } => since,
            Self::Tcp { since, stage: Stage::Silent { proved: false }, .. } => Some(since),
            Self::Tcp { .. } => None,
        }
    }
}

impl Engine {
    /// Listens wherever the settings allow, and notes that in the worker's address. A worker that cannot listen in
    /// one way still works in the others.
    pub(crate) fn open_acceptors(&mut self) -> Result<()> {
        let allowed = self.context.config().transports;
        let recoverable = |opened: Result<()>| match opened {
            Err(error) if error.kind() == ErrorKind::Exhausted => Err(error),
            opened => {
                opened.unwrap_or_else(|error| log::info!("{error}"));
                Ok(())
            }
        };
        if allowed.shm {
            recoverable(
                self.open_local_acceptor().inspect_err(|&error| warn_once(Path::Shm, error)),
            )?;
        }
        let mut ips: Vec<IpAddr> =
            self.context.interfaces.iter().map(|interface| interface.ip).collect();
        let loopback =
            ips.iter().copied().find(IpAddr::is_loopback).unwrap_or(Ipv4Addr::LOCALHOST.into());
        // One IPv4 or IPv6 loopback address serves every peer in this namespace, whichever devices are named.
        ips.retain(|ip| !ip.is_loopback());
        ips.truncate(Address::MAX_SOCKETS - 1);
        if !self.context.uses_sockets() {
            return Ok(());
        }
        if self.context.config().net_devices.is_all() && !ips.is_empty() {
            ips.push(loopback);
            let opened = self.open_tcp_acceptor(Ipv6Addr::UNSPECIFIED.into(), &ips).or_else(|_| {
                ips.retain(IpAddr::is_ipv4);
                self.open_tcp_acceptor(Ipv4Addr::UNSPECIFIED.into(), &ips)
            });
            return recoverable(opened);
        }
        ips.into_iter()
            .chain([loopback])
            .try_for_each(|ip| recoverable(self.open_tcp_acceptor(ip, &[ip])))
    }

    fn open_local_acceptor(&mut self) -> Result<()> {
        // Peers are told of shared memory only if this process can make its half of it.
        crate::transport::ring_file()?;
        let socket = LocalSocket::listen(self.address.worker_id())?;
        self.acceptors.try_insert_with_key(|id| {
            self.poller.watch(socket, Source::Acceptor(id).label()).map(Acceptor::Local)
        })?;
        self.address.identity.local = true;
        Ok(())
    }

    fn open_tcp_acceptor(&mut self, at: IpAddr, reached_by: &[IpAddr]) -> Result<()> {
        let socket = TcpSocket::listen(SocketAddr::new(at, 0))?;
        let port = socket.local_address()?.port();
        self.acceptors.try_insert_with_key(|id| {
            self.poller.watch(socket, Source::Acceptor(id).label()).map(Acceptor::Tcp)
        })?;
        self.address.sockets.extend(reached_by.iter().map(|&ip| SocketAddr::new(ip, port)));
        Ok(())
    }

    /// The sockets at which peers that have the worker's address dial in.
    pub(crate) fn acceptor_descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.acceptors.values().filter_map(|acceptor| match acceptor {
            Acceptor::Local(socket) => Some(socket.as_fd()),
            Acceptor::Tcp(socket) => Some(socket.as_fd()),
            Acceptor::Listener(_) => None,
        })
    }

    /// Accepts the connections that wait at a acceptor. True if more may be waiting.
    pub(crate) fn on_acceptor(&mut self, acceptor: ListenerId) -> bool {
        for _ in 0..ACCEPTS_PER_TURN {
            match self.accept_connection(acceptor) {
                Ok(Some(connection)) => self.on_pending(connection),
                Ok(None) => return false,
                Err(_) => {
                    self.starve(Source::Acceptor(acceptor));
                    return false;
                }
            }
            if self.pending.len() > MAX_STRANGERS && self.strangers().count() > MAX_STRANGERS {
                self.drop_oldest_stranger(self.pace.now);
            }
        }
        true
    }

    fn strangers(&self) -> impl Iterator<Item = (Millis, PendingId)> {
        self.pending.iter().filter_map(|(id, connection)| Some((connection.silent_since()?, id)))
    }

    fn drop_oldest_stranger(&mut self, came_by: Millis) {
        if let Some((_, id)) = self.strangers().min().filter(|&(since, _)| since <= came_by) {
            self.pending.remove(id);
        }
    }

    /// Leaves a socket alone until the next tick. It stays readable while descriptors are short, and would let the
    /// worker get no sleep.
    pub(super) fn starve(&mut self, source: Source) {
        crate::report::warn_starved();
        self.drop_oldest_stranger(self.pace.now.saturating_sub(SILENCE_LIMIT / 10));
        self.set_muted(source, true);
        self.work.muted.push(source);
    }

    fn set_muted(&self, source: Source, muted: bool) {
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
            Source::Peer(id) => {
                if let Some(link) = self.peers.get(id).and_then(|peer| peer.link.shm()) {
                    link.sockets.iter().for_each(|socket| set(socket, source, muted));
                }
            }
        }
    }

    fn accept_connection(&mut self, acceptor: ListenerId) -> Result<Option<PendingId>> {
        let (poller, since) = (&self.poller, self.pace.now);
        let label = |id| Source::PendingConnection(id).label();
        let (accepted, is_listener) = match self.acceptors.get(acceptor) {
            None => return Ok(None),
            Some(Acceptor::Local(acceptor)) => {
                let Some(socket) = acceptor.accept()? else { return Ok(None) };
                let connection = |id| {
                    Ok(PendingConnection::Local {
                        socket: poller.watch(socket, label(id))?,
                        since: Some(since),
                    })
                };
                return self.pending.try_insert_with_key(connection).map(Some);
            }
            Some(Acceptor::Tcp(socket)) => (socket.accept()?, false),
            Some(Acceptor::Listener(socket)) => (socket.accept()?, true),
        };
        let Some((socket, from)) = accepted else { return Ok(None) };
        self.context.config().keepalive.inspect(|&limit| socket.keep_alive(limit));
        let (stage, client) =
            (Stage::Silent { proved: false }, is_listener.then_some((acceptor, from)));
        let connection = |id| {
            Ok(PendingConnection::Tcp {
                greeter: Greeter::new(poller.watch(socket, label(id))?),
                since,
                stage,
                client,
            })
        };
        self.pending.try_insert_with_key(connection).map(Some)
    }

    /// Reads what a pending connection has said. One that says anything wrong is dropped, and nobody else notices.
    pub(crate) fn on_pending(&mut self, id: PendingId) {
        let heard = match self.pending.get(id) {
            Some(PendingConnection::Local { .. }) => self.hear_local_connection(id),
            Some(PendingConnection::Tcp { .. }) => self.hear_tcp_connection(id),
            None => Ok(()),
        };
        if let Err(error) = heard {
            log::debug!("dropped a connection: {error}");
            self.pending.remove(id);
        }
    }

    /// Drops the pending connections that have been silent for too long, and answers those that no longer need to wait.
    pub(crate) fn tend_pending(&mut self) {
        while let Some(source) = self.work.muted.pop() {
            self.set_muted(source, false);
        }
        for id in self.pending.keys().collect::<Vec<_>>() {
            // Heard first, since the silence may have been ours.
            self.on_pending(id);
            let since = self.pending.get(id).and_then(PendingConnection::silent_since);
            if since.is_some_and(|since| self.pace.now >= since + SILENCE_LIMIT) {
                self.pending.remove(id);
            }
        }
    }
}
