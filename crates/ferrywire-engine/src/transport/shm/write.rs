//! Puts frames in the outbound ring.

use super::ring::{HEADER, LINE, LOOK_AHEAD, SHORT, TINY, shortest_lap};
use super::rings::Rings;
use crate::os::clock::{self, Millis};
use crate::os::process;
use crate::policy::tuning::{FRAGMENT, LOST_FAR, LOST_NEAR, WORTH_ALIGNING, WORTH_STREAMING};
use crate::span::Span;
use crate::transport::contract::{Fill, Outbound, Transport};
use crate::wire::{Kind, LONG_HEADER, MAX_PAYLOAD};

/// How a record's bytes get into the ring.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Store {
    Copy,
    /// Past the caches.
    Stream,
}

impl Transport for Rings {
    fn can_write(&self) -> bool {
        self.outbound.is_some()
    }

    fn write(&mut self, frame: &Outbound<'_>) -> bool {
        let store = self.store_for(frame.payload.map_or(0, |payload| payload.len));
        self.write_with(frame.len(), store, |space| {
            frame.copy_to(space, store == Store::Stream);
            (frame.kind, space.len())
        })
    }

    fn write_in_place(&mut self, frame: &Outbound<'_>, most: usize, fill: Fill<'_>) -> bool {
        self.write_with(frame.len() + most, Store::Copy, |space| frame.fill_in(space, fill))
    }

    fn ask_for_room(&mut self) {
        self.outbound.iter().for_each(|ring| self.producer.ask_for_room(ring.words()));
    }

    fn shut_down(&mut self) -> bool {
        if !self.is_loopback() {
            self.hang_up();
        }
        !self.is_loopback()
    }
}

impl Rings {
    /// Writes a frame whose payload is in one piece. False if there is no room, or no ring yet.
    #[inline(always)]
    pub(crate) fn write_short(
        &mut self,
        kind: Kind,
        head: &[u8],
        extra: &[u8],
        payload: Span,
    ) -> bool {
        let (headers, store) = (head.len() + extra.len(), self.store_for(payload.len()));
        self.write_with(
            headers + payload.len(),
            store,
            #[inline(always)]
            |space| {
                let place = space.part(headers, payload.len());
                if store == Store::Stream {
                    place.stream(payload.bytes())
                } else {
                    place.write(payload.bytes())
                }
                space.part(head.len(), extra.len()).write(extra);
                space.write(head);
                (kind, space.len())
            },
        )
    }

    /// The same for a frame that is all header, as those of a rendezvous are.
    #[inline(never)]
    pub(crate) fn write_header(&mut self, header: &[u8]) -> bool {
        self.write_short(Kind::Frame, header, &[], Span::EMPTY)
    }

    /// The same for a tagged message of `len` bytes that `fill` packs where they lie.
    #[inline]
    pub(crate) fn write_packed(
        &mut self,
        tag: u64,
        len: usize,
        fill: impl FnOnce(Span) -> bool,
    ) -> bool {
        let (kind, header) =
            if len < WORTH_ALIGNING { (Kind::Tag, 8) } else { (Kind::AlignedTag, LONG_HEADER) };
        let mut is_packed = false;
        self.write_with(header + len, Store::Copy, |space| {
            is_packed = fill(space.part(header, len));
            space.write(&tag.to_le_bytes());
            if is_packed { (kind, header + len) } else { (Kind::Void, 0) }
        });
        is_packed
    }

    /// The same for a payload of up to 64 bytes, if that takes nothing but a few stores. Answers whether [`Self::alert`]
    /// must follow.
    #[inline(always)]
    pub(crate) fn write_tiny(&mut self, kind: Kind, word: u64, payload: Span) -> Option<bool> {
        let ring = self.outbound.as_ref()?;
        let (words, span, producer) = (ring.words(), ring.span(), &mut self.producer);
        let space = span.get(producer.reserve_tiny(words)?, TINY)?;
        space.part(8, Span::TINY).write_tiny(payload.bytes());
        space.write(&word.to_le_bytes());
        producer.publish(words, kind as u8, 8 + payload.len());
        span.prefetch_to_write(producer.next_offset(words) + LOOK_AHEAD as usize);
        Some(!producer.is_polled(words))
    }

