//! Begins links, and keeps those that are on their way going.

use super::sockets::{SILENCE_LIMIT, Source, Wireup};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::PeerId;
use crate::kinds::Path;
use crate::os::clock::Millis;
use crate::policy::tuning::{TICK, TIDY};
use crate::transport::link::Link;
use crate::transport::links::Links;
use crate::transport::shm::Rings;

impl Wireup {
    /// Starts to make a peer's link writable, if it is not.
    #[inline]
    pub(crate) fn open(&mut self, links: &mut Links, id: PeerId) -> Result<()> {
        if links[id].link.can_write() { Ok(()) } else { self.begin(links, id) }
    }

    #[cold]
    fn begin(&mut self, links: &mut Links, id: PeerId) -> Result<()> {
        let peer = &links[id];
        match (&peer.link, peer.path(), peer.address.clone()) {
            _ if peer.failure.is_some() => Ok(()),
            (Link::Shm(_), ..) => links.answer_dial(id),
            (Link::Down, Path::Loopback, _) => {
                Rings::loopback().map(|rings| links.set_link(id, Path::Loopback, Link::Shm(rings)))
            }
            (Link::Down, Path::Shm, Some(address)) => {
                match self.post_when_possible(|| links.dial_local(id, &address.identity, 0)) {
                    // The peer has gone, or it was only a guess that it is on this machine.
                    Err(error)
                        if error.kind() != ErrorKind::Exhausted
                            && !links.sockets_of(&address).is_empty() =>
                    {
                        if error.kind() != ErrorKind::Unreachable {
                            links[id].ledger.fall_back(Path::Shm, error);
                        }
                        self.dial_tcp(links, id, &address)
                    }
                    dialled => dialled,
                }
            }
            (Link::Down, _, Some(address)) => self.dial_tcp(links, id, &address),
            _ => Ok(()),
        }
    }

    /// Sees to it that a peer gets a link or fails, although nothing waits to be sent. Only a link shows its death.
    pub(crate) fn watch(&mut self, links: &mut Links, id: PeerId) {
        if let Err(error) = self.open(links, id)
            && error.kind() != ErrorKind::Exhausted
        {
            links.doom_on(id, Err(error));
        }
        if links[id].link.is_down() {
            self.expect_link(id);
        }
    }

    /// Acts on a socket that the poller has found ready. True if more connections may be waiting at it.
    pub(crate) fn on_ready(&mut self, links: &mut Links, label: u64) -> bool {
        match Source::from_label(label) {
            Source::Acceptor(acceptor) => return self.on_acceptor(links, acceptor),
            Source::PendingConnection(connection) => self.on_pending(links, connection),
            Source::Doorbell => self.on_doorbell(links),
            Source::Card => links.nics.read_events(),
            Source::Peer(id) => match links.peers.get(id).map(|peer| &peer.link) {
                Some(Link::Dialling(_)) => self.advance_dial(links, id),
                Some(Link::Shm(_)) => self.check_connections(links, id),
                Some(Link::Tcp(_)) => {
                    self.advance_flows(links, id);
                    if links[id].hot { links.woken.push(id) } else { links.heat(id) }
                }
                Some(Link::Verbs(_)) => links.check_lifeline(id),
                Some(Link::Fabric(_)) => links.advance_fabric(id),
                Some(Link::Pairing(_)) => {
                    let advanced = links.advance_pairing(id, false);
                    links.doom_on(id, advanced);
                }
                Some(Link::Down) | None => {}
            },
        }
        false
    }

    pub(crate) fn tick(&mut self, links: &mut Links) {
        for id in std::mem::take(&mut self.dialling) {
            self.advance_dial(links, id);
        }
        for (id, since) in std::mem::take(&mut self.unlinked) {
            self.tend_unlinked(links, id, since);
        }
        self.tend_pending(links);
    }

    /// Tries again to link a peer that is watched, or gives up on a server whose ring does not come.
    fn tend_unlinked(&mut self, links: &mut Links, id: PeerId, mut since: Millis) {
        let Some(peer) = links.sound(id).ok().filter(|peer| peer.link.is_down()) else { return };
        if !peer.private {
            return self.watch(links, id);
        }
        if !self.muted.is_empty() || links.pace.now >= since + 2 * SILENCE_LIMIT {
            // The ring may wait at our own acceptor, for descriptors or because we have not been progressing.
            since = links.pace.now;
        } else if links.pace.now >= since + SILENCE_LIMIT {
            let cause = "the server accepted the connection, but its shared memory never came";
            links.doom_on(id, Err(Error::new(ErrorKind::TimedOut, cause)));
        }
        self.unlinked.push((id, since));
    }

    /// Whether a link is on its way, which takes the poller's help.
    #[inline]
    pub(crate) fn is_linking(&self, links: &Links) -> bool {
        self.dialling.len() | self.pending.len() | links.nics.pairing.len() != 0
            || links.fabric.as_ref().is_some_and(|fabric| !fabric.pairing.is_empty())
    }

    #[cfg(feature = "simulation")]
    pub(crate) fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Whether a link is on its way, or waits to be tried again.
    #[inline]
    pub(crate) fn has_work(&self, links: &Links) -> bool {
        self.is_linking(links) || self.unlinked.len() | self.muted.len() != 0
    }

    /// How long the worker may sleep before time alone gives wireup something to do.
    pub(crate) fn next_duty(&self, links: &Links) -> Option<Millis> {
        let mut dialling = self.dialling.iter().filter_map(|&id| links.peers.get(id));
        let ticks = dialling.any(|at| match &at.link {
            Link::Dialling(dial) => dial.needs_time(),
            Link::Tcp(link) => link.dials.iter().any(|dial| dial.needs_time()),
            _ => false,
        }) || self.unlinked.len() | self.muted.len() != 0;
        if ticks { Some(TICK) } else { (!self.pending.is_empty()).then_some(TIDY) }
    }
}
