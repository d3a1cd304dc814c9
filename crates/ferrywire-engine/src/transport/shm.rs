//! A link between workers on one machine: a ring each way, and a local socket beside them.
//!
//! Each side makes the ring that it writes, when it first has something to say, and posts it through the socket. So a
//! first send needs nothing from the receiver, and two sides that dial at once need not agree on anything.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{Ordering::SeqCst, fence};

use super::claims::{self, End, Slots};
use super::distance::Distance;
use super::link::Outbound;
use super::ring::{self, Consumer, Producer};
use super::tickets::{Ticket, Tickets};
use crate::error::{Error, Result};
use crate::os::clock::{self, Millis};
use crate::os::cma::{self, Guard, GuardWord};
use crate::os::host;
use crate::os::local_socket::LocalSocket;
use crate::os::mapping::{Mapping, SharedFile, WordArray};
use crate::os::poller::Watched;
use crate::os::span::Span;
use crate::wire::frame::{Claim, Kind, MAX_FRAME};

const _: () = assert!(ring::CAPACITY / 8 + 2 * MAX_FRAME < ring::CAPACITY);

/// The word of a ring's header in which its writer says that it has taken its buffers back.
const WITHDRAWN: usize = 32;

/// From here on, a payload for a far reader earns back the fence that writing past the caches needs.
const WORTH_STREAMING: usize = 2 << 10;
/// The lines of a frame this long can be fetched together with its first. Longer ones would be taken from the writer.
const EXPECTED: std::ops::RangeInclusive<usize> = 57..=1100;

type Ring = WordArray<{ ring::SIZE / 8 }>;

#[derive(Default)]
pub(crate) struct ShmLink {
    outbound: Option<Ring>,
    producer: Producer,
    inbound: Option<Ring>,
    consumer: Consumer,
    distance: Distance,
    /// The length of the last frame that was waited for, if the next is worth fetching before it is announced.
    expected: usize,
    /// Two if both sides dialled, and none for a worker's link to itself.
    pub(crate) sockets: Vec<Watched<LocalSocket>>,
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
    tickets: Tickets,
}

/// A fresh ring, to be posted to a peer.
pub(crate) fn ring_file() -> Result<(SharedFile, Mapping)> {
    let file = SharedFile::create("ferrywire-ring", ring::SIZE)?;
    let mapping = file.map_uninherited()?;
    Ok((file, mapping))
}

impl ShmLink {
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

    #[inline(always)]
    pub(crate) fn can_write(&self) -> bool {
        self.outbound.is_some()
    }

    pub(crate) fn can_read(&self) -> bool {
        self.inbound.is_some()
    }

    pub(crate) fn add_socket(&mut self, socket: Watched<LocalSocket>) {
        self.pid = socket.peer_pid();
        self.same_process = self.pid == Some(std::process::id() as i32);
        self.sockets.push(socket);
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
        // The peer has dropped the link that its first ring was for.
        if self.inbound.is_some() {
            return Err(Error::PEER_GONE);
        }
        (self.inbound, self.peer_guard) = (ring, Some(guard));
        Ok(())
    }

    /// Takes back every buffer that has been shown to the peer, ahead of cutting the link.
    pub(crate) fn withdraw_buffers(&mut self) {
        self.own_guard = None;
        self.outbound.iter().for_each(|ring| ring.words()[WITHDRAWN].store(1, SeqCst));
    }

    /// Fails if the peer has done that. Asked before a copy into its buffer, and after a copy out of one.
    pub(crate) fn check_buffers(&self) -> Result<()> {
        // Orders the copy before the load.
        fence(SeqCst);
        let withdrawn =
            self.inbound.as_ref().is_some_and(|ring| ring.words()[WITHDRAWN].load(SeqCst) != 0);
        if withdrawn { Err(Error::REVOKED) } else { Ok(()) }
    }

    /// False if there is no room, or no ring yet.
    pub(crate) fn write(&mut self, frame: &Outbound<'_>) -> bool {
        let streams = self.streams(frame.payload.map_or(0, |payload| payload.len));
        self.write_with(frame.kind, frame.len(), |space| frame.copy_to(space, streams))
    }

    /// The same for a frame whose header is one word.
    #[inline(always)]
    pub(crate) fn write_short(
        &mut self,
        kind: Kind,
        word: u64,
        extra: &[u8],
        payload: Span,
    ) -> bool {
        let (headers, streams) = (8 + extra.len(), self.streams(payload.len()));
        self.write_with(
            kind,
            headers + payload.len(),
            #[inline(always)]
            |space| {
                let place = space.part(headers, payload.len());
                if streams {
                    place.stream(payload.bytes())
                } else {
                    place.write(payload.bytes())
                }
                space.part(8, extra.len()).write(extra);
                space.write(&word.to_le_bytes());
            },
        )
    }

