//! Turns a new TCP connection into a libfabric or RDMA link where both workers have the card for it and it works between
//! them, and otherwise into a TCP link.

use std::time::Duration;

use super::fabric;
use super::routes::NO_PATH;
use super::sockets::Source;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{Id, PeerId};
use crate::kinds::Path;
use crate::transport::link::Link;
use crate::transport::links::Links;
use crate::transport::neighbour::Ends;
use crate::transport::peer::Ending;
use crate::transport::tcp::{Greeter, TcpLink};
use crate::transport::verbs::{Paired, Pairing, Site, Terms};
use crate::verbs::LOCK_LIMIT;
use crate::wire::Cards;

impl Links {
    /// Makes the best link through a connection that both sides have accepted. The one that dialled `leads`.
    pub(super) fn link_network(&mut self, id: PeerId, greeter: Greeter, nic: Cards, leads: bool) {
        self[id].has_dialled = leads;
        if self.address.identity.processes != 0 {
            self[id].neighbour.get_or_insert_default().ends = Ends::of(&greeter.socket);
        }
        match self.network_path(nic) {
            Some(Path::Verbs) => {}
            Some(Path::Fabric) => {
                let begun = fabric::begin(self, id, greeter);
                return self.doom_on(id, begun);
            }
            Some(_) => return self.link_socket(id, greeter),
            None => return self.doom_on(id, Err(NO_PATH)),
        }
        greeter.socket.relabel(Source::Peer(id).label(), false);
        let (keepalive, ports) = (self.context.config().keepalive, &self.context.ports);
        // Half, because a rail and then the queue pair for frames may each have to find out.
        let patience = keepalive.map_or(Duration::MAX, |limit| limit / 2);
        let terms =
            Terms { owner: id.word(), leads, patience, lifeline: self.nics.lifeline(keepalive) };
        let watched = self.nics.watch(ports, &self.poller, Source::Card.label());
        let begun = watched.and_then(|()| Pairing::new(greeter, ports, terms));
        let begun = begun.map(|pairing| {
            self.replace_link(id, Link::Pairing(pairing));
            self[id].expect(Path::Verbs);
            self.nics.pairing.push(id);
            self.pace.poll_at = 0;
        });
        self.doom_on(id, begun);
    }

    fn link_socket(&mut self, id: PeerId, greeter: Greeter) {
        let keepalive = self.context.config().keepalive;
        let link = TcpLink::new(greeter.socket, Source::Peer(id).label(), keepalive);
        self.set_link(id, Path::Tcp, Link::Tcp(link));
    }

    /// A turn for the pairings and links that await their probes. `idle` says that the completion queues have just been found empty.
    pub(crate) fn advance_probes(&mut self, idle: bool) {
        for index in (0..self.fabric.as_ref().map_or(0, |fabric| fabric.pairing.len())).rev() {
            let id = self.fabric.as_ref().map(|fabric| fabric.pairing[index]);
            self.advance_fabric(id.unwrap_or_default());
        }
        self.check_cards(idle);
        for index in (0..self.nics.pairing.len()).rev() {
            let id = self.nics.pairing[index];
            if matches!(&self[id].link, Link::Pairing(pairing) if pairing.is_probing()) {
                let advanced = self.advance_pairing(id, idle);
                self.doom_on(id, advanced);
            }
        }
    }

    /// Acts on the socket of a libfabric link, or on the passing of time while it pairs.
    pub(super) fn advance_fabric(&mut self, id: PeerId) {
        match fabric::advance(self, id) {
            Ok(None) => {}
            Ok(Some((greeter, cause))) if self.context.tcp_carries => {
                self[id].ledger.fall_back(Path::Fabric, cause);
                self.link_socket(id, greeter);
            }
            Ok(Some((_, cause))) => {
                let error = "libfabric does not work with the peer, and the settings leave out TCP";
                self.doom(id, Error::new(ErrorKind::Unreachable, error), cause.to_string());
            }
            Err(error) => self.doom_on(id, Err(error)),
        }
        // It was given up while it paired.
        if self[id].ending == Ending::Draining && self[id].link.can_write() {
            self[id].shut_down();
        }
    }

    /// Takes a pairing as far as it goes.
    pub(super) fn advance_pairing(&mut self, id: PeerId, idle: bool) -> Result<()> {
        let Link::Pairing(pairing) = &mut self.peers[id].link else { return Ok(()) };
        let (port_queues, ports) = (&mut self.nics.queues, &self.context.ports);
        let mut site = Site { port_queues, ports, poller: &self.poller };
        pairing.judge_probe(&mut site, idle)?;
        if !pairing.advance(&mut site)? {
            return Ok(());
        }
        self.nics.pairing.retain(|&other| other != id);
        let Link::Pairing(pairing) = self.replace_link(id, Link::Down) else { return Ok(()) };
        match pairing.finish() {
            Paired::Linked(link, early) => {
                self.set_link(id, Path::Verbs, Link::Verbs(link));
                self.nics.check_soon();
                self.nics
                    .early
                    .extend(early.into_iter().map(|(bytes, credits)| (id, bytes, credits)));
            }
            Paired::Failed(greeter, cause) if self.context.tcp_carries => {
                // One cause, one warning, whichever path it closes.
                let path = if cause == LOCK_LIMIT { Path::VerbsRdma } else { Path::Verbs };
                self[id].ledger.fall_back(path, cause);
                self.link_socket(id, greeter);
            }
            Paired::Failed(_, cause) => {
                let error = "RDMA does not work with the peer, and the settings leave out TCP";
                self.doom(id, Error::new(ErrorKind::Unreachable, error), cause.to_string());
            }
        }
        Ok(())
    }
}
