//! Makes links, at their first use or when a peer dials in.
//!
//! Nothing from a socket is acted on before its sender has shown that it knows this worker's secret, or has been
//! accepted by the application at a listener. Until then it is a pending connection, which holds one socket and a few bytes.
#![forbid(unsafe_code)]

mod acceptors;
mod listener;
mod local;
mod tcp;
mod verbs;

use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Path;
use crate::os::clock;
use crate::state::{Engine, Peer, PeerId};
use crate::transport::{Link, ShmLink};
use crate::wire::address::Address;

const NO_PATH: Error = Error::new(
    ErrorKind::Unreachable,
    "no path leads to the peer: check UCX_TLS and UCX_NET_DEVICES on both sides",
);

impl Engine {
    /// The link that `address` is expected to get.
    pub(crate) fn path_to(&self, address: &Address) -> Result<Path> {
        let (own, theirs) = (&self.address.identity, &address.identity);
        if own.worker == theirs.worker {
            // Whatever the settings say: it is the only sensible way, and costs nothing to have.
            Ok(Path::Loopback)
        } else if own.local && theirs.local && self.may_be_local(address) {
            Ok(Path::Shm)
        } else {
            self.network_path(theirs.nic)
                .filter(|_| !self.sockets_of(address).is_empty())
                .ok_or(NO_PATH)
        }
    }

    /// Whether the peer is in this network namespace, or that cannot be told.
    pub(crate) fn may_be_local(&self, address: &Address) -> bool {
        let (own, theirs) = (self.address.identity.namespace, address.identity.namespace);
        own == theirs || own == 0 || theirs == 0
    }

    /// The record of worker `worker`, which is made if there is none.
    pub(crate) fn peer_named(&mut self, worker: u64, path: Path) -> PeerId {
        let live =
            self.directory.get(&worker).filter(|&&id| self.peers[id].failure.is_none()).copied();
        live.unwrap_or_else(|| {
            let id = self.peers.insert(Peer { listed_as: Some(worker), ..Peer::new(worker, path) });
            self.directory.insert(worker, id);
            id
        })
    }

    /// Starts to make a peer's link writable, if it is not.
    #[inline]
    pub(crate) fn ensure_link(&mut self, id: PeerId) -> Result<()> {
        if self.peers[id].link.can_write() { Ok(()) } else { self.open_link(id) }
    }

    #[cold]
    fn open_link(&mut self, id: PeerId) -> Result<()> {
        let peer = &self.peers[id];
        match (&peer.link, peer.path, peer.address.clone()) {
            _ if peer.failure.is_some() => Ok(()),
            (Link::Shm(_), ..) => self.post_when_possible(|engine| engine.post_ring(id)),
            (Link::Down, Path::Loopback, _) => {
                ShmLink::loopback().map(|link| self.set_link(id, Link::Shm(link)))
            }
            (Link::Down, Path::Shm, Some(address)) => {
                match self.post_when_possible(|engine| engine.dial_local(id, &address.identity, 0))
                {
                    // The peer has gone, or it was only a guess that it is on this machine.
                    Err(error)
                        if error.kind() != ErrorKind::Exhausted
                            && !self.sockets_of(&address).is_empty() =>
                    {
                        if error.kind() != ErrorKind::Unreachable {
                            self.peers[id].ledger.fall_back(Path::Shm, error);
                        }
                        self.dial_tcp(id, &address)
                    }
                    dialled => dialled,
                }
            }
            (Link::Down, Path::Tcp | Path::Verbs, Some(address)) => self.dial_tcp(id, &address),
            _ => Ok(()),
        }
    }

    /// Has the ticks see to it that a peer gets a link, or fails.
    pub(crate) fn expect_link(&mut self, id: PeerId) {
        self.summons.call();
        if self.work.unlinked.iter().all(|&(other, _)| other != id) {
            self.work.unlinked.push((id, clock::now()));
        }
    }

    /// Tries again to link the peers that are watched, and gives up on a server whose ring does not come.
    pub(crate) fn tend_unlinked(&mut self) {
        let mut unlinked = std::mem::take(&mut self.work.unlinked);
        unlinked.retain_mut(|(id, since)| {
            let is_down = |peer: &&Peer| peer.failure.is_none() && matches!(peer.link, Link::Down);
            let Some(peer) = self.peers.get(*id).filter(is_down) else { return false };
            if !peer.private {
                self.try_to_link(*id);
            } else if !self.work.muted.is_empty()
                || self.pace.now >= *since + 2 * acceptors::SILENCE_LIMIT
            {
                // The ring may wait at our own acceptor, for descriptors or because we have not been progressing.
                *since = self.pace.now;
            } else if self.pace.now >= *since + acceptors::SILENCE_LIMIT {
                let cause = "the server accepted the connection, but its shared memory never came";
                self.doom(*id, Error::new(ErrorKind::TimedOut, cause), String::new());
            }
            true
        });
        self.work.unlinked.append(&mut unlinked);
    }

    /// Fails the peer if it cannot be linked, unless that is for want of descriptors or memory.
    pub(crate) fn try_to_link(&mut self, id: PeerId) {
        if let Err(error) = self.ensure_link(id)
            && error.kind() != ErrorKind::Exhausted
        {
            self.doom(id, error, String::new());
        }
    }

    /// Gives a peer a link that is up.
    fn set_link(&mut self, id: PeerId, link: Link) {
        let peer = &mut self.peers[id];
        peer.path = match &link {
            Link::Shm(link) if link.is_loopback() => Path::Loopback,
            Link::Shm(_) => Path::Shm,
            _ => Path::Tcp,
        };
        peer.link = link;
        self.pace.links += 1;
        self.heat(id);
        self.mark_busy(id);
    }

    /// Has a peer's link polled on every turn.
    pub(crate) fn heat(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        peer.active = true;
        if !std::mem::replace(&mut peer.hot, true) {
            self.pace.hot_sockets += usize::from(peer.path == Path::Tcp);
            self.work.hot.push(id);
            self.work.woken.push(id);
        }
    }
}