    /// The same for a payload of up to 16 bytes, if that takes nothing but a few stores. Answers whether [`Self::alert`]
    /// must follow.
    #[inline(always)]
    pub(crate) fn write_tiny(&mut self, kind: Kind, word: u64, payload: Span) -> Option<bool> {
        let ring = self.outbound.as_ref()?;
        let (words, span, producer) = (ring.words(), ring.span(), &mut self.producer);
        let space = span.get(producer.reserve_half_line(words)?, 24)?;
        space.part(8, 16).write_tiny(payload.bytes());
        space.write(&word.to_le_bytes());
        producer.publish(words, kind as u8, 8 + payload.len());
        producer.ahead(words).into_iter().for_each(|ahead| span.prefetch_to_write(ahead));
        Some(!producer.is_polled(words))
    }

    /// Rings the doorbell for the last frame, if the peer has asked for that.
    pub(crate) fn alert(&self) {
        if self.outbound.as_ref().is_some_and(|ring| self.producer.owes_doorbell(ring.words())) {
            self.ring_doorbell();
        }
    }

    /// Whether the peer's core shares no cache with this one, where that matters.
    #[inline(always)]
    pub(crate) fn is_far(&self) -> bool {
        self.distance.is_far()
    }

    #[inline(always)]
    fn streams(&self, len: usize) -> bool {
        len >= WORTH_STREAMING && self.is_far()
    }

    #[cold]
    fn reserve_again(
        producer: &mut Producer,
        distance: &mut Distance,
        ring: &Ring,
        len: usize,
    ) -> Option<usize> {
        if host::is_amd() {
            distance.measure(|| producer.refresh(ring.words()));
        } else {
            producer.refresh(ring.words());
        }
        producer.reserve(ring.words(), len)
    }

    #[inline(always)]
    fn write_with(&mut self, kind: Kind, len: usize, fill: impl FnOnce(Span)) -> bool {
        let Some(ring) = &self.outbound else { return false };
        let reserved = self.producer.reserve(ring.words(), len);
        let again = || Self::reserve_again(&mut self.producer, &mut self.distance, ring, len);
        let Some(offset) = reserved.or_else(again) else { return false };
        // `commit` looks at the line after the record, and should not have to wait for it.
        if len > 64 {
            ring.span().prefetch_to_write(offset + len + 63);
        }
        fill(ring.span().part(offset, len));
        let rings = self.producer.commit(ring.words(), kind as u8, len);
        if let Some(ahead) = self.producer.ahead(ring.words()) {
            ring.span().prefetch_to_write(ahead);
        }
        if rings {
            self.ring_doorbell();
        }
        true
    }

    /// For a reader that finds frames waiting one behind another.
    #[inline(always)]
    pub(crate) fn read_ahead(&self) {
        if let Some(ring) = &self.inbound {
            self.consumer
                .ahead(ring.words())
                .into_iter()
                .for_each(|line| ring.span().prefetch(line));
        }
    }

    #[inline(always)]
    pub(crate) fn is_ready(&self) -> bool {
        self.inbound.as_ref().is_some_and(|ring| self.consumer.is_ready(ring.words()))
    }

    /// [`Self::is_ready`] for a reader that asks again and again. The lines behind the first would otherwise be missed
    /// only after that has arrived (shm_lat_256).
    #[inline(always)]
    pub(crate) fn poll(&self) -> bool {
        let Some(ring) = &self.inbound else { return false };
        if self.expected != 0 {
            let ([start, _], mut line) = (self.consumer.ahead(ring.words()), 64);
            while line < self.expected + 8 {
                ring.span().prefetch(start + line);
                line += 64;
            }
        }
        self.consumer.is_ready(ring.words())
    }

    /// The next frame. Its bytes stay valid until the next call, or `release`.
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Result<Option<(Kind, Span)>> {
        self.release();
        let Some(ring) = &self.inbound else { return Ok(None) };
        let Some(record) = self.consumer.next(ring.words())? else { return Ok(None) };
        Ok(Some((Kind::from_byte(record.kind)?, ring.span().part(record.offset, record.len))))
    }

