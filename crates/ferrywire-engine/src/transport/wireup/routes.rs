//! Which link a peer is to get, and why not a faster one.

use std::net::SocketAddr;

use crate::error::{Error, ErrorKind, Result};
use crate::ids::PeerId;
use crate::kinds::Path;
use crate::policy::Capabilities;
use crate::transport::link::capabilities;
use crate::transport::links::Links;
use crate::wire::{Address, Cards, Introduction};

pub(super) const NO_PATH: Error = Error::new(
    ErrorKind::Unreachable,
    "no path leads to the peer: check UCX_TLS and UCX_NET_DEVICES on both sides",
);

impl Links {
    /// The record of the worker at `address`, which is made if there is none.
    pub(crate) fn peer_at(&mut self, address: &Address) -> Result<PeerId> {
        let (own, theirs) = (&self.address.identity, &address.identity);
        let path = if own.worker == theirs.worker {
            // Whatever the settings say: it is the only sensible way, and costs nothing to have.
            Path::Loopback
        } else if own.is_local() && theirs.is_local() && self.may_be_local(address) {
            Path::Shm
        } else {
            let has_sockets = !self.sockets_of(address).is_empty();
            self.network_path(theirs.nic).filter(|_| has_sockets).ok_or(NO_PATH)?
        };
        let id = self.peer_named(theirs.worker, path);
        self[id].address.get_or_insert_with(|| address.clone());
        self.place(id, address.identity.processes);
        Ok(id)
    }

    /// Notes what a peer says of its PID namespace.
    pub(super) fn place(&mut self, id: PeerId, processes: u64) {
        if processes != 0 && processes == self.address.identity.processes {
            let (near, peer) = (self.context.near(), &mut self.peers[id]);
            peer.near = near;
            peer.expect(peer.path());
        }
    }

    /// A peer says that it is a process of this machine.
    pub(crate) fn on_introduction(&mut self, id: PeerId, introduction: Introduction) {
        self.place(id, self.address.identity.processes);
        self.mark_busy(id);
        let peer = &mut self.peers[id];
        let neighbour = peer.neighbour.as_mut().filter(|_| peer.capabilities.near != [false; 2]);
        if let Some(Err(error)) = neighbour.map(|neighbour| neighbour.meet(introduction)) {
            // Its page is gone if the peer is.
            let level = if error.errno() == Some(libc::ENOENT) {
                log::Level::Debug
            } else {
                log::Level::Warn
            };
            log::log!(level, "no direct copies with peer {:016x}: {error}", peer.worker);
        }
    }

    /// Whether the peer is in this network namespace, or that cannot be told.
    fn may_be_local(&self, address: &Address) -> bool {
        let (own, theirs) = (self.address.identity.namespace, address.identity.namespace);
        own == theirs || own == 0 || theirs == 0
    }

    /// The link that a peer on the network is expected to get, given its cards.
    pub(super) fn network_path(&self, theirs: Cards) -> Option<Path> {
        let own = self.address.identity.nic;
        if theirs.fabric && own.fabric {
            Some(Path::Fabric)
        } else if theirs.verbs && own.verbs {
            Some(Path::Verbs)
        } else {
            self.context.tcp_carries.then_some(Path::Tcp)
        }
    }

    /// The sockets of `address` that may be dialled from here, best first. A peer in this network namespace is dialled
    /// on loopback only, if it listens there, and no other peer is.
    pub(super) fn sockets_of(&self, address: &Address) -> Vec<SocketAddr> {
        let (here, there) = (self.address.identity.namespace, address.identity.namespace);
        let on_loopback = here == there && address.sockets.iter().any(|at| at.ip().is_loopback());
        let wanted = |socket: &SocketAddr| {
            self.context.uses_sockets()
                && (here == 0 || there == 0 || socket.ip().is_loopback() == on_loopback)
        };
        address.sockets.iter().copied().filter(wanted).collect()
    }

    /// The links that are faster than a peer's, fastest first, each with the reason why it has not got that.
    pub(crate) fn faster_links(&self, id: PeerId) -> Vec<(Capabilities, String)> {
        let (peer, allowed) = (&self[id], self.context.config().transports);
        let (cause, address) = (|path| peer.ledger.cause_against(path), peer.address.as_ref());
        let against_shm = match address {
            _ if !allowed.shm => "UCX_TLS leaves it out",
            _ if !self.address.identity.is_local() => "this worker could not open a local socket",
            Some(address) if !self.may_be_local(address) => {
                "the peer is on another host, or in another network namespace"
            }
            Some(address) if !address.identity.is_local() => "the peer's settings leave it out",
            _ => "the peer is on another host or in another network namespace, or leaves it out",
        };
        let against_verbs = if !allowed.verbs {
            "UCX_TLS leaves it out"
        } else if self.context.ports.is_empty() {
            "no RDMA port is active here, or UCX_NET_DEVICES leaves them out"
        } else {
            "the peer has no RDMA port that it may use"
        };
        let all = [
            (Path::Shm, cause(Path::Shm), against_shm),
            (
                Path::Fabric,
                cause(Path::Fabric),
                "the peer has no libfabric provider that it may use",
            ),
            (Path::Verbs, cause(Path::Verbs).or(cause(Path::VerbsRdma)), against_verbs),
        ];
        (all.into_iter().take_while(|(path, ..)| ![*path, Path::Loopback].contains(&peer.path())))
            .filter(|&(path, ..)| path != Path::Fabric || self.context.fabric.is_some())
            .map(|(path, cause, or)| {
                (capabilities(path), cause.map_or(or.into(), |at| at.to_string()))
            })
            .collect()
    }
}
