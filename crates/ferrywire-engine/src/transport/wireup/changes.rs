//! Learns what local peers have done beside writing frames: answered a dial, hung up, or died.

use super::sockets::Wireup;
use crate::error::Error;
use crate::ids::PeerId;
use crate::os::doorbell::Doorbell;
use crate::transport::links::Links;
use crate::transport::shm::{Change, DIALLED, Inbound, Mailbox};

impl Links {
    pub(super) fn adopt_ring(&mut self, id: PeerId, inbound: Inbound) {
        let Some(rings) = self.peers[id].link.rings_mut() else { return };
        rings.set_inbound(inbound);
        if !self.pace.needs_doorbells() {
            rings.keep_polling();
        }
        self.heat(id);
    }
}

impl Wireup {
    /// Looks at the links of the peers whose bits are in the mailbox.
    pub(crate) fn read_mail(&mut self, links: &mut Links) {
        let bits = links.local.mailbox.as_ref().map_or(0, Mailbox::take);
        if bits & DIALLED != 0 {
            links.pace.poll_at = 0;
        }
        for index in 0..links.local.peers.len() {
            let (bit, id) = links.local.peers[index];
            if bits & bit != 0 {
                self.hear_connections(links, id);
                if links[id].link.rings().is_some_and(|rings| rings.is_ready()) {
                    links.heat(id);
                }
            }
        }
    }

    /// A peer without the mailbox cannot say who it is, but its link is hot.
    pub(super) fn on_doorbell(&mut self, links: &mut Links) {
        links.local.mailbox.iter().for_each(Mailbox::wake);
        self.read_mail(links);
        (0..links.hot.len()).for_each(|index| self.hear_connections(links, links.hot[index]));
    }

    /// Looks at a link's lifelines too.
    pub(crate) fn check_connections(&mut self, links: &mut Links, id: PeerId) {
        links[id].link.rings_mut().into_iter().for_each(|rings| rings.check_lifelines());
        self.hear_connections(links, id);
    }

    pub(super) fn hear_connections(&mut self, links: &mut Links, id: PeerId) {
        while let Some(rings) = links[id].link.rings_mut()
            && let Some(change) = rings.next_change()
        {
            match change {
                Change::Ended => links.cut(id, Error::PEER_GONE),
                Change::Answered(inbound) if rings.can_read() => {
                    self.successors.push_back((id, inbound))
                }
                Change::Answered(inbound) => links.adopt_ring(id, inbound),
            }
        }
    }

    /// Finds one peer's death now.
    pub(crate) fn probe(&mut self, links: &mut Links, id: PeerId) {
        let peer = &mut links[id];
        let rings =
            peer.link.rings_mut().filter(|at| at.needs_probing() && Doorbell::probe()(peer.worker));
        rings.into_iter().for_each(|rings| rings.note_death());
        self.hear_connections(links, id);
    }

    /// Finds the deaths that no lifeline tells of, and trims the rings. A peer that has written since the last call is spared.
    pub(crate) fn tidy_local(&mut self, links: &mut Links) {
        let since = std::mem::replace(&mut links.local.probed_in, links.pace.turn + 1);
        let (is_gone, now) = (std::cell::LazyCell::new(Doorbell::probe), links.pace.now);
        for index in 0..links.local.peers.len() {
            let (_, id) = links.local.peers[index];
            let peer = &mut links[id];
            let Some(rings) = peer.link.rings_mut() else { continue };
            rings.trim(now);
            if peer.read_in_turn < since && rings.needs_probing() && is_gone(peer.worker) {
                rings.note_death();
            }
            // Whatever another peer may have done to the mailbox.
            if rings.is_ready() {
                links.heat(id);
            }
            self.hear_connections(links, id);
        }
    }

    /// A peer that has given up the link that its first ring was for, and taken our connection for a new one. That ring must
    /// be read out before [`Self::adopt_successor`].
    pub(crate) fn next_succeeded(&self) -> Option<PeerId> {
        self.successors.front().map(|&(id, _)| id)
    }

    pub(crate) fn adopt_successor(&mut self, links: &mut Links) {
        let Some((id, inbound)) = self.successors.pop_front() else { return };
        links.mispair(id);
        links.adopt_ring(id, inbound);
    }
}