    /// Offers `take` the frames that are next in the ring, each with its kind's byte, until it declines one or `most`
    /// are taken. The reader's place stays in a register meanwhile.
    #[inline(always)]
    pub(crate) fn take_run(&mut self, most: usize, mut take: impl FnMut(u8, Span) -> bool) {
        let Some(ring) = &self.inbound else { return };
        let (words, span, mut consumer) = (ring.words(), ring.span(), self.consumer);
        for _ in 0..most {
            let Some((record, after)) = consumer.peek(words) else { break };
            span.prefetch(after.ahead(words)[1]);
            if !span.get(record.offset, record.len).is_some_and(|frame| take(record.kind, frame)) {
                break;
            }
            consumer = after;
        }
        self.consumer = consumer;
        self.release();
    }

    /// The same for the one frame that a reader has been waiting for. `answers` says that it may reply at once.
    #[inline(always)]
    pub(crate) fn take_awaited(&mut self, answers: bool, take: impl FnOnce(u8, Span) -> bool) {
        let Some(ring) = &self.inbound else { return };
        let Some((record, after)) = self.consumer.peek(ring.words()) else { return };
        let Some(frame) = ring.span().get(record.offset, record.len) else { return };
        self.expected = if EXPECTED.contains(&record.len) { record.len } else { 0 };
        // Taking the answer's line from the peer, which is polling it, lasts longer than the application needs to make
        // the answer, so it may as well start now (shm_lat_8).
        if let Some(ring) = self.outbound.as_ref().filter(|_| answers && record.len < 64) {
            ring.span().prefetch_to_write(self.producer.next_offset(ring.words()));
        }
        if take(record.kind, frame) {
            self.consumer = after;
            self.release();
        }
    }

    #[inline(always)]
    pub(crate) fn release(&mut self) {
        if self.inbound.as_ref().is_some_and(|ring| self.consumer.release(ring.words())) {
            self.ring_doorbell();
        }
    }

    #[cold]
    fn ring_doorbell(&self) {
        // The peer may not have accepted both sockets yet. One that is full has rung already, and one that is closed
        // is noticed when it is read.
        self.sockets.iter().for_each(|socket| _ = socket.send(&[0], None));
    }

    /// See [`Consumer::keep_polling`].
    pub(crate) fn keep_polling(&self) {
        self.inbound.iter().for_each(|ring| self.consumer.keep_polling(ring.words()));
    }

    /// See [`Consumer::look_away`].
    pub(crate) fn look_away(&self) -> bool {
        self.is_loopback()
            || self.inbound.as_ref().is_none_or(|ring| self.consumer.look_away(ring.words()))
    }

    /// See [`Producer::ask_for_room`].
    pub(super) fn ask_for_room(&self) {
        self.outbound.iter().for_each(|ring| self.producer.ask_for_room(ring.words()));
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
    pub(crate) fn open_claim(&mut self, len: usize, chunk: usize) -> Option<Claim> {
        self.slots.open(self.inbound.as_ref()?.words(), len, chunk)
    }

    pub(crate) fn close_claim(&mut self, claim: Claim) {
        self.slots.close(claim);
    }

    /// The next bytes for this side to copy. Only the sender takes from the back.
    pub(crate) fn take_chunk(&self, claim: &Claim, len: usize, end: End) -> Option<Range<usize>> {
        let ring = if end == End::Back { &self.outbound } else { &self.inbound };
        claims::take(ring.as_ref()?.words(), claim, len, end)
    }

    /// A ticket for a message of ours, or 0 if all are taken.
    pub(crate) fn take_ticket(&mut self) -> u32 {
        self.tickets.take()
    }

    pub(crate) fn return_ticket(&mut self, ticket: u32) {
        self.tickets.give_back(ticket);
    }

    pub(crate) fn own_ticket(&self, ticket: u32) -> Option<Ticket<'_>> {
        Ticket::at(self.outbound.as_ref()?.words(), ticket)
    }

    pub(crate) fn peer_ticket(&self, ticket: u32) -> Option<Ticket<'_>> {
        Ticket::at(self.inbound.as_ref()?.words(), ticket)
    }
}

impl Drop for ShmLink {
    fn drop(&mut self) {
        self.withdraw_buffers();
    }
}

#[cfg(any(test, feature = "fuzz"))]
impl ShmLink {
    /// Each pair of words names a line of either ring, and the bits to flip in its first word.
    pub(super) fn scribble(&self, bytes: &[u8]) {
        for &[place, bits] in bytes.as_chunks().0.as_chunks().0 {
            let [place, bits] = [place, bits].map(u64::from_le_bytes);
            let (ring, place) =
                (if place % 4 == 0 { &self.inbound } else { &self.outbound }, place as usize);
            let line = if place % 3 == 0 { place / 4 } else { 64 + place / 4 } % (ring::SIZE / 64);
            ring.iter().for_each(|ring| _ = ring.words()[line * 8].fetch_xor(bits, SeqCst));
        }
    }
}
