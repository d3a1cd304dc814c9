//! One turn of a worker.
//!
//! A turn reads only the links that have been active lately, so an idle one costs the same with any number of peers.
//! Everything else comes through the mailbox, or through the poller, which is asked now and then, because asking is a system call.

use super::engine::Engine;
use super::failure::reap;
use super::fast_path::{FastPath, poll_rings, take_first_frames};
use super::reading::{Take, has_news, hear_wireup, read_link, read_ring, read_shared_queues};
use super::summons::Need;
use crate::gpu::Route;
use crate::ids::Token;
use crate::os::clock::{self, Millis};
use crate::policy::tuning::{POLL_OFTEN, POLL_SELDOM, POLL_SOON, TICK, TIDY, TIDY_BETWEEN_PHASES};
use crate::proto::{Completion, Event, Io, Protocols, Started};

impl Engine {
    /// Advances everything once, without waiting. True if anything happened, or is about to.
    #[inline]
    pub fn progress(&mut self) -> bool {
        match self.fast_path() {
            FastPath::Unfinished => return self.finish_turn(&mut |_, _, _| false),
            FastPath::Idle => return false,
            FastPath::Kept => {}
            FastPath::Succeeded(token, tag, len) => {
                self.proto.io.events.complete(token, Completion::whole(tag, len))
            }
            FastPath::Active(message) => {
                self.proto.io.events.queue.push_back(Event::ActiveMessage(message))
            }
        }
        true
    }

    /// Takes turns until the operation that `launch` starts has ended. Other events stay queued.
    pub fn run(&mut self, launch: impl FnOnce(&mut Self, Token) -> Started) -> Completion {
        const OWN: Token = Token(usize::MAX);
        let before = self.proto.io.events.queue.len();
        if let Started::Done(completion) = launch(self, OWN) {
            return completion;
        }
        loop {
            self.progress();
            if let Some(completion) = self.call(|proto| proto.io.events.take_back(before, OWN)) {
                return completion;
            }
        }
    }

    /// Begins a turn, and ends it if it is one of the commonest.
    #[inline(always)]
    pub(crate) fn fast_path(&mut self) -> FastPath {
        self.proto.io.links.pace.turn += 1;
        self.summons.note_progress();
        let (turn, poll_at) = (self.proto.io.links.pace.turn, self.proto.io.links.pace.poll_at);
        if turn >= poll_at || self.proto.has_work() || self.has_events() {
            return FastPath::Unfinished;
        }
        match poll_rings(&mut self.proto) {
            FastPath::Idle if self.proto.io.links.local.has_mail() || self.is_time_to_poll() => {
                FastPath::Unfinished
            }
            outcome => outcome,
        }
    }

    /// Takes in the early messages that turns have left in their rings, for a call that must know of all that have arrived.
    #[inline]
    pub fn take_early_messages(&mut self) {
        if std::mem::take(&mut self.proto.io.links.pace.has_left_early) {
            self.call(take_first_frames);
        }
    }

    /// The poller is asked whenever the clock has moved, so that a program that seldom progresses misses nothing.
    #[inline(always)]
    fn is_time_to_poll(&mut self) -> bool {
        let now = clock::now();
        now != self.proto.io.links.pace.now && !self.put_off_poll(now)
    }

    /// After a compute phase the system call takes longer than a halo exchange, and all ranks wait for one that makes it. With
    /// nothing in hand and only rings, it can wait for the next tidying, which they all do together. Its probes take longer still, so
    /// a worker that is just back puts that off too, unless it may have memory to give back (mpi/patterns).
    #[cold]
    pub(super) fn put_off_poll(&mut self, now: Millis) -> bool {
        let Io { links, movers, .. } = &mut self.proto.io;
        let tidies_seldom = now >= links.pace.now + TICK && !movers.holds_memory();
        let period = if tidies_seldom { TIDY_BETWEEN_PHASES } else { TIDY };
        let can_wait = now < self.next_tidy.next_multiple_of(period)
            && self.summons.need() == Need::Never
            && self.deadlines.next().is_none()
            && links.are_all_polled()
            && !(links.is_crowded() || links.pace.sleeps);
        if can_wait {
            (links.pace.now, links.pace.poll_at) = (now, links.pace.turn + POLL_SELDOM);
        }
        can_wait
    }

    /// The rest of a turn that [`Self::fast_path`] has begun.
    #[inline(always)]
    pub(crate) fn finish_turn(&mut self, take: &mut impl Take) -> bool {
        let moved = self.take_turn(take) | self.proto.io.events.offer_successes(take);
        // GPU copies end within moments, and a caller that progresses until nothing happens must see them out.
        moved | self.is_copying()
    }

    /// Whether a GPU is at work, or a brief offer is about to be taken or recalled.
    #[inline(always)]
    pub fn is_copying(&self) -> bool {
        self.proto.io.movers.gpu.lanes.is_busy() | !self.proto.sender.brief.is_empty()
    }

