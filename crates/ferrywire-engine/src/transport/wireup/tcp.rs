//! TCP links between workers that know each other's address.
//!
//! A pair of workers has one link. If both dial at once, the lower id's connection wins: that worker leaves the
//! other's hello unanswered unless its own dial fails, so a network that works one way only still connects them.

use super::sockets::{ConnectionRequest, News, PendingConnection, Source, Stage, Wireup};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{PeerId, PendingId};
use crate::kinds::Path;
use crate::os::{clock, process};
use crate::transport::link::Link;
use crate::transport::links::Links;
use crate::transport::peer::Peer;
use crate::transport::tcp::{Dial, Dialled};
use crate::wire::greeting::{Greeting, Purpose, prove, same};
use crate::wire::{Address, Cards, Secret};

/// A dial says one hello at each address, and may try again. More copies of it than that are replays.
const MAX_COPIES: usize = 2 * Address::MAX_SOCKETS;
const DENIED: Error = Error::new(
    ErrorKind::Rejected,
    "the listener and the client do not share a secret: see FERRYWIRE_SECRET_FILE on both",
);
const STRANGER: Error =
    Error::protocol("a connection is looking for another worker, or does not know the secret");

pub(super) fn hello(from: u64, secret: Secret) -> Result<Greeting> {
    let nonce = process::random()?;
    Ok(Greeting::Hello { from, nonce, proof: prove(secret, Purpose::Hello, from, nonce) })
}

impl Wireup {
    pub(super) fn dial_tcp(
        &mut self,
        links: &mut Links,
        id: PeerId,
        address: &Address,
    ) -> Result<()> {
        let path = links.network_path(address.identity.nic).unwrap_or(Path::Tcp);
        links[id].expect(path);
        // Its own connection is about to be confirmed, or to be dropped.
        if self
            .pending_from(address.worker_id(), |stage| matches!(stage, Stage::Answered { .. }))
            .is_some()
        {
            return Ok(());
        }
        let hello = hello(links.address.worker_id(), address.identity.secret)?;
        let dial = Dial::new(
            links.sockets_of(address),
            hello,
            Source::Peer(id).label(),
            links.context.config().keepalive,
        );
        links[id].link = Link::Dialling(dial);
        self.advance_dial(links, id);
        Ok(())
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

    pub(crate) fn advance_dial(&mut self, links: &mut Links, id: PeerId) {
        let (own, Some(peer)) = (links.address.worker_id(), links.peers.get_mut(id)) else {
            return;
        };
        let Link::Dialling(dial) = &mut peer.link else { return self.advance_flows(links, id) };
        let secret = peer.address.as_ref().map(|address| address.identity.secret);
        let (greeting, private, secret) =
            (dial.greeting, peer.private, secret.or(links.context.shared_secret));
        let is_peer = |answer: &Greeting| match (greeting, *answer, secret) {
            (Greeting::Hello { nonce, .. }, Greeting::Answer { proof, .. }, Some(secret)) => {
                same(proof, prove(secret, Purpose::Answer, own, nonce))
            }
            (Greeting::Knock { .. }, Greeting::Welcome { .. } | Greeting::Rejected, _) => true,
            (_, Greeting::Denied, _) => private,
            _ => false,
        };
        // The worker's own clock stands still while it does not progress.
        let (error, detail) = match dial.advance(&links.poller, clock::now(), is_peer) {
            Dialled::Pending if self.dialling.contains(&id) => return,
            Dialled::Pending => return self.dialling.push(id),
            Dialled::Answered(greeter, Greeting::Answer { nonce, .. }) => {
                let proof = prove(secret.unwrap_or_default(), Purpose::Confirm, own, nonce);
                let theirs =
                    peer.address.as_ref().map(|address| address.identity.nic).unwrap_or_default();
                match greeter.write(&Greeting::Confirm { proof, nic: links.address.identity.nic }) {
                    Ok(_) if private => {
                        dial.go_on_to_knock(greeter);
                        return self.advance_dial(links, id);
                    }
                    Ok(_) => return links.link_network(id, greeter, theirs, true),
                    Err(error) => (error, String::new()),
                }
            }
            Dialled::Answered(greeter, Greeting::Welcome { worker, local, nic, processes }) => {
                links[id].name(worker);
                links.place(id, processes);
                if !local {
                    return links.link_network(id, greeter, nic, true);
                }
                // Its ring was posted first, and waits at our acceptor.
                (links[id].link, links.pace.poll_at) = (Link::Down, 0);
                links[id].expect(Path::Shm);
                return self.expect_link(id);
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
                if self.hear_tcp_connection(links, connection).is_err() {
                    self.pending.remove(connection);
                }
            }
            None if error.kind() == ErrorKind::Exhausted && !private => {
                self.news.push_back(News::Starved(id, error))
            }
            None => return links.doom(id, error, detail),
        }
        self.expect_link(id);
    }

    pub(super) fn hear_tcp_connection(&mut self, links: &mut Links, id: PendingId) -> Result<()> {
        let Some(PendingConnection::Tcp { greeter, stage, client, .. }) = self.pending.get_mut(id)
        else {
            return Ok(());
        };
        let secret = if client.is_some() {
            links.context.shared_secret
        } else {
            Some(links.address.identity.secret)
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
                self.answer_hello(links, id, secret)
            }
            (Stage::Silent { .. }, Some(Greeting::Join { from, flow, proof }), None) => {
                self.on_join(links, id, (from, flow, proof))
            }
            (Stage::Parked { .. }, None, _) => self.answer_hello(links, id, secret),
            (
                Stage::Answered { from, ours, .. },
                Some(Greeting::Confirm { proof, nic }),
                client,
            ) if shows(proof, Purpose::Confirm, from, ours) => {
                *stage = Stage::Silent { proved: true };
                if client.is_none() {
                    self.on_confirm(links, id, from, nic);
                }
                Ok(())
            }
            (
                Stage::Silent { proved },
                Some(Greeting::Knock { client, channel, client_id }),
                Some((listener, from)),
            ) if proved || secret.is_none() => {
                if let Some(PendingConnection::Tcp { greeter, .. }) = self.pending.remove(id) {
                    let socket = Some(greeter.socket.into_inner());
                    let request = ConnectionRequest { socket, from, client, channel, client_id };
                    self.news.push_back(News::Knock(listener, Box::new(request)));
                }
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
    fn answer_hello(&mut self, links: &Links, id: PendingId, secret: Option<Secret>) -> Result<()> {
        let Some(PendingConnection::Tcp { greeter, stage, client, .. }) = self.pending.get_mut(id)
        else {
            return Ok(());
        };
        let (Stage::Parked { from, theirs }, Some(secret)) = (*stage, secret) else {
            return Ok(());
        };
        let peer = links
            .directory
            .get(&from)
            .and_then(|&id| links.sound(id).ok().filter(|_| client.is_none()));
        let waits = peer.is_some_and(|peer| {
            peer.link.is_connected() || (!peer.link.is_down() && links.address.worker_id() < from)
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

    fn on_confirm(&mut self, links: &mut Links, id: PendingId, from: u64, nic: Cards) {
        let Some(PendingConnection::Tcp { greeter, .. }) = self.pending.remove(id) else { return };
        let peer = links.peer_named(from, Path::Tcp);
        if !links[peer].link.is_connected() {
            return links.link_network(peer, greeter, nic, false);
        }
        // The worker has given up one connection and made another, which has overtaken it. What it flushed through the
        // first must still be read.
        let former = links.peers.insert(Peer::new(from, Path::Tcp));
        links.link_network(former, greeter, nic, false);
        links.cut(former, Error::PEER_GONE);
    }
}
