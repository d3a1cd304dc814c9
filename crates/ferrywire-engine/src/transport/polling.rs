//! Which links are polled, and how the others end a sleep.

use super::link::Link;
use super::links::Links;
use super::shm::{Mailbox, Rings};
use super::tcp::TcpLink;
use crate::ids::PeerId;
use crate::os::clock::{self, Millis};
use crate::policy::tuning::{ALWAYS_HOT, CROWD, MAX_HOT_SOCKETS, TICK, TIDY};

/// How long after a ring's producer was last allowed to skip its fence the ring is looked at again.
const RECHECK: Millis = 10;

impl Links {
    /// Gives the kernel or the NIC what a link has taken. True if anything came of it.
    pub(crate) fn transmit(&mut self, id: PeerId) -> bool {
        let link = &mut self.peers[id].link;
        let (before, _) = link.marks();
        let (result, needs_turn) = match link {
            Link::Verbs(link) => self.nics.transmit((id, link), &self.context.ports, &self.poller),
            Link::Fabric(link) => {
                (self.fabric.as_mut().map_or(Ok(()), |at| link.post(&mut at.station)), false)
            }
            _ => (link.transmit(), false),
        };
        let moved = link.marks().0 != before;
        if moved {
            // An answer is likely.
            self.heat(id);
        }
        if needs_turn {
            self.mark_busy(id);
        }
        self.doom_on(id, result);
        moved || !self.nics.stirred.is_empty()
    }

    /// Puts the hot links in the order in which they are polled.
    #[inline(always)]
    pub(crate) fn put_first_in_front(&mut self) {
        if self.polled_first != 0 && self.polled_first < self.hot.len() {
            self.hot.rotate_left(self.polled_first);
        }
    }

    /// Has the hot ring at `place`, which has a frame, polled first from now on.
    ///
    /// If the last turn has ended a run in another ring, the application is collecting from many peers. This ring and the next
    /// then probably hold runs too.
    #[inline(always)]
    pub(crate) fn turn_to(&mut self, place: usize) {
        self.polled_first = place;
        if self.pace.run_in_turn + 1 == self.pace.turn {
            self.read_runs(place);
        }
    }

    #[cold]
    #[inline(never)]
    fn read_runs(&self, place: usize) {
        let next = [place, (place + 1) % self.hot.len()];
        next.into_iter().filter_map(|at| self[self.hot[at]].link.rings()).for_each(Rings::read_run);
    }

    /// Whether so many sockets are hot that asking the poller is cheaper than trying each.
    #[inline(always)]
    pub(crate) fn is_led_by_poller(&self) -> bool {
        self.hot_sockets > MAX_HOT_SOCKETS
    }

    /// Takes the sockets that every turn reads out of the poller, which adds 4% to the latency of each arrival (tcp_lat_8).
    /// They stay if a thread may be asleep on its descriptor.
    pub(crate) fn suspend_hot_sockets(&mut self) {
        if !(self.is_led_by_poller() || self.pace.sleeps || self.pace.unattended) {
            for &id in &self.hot {
                self.peers[id].link.sockets_mut().into_iter().for_each(TcpLink::suspend);
            }
        }
    }

    /// Puts them back, before anything relies on the poller.
    pub(super) fn resume_hot_sockets(&mut self) {
        for place in 0..self.hot.len() {
            self.resume_socket(self.hot[place]);
        }
    }

    fn resume_socket(&mut self, id: PeerId) {
        let resumed = self[id].link.sockets_mut().map_or(Ok(()), TcpLink::resume);
        self.doom_on(id, resumed);
    }

    /// Whether there are links, and the poller could tell nothing of them that a turn does not find by itself.
    pub(crate) fn are_all_polled(&self) -> bool {
        self.hot_sockets + self.local.peers.len() == self.pollable
            && (self.pollable != 0 || self.has_shared_queues())
    }

    /// A link that was made or woken just now, and may hold frames already.
    pub(crate) fn next_woken(&mut self) -> Option<PeerId> {
        let is_skipped = |link: &Link| self.pace.skips_rings && link.rings().is_some();
        std::iter::from_fn(|| self.woken.pop())
            .find(|&id| self.peers.get(id).is_some_and(|peer| peer.hot && !is_skipped(&peer.link)))
    }

