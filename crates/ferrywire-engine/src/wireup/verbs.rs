//! Turns a new TCP connection into an RDMA link where both workers have a NIC and it works between them.

use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Path;
use crate::state::{Engine, Id, PeerId, Source};
use crate::transport::Link;
use crate::transport::tcp::Greeter;
use crate::transport::verbs::{Paired, Pairing, Site};
use crate::verbs::LOCK_LIMIT;

impl Engine {
    /// The link that a peer on the network is expected to get, given whether it has a NIC.
    pub(super) fn network_path(&self, has_nic: bool) -> Option<Path> {
        if has_nic && self.address.identity.nic {
            Some(Path::Verbs)
        } else {
            self.context.tcp_carries.then_some(Path::Tcp)
        }
    }

    /// Makes the best link through a connection that both sides have accepted. The one that dialled `leads`.
    pub(super) fn link_network(
        &mut self,
        id: PeerId,
        greeter: Greeter,
        has_nic: bool,
        leads: bool,
    ) {
        self.summons.call();
        match self.network_path(has_nic) {
            Some(Path::Verbs) => {}
            Some(_) => return self.link_socket(id, greeter),
            None => return self.doom(id, super::NO_PATH, String::new()),
        }
        let keepalive = self.context.config().keepalive;
        greeter.socket.relabel(Source::Peer(id).label(), false);
        // Half, because a rail and then the queue pair for frames may each have to find out.
        let patience = keepalive.map_or(Duration::MAX, |limit| limit / 2);
        match Pairing::new(greeter, &self.context.ports, id.word(), leads, patience) {
            Ok(pairing) => {
                (self.peers[id].link, self.peers[id].path) = (Link::Pairing(pairing), Path::Verbs);
                self.nics.pairing.push(id);
                self.pace.network_links += 1;
                self.nics.in_use = true;
                self.pace.poll_at = 0;
            }
            Err(error) => self.doom(id, error, String::new()),
        }
    }

    /// Takes a pairing as far as it goes. Returns the segments that came before the link was up, with their credits.
    /// `idle` says that the completion queues have just been found empty.
    pub(crate) fn advance_pairing(
        &mut self,
        id: PeerId,
        idle: bool,
    ) -> Result<Vec<(Vec<u8>, u32)>> {
        let link = &mut self.peers[id].link;
        let Link::Pairing(pairing) = link else { return Ok(Vec::new()) };
        let mut site = Site {
            port_queues: &mut self.nics.port_queues,
            ports: &self.context.ports,
            poller: &self.poller,
            now: crate::os::clock::now(),
        };
        pairing.judge_probes(&mut site, idle)?;
        if !pairing.advance(&mut site)? {
            return Ok(Vec::new());
        }
        self.nics.pairing.retain(|&other| other != id);
        let Link::Pairing(pairing) = std::mem::take(link) else { return Ok(Vec::new()) };
        self.pace.network_links -= 1;
        match pairing.finish() {
            Paired::Linked(paired, early) => {
                *link = Link::Verbs(paired);
                self.pace.network_links += 1;
                self.mark_busy(id);
                return Ok(early);
            }
            Paired::Failed(greeter, cause) if self.context.tcp_carries => {
                // One cause, one warning, whichever path it closes.
                let path = if cause == LOCK_LIMIT { Path::VerbsRdma } else { Path::Verbs };
                self.peers[id].ledger.fall_back(path, cause);
                self.link_socket(id, greeter);
            }
            Paired::Failed(_, cause) => {
                let error = "RDMA does not work with the peer, and the settings leave out TCP";
                self.doom(id, Error::new(ErrorKind::Unreachable, error), cause.to_string());
            }
        }
        Ok(Vec::new())
    }
}
