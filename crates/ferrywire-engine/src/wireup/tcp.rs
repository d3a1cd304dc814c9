//! TCP links between workers that know each other's address.
//!
//! A pair of workers has one connection. If both dial at once, the lower id's connection wins: that worker leaves the
//! other's hello unanswered unless its own dial fails, so a network that works one way only still connects them.

use std::net::SocketAddr;

use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Path;
use crate::os::host;
use crate::state::{Engine, PeerId, Source, Stage, Visitor, VisitorId};
use crate::transport::Link;
use crate::transport::tcp::{Dial, Dialled, Greeter, TcpLink};
use crate::wire::address::Address;
use crate::wire::greeting::{Greeting, Purpose, prove, same};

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
        self.peers[id].path = self.network_path(address.identity.card).unwrap_or(Path::Tcp);
        // Its own connection is about to be confirmed, or to be dropped.
        if self
            .visitor_from(address.worker_id(), |stage| matches!(stage, Stage::Answered { .. }))
            .is_some()
        {
            return Ok(());
        }
        let hello = Greeting::Hello {
            from: self.address.worker_id(),
            to: address.worker_id(),
            nonce: host::random()?,
        };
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

    fn visitor_from(&self, worker: u64, wanted: impl Fn(Stage) -> bool) -> Option<VisitorId> {
        self.visitors.iter().find_map(|(id, visitor)| match *visitor {
            Visitor::Tcp {
                stage: stage @ (Stage::Parked { from, .. } | Stage::Answered { from, .. }),
                ..
            } => (from == worker && wanted(stage)).then_some(id),
            _ => None,
        })
    }

    pub(crate) fn advance_dial(&mut self, id: PeerId) {
        let (own, peer) = (self.address.worker_id(), &mut self.peers[id]);
        let Link::Dialling(dial) = &mut peer.link else { return };
        let (greeting, secret) =
            (dial.greeting, peer.address.as_ref().map(|address| address.identity.secret));
        let is_peer = |answer: &Greeting| match (greeting, *answer, secret) {
            (Greeting::Hello { nonce, .. }, Greeting::Answer { proof, .. }, Some(secret)) => {
                same(proof, prove(secret, Purpose::Answer, own, nonce))
            }
            (Greeting::Knock { .. }, Greeting::Welcome { .. } | Greeting::Rejected, _) => true,
            _ => false,
        };
        let (error, detail) = match dial.advance(&self.poller, self.pace.now, is_peer) {
            Dialled::Pending => return self.keep_dialling(id),
            Dialled::Answered(greeter, Greeting::Answer { nonce, .. }) => {
                let proof = prove(secret.unwrap_or_default(), Purpose::Confirm, own, nonce);
                let theirs = peer.address.as_ref().is_some_and(|address| address.identity.card);
                match greeter.write(&Greeting::Confirm { proof, card: self.address.identity.card })
                {
                    Ok(_) => return self.link_network(id, greeter, theirs, true),
                    Err(error) => (error, String::new()),
                }
            }
            Dialled::Answered(greeter, Greeting::Welcome { worker, local, card }) => {
                return self.on_welcome(id, greeter, worker, local, card);
            }
            Dialled::Answered(..) => (
                Error::new(ErrorKind::Rejected, "the listener rejected the connection"),
                String::new(),
            ),
            Dialled::Failed(error, detail) => (error, detail),
        };
        peer.link = Link::Down;
        let (worker, private) = (peer.worker, peer.private);
        match self.visitor_from(worker, |_| true).filter(|_| !private) {
            Some(visitor) => self.on_visitor(visitor),
            None if error.kind() == ErrorKind::Exhausted && !private => {
                self.fail_backlog(id, error)
            }
            None => self.doom(id, error, detail),
        }
    }

    fn keep_dialling(&mut self, id: PeerId) {
        if !self.work.dialling.contains(&id) {
            self.work.dialling.push(id);
        }
    }

    pub(super) fn link_socket(&mut self, id: PeerId, greeter: Greeter) {
        let link =
            TcpLink::new(greeter.socket, Source::Peer(id).label(), self.context.config().keepalive);
        self.set_link(id, Link::Tcp(link));
    }

    pub(super) fn hear_tcp_visitor(&mut self, id: VisitorId) -> Result<()> {
        let own = self.address.identity;
        let Some(Visitor::Tcp { greeter, stage, .. }) = self.visitors.get_mut(id) else {
            return Ok(());
        };
        match (*stage, greeter.read()?) {
            (Stage::Silent, Some(Greeting::Hello { from, to, nonce }))
                if to == own.worker && from != 0 =>
            {
                *stage = Stage::Parked { from, nonce };
                self.answer_hello(id, from, nonce)
            }
            (Stage::Parked { from, nonce }, None) => self.answer_hello(id, from, nonce),
            (Stage::Answered { from, nonce }, Some(Greeting::Confirm { proof, card }))
                if same(proof, prove(own.secret, Purpose::Confirm, from, nonce)) =>
            {
                let peer = self.peer_named(from, Path::Tcp);
                if !matches!(self.peers[peer].link, Link::Down | Link::Dialling(_)) {
                    return Err(Error::protocol("a worker confirmed a second connection"));
                }
                if let Some(Visitor::Tcp { greeter, .. }) = self.visitors.remove(id) {
                    self.link_network(peer, greeter, card, false);
                }
                Ok(())
            }
            (
                Stage::Client { listener, from },
                Some(Greeting::Knock { client, channel, client_id }),
            ) => {
                self.on_knock(id, listener, from, (client, channel, client_id));
                Ok(())
            }
            (_, None) => Ok(()),
            (_, Some(_)) => Err(Error::protocol(
                "a visitor is looking for another worker, or does not know the secret",
            )),
        }
    }

    /// Answers a parked hello, unless another connection to that worker is up or takes precedence.
    fn answer_hello(&mut self, id: VisitorId, from: u64, theirs: u64) -> Result<()> {
        let own = self.address.identity;
        let peer = self
            .directory
            .get(&from)
            .map(|&peer| &self.peers[peer])
            .filter(|peer| peer.failure.is_none());
        let waits = peer.is_some_and(|peer| match peer.link {
            Link::Down => false,
            Link::Dialling(_) => own.worker < from,
            Link::Shm(_) | Link::Tcp(_) | Link::Pairing(_) | Link::Verbs(_) => true,
        });
        if let (false, Some(Visitor::Tcp { greeter, stage, .. })) =
            (waits, self.visitors.get_mut(id))
        {
            let nonce = host::random()?;
            greeter.write(&Greeting::Answer {
                nonce,
                proof: prove(own.secret, Purpose::Answer, from, theirs),
            })?;
            *stage = Stage::Answered { from, nonce };
        }
        Ok(())
    }
}