    /// Whether so many links are hot that they cannot wait for the ticks to cool them.
    pub(crate) fn is_crowded(&self) -> bool {
        self.hot.len() > CROWD
    }

    /// Stops polling the links that have been quiet since the last call.
    pub(crate) fn cool(&mut self) {
        self.pace.cooled_in = self.pace.turn;
        let (may_go, mut hot) = (self.hot.len() > ALWAYS_HOT, std::mem::take(&mut self.hot));
        hot.retain(|&id| {
            let peer = &mut self.peers[id];
            let is_quiet = !std::mem::take(&mut peer.active);
            if let Some(rings) = peer.link.rings_mut() {
                peer.hot = rings.stays_hot(is_quiet && may_go, self.pace.needs_doorbells());
            } else if is_quiet {
                peer.hot = false;
                self.hot_sockets -= 1;
                self.resume_socket(id);
            }
            self[id].hot
        });
        self.hot = hot;
        self.local.budget.share_cache(self.hot.len());
    }

    /// Has any arrival, and room on a full link, make the poller readable. False if something has arrived already.
    pub(crate) fn arm(&mut self) -> bool {
        if self.hot_sockets != 0 && !self.is_led_by_poller() {
            self.resume_hot_sockets();
        }
        let mut is_quiet = true;
        let polled = self.hot.iter().filter(|_| !self.pace.skips_rings);
        for rings in polled.filter_map(|&id| self.peers[id].link.rings()) {
            if !rings.look_away() {
                self.pace.recheck_at = Some(clock::now() + RECHECK);
            }
            is_quiet &= !rings.is_ready();
        }
        for &id in &self.busy {
            self.peers.get_mut(id).into_iter().for_each(|peer| peer.link.ask_for_room());
        }
        self.nics.arm();
        is_quiet &= self.fabric.as_ref().is_none_or(|fabric| fabric.station.arm());
        self.local.mailbox.as_ref().is_none_or(Mailbox::fall_asleep) && is_quiet
    }

    /// Fails the peers whose hosts have gone silent.
    pub(crate) fn check_hosts(&mut self) {
        let Some(limit) = self.context.config().keepalive else { return };
        let suspects = self.peers.iter_mut().filter(|(_, peer)| peer.link.needs_checking());
        let silent =
            suspects.filter_map(|(id, at)| Some((id, at.link.check_host(limit * 3 / 4).err()?)));
        silent.collect::<Vec<_>>().into_iter().for_each(|(id, error)| self.doom_on(id, Err(error)));
    }

    /// Whether a link of a worker that is ending has written frames that the peer's host has yet to take.
    pub(crate) fn is_delivering(&mut self, id: PeerId) -> bool {
        if self.uses_shared_queues(id) {
            self.poll_shared_queues();
            while self.next_shared_frame().is_some() {}
            if self.lingers_on_card(id) {
                return true;
            }
        }
        let (peer, patience) = (&mut self.peers[id], self.context.config().keepalive);
        let ((mark, _), link) = (peer.link.marks(), &mut peer.link);
        link.linger().and_then(|()| patience.map_or(Ok(()), |limit| link.check_host(limit))).is_ok()
            && !peer.broken
            && !link.has_delivered(mark)
    }

    /// How long the worker may sleep before time alone gives its links something to do.
    pub(crate) fn next_duty(&mut self) -> Option<Millis> {
        self.pace.recheck_at.take_if(|time| *time <= clock::now());
        let is_unlinked = |link: &Link| !link.can_write() && !matches!(link, Link::Dialling(_));
        let unlinked =
            self.busy.iter().any(|&id| self.peers.get(id).is_some_and(|at| is_unlinked(&at.link)));
        let keepalive = (self.context.config().keepalive)
            .filter(|_| self.peers.values().any(|peer| peer.link.needs_checking()));
        let is_probed = |&(_, id): &_| self[id].link.rings().is_some_and(Rings::needs_probing);
        let duties = [
            self.local.peers.iter().any(is_probed).then_some(TIDY),
            self.pace.recheck_at.map(|_| RECHECK),
            unlinked.then_some(TICK),
            self.fabric.as_ref().map(|fabric| fabric.next_duty()),
            self.nics.next_duty(),
            keepalive.map(|limit| TIDY.max(limit.as_millis() as Millis / 8)),
        ];
        duties.into_iter().flatten().min()
    }
}
