//! Connections by socket address. Such a link belongs to its one pair of endpoints, and ends with them.
//!
//! The client knocks with its identity. If it turns out to be on this machine, the server dials it back through shared
//! memory and the socket is dropped. Otherwise the socket, which is known to work, becomes the link.
//! Where there is a shared secret, both first prove it, as workers prove theirs.

use std::net::SocketAddr;

use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Path;
use crate::os::process;
use crate::os::tcp_socket::TcpSocket;
use crate::state::{
    Acceptor, ConnectionRequest, Endpoint, EndpointId, Engine, Event, ListenerId, Owner, Peer,
    PeerId, PendingConnection, PendingId, Source,
};
use crate::transport::Link;
use crate::transport::tcp::{Dial, Greeter};
use crate::wire::address::Identity;
use crate::wire::greeting::{Greeting, channel_secret};

impl Engine {
    /// Listens for clients. Returns the address in use, with its port if `at` had none.
    pub fn listen(&mut self, at: SocketAddr) -> Result<(ListenerId, SocketAddr)> {
        let socket = TcpSocket::listen(at)?;
        let address = socket.local_address()?;
        let acceptor =
            |id| self.poller.watch(socket, Source::Acceptor(id).label()).map(Acceptor::Listener);
        Ok((self.acceptors.try_insert_with_key(acceptor)?, address))
    }

    /// Stops listening, and rejects the clients that the application has not heard of.
    pub fn close_listener(&mut self, id: ListenerId) {
        if matches!(self.acceptors.get(id), Some(Acceptor::Listener(_))) {
            self.acceptors.remove(id);
            self.pending.retain(|_, connection| !matches!(connection, PendingConnection::Tcp { client: Some((listener, _)), .. } if *listener == id));
            self.events.retain(
                |event| !matches!(event, Event::ConnectionRequest(listener, _) if *listener == id),
            );
        }
    }

    /// Connects to a listener. The endpoint can be used at once, and fails if the connection does.
    pub fn connect_socket(
        &mut self,
        to: SocketAddr,
        from: Option<SocketAddr>,
        client_id: u64,
    ) -> Result<EndpointId> {
        let (socket, channel) = (TcpSocket::connect(to, from)?, process::random()?);
        let sockets = (socket.local_address()?, to);
        let hello = self.context.shared_secret.map(|secret| self.hello(secret)).transpose()?;
        let id = self.peers.insert(Peer {
            private: true,
            listed_as: Some(channel),
            ..Peer::new(0, self.network_path(true).unwrap_or(Path::Tcp))
        });
        let (own, label) = (self.address.identity, Source::Peer(id).label());
        let client = Identity { secret: channel_secret(own.secret, channel), ..own };
        let knock = Greeting::Knock { client, channel, client_id };
        let mut dial =
            Dial::new(Vec::new(), hello.unwrap_or(knock), label, self.context.config().keepalive);
        dial.knock = hello.and(Some(knock));
        dial.add(&self.poller, socket, to, 1, crate::os::clock::now())
            .inspect_err(|_| drop(self.peers.remove(id)))?;
        self.peers[id].link = Link::Dialling(dial);
        self.directory.insert(channel, id);
        let endpoint = self.private_endpoint(id, sockets);
        self.advance_dial(id);
        self.wake_sleeper();
        Ok(endpoint)
    }

    /// Takes a client on, whichever worker's listener it came to.
    pub fn accept(&mut self, mut request: ConnectionRequest) -> Result<EndpointId> {
        let socket = request.socket.take().ok_or(Error::CLOSED)?;
        let sockets = (socket.local_address()?, request.from);
        let id = self
            .peers
            .insert(Peer { private: true, ..Peer::new(request.client.worker, Path::Tcp) });
        self.welcome(id, socket, &request).inspect_err(|_| drop(self.peers.remove(id)))?;
        self.wake_sleeper();
        Ok(self.private_endpoint(id, sockets))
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
        if self.address.identity.local
            && request.client.local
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
        let Identity { worker, nic, .. } = self.address.identity;
        let _ = greeter.write(&Greeting::Welcome { worker, local, nic });
        if !local {
            self.link_network(id, greeter, request.client.nic, false);
        }
        Ok(())
    }

    fn private_endpoint(&mut self, id: PeerId, sockets: (SocketAddr, SocketAddr)) -> EndpointId {
        let endpoint = self.endpoints.insert(Endpoint {
            sockets: Some(sockets),
            ..Endpoint::new(id, 0, Owner::Application)
        });
        self.peers[id].endpoints.insert(0, endpoint);
        self.peers[id].ordinals.take(false);
        endpoint
    }

    pub(super) fn on_knock(
        &mut self,
        id: PendingId,
        listener: ListenerId,
        from: SocketAddr,
        knock: (Identity, u64, u64),
    ) {
        let (Some(PendingConnection::Tcp { greeter, .. }), (client, channel, client_id)) =
            (self.pending.remove(id), knock)
        else {
            return;
        };
        let request = ConnectionRequest {
            socket: Some(greeter.socket.into_inner()),
            from,
            client,
            channel,
            client_id,
        };
        self.events.push_back(Event::ConnectionRequest(listener, Box::new(request)));
    }

    pub(super) fn on_welcome(
        &mut self,
        id: PeerId,
        greeter: Greeter,
        worker: u64,
        local: bool,
        nic: bool,
    ) {
        self.name_server(id, worker);
        if local {
            // Its ring was posted first, and waits at our acceptor.
            self.peers[id].link = Link::Down;
            self.peers[id].path = Path::Shm;
            self.pace.poll_at = 0;
            self.expect_link(id);
        } else {
            self.link_network(id, greeter, nic, true);
        }
    }

    /// The client's record of the server that has dialled back on `channel`.
    pub(super) fn welcomed(&mut self, channel: u64, worker: u64) -> Result<PeerId> {
        let waits = |peer: &Peer| {
            peer.private
                && peer.failure.is_none()
                && matches!(peer.link, Link::Down | Link::Dialling(_))
        };
        let id = self.directory.get(&channel).copied().filter(|&id| waits(&self.peers[id]));
        id.inspect(|&id| self.name_server(id, worker)).ok_or(Error::CLOSED)
    }

    fn name_server(&mut self, id: PeerId, worker: u64) {
        self.peers[id].worker = worker;
        self.peers[id].ledger.name_peer(worker);
    }
}
