//! One turn of a worker.
//!
//! A turn reads only the links that have been active lately, so an idle one costs the same with any number of peers.
//! Everything else comes through the poller, which is asked now and then, because asking is a system call.

use super::FastPath;
use crate::kinds::Path;
use crate::os::clock::{self, Millis};
use crate::policy::tuning::{ALWAYS_HOT, MAX_HOT_SOCKETS, POLL_OFTEN, POLL_SELDOM};
use crate::state::{Engine, Event, Peer, PeerId, Received, Source};
use crate::transport::Link;

pub(super) const TICK: Millis = 20;
pub(super) const TIDY: Millis = 250;

impl Engine {
    /// Advances everything once, without waiting. True if anything happened, or is about to.
    #[inline]
    pub fn progress(&mut self) -> bool {
        match self.fast_path() {
            FastPath::Unfinished => return self.finish_turn(|_| false),
            FastPath::Idle => return false,
            FastPath::Moved => {}
            FastPath::Received(received) => self.received.push_front(received),
            FastPath::Active(message) => self.events.push_front(Event::ActiveMessage(message)),
        }
        true
    }

    /// The rest of a turn that [`Self::fast_path`] has begun. Short receives that nothing is ahead of are offered to `take`,
    /// and get no event if that answers true.
    #[inline(always)]
    pub fn finish_turn(&mut self, take: impl Fn(Received) -> bool + Copy) -> bool {
        // GPU copies end within moments, and a caller that progresses until nothing happens must see them out.
        self.take_turn(take) | self.lanes.is_busy()
    }

    /// True if anything happened.
    #[inline(always)]
    pub(super) fn take_turn(&mut self, take: impl Fn(Received) -> bool + Copy) -> bool {
        self.pace.in_progress = true;
        let by_poller = self.pace.hot_sockets > MAX_HOT_SOCKETS;
        let (mut moved, mut index) = (false, 0);
        while let Some(&id) = self.work.hot.get(index) {
            moved |= match &self.peers[id].link {
                Link::Shm(_) if self.pace.skips_rings => false,
                Link::Shm(link) => link.poll().is_some_and(|next| self.read_ring(id, next, take)),
                link => !(by_poller && link.is_watched_socket()) && self.read_link(id),
            };
            index += 1;
        }
        if self.pace.turn >= self.pace.poll_at || by_poller || clock::now() != self.pace.now {
            moved |= self.poll();
        }
        if self.has_work() {
            moved |= self.do_work();
        }
        self.pace.in_progress = false;
        moved
    }

    #[inline(always)]
    pub(super) fn has_work(&self) -> bool {
        let work = &self.work;
        let listed = work.busy.len()
            | work.pulling.len()
            | work.pushing.len()
            | work.streams.len()
            | work.doomed.len()
            | self.ordered.calls.len();
        listed != 0 || self.lanes.is_busy() | self.nics.in_use
    }

    #[inline(never)]
    pub(super) fn do_work(&mut self) -> bool {
        self.notice_fork();
        self.run = None;
        let events = self.events.len();
        let mut moved = !(self.work.pulling.is_empty() && self.work.pushing.is_empty());
        if moved {
            self.advance_pulls();
            self.advance_pushes();
        }
        moved |= !self.ordered.calls.is_empty() && self.start_ordered();
        moved |= self.nics.in_use && self.advance_nics();
        while let Some(endpoint) = self.work.streams.pop() {
            self.advance_stream(endpoint);
        }
        moved |= self.lanes.is_busy() && self.advance_copies();
        let mut serving =
            std::mem::replace(&mut self.work.busy, std::mem::take(&mut self.work.serving));
        for id in serving.drain(..) {
            moved |= self.serve(id);
        }
        self.work.serving = serving;
        self.lanes.submit();
        moved |= self.reap();
        if self.has_work_in_hand() {
            self.summons.call();
        }
        moved || self.events.len() != events
    }

