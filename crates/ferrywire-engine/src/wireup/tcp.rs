//! TCP links between workers that know each other's address.
//!
//! A pair of workers has one connection. If both dial at once, the lower id's connection wins: that worker leaves the
//! other's hello unanswered unless its own dial fails, so a network that works one way only still connects them.

use std::net::SocketAddr;

use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Path;
use crate::os::{clock, process};
use crate::state::{Engine, Peer, PeerId, PendingConnection, PendingId, Source, Stage};
use crate::transport::Link;
use crate::transport::tcp::{Dial, Dialled, Greeter, TcpLink};
use crate::wire::address::Address;
use crate::wire::greeting::{Greeting, Purpose, Secret, prove, same};

/// A dial says one hello at each address, and may try again. More copies of it than that are replays.
const MAX_COPIES: usize = 2 * Address::MAX_SOCKETS;
const DENIED: Error = Error::new(
    ErrorKind::Rejected,
    "the listener and the client do not share a secret: see FERRYWIRE_SECRET_FILE on both",
);
const STRANGER: Error =
    Error::protocol("a connection is looking for another worker, or does not know the secret");

impl Engine {
    /// The sockets of `address` that may be dialled from here, best first. A peer in this network namespace is dialled
    /// on loopback only, and no other peer is.
    pub(super) fn sockets_of(&self, address: &Address) -> Vec<SocketAddr> {
        let here = self.address.identity.namespace;
        let known = here != 0 && address.identity.namespace != 0;
        let wanted = |socket: &SocketAddr| {
            !known || socket.ip().is_loopback() == (here == address.identity.namespace)
        };
        address
            .sockets
            .iter()
            .copied()
            .filter(|socket| self.context.uses_sockets() && wanted(socket))
            .collect()
    }

    pub(super) fn dial_tcp(&mut self, id: PeerId, address: &Address) -> Result<()> {
        self.peers[id].path = self.network_path(address.identity.nic).unwrap_or(Path::Tcp);
        // Its own connection is about to be confirmed, or to be dropped.
        if self
            .pending_from(address.worker_id(), |stage| matches!(stage, Stage::Answered { .. }))
            .is_some()
        {
            return Ok(());
        }
        let hello = self.hello(address.identity.secret)?;
        let dial = Dial::new(
            self.sockets_of(address),
            hello,
            Source::Peer(id).label(),
            self.context.config().keepalive,
        );
        self.peers[id].link = Link::Dialling(dial);
        self.advance_dial(id);
        Ok(())
    }

    pub(super) fn hello(&self, secret: Secret) -> Result<Greeting> {
        let (from, nonce) = (self.address.worker_id(), process::random()?);
        Ok(Greeting::Hello { from, nonce, proof: prove(secret, Purpose::Hello, from, nonce) })
    }

    fn pending_from(&self, worker: u64, wanted: impl Fn(Stage) -> bool) -> Option<PendingId> {
        self.pending.iter().find_map(|(id, connection)| match *connection {
            PendingConnection::Tcp {
                stage: stage @ (Stage::Parked { from, .. } | Stage::Answered { from, .. }),
                client: None,
                ..
            } => (from == worker && wanted(stage)).then_some(id),
            _ => None,
        })
    }

    pub(crate) fn advance_dial(&mut self, id: PeerId) {
        let (own, peer) = (self.address.worker_id(), &mut self.peers[id]);
        let Link::Dialling(dial) = &mut peer.link else { return };
        let secret = peer.address.as_ref().map(|address| address.identity.secret);
        let (greeting, private, secret) =
            (dial.greeting, peer.private, secret.or(self.context.shared_secret));
        let is_peer = |answer: &Greeting| match (greeting, *answer, secret) {
            (Greeting::Hello { nonce, .. }, Greeting::Answer { proof, .. }, Some(secret)) => {
                same(proof, prove(secret, Purpose::Answer, own, nonce))
            }
            (Greeting::Knock { .. }, Greeting::Welcome { .. } | Greeting::Rejected, _) => true,
            (_, Greeting::Denied, _) => private,
            _ => false,
        };
        // The worker's own clock stands still while it does not progress.
        let (error, detail) = match dial.advance(&self.poller, clock::now(), is_peer) {
            Dialled::Pending => return self.keep_dialling(id),
            Dialled::Answered(greeter, Greeting::Answer { nonce, .. }) => {
                let proof = prove(secret.unwrap_or_default(), Purpose::Confirm, own, nonce);
                let theirs = peer.address.as_ref().is_some_and(|address| address.identity.nic);
                match greeter.write(&Greeting::Confirm { proof, nic: self.address.identity.nic }) {
                    Ok(_) if private => {
                        dial.go_on_to_knock(greeter);
                        return self.advance_dial(id);
                    }
                    Ok(_) => return self.link_network(id, greeter, theirs, true),
                    Err(error) => (error, String::new()),
                }
            }
            Dialled::Answered(greeter, Greeting::Welcome { worker, local, nic }) => {
                return self.on_welcome(id, greeter, worker, local, nic);
            }
            Dialled::Answered(_, Greeting::Denied) => (DENIED, String::new()),
            Dialled::Answered(..) => (
                Error::new(ErrorKind::Rejected, "the listener rejected the connection"),
                String::new(),
            ),
            Dialled::Failed(error, detail) => (error, detail),
        };
        peer.link = Link::Down;
        let worker = peer.worker;
        match self.pending_from(worker, |_| true).filter(|_| !private) {
            Some(connection) => {
                self.on_pending(connection);
                self.expect_link(id);
            }
            None if error.kind() == ErrorKind::Exhausted && !private => {
                self.fail_backlog(id, error);
                self.expect_link(id);
            }
            None => self.doom(id, error, detail),
        }
    }

