//! Takes frames from the inbound ring.

use std::ops::RangeInclusive;

use super::ShmLink;
use crate::error::Result;
use crate::os::span::Span;
use crate::wire::frame::Kind;

/// The lines of a frame this long can be fetched together with its first. Longer ones would be taken from under the
/// writer, which doubles the latency of 1 KiB on a Xeon.
const EXPECTED: RangeInclusive<usize> = 57..=312;

impl ShmLink {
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
    pub(crate) fn release(&mut self) {
        if self.inbound.as_ref().is_some_and(|ring| self.consumer.release(ring.words())) {
            self.ring_doorbell();
        }
    }

    /// See [`super::Consumer::keep_polling`].
    pub(crate) fn keep_polling(&self) {
        self.inbound.iter().for_each(|ring| self.consumer.keep_polling(ring.words()));
    }

    /// See [`super::Consumer::look_away`].
    pub(crate) fn look_away(&self) -> bool {
        self.is_loopback()
            || self.inbound.as_ref().is_none_or(|ring| self.consumer.look_away(ring.words()))
    }
}
