//! Connections by socket address. Such a link belongs to its one pair of endpoints, and ends with them.
//!
//! The client knocks with its identity. If it turns out to be on this machine, the server dials it back through shared
//! memory and the socket is dropped. Otherwise the socket, which is known to work, becomes the link.
//! Where there is a shared secret, both first prove it, as workers prove theirs.

use std::net::SocketAddr;

use super::acceptors::listen_in_range;
use super::sockets::{Acceptor, ConnectionRequest, PendingConnection, Source, Wireup};
use super::tcp::hello;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{ListenerId, PeerId};
use crate::kinds::Path;
use crate::os::process;
use crate::os::tcp_socket::TcpSocket;
use crate::transport::link::Link;
use crate::transport::links::Links;
use crate::transport::peer::Peer;
use crate::transport::tcp::{Dial, Greeter};
use crate::wire::Identity;
use crate::wire::greeting::{Greeting, channel_secret};

/// A connection's local and remote address.
type Sockets = (SocketAddr, SocketAddr);

impl Wireup {
    pub(crate) fn listen(
        &mut self,
        links: &Links,
        at: SocketAddr,
    ) -> Result<(ListenerId, SocketAddr)> {
        // The link stays on this port, so a firewall has to admit it too.
        let in_range = (at.port() == 0).then(|| listen_in_range(links, at).ok()).flatten();
        let socket = in_range.map_or_else(|| TcpSocket::listen(at), Ok)?;
        let address = socket.local_address()?;
        Ok((self.add_acceptor(links, socket, Acceptor::Listener)?, address))
    }

    pub(crate) fn close_listener(&mut self, id: ListenerId) {
        if matches!(self.acceptors.get(id), Some(Acceptor::Listener(_))) {
            self.acceptors.remove(id);
            self.pending.retain(|_, connection| {
                !matches!(connection, PendingConnection::Tcp { client: Some((at, _)), .. } if *at == id)
            });
        }
    }

    pub(crate) fn connect_socket(
        &mut self,
        links: &mut Links,
        to: SocketAddr,
        from: Option<SocketAddr>,
        client_id: u64,
    ) -> Result<(PeerId, Sockets)> {
        let (socket, channel) = (TcpSocket::connect(to, from)?, process::random()?);
        let sockets = (socket.local_address()?, to);
        let hello = links
            .context
            .shared_secret
            .map(|secret| hello(links.address.worker_id(), secret))
            .transpose()?;
        let id = links.peers.insert(Peer {
            private: true,
            listed_as: Some(channel),
            ..Peer::new(0, links.network_path(links.address.identity.nic).unwrap_or(Path::Tcp))
        });
        let (own, label) = (links.address.identity, Source::Peer(id).label());
        let client = Identity { secret: channel_secret(own.secret, channel), ..own };
        let knock = Greeting::Knock { client, channel, client_id };
        let mut dial =
            Dial::new(Vec::new(), hello.unwrap_or(knock), label, links.context.config().keepalive);
        dial.knock = hello.and(Some(knock));
        dial.add(&links.poller, socket, to, 1, crate::os::clock::now())
            .inspect_err(|_| links.remove(id))?;
        links[id].link = Link::Dialling(dial);
        links.directory.insert(channel, id);
        self.advance_dial(links, id);
        Ok((id, sockets))
    }
}

impl Links {
    /// Takes a client on, whichever worker's listener it came to.
    pub(crate) fn accept(&mut self, mut request: ConnectionRequest) -> Result<(PeerId, Sockets)> {
        let socket = request.socket.take().ok_or(Error::CLOSED)?;
        let sockets = (socket.local_address()?, request.from);
        let id = self
            .peers
            .insert(Peer { private: true, ..Peer::new(request.client.worker, Path::Tcp) });
        self.welcome(id, socket, &request).inspect_err(|_| self.remove(id))?;
        Ok((id, sockets))
    }

    fn welcome(
        &mut self,
        id: PeerId,
        socket: TcpSocket,
        request: &ConnectionRequest,
    ) -> Result<()> {
        let greeter = Greeter::new(self.poller.watch(socket, Source::Peer(id).label())?);
        let mut obstacle = Error::new(
            ErrorKind::Unreachable,
            "the client is on another host, and UCX_TLS leaves out tcp",
        );
        // Any failure leaves the socket to do the job.
        if self.address.identity.is_local()
            && request.client.is_local()
            && let Err(error) = self.dial_local(id, &request.client, request.channel)
            && error.kind() == ErrorKind::Exhausted
        {
            self.peers[id].ledger.fall_back(Path::Shm, error);
            obstacle = error;
        }
        let local = self.peers[id].link.can_write();
        if !local && self.network_path(request.client.nic).is_none() {
            return Err(obstacle);
        }
        // A client that has its ring may have hung up already, and one that has died is noticed on the link.
        let Identity { worker, nic, processes, .. } = self.address.identity;
        let _ = greeter.write(&Greeting::Welcome { worker, local, nic, processes });
        self.place(id, request.client.processes);
        if !local {
            self.link_network(id, greeter, request.client.nic, false);
        }
        Ok(())
    }
}