    fn keep_dialling(&mut self, id: PeerId) {
        self.summons.call();
        if !self.work.dialling.contains(&id) {
            self.work.dialling.push(id);
        }
    }

    pub(super) fn link_socket(&mut self, id: PeerId, greeter: Greeter) {
        let link =
            TcpLink::new(greeter.socket, Source::Peer(id).label(), self.context.config().keepalive);
        self.set_link(id, Link::Tcp(link));
        self.pace.network_links += 1;
    }

    pub(super) fn hear_tcp_connection(&mut self, id: PendingId) -> Result<()> {
        let Some(PendingConnection::Tcp { greeter, stage, client, .. }) = self.pending.get_mut(id)
        else {
            return Ok(());
        };
        let secret = if client.is_some() {
            self.context.shared_secret
        } else {
            Some(self.address.identity.secret)
        };
        let shows = |proof, purpose, from, nonce| {
            from != 0
                && secret.is_some_and(|secret| same(proof, prove(secret, purpose, from, nonce)))
        };
        match (*stage, greeter.read()?, *client) {
            (Stage::Silent { proved: false }, Some(Greeting::Hello { from, nonce, proof }), _)
                if shows(proof, Purpose::Hello, from, nonce) =>
            {
                *stage = Stage::Parked { from, theirs: nonce };
                if self.copies_of_hello(nonce) > MAX_COPIES {
                    return Err(STRANGER);
                }
                self.answer_hello(id, secret)
            }
            (Stage::Parked { .. }, None, _) => self.answer_hello(id, secret),
            (
                Stage::Answered { from, ours, .. },
                Some(Greeting::Confirm { proof, nic }),
                client,
            ) if shows(proof, Purpose::Confirm, from, ours) => {
                *stage = Stage::Silent { proved: true };
                if client.is_none() {
                    self.on_confirm(id, from, nic);
                }
                Ok(())
            }
            (
                Stage::Silent { proved },
                Some(Greeting::Knock { client, channel, client_id }),
                Some((listener, from)),
            ) if proved || secret.is_none() => {
                self.on_knock(id, listener, from, (client, channel, client_id));
                Ok(())
            }
            (_, None, _) => Ok(()),
            (_, Some(_), Some(_)) => greeter.write(&Greeting::Denied).and(Err(DENIED)),
            (_, Some(_), None) => Err(STRANGER),
        }
    }

    fn copies_of_hello(&self, nonce: u64) -> usize {
        let says_it = |connection: &&PendingConnection| match connection {
            PendingConnection::Tcp {
                stage: Stage::Parked { theirs, .. } | Stage::Answered { theirs, .. },
                ..
            } => *theirs == nonce,
            _ => false,
        };
        self.pending.values().filter(says_it).count()
    }

    /// Answers a parked hello, unless another connection to that worker is up or takes precedence.
    ///
    /// It is then never timed out. A dialler that was paused would read the answer, and complete sends into a socket
    /// that had been closed.
    fn answer_hello(&mut self, id: PendingId, secret: Option<Secret>) -> Result<()> {
        let Some(PendingConnection::Tcp { greeter, stage, client, .. }) = self.pending.get_mut(id)
        else {
            return Ok(());
        };
        let (Stage::Parked { from, theirs }, Some(secret)) = (*stage, secret) else {
            return Ok(());
        };
        let peer = self
            .directory
            .get(&from)
            .map(|&peer| &self.peers[peer])
            .filter(|peer| client.is_none() && peer.failure.is_none());
        let waits = peer.is_some_and(|peer| match peer.link {
            Link::Down => false,
            Link::Dialling(_) => self.address.worker_id() < from,
            Link::Shm(_) | Link::Tcp(_) | Link::Pairing(_) | Link::Verbs(_) => true,
        });
        if !waits {
            let ours = process::random()?;
            greeter.write(&Greeting::Answer {
                nonce: ours,
                proof: prove(secret, Purpose::Answer, from, theirs),
            })?;
            *stage = Stage::Answered { from, theirs, ours };
        }
        Ok(())
    }

    fn on_confirm(&mut self, id: PendingId, from: u64, nic: bool) {
        let Some(PendingConnection::Tcp { greeter, .. }) = self.pending.remove(id) else { return };
        let peer = self.peer_named(from, Path::Tcp);
        if matches!(self.peers[peer].link, Link::Down | Link::Dialling(_)) {
            return self.link_network(peer, greeter, nic, false);
        }
        // The worker has given up one connection and made another, which has overtaken it. What it flushed through the
        // first must still be read.
        let former = self.peers.insert(Peer::new(from, Path::Tcp));
        self.link_network(former, greeter, nic, false);
        self.cut(former, Error::PEER_GONE);
    }
}