    #[inline(never)]
    pub(super) fn poll(&mut self) -> bool {
        self.pace.now = clock::now();
        let ticks = self.pace.now >= self.pace.next_tick;
        if ticks && !self.pace.unattended {
            self.forget_accessed();
            // Before the poller is asked, since the service thread raises the need when a peer dials in.
            self.summons.set(self.need());
        }
        let mut labels = std::mem::take(&mut self.work.labels);
        self.pace.armed &= !self.poller.ready(&mut labels);
        self.pace.sockets_ready = !labels.is_empty();
        let (mut moved, events) = (false, self.events.len());
        for label in labels.drain(..) {
            match Source::from_label(label) {
                Source::Acceptor(acceptor) => {
                    if self.on_acceptor(acceptor) {
                        self.summons.call();
                    }
                }
                Source::PendingConnection(connection) => self.on_pending(connection),
                Source::Peer(peer) => moved |= self.on_ready(peer),
            }
        }
        self.work.labels = labels;
        if ticks {
            self.tick();
        }
        // A link that was made or woken just now may hold messages already.
        while let Some(id) = self.work.woken.pop() {
            let is_read =
                |peer: &Peer| peer.hot && !(self.pace.skips_rings && peer.path != Path::Tcp);
            moved |= self.peers.get(id).is_some_and(is_read) && self.read_link(id);
        }
        if !self.work.offering_streams.is_empty() {
            self.fetch_unwanted();
        }
        if self.deadlines.next().is_some() {
            self.expire();
        }
        if self.has_work_in_hand() {
            self.summons.call();
        }
        let all_polled = self.work.hot.len() == self.pace.links
            && self.pending.is_empty()
            && self.work.dialling.is_empty()
            && self.nics.pairing.is_empty();
        let seldom = all_polled && (self.pace.links != 0 || self.nics.in_use);
        self.pace.poll_at = self.pace.turn + if seldom { POLL_SELDOM } else { POLL_OFTEN };
        moved || self.events.len() != events
    }

    fn on_ready(&mut self, id: PeerId) -> bool {
        match self.peers.get(id).map(|peer| &peer.link) {
            Some(Link::Dialling(_)) => self.advance_dial(id),
            Some(Link::Shm(_)) => self.on_local_sockets(id),
            Some(Link::Tcp(_)) => {
                self.heat(id);
                self.work.woken.retain(|&woken| woken != id);
                return self.read_link(id);
            }
            Some(Link::Pairing(_) | Link::Verbs(_)) => self.on_nic_socket(id),
            Some(Link::Down) | None => {}
        }
        false
    }

    fn tick(&mut self) {
        self.pace.next_tick = self.pace.now + TICK;
        self.notice_fork();
        self.cool();
        for id in std::mem::take(&mut self.work.dialling) {
            if self.peers.contains_key(id) {
                self.advance_dial(id);
            }
        }
        self.tend_unlinked();
        self.tend_pending();
        self.finish_closing();
        if self.pace.now >= self.pace.next_tidy {
            self.pace.next_tidy = self.pace.now + TIDY;
            // Closing a mapping could meet a capture that the application is just beginning, or hold up its launches.
            if !self.pace.unattended {
                self.lanes.tidy(self.pace.now);
                self.exports.find_freed();
                self.retire_exports();
            }
            self.nics.pinner.tidy(self.pace.now);
            self.check_hosts();
            self.check_limits();
        }
    }

    /// Stops polling links that have been quiet. A ring is told one tick ahead, and is polled once more after that.
    fn cool(&mut self) {
        let crowded = self.work.hot.len() > ALWAYS_HOT;
        let needs_poller = self.pace.may_sleep() || self.pace.hot_sockets > MAX_HOT_SOCKETS;
        let Self { peers, work, pace, .. } = self;
        work.hot.retain(|&id| {
            let peer = &mut peers[id];
            let (active, cooling) =
                (std::mem::take(&mut peer.active), std::mem::take(&mut peer.cooling));
            peer.hot = match &mut peer.link {
                Link::Shm(link)
                    if !(active || link.is_ready() || link.is_loopback()) && crowded =>
                {
                    peer.cooling = !cooling;
                    // It stays, too, if a record has come and gone without a doorbell being asked for again.
                    !(link.look_away() && cooling && !link.is_ready())
                }
                Link::Shm(link) => {
                    if !pace.needs_doorbells() {
                        link.keep_polling();
                    }
                    true
                }
                Link::Tcp(link) => !link.watch(!active || needs_poller) || active,
                _ => active,
            };
            pace.hot_sockets -= usize::from(!peer.hot && peer.path == Path::Tcp);
            peer.hot
        });
    }

    /// The kernel's keepalive covers idle connections. This covers those with bytes in flight.
    fn check_hosts(&mut self) {
        let Some(limit) = self.context.config().keepalive else { return };
        let mut silent = Vec::new();
        for (id, peer) in self.peers.iter_mut().filter(|(_, peer)| peer.unacknowledged) {
            let Link::Tcp(link) = &peer.link else { continue };
            peer.unacknowledged = link.is_unacknowledged();
            silent.extend(link.check_alive(limit * 3 / 4).err().map(|error| (id, error)));
        }
        silent.into_iter().for_each(|(id, error)| self.doom(id, error, String::new()));
    }
}
