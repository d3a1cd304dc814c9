//! Puts frames in the outbound ring.

use super::ring::{LOOK_AHEAD, SHORT, TINY};
use super::rings::Rings;
use crate::os::process;
use crate::policy::tuning::{LOST_FAR, LOST_NEAR, WORTH_STREAMING};
use crate::span::Span;
use crate::transport::contract::{Outbound, Transport};
use crate::wire::Kind;

impl Transport for Rings {
    fn can_write(&self) -> bool {
        self.outbound.is_some()
    }

    fn write(&mut self, frame: &Outbound<'_>) -> bool {
        let streams = self.streams(frame.payload.map_or(0, |payload| payload.len));
        self.write_with(frame.kind, frame.len(), |space| frame.copy_to(space, streams))
    }

    fn ask_for_room(&mut self) {
        self.outbound.iter().for_each(|ring| self.producer.ask_for_room(ring.words()));
    }

    fn shut_down(&mut self) -> bool {
        if !self.is_loopback() {
            self.withdraw_buffers();
            self.outbound = None;
            self.sockets.iter().for_each(|socket| socket.shut_down());
        }
        !self.is_loopback()
    }
}

impl Rings {
    /// Writes a frame whose header is one word. False if there is no room, or no ring yet.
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
    fn streams(&self, len: usize) -> bool {
        len >= WORTH_STREAMING && self.distance.is_far()
    }

    /// Once a lap, unless the ring is full.
    #[cold]
    fn reserve_again(&mut self, len: usize) -> Option<usize> {
        let (adapts, words) =
            (process::is_amd() && !self.is_loopback(), self.outbound.as_ref()?.words());
        if adapts {
            self.distance.measure(|| self.producer.refresh(words));
            let lost = if self.distance.is_far() { LOST_FAR } else { LOST_NEAR };
            self.producer.ask_to_lose_lines(words, lost.contains(&len));
        } else {
            self.producer.refresh(words);
        }
        self.producer.reserve(words, len)
    }

    #[inline(always)]
    fn write_with(&mut self, kind: Kind, len: usize, fill: impl FnOnce(Span)) -> bool {
        let Some(ring) = &self.outbound else { return false };
        let reserved = self.producer.reserve(ring.words(), len);
        let Some(offset) = reserved.or_else(|| self.reserve_again(len)) else { return false };
        let Some(ring) = &self.outbound else { return false };
        // `commit` looks at the line after the record, and should not have to wait for it. Behind a shorter record, the reader
        // would take it back at once.
        if len > 512 + 8 {
            ring.span().prefetch_to_write(offset + len + 63);
        }
        fill(ring.span().part(offset, len));
        let rings = self.producer.commit(ring.words(), kind as u8, len);
        // Behind a long record, the reader would take the line back before it is written.
        if let Some(ahead) = self.producer.ahead(ring.words()).filter(|_| len <= SHORT) {
            ring.span().prefetch_to_write(ahead);
        }
        self.producer.plan_tiny(ring.words());
        if rings {
            self.ring_doorbell();
        }
        true
    }
}
