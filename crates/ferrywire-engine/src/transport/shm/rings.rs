//! The two rings of a link, their sockets, and the words beside them that both sides share.

use std::cell::Cell;
use std::ops::Range;

use super::claims::{End, Share, Slots};
use super::distance::Distance;
use super::numbers::Numbers;
use super::ring::{self, Consumer, Producer};
use super::tickets::{TICKETS, Ticket};
use crate::error::{Error, Result};
use crate::os::clock::{self, Millis};
use crate::os::cma::{self, Guard, GuardWord};
use crate::os::local_socket::{LocalSocket, Packet};
use crate::os::mapping::{Mapping, SharedFile, WordArray};
use crate::os::poller::Watched;
use crate::os::{process, revocable};
use crate::wire::{Claim, MAX_FRAME};

const _: () = assert!(ring::CAPACITY / 8 + 2 * MAX_FRAME < ring::CAPACITY);

/// The word of a ring's header in which its writer says that it has taken its buffers back.
const WITHDRAWN: usize = 32;

pub(super) type Ring = WordArray<{ ring::SIZE / 8 }>;

#[derive(Default)]
pub(crate) struct Rings {
    pub(super) outbound: Option<Ring>,
    pub(super) producer: Producer,
    pub(super) inbound: Option<Ring>,
    pub(super) consumer: Consumer,
    pub(super) distance: Distance,
    /// Whether the writer was told at the last tick that we look away.
    pub(super) is_cooling: bool,
    /// Two if both sides dialled, and none for a worker's link to itself.
    pub(crate) sockets: Vec<Watched<LocalSocket>>,
    /// A bit for each of them that has ended.
    ended: u32,
    /// The peer's process, if this one can name it.
    pub(crate) pid: Option<i32>,
    pub(crate) same_process: bool,
    /// Vouches for the buffers that the peer offers, and ours for those that we offer.
    pub(crate) peer_guard: Option<Guard>,
    own_guard: Option<GuardWord>,
    /// Our guard's value, which also names our ring.
    pub(crate) name: u64,
    /// When the peer's guard was last found in place.
    verified: Cell<Option<Millis>>,
    slots: Slots,
    pub(crate) tickets: Numbers,
}

/// A fresh ring, to be posted to a peer.
pub(crate) fn ring_file() -> Result<(SharedFile, Mapping)> {
    let file = SharedFile::create("ferrywire-ring", ring::SIZE)?;
    let mapping = file.map_uninherited()?;
    Ok((file, mapping))
}

impl Rings {
    /// One ring that a worker both writes and reads.
    pub(crate) fn loopback() -> Result<Self> {
        let ring = Ring::new(Mapping::private(ring::SIZE)?);
        let mut link = Self::default();
        (link.outbound, link.inbound) = (ring.clone(), ring);
        link.keep_polling();
        Ok(link)
    }

    #[inline(always)]
    pub(crate) fn is_loopback(&self) -> bool {
        self.sockets.is_empty()
    }

    pub(crate) fn can_read(&self) -> bool {
        self.inbound.is_some()
    }

    pub(crate) fn add_socket(&mut self, socket: Watched<LocalSocket>) {
        self.pid = socket.peer_pid();
        self.same_process = self.pid == Some(process::id());
        self.sockets.push(socket);
    }

    /// The next packet on one of the sockets. Its end is told once.
    pub(crate) fn receive_packet(&mut self, index: usize, into: &mut [u8]) -> Packet {
        if self.ended & 1 << index != 0 {
            return Packet::Nothing;
        }
        let packet = self.sockets[index].receive(into);
        if matches!(packet, Packet::Closed) {
            self.sockets[index].suspend();
            self.ended |= 1 << index;
        }
        packet
    }

    /// Whether the peer writes no more, be it frames or into our buffers. One socket's end does not show that: if the peer
    /// had given its link up before it accepted our socket, it has made another around that.
    pub(crate) fn has_hung_up(&self) -> bool {
        self.ended.count_ones() as usize == self.sockets.len()
    }

    pub(crate) fn set_outbound(&mut self, ring: Mapping, guard: GuardWord) {
        self.name = guard.guard().value;
        (self.outbound, self.own_guard) = (Ring::new(ring), Some(guard));
    }

    pub(crate) fn set_inbound(&mut self, file: &SharedFile, guard: Guard) -> Result<()> {
        let ring = Ring::new(file.map_uninherited()?);
        if ring.is_none() {
            return Err(Error::protocol("the peer sent a ring of the wrong size"));
        }
        (self.inbound, self.consumer, self.peer_guard) = (ring, Consumer::default(), Some(guard));
        Ok(())
    }

    /// Takes back every buffer that has been shown to the peer.
    pub(super) fn withdraw_buffers(&mut self) {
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
        // The peer may not have accepted both sockets yet. One that is full has rung already, and one that is closed
        // is noticed when it is read.
        self.sockets.iter().for_each(|socket| _ = socket.send(&[0], None));
    }

    /// Checks that `pid` is still the peer. A process id is not reused within one tick of the clock.
    pub(crate) fn verify_peer(&self) -> Result<()> {
        let now = Some(clock::now());
        if let Some((pid, guard)) =
            self.pid.zip(self.peer_guard).filter(|_| self.verified.get() != now)
        {
            cma::check(pid, guard)?;
            self.verified.set(now);
        }
        Ok(())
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

    pub(crate) fn own_ticket(&self, ticket: u32) -> Option<Ticket<'_>> {
        Ticket::at(self.outbound.as_ref()?.words(), ticket)
    }

    pub(crate) fn peer_ticket(&self, ticket: u32) -> Option<Ticket<'_>> {
        Ticket::at(self.inbound.as_ref()?.words(), ticket)
    }
}

impl Drop for Rings {
    fn drop(&mut self) {
        self.withdraw_buffers();
    }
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
