//! Opens a worker's listening sockets, and lets pending connections in.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use super::sockets::{Acceptor, PendingConnection, SILENCE_LIMIT, Source, Stage, Wireup};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{ListenerId, PeerId, PendingId};
use crate::kinds::Path;
use crate::os::local_socket::LocalSocket;
use crate::os::process;
use crate::os::tcp_socket::TcpSocket;
use crate::report::warn_slower;
use crate::transport::links::Links;
use crate::transport::shm::Connection;
use crate::transport::tcp::Greeter;
use crate::wire::Address;

/// How many pending connections that have proved nothing may wait at once.
const MAX_STRANGERS: usize = 256;
/// Enough turns to empty the longest queue of connections, and few enough that a flood cannot keep us accepting.
const LAST_ACCEPTS: usize = 1024;
const ACCEPTS_PER_TURN: usize = 64;

const NO_PORT: Error = Error::new(
    ErrorKind::AddressInUse,
    "every port of UCX_TCP_PORT_RANGE is taken or forbidden: each worker on a host needs one",
);

/// Listens on a free port of `UCX_TCP_PORT_RANGE`, or on the one of `at` if there is no range.
pub(super) fn listen_in_range(links: &Links, mut at: SocketAddr) -> Result<TcpSocket> {
    let Some(ports) = links.context.config().tcp_ports.clone() else {
        return TcpSocket::listen(at);
    };
    // From a random one, so that the ranks of a host do not all try the same.
    let first = process::random()? as usize % ports.len();
    for port in ports.clone().cycle().skip(first).take(ports.len()) {
        at.set_port(port);
        match TcpSocket::listen(at) {
            Err(error) if matches!(error.errno(), Some(libc::EADDRINUSE | libc::EACCES)) => {}
            outcome => return outcome,
        }
    }
    Err(NO_PORT)
}

impl Wireup {
    /// Listens wherever the settings allow, and notes that in the worker's address. A worker that cannot listen in
    /// one way still works in the others.
    pub(crate) fn open_acceptors(&mut self, links: &mut Links) -> Result<()> {
        let allowed = links.context.config().transports;
        let recoverable = |opened: Result<()>| match opened {
            Err(error) if error.kind() == ErrorKind::Exhausted || error == NO_PORT => Err(error),
            opened => {
                opened.unwrap_or_else(|error| log::info!("{error}"));
                Ok(())
            }
        };
        if allowed.shm {
            recoverable(
                self.open_local_acceptor(links).inspect_err(|&error| warn_slower(Path::Shm, error)),
            )?;
        }
        let mut ips: Vec<IpAddr> =
            links.context.interfaces.iter().map(|interface| interface.ip).collect();
        let is_all = links.context.config().net_devices.is_all();
        let loopback = ips.iter().copied().find(IpAddr::is_loopback);
        let loopback = loopback.or(is_all.then_some(Ipv4Addr::LOCALHOST.into()));
        // One IPv4 or IPv6 loopback address serves every peer in this namespace.
        ips.retain(|ip| !ip.is_loopback());
        ips.truncate(Address::MAX_SOCKETS - 1);
        if !links.context.uses_sockets() {
            return Ok(());
        }
        if is_all && !ips.is_empty() {
            ips.extend(loopback);
            let opened =
                self.open_tcp_acceptor(links, Ipv6Addr::UNSPECIFIED.into(), &ips).or_else(|_| {
                    ips.retain(IpAddr::is_ipv4);
                    self.open_tcp_acceptor(links, Ipv4Addr::UNSPECIFIED.into(), &ips)
                });
            return recoverable(opened);
        }
        ips.into_iter()
            .chain(loopback)
            .try_for_each(|ip| recoverable(self.open_tcp_acceptor(links, ip, &[ip])))
    }

    fn open_local_acceptor(&mut self, links: &mut Links) -> Result<()> {
        // Peers are told of shared memory only if this process can make its half of it.
        Connection::create()?;
        let worker = links.address.worker_id();
        let mailbox = links.local.open(worker, &links.poller, Source::Doorbell.label())?;
        self.add_acceptor(links, LocalSocket::listen(worker)?, Acceptor::Local)?;
        links.address.identity.mailbox = Some(mailbox);
        Ok(())
    }

    fn open_tcp_acceptor(
        &mut self,
        links: &mut Links,
        at: IpAddr,
        reached_by: &[IpAddr],
    ) -> Result<()> {
        let socket = listen_in_range(links, SocketAddr::new(at, 0))?;
        let port = socket.local_address()?.port();
        self.add_acceptor(links, socket, Acceptor::Tcp)?;
        links.address.sockets.extend(reached_by.iter().map(|&ip| SocketAddr::new(ip, port)));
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

    /// Accepts the connections that wait at an acceptor. True if more may be waiting.
    pub(crate) fn on_acceptor(&mut self, links: &mut Links, acceptor: ListenerId) -> bool {
        for _ in 0..ACCEPTS_PER_TURN {
            match self.accept_connection(links, acceptor) {
                Ok(Some(connection)) => self.on_pending(links, connection),
                Ok(None) => return false,
                Err(_) => {
                    self.starve(links, Source::Acceptor(acceptor));
                    return false;
                }
            }
            if self.pending.len() > MAX_STRANGERS && self.strangers().count() > MAX_STRANGERS {
                self.drop_oldest_stranger(links.pace.now);
            }
        }
        true
    }

    fn accept_connection(
        &mut self,
        links: &Links,
        acceptor: ListenerId,
    ) -> Result<Option<PendingId>> {
        let (poller, since) = (&links.poller, links.pace.now);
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
        links.context.config().keepalive.inspect(|&limit| socket.keep_alive(limit));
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
    pub(crate) fn on_pending(&mut self, links: &mut Links, id: PendingId) {
        let heard = match self.pending.get(id) {
            Some(PendingConnection::Local { .. }) => self.hear_local_connection(links, id),
            Some(PendingConnection::Tcp { .. }) => self.hear_tcp_connection(links, id),
            None => Ok(()),
        };
        if let Err(error) = heard {
            log::debug!("dropped a connection: {error}");
            self.pending.remove(id);
        }
    }

    /// If both sides dialled, the ring of a link that is ending may still wait at our acceptor. It must end with this link:
    /// it holds the peer's last words, and would fail the next link.
    pub(crate) fn collect_ring(&mut self, links: &mut Links, id: PeerId) {
        let peer = &links.peers[id];
        if peer.private || peer.link.rings().is_none_or(|rings| rings.can_read()) {
            return;
        }
        let acceptor =
            self.acceptors.iter().find(|(_, acceptor)| matches!(acceptor, Acceptor::Local(_)));
        if let Some((acceptor, _)) = acceptor {
            (0..LAST_ACCEPTS).take_while(|_| self.on_acceptor(links, acceptor)).count();
        }
        self.tend_pending(links);
    }

    /// Drops the pending connections that have been silent for too long, and answers those that no longer need to wait.
    pub(crate) fn tend_pending(&mut self, links: &mut Links) {
        while let Some(source) = self.muted.pop() {
            self.set_muted(source, false);
        }
        for id in self.pending.keys().collect::<Vec<_>>() {
            // Heard first, since the silence may have been ours.
            self.on_pending(links, id);
            let since = self.pending.get(id).and_then(PendingConnection::silent_since);
            if since.is_some_and(|since| links.pace.now >= since + SILENCE_LIMIT) {
                self.pending.remove(id);
            }
        }
    }
}