    /// Rings the doorbell for the last frame, if the peer has asked for that.
    pub(crate) fn alert(&self) {
        if self.outbound.as_ref().is_some_and(|ring| self.producer.owes_doorbell(ring.words())) {
            self.ring_doorbell();
        }
    }

    #[inline(always)]
    fn store_for(&self, len: usize) -> Store {
        if len >= WORTH_STREAMING && self.distance.is_far() { Store::Stream } else { Store::Copy }
    }

    /// Once or twice a lap, unless the ring is full.
    #[cold]
    fn reserve_again(&mut self, len: usize, store: Store) -> Option<usize> {
        let (adapts, words) =
            (process::is_amd() && !self.is_loopback(), self.outbound.as_ref()?.words());
        if adapts {
            self.distance.measure(|| self.producer.refresh(words));
            let shortest = if self.distance.is_far() { LOST_FAR } else { LOST_NEAR };
            self.producer.ask_to_lose_lines(words, len >= shortest && store != Store::Stream);
        } else {
            self.producer.refresh(words);
        }
        let (shortest, laps, now) = (shortest_lap(words, len), self.producer.laps(), clock::now());
        self.lap.fit(shortest);
        let usual = self.lap.usual_len(self.producer.next_offset(words) - HEADER, len, now);
        let mut offset = [usual.max(shortest), self.lap.len()]
            .into_iter()
            .find_map(|lap| self.producer.find_room(words, len, lap));
        while offset.is_none() && self.lap.grow() {
            offset = self.producer.find_room(words, len, self.lap.len());
        }
        if self.producer.laps() != laps {
            self.lap.note_end(now);
        }
        offset
    }

    /// How far the writer has come, in bytes. The part of the ring that a lap leaves out counts too.
    pub(crate) fn position(&self) -> u64 {
        self.producer.position()
    }

    /// The longest payload for one frame that leaves the lap as it is.
    pub(in crate::transport) fn longest_payload(&self) -> usize {
        (self.lap.len() / 4).clamp(FRAGMENT, MAX_PAYLOAD) / FRAGMENT * FRAGMENT
    }

    /// Gives back the memory of a long lap that is not being used, and lets the peer do the same.
    pub(in crate::transport) fn trim(&mut self, now: Millis) {
        if self.consumer.holds_room() {
            self.give_room();
        }
        if let Some(ring) = self.outbound.as_ref().filter(|_| self.lap.is_wasted(now))
            && self.producer.pause(ring.words())
        {
            self.lap.shrink(now);
            ring.discard(HEADER + self.lap.len());
        }
    }

    /// `fill` answers what it has made of the `len` bytes, and how many it has used.
    #[inline(always)]
    fn write_with(
        &mut self,
        len: usize,
        store: Store,
        fill: impl FnOnce(Span) -> (Kind, usize),
    ) -> bool {
        let Some(ring) = &self.outbound else { return false };
        let reserved = self.producer.reserve(ring.words(), len);
        let Some(offset) = reserved.or_else(|| self.reserve_again(len, store)) else {
            return false;
        };
        let Some(ring) = &self.outbound else { return false };
        // Stores would take the lines from the reader a few at a time. The first is the one that it polls (mpi/strided).
        // Those that it has taken away come many at a time anyway.
        if len > SHORT && store == Store::Copy && !self.producer.loses_lines {
            let span = ring.span();
            (1..len.div_ceil(LINE)).for_each(|line| span.prefetch_to_write(offset + line * LINE));
        }
        // `commit` looks at the line after the record, and should not have to wait for it. Behind a shorter record, the reader
        // would take it back at once.
        if len > 512 + 8 {
            ring.span().prefetch_to_write(offset + len + 63);
        }
        let (kind, len) = fill(ring.span().part(offset, len));
        let rings = self.producer.commit(ring.words(), kind as u8, len);
        // Behind a long record, the reader would take the line back before it is written.
        if let Some(ahead) = self.producer.ahead(ring.words()).filter(|_| len <= SHORT) {
            ring.span().prefetch_to_write(ahead);
        }
        if rings {
            self.ring_doorbell();
        }
        true
    }
}