    /// True if anything happened.
    #[inline(always)]
    pub(super) fn take_turn(&mut self, take: &mut impl Take) -> bool {
        let proto = &mut self.proto;
        proto.io.links.pace.in_progress = true;
        if !proto.initiator.lists.is_empty() {
            proto.submit();
        }
        // Peers may be waiting for it, so it comes before their offers are read.
        if proto.io.movers.gpu.lanes.is_busy() {
            proto.io.movers.gpu.lanes.submit_if_idle(Route::Fill);
        }
        if proto.io.links.local.has_mail() {
            proto.io.wireup.read_mail(&mut proto.io.links);
            hear_wireup(proto);
        }
        proto.io.links.put_first_in_front();
        let (links, by_poller) = (&proto.io.links, proto.io.links.is_led_by_poller());
        // The fast path may have taken a header from the first link.
        let mut moved =
            links.hot.first().is_some_and(|&id| links[id].read_in_turn == links.pace.turn);
        let mut index = usize::from(moved && has_news(proto));
        let (had_receives, mut first_left) = (proto.receiver.posted.len() != 0, None);
        while let Some(&id) = proto.io.links.hot.get(index) {
            moved |= match proto.io.links[id].link.rings().map(|rings| rings.poll()) {
                Some(None) => false,
                Some(_) if proto.io.links.pace.skips_rings => false,
                // Once the last receive is filled, a message is better left in its ring until another has been posted.
                Some(Some(_)) if had_receives && proto.receiver.posted.len() == 0 => {
                    first_left.get_or_insert(index);
                    true
                }
                Some(Some(next)) => read_ring(proto, id, next, take),
                None => !by_poller && read_link(proto, id),
            };
            index += 1;
        }
        proto.io.links.polled_first = first_left.unwrap_or(0);
        let pace = &proto.io.links.pace;
        if pace.turn >= pace.poll_at || by_poller || self.is_time_to_poll() {
            moved |= self.poll();
        }
        if self.proto.has_work() {
            moved |= self.do_work();
        }
        self.proto.io.links.pace.in_progress = false;
        moved
    }

    #[inline(never)]
    pub(super) fn do_work(&mut self) -> bool {
        self.notice_fork();
        let (is_inherited, proto) = (self.is_inherited(), &mut self.proto);
        let Protocols { io, sender, receiver, initiator, .. } = proto;
        let events = io.events.queue.len();
        initiator.issue_lists(io);
        if !sender.brief.is_empty() {
            sender.recall_overdue(io);
        }
        let mut moved = !receiver.pulling.is_empty() || sender.has_pushes(io);
        if moved {
            receiver.advance_pulls(io, sender.len() != 0);
            sender.advance_pushes(io);
            proto.route();
        }
        moved |= !proto.ordered.calls.is_empty() && proto.start_ordered();
        if !proto.channels.polled.is_empty() {
            moved |= proto.channels.poll((&mut proto.io, &mut proto.sender, &mut proto.receiver));
        }
        if proto.io.links.has_shared_queues() {
            let any = read_shared_queues(proto);
            proto.io.links.advance_probes(!any);
            moved |= any;
        }
        proto.io.movers.poll(&mut proto.io.links);
        moved |= proto.route();
        std::mem::swap(&mut proto.io.links.busy, &mut self.serving);
        self.serving.drain(..).for_each(|id| moved |= proto.serve(id));
        proto.io.movers.gpu.lanes.submit();
        moved |= !proto.io.links.doomed.is_empty() && reap(proto, is_inherited);
        moved |= proto.io.events.queue.len() != events;
        self.summon();
        moved
    }

    #[inline(never)]
    fn poll(&mut self) -> bool {
        let pace = &mut self.proto.io.links.pace;
        pace.now = clock::now();
        let ticks = pace.now >= pace.next_tick;
        if ticks && !pace.unattended {
            (self.is_called, self.proto.io.put_off) = (false, 0);
            self.proto.receiver.forget_matched();
            // Before the poller is asked, since the service thread raises the need when a peer dials in.
            self.summons.set(self.need());
        }
        let (mut moved, events) = (false, self.proto.io.events.queue.len());
        self.ready.clear();
        self.armed &= !self.proto.io.links.poller.ready(&mut self.ready);
        for &label in &self.ready {
            if self.proto.io.wireup.on_ready(&mut self.proto.io.links, label) {
                self.summons.call();
            }
            hear_wireup(&mut self.proto);
        }
        if ticks {
            self.tick();
        }
        let proto = &mut self.proto;
        while let Some(id) = proto.io.links.next_woken() {
            moved |= read_link(proto, id);
        }
        proto.streams.fetch_unwanted(&mut proto.io, &mut proto.receiver);
        proto.route();
        self.deadlines.expire(proto);
        let io = &mut proto.io;
        let is_seldom = io.links.are_all_polled() && !io.wireup.is_linking(&io.links);
        if io.movers.calls.len() != 0 {
            io.tend_calls(|peer| proto.initiator.awaits(peer));
        }
        if io.links.is_crowded() && io.links.pace.turn >= io.links.pace.cooled_in + POLL_SOON {
            io.links.cool();
        }
        io.links.pace.poll_at = io.links.pace.turn
            + match is_seldom {
                false => POLL_OFTEN,
                true if io.movers.calls.len() != 0 || io.links.is_crowded() => POLL_SOON,
                true => POLL_SELDOM,
            };
        moved |= io.events.queue.len() != events;
        self.summon();
        moved
    }

    fn tick(&mut self) {
        self.notice_fork();
        let is_awaited = self.has_operations()
            || self.proto.sender.len() | self.proto.receiver.posted.len() != 0;
        let (proto, now) = (&mut self.proto, clock::now());
        proto.io.links.pace.next_tick = clock::beat(now, TICK);
        proto.io.links.cool();
        proto.io.links.suspend_hot_sockets();
        proto.io.wireup.tick(&mut proto.io.links);
        hear_wireup(proto);
        proto.finish_closing(0);
        if now >= self.next_tidy {
            self.next_tidy = clock::beat(now, TIDY);
            proto.io.wireup.tidy_local(&mut proto.io.links);
            hear_wireup(proto);
            proto.io.movers.tidy(&proto.io.links, is_awaited);
            proto.channels.tidy((&mut proto.io, &mut proto.sender, &mut proto.receiver));
            proto.io.retire_exports();
            proto.io.links.check_hosts();
            proto.check_limits();
        }
    }
}
