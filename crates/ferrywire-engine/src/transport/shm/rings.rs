//! The two rings of a link, their connections, and the words beside them that both sides share.

use std::ops::Range;

use super::claims::{End, Share, Slots};
use super::connection::{Change, Connection, Inbound, Ring};
use super::distance::Distance;
use super::lap::{Budget, Lap, PAGE};
use super::mailbox::Bell;
use super::numbers::Numbers;
use super::ring::{self, Consumer, Producer};
use super::tickets::{TICKETS, Ticket};
use crate::error::{Error, Result};
use crate::os::cma::{Guard, GuardWord, Trust};
use crate::os::mapping::Mapping;
use crate::os::{process, revocable};
use crate::policy::tuning::FIRST_LAP;
use crate::wire::{Claim, MAX_FRAME};

const _: () = assert!(ring::CAPACITY / 4 + 2 * MAX_FRAME < ring::CAPACITY);

/// The word of a ring's header in which its writer says that it has taken its buffers back.
const WITHDRAWN: usize = 32;

pub(crate) struct Rings {
    pub(super) outbound: Option<Ring>,
    pub(super) producer: Producer,
    pub(super) lap: Lap,
    pub(super) inbound: Option<Ring>,
    pub(super) consumer: Consumer,
    pub(super) distance: Distance,
    /// Whether the writer was told at the last tick that we look away.
    pub(super) is_cooling: bool,
    /// Two if both sides dialled, and none for a worker's link to itself.
    pub(super) connections: Vec<Connection>,
    bell: Option<Bell>,
    /// The peer's process, if this one can name it.
    pub(crate) pid: Option<i32>,
    pub(crate) same_process: bool,
    /// Vouches for the buffers that the peer offers, and ours for those that we offer.
    pub(crate) peer_guard: Option<Guard>,
    own_guard: Option<GuardWord>,
    /// Our guard's value, which also names our ring.
    pub(crate) name: u64,
    trust: Trust,
    slots: Slots,
    tickets: Numbers,
}

impl Rings {
    /// A link to process `pid` that has no connection yet.
    pub(crate) fn new(pid: Option<i32>, bell: Option<Bell>, budget: Budget) -> Self {
        Self {
            outbound: None,
            producer: Producer::default(),
            lap: Lap::new(budget),
            inbound: None,
            consumer: Consumer::default(),
            distance: Distance::default(),
            is_cooling: false,
            connections: Vec::new(),
            bell,
            pid,
            same_process: pid == Some(process::id()),
            peer_guard: None,
            own_guard: None,
            name: 0,
            trust: Trust::default(),
            slots: Slots::default(),
            tickets: Numbers::default(),
        }
    }

    /// One ring that a worker both writes and reads.
    pub(crate) fn loopback() -> Result<Self> {
        let ring = Ring::new(Mapping::private(ring::SIZE)?);
        let mut link = Self::new(None, None, Budget::default());
        (link.outbound, link.inbound) = (ring.clone(), ring);
        link.keep_polling();
        Ok(link)
    }

    #[inline(always)]
    pub(crate) fn is_loopback(&self) -> bool {
        self.connections.is_empty()
    }

    /// Whether this side has dialled, and has not had the peer's ring.
    pub(crate) fn awaits_ring(&self) -> bool {
        self.inbound.is_none() && self.connections.len() == 1
    }

    pub(crate) fn can_read(&self) -> bool {
        self.inbound.is_some()
    }

    /// `port` names this process's service port, or is 0.
    pub(crate) fn add_connection(&mut self, connection: Connection, port: u64) {
        connection.say_port(port);
        connection.say_has_mailbox(self.bell.as_ref().is_some_and(Bell::is_mapped));
        self.connections.push(connection);
    }

    /// The same of the peer's.
    pub(crate) fn peer_port(&self) -> u64 {
        self.connections.iter().map(Connection::peer_port).max().unwrap_or(0)
    }

    /// The next thing that the peer has done on a connection.
    pub(crate) fn next_change(&mut self) -> Option<Change> {
        self.connections.iter_mut().find_map(Connection::next_change)
    }

    pub(crate) fn check_lifelines(&mut self) {
        self.connections.iter_mut().for_each(Connection::check_lifeline);
    }

    pub(crate) fn drop_lifelines(&mut self) {
        self.connections.iter_mut().for_each(Connection::let_go);
    }

    /// Whether only a probe would find the peer's death.
    pub(crate) fn needs_probing(&self) -> bool {
        !(self.has_hung_up() || self.connections.iter().any(Connection::is_watched))
    }

    pub(crate) fn note_death(&mut self) {
        self.connections.iter_mut().for_each(Connection::note_death);
    }

    /// Whether the peer writes no more, be it frames or into our buffers. One connection's end does not show that: if the
    /// peer had given its link up before it accepted ours, it has made another around that.
    pub(crate) fn has_hung_up(&self) -> bool {
        self.connections.iter().all(Connection::has_ended)
    }

