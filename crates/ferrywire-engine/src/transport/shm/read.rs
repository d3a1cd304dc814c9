//! Takes frames from the inbound ring.

use super::connection::Connection;
use super::ring::{LINE, Record, SHORT};
use super::rings::Rings;
use crate::error::Result;
use crate::os::hint::rarely;
use crate::policy::tuning::{PREPARED, RUN_AHEAD, UNPACKED_AHEAD};
use crate::span::Span;
use crate::wire::{Kind, split_tagged};

/// A frame that is still in the ring.
#[derive(Clone, Copy)]
pub(crate) struct Awaited {
    /// Not checked yet. A record that overruns the ring has a kind that no frame has.
    kind: u8,
    pub(crate) frame: Span,
}

impl Awaited {
    #[inline(always)]
    fn of(record: Record, ring: Span) -> Self {
        match ring.get(record.offset, record.len) {
            Some(frame) => Self { kind: record.kind, frame },
            None => {
                rarely();
                Self { kind: u8::MAX, frame: Span::EMPTY }
            }
        }
    }

    /// The word that a frame of this `kind` begins with, and the rest.
    #[inline(always)]
    pub(crate) fn split(&self, kind: Kind) -> Option<(u64, &[u8])> {
        let parts = self.frame.bytes().split_first_chunk().filter(|_| self.kind == kind as u8);
        parts.map(|(word, rest)| (u64::from_le_bytes(*word), rest))
    }

    /// The tag and payload of a whole tagged message.
    #[inline(always)]
    pub(crate) fn tagged(&self) -> Option<(u64, &[u8])> {
        split_tagged(self.kind, self.frame.bytes())
    }

    /// For a frame that is unpacked element by element, which would miss its lines one after another.
    #[inline(always)]
    pub(crate) fn fetch_start(&self) {
        prefetch_start(self.frame, UNPACKED_AHEAD);
    }
}

/// Starts to fetch the lines of a frame's first `most` bytes, but for the one that has been polled.
#[inline(always)]
fn prefetch_start(frame: Span, most: usize) {
    (LINE..frame.len().min(most) + 8).step_by(LINE).for_each(|at| frame.prefetch(at - 8));
}

impl Rings {
    #[inline(always)]
    pub(crate) fn is_ready(&self) -> bool {
        self.inbound.as_ref().is_some_and(|ring| self.consumer.is_ready(ring.words()))
    }

    /// The next frame, for a reader that asks again and again. It stays the next until [`Self::pass`].
    #[inline(always)]
    pub(crate) fn poll(&self) -> Option<Awaited> {
        let ring = self.inbound.as_ref()?;
        Some(Awaited::of(self.consumer.peek(ring.words())?, ring.span()))
    }

    /// Whether nothing has come behind the frame that [`Self::poll`] gave.
    #[inline(always)]
    pub(crate) fn is_last(&self, frame: Span) -> bool {
        let mut behind = self.consumer;
        behind.pass(frame.len());
        self.inbound.as_ref().is_none_or(|ring| !behind.is_ready(ring.words()))
    }

    /// Taking the answer's lines from the peer, which is polling them, lasts longer than the application needs to make
    /// the answer, so it may as well start now. It is taken to be as long as `frame` (shm_lat_8, shm_lat_256).
    #[inline(always)]
    pub(crate) fn prepare_answer(&self, frame: Span) {
        let Some(ring) = self.outbound.as_ref().filter(|_| frame.len() <= PREPARED) else {
            return;
        };
        let (start, mut line) = (self.producer.next_offset(ring.words()), 0);
        while line < frame.len() + 8 {
            ring.span().prefetch_to_write(start + line);
            line += LINE;
        }
    }

    /// Starts to fetch what follows `frame`, which is part of a burst.
    #[inline(always)]
    pub(crate) fn read_ahead(&self, frame: Span) {
        for line in 1..RUN_AHEAD / LINE + 1 {
            frame.prefetch(frame.len() + line * LINE);
        }
    }

    /// Starts to fetch the next frames.
    #[inline(always)]
    pub(in crate::transport) fn read_run(&self) {
        let Some(ring) = &self.inbound else { return };
        let start = self.consumer.next_offset(ring.words());
        (0..=RUN_AHEAD).step_by(LINE).for_each(|ahead| ring.span().prefetch(start + ahead));
    }

    /// Moves past the frame that [`Self::poll`] gave, whose bytes have been dealt with.
    #[inline(always)]
    pub(crate) fn pass(&mut self, frame: Span) {
        self.consumer.pass(frame.len());
        self.release();
    }

    /// The next frame. Its bytes stay valid until the next call, or `release`.
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Result<Option<(Kind, Span)>> {
        self.release();
        let Some(ring) = &self.inbound else { return Ok(None) };
        let Some(record) = self.consumer.next(ring.words())? else { return Ok(None) };
        let frame = ring.span().part(record.offset, record.len);
        // A header is decoded field by field, which would miss its lines one after another.
        prefetch_start(frame, RUN_AHEAD);
        Ok(Some((Kind::from_byte(record.kind)?, frame)))
    }

    /// Offers `take` the frames that are next in the ring, until it declines one or `most` are taken. The reader's place
    /// stays in a register meanwhile.
    #[inline(always)]
    pub(crate) fn take_run(&mut self, most: usize, mut take: impl FnMut(Awaited) -> bool) {
        let Some(ring) = &self.inbound else { return };
        let (words, span, mut consumer) = (ring.words(), ring.span(), self.consumer);
        if most > 1 {
            let start = consumer.next_offset(words);
            (LINE..RUN_AHEAD).step_by(LINE).for_each(|ahead| span.prefetch(start + ahead));
        }
        for _ in 0..most {
            let Some(record) = consumer.peek(words) else { break };
            if record.len <= SHORT {
                span.prefetch(record.offset + RUN_AHEAD);
            }
            if !take(Awaited::of(record, span)) {
                break;
            }
            consumer.pass(record.len);
        }
        self.consumer = consumer;
        self.release();
    }

    #[inline(always)]
    pub(crate) fn release(&mut self) {
        if self.consumer.owes_room() {
            self.give_room();
        }
    }

    /// For a reader that has found nothing to read.
    #[inline(always)]
    pub(crate) fn release_if_idle(&mut self) {
        if self.consumer.owes_lines() {
            self.give_room();
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn give_room(&mut self) {
        if self.inbound.as_ref().is_some_and(|ring| self.consumer.release(ring.words())) {
            self.ring_doorbell();
        }
    }

    /// See [`super::ring::Consumer::keep_polling`].
    pub(crate) fn keep_polling(&self) {
        self.inbound.iter().for_each(|ring| self.consumer.keep_polling(ring.words()));
    }

    /// Whether a ring is still worth polling. One that `may_go` is told a call ahead, and is polled once more after that.
    pub(in crate::transport) fn stays_hot(&mut self, may_go: bool, needs_doorbell: bool) -> bool {
        let goes = may_go
            && !(self.is_ready() || self.is_loopback())
            && self.connections.iter().all(Connection::peer_has_mailbox);
        let was_told = self.is_cooling;
        self.is_cooling = goes && !was_told;
        if !(goes || needs_doorbell) {
            self.keep_polling();
        }
        // It stays, too, if a record has come and gone without a doorbell being asked for again.
        !(goes && self.look_away() && was_told && !self.is_ready())
    }

    /// See [`super::ring::Consumer::look_away`].
    pub(crate) fn look_away(&self) -> bool {
        self.is_loopback()
            || self.inbound.as_ref().is_none_or(|ring| self.consumer.look_away(ring.words()))
    }
}