    /// Begins to write through the first connection, and tells the peer.
    pub(crate) fn begin_writing(&mut self, guard: GuardWord) {
        self.name = guard.guard().value;
        self.outbound = self.connections[0].begin_writing(guard.guard()).inspect(touch);
        self.own_guard = Some(guard);
        match &self.bell {
            Some(bell) if self.inbound.is_none() => bell.knock(),
            _ => self.ring_doorbell(),
        }
    }

    pub(crate) fn set_inbound(&mut self, Inbound { ring, guard }: Inbound) {
        touch(&ring);
        (self.inbound, self.consumer, self.peer_guard) =
            (Some(ring), Consumer::default(), Some(guard));
    }

    /// Takes back the buffers that the peer was shown, and tells it that no more will come.
    pub(super) fn hang_up(&mut self) {
        self.withdraw_buffers();
        self.outbound = None;
        self.connections.iter().for_each(Connection::hang_up);
        self.ring_doorbell();
    }

    /// Takes back every buffer that has been shown to the peer.
    fn withdraw_buffers(&mut self) {
        self.own_guard = None;
        self.outbound.iter().for_each(|ring| revocable::revoke(&ring.words()[WITHDRAWN], 1));
    }

    /// Lets go of a ring whose frames make no sense.
    pub(crate) fn drop_inbound(&mut self) {
        self.inbound = None;
    }

    /// Fails if the peer has taken its buffers back. Asked before a copy into its buffer, and after a copy out of one.
    pub(crate) fn check_buffers(&self) -> Result<()> {
        let stands = |ring: &Ring| revocable::stands(&ring.words()[WITHDRAWN], 0);
        self.inbound.as_ref().is_none_or(stands).then_some(()).ok_or(Error::REVOKED)
    }

    #[cold]
    pub(super) fn ring_doorbell(&self) {
        self.bell.iter().for_each(Bell::ring);
    }

    /// Checks that `pid` is still the peer.
    pub(crate) fn verify_peer(&self) -> Result<()> {
        let known = self.pid.zip(self.peer_guard);
        known.map_or(Ok(()), |(pid, guard)| self.trust.check(pid, guard))
    }

    /// Opens a claim on `len` bytes that the peer has offered.
    pub(crate) fn open_claim(&mut self, len: usize, chunk: usize) -> Option<Share> {
        self.slots.open(self.inbound.as_ref()?.words(), len, chunk)
    }

    pub(crate) fn close_claim(&mut self, claim: Claim) {
        self.slots.close(claim);
    }

    /// The next bytes for this side to copy. Only the sender takes from the back.
    #[inline(always)]
    pub(crate) fn take_chunk(
        &self,
        share: &mut Share,
        len: usize,
        end: End,
    ) -> Option<Range<usize>> {
        let ring = if end == End::Back { &self.outbound } else { &self.inbound };
        share.take(ring.as_ref()?.words(), len, end)
    }

    /// A ticket for a message of ours, or 0 if all are taken.
    pub(crate) fn take_ticket(&mut self) -> u32 {
        self.tickets.take(TICKETS).unwrap_or(0)
    }

    #[inline]
    pub(crate) fn give_ticket_back(&mut self, ticket: u32) {
        if ticket != 0 {
            self.tickets.give_back(ticket);
        }
    }

    pub(crate) fn own_ticket(&self, ticket: u32) -> Option<Ticket<'_>> {
        Ticket::at(self.outbound.as_ref()?.words(), ticket)
    }

    pub(crate) fn peer_ticket(&self, ticket: u32) -> Option<Ticket<'_>> {
        Ticket::at(self.inbound.as_ref()?.words(), ticket)
    }
}

impl Drop for Rings {
    fn drop(&mut self) {
        self.hang_up();
    }
}

/// Takes the page faults of a ring's first lap now, and not one in every few messages.
fn touch(ring: &Ring) {
    let pages = ring.words()[ring::HEADER / 8..][..FIRST_LAP / 8].iter().step_by(PAGE / 8);
    pages
        .for_each(|word| _ = std::hint::black_box(word.load(std::sync::atomic::Ordering::Relaxed)));
}

#[cfg(any(test, feature = "fuzz"))]
impl Rings {
    /// Each pair of words names a line of either ring, and the bits to flip in its first word.
    pub(crate) fn scribble(&self, bytes: &[u8]) {
        for &[place, bits] in bytes.as_chunks().0.as_chunks().0 {
            let [place, bits] = [place, bits].map(u64::from_le_bytes);
            let (ring, place) =
                (if place % 4 == 0 { &self.inbound } else { &self.outbound }, place as usize);
            let line = if place % 3 == 0 { place / 4 } else { 64 + place / 4 } % (ring::SIZE / 64);
            ring.iter().for_each(|ring| {
                _ = ring.words()[line * 8].fetch_xor(bits, std::sync::atomic::Ordering::SeqCst)
            });
        }
    }
}
