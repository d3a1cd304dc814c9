//! A ring of records with one producer and one consumer, in memory that they share.
//!
//! A record starts with one header word: its position's stamp, a kind and a length. The consumer polls
//! that word, so a short message costs one line. Nothing is cleared between laps, and the consumer's cursor is
//! published only now and then. Neither side trusts what the other writes: at worst it gets an error.
//!
//! This file holds positions and orderings only. The caller moves the payload.
#![forbid(unsafe_code)]

use std::ops::Index;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{self, AtomicU64};

use crate::error::{Error, Result};
use crate::os::hint::rarely;
use crate::os::word::Word;

pub(super) const LINE: usize = 64;
const HALF_LINE: usize = LINE / 2;
/// How far ahead the writer fetches lines, so that the misses of a burst overlap (shm_rate_8).
pub(super) const LOOK_AHEAD: u64 = 2 * LINE as u64;
/// The longest record for which that pays.
pub(super) const SHORT: usize = LOOK_AHEAD as usize - 8;
/// Bytes of records. 63 local peers then cost a rank 16 MiB, and a ring stays in a core's own cache.
pub(super) const CAPACITY: usize = 256 << 10;
/// Bytes before the records. The words below come first, and the rest is for the ring's owner.
const HEADER: usize = 8192;
pub(super) const SIZE: usize = HEADER + CAPACITY;

/// How far the consumer has read.
const CURSOR: usize = 0;
/// Set by a producer that sleeps until there is room.
const WANTS_ROOM: usize = 1;
/// One of the three values below. It has lines of its own, because the producer reads it for every record.
const ATTENTION: usize = 16;
/// See [`Producer::ask_to_lose_lines`]. It seldom changes, so it can share those lines.
const LOSES_LINES: usize = 17;

/// The consumer may sleep, so the producer must fence before it looks.
const MAY_SLEEP: u64 = 0;
/// The consumer polls, and the producer need do nothing.
const POLLING: u64 = 1;
/// The consumer has looked away, and the next record must ring its doorbell.
const AWAY: u64 = 2;

/// The kind of the filler at the end of a lap.
const PADDING: u8 = 0;
const LEN_BITS: u32 = 20;
const STAMP_SHIFT: u32 = LEN_BITS + 8;

/// The longest tiny record's bytes, and the most room that it can take.
pub(super) const TINY: usize = 8 + LINE;
const TINY_ROOM: u64 = 2 * LINE as u64;

/// The shared words. A trait, so that the model checker can stand in with a tiny ring of its own atomics.
pub(super) trait Words: Index<usize, Output: Word + Sized> {
    const HEADER: usize;
    const CAPACITY: usize;

    #[inline(always)]
    fn offset_of(&self, position: u64) -> usize {
        // Positions are multiples of half a line. Saying so spares the callers their bounds checks.
        Self::HEADER + position as usize % Self::CAPACITY / HALF_LINE * HALF_LINE
    }
}

impl Words for [AtomicU64; SIZE / 8] {
    const HEADER: usize = HEADER;
    const CAPACITY: usize = CAPACITY;
}

/// A record's kind, and where its bytes lie in the shared memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub(super) kind: u8,
    pub(super) offset: usize,
    pub(super) len: usize,
}

#[derive(Debug, Default)]
pub(super) struct Producer {
    position: u64,
    /// The consumer's cursor when last read.
    cursor: u64,
    /// Below this position a tiny record has room, and ends before the lap does.
    tiny_until: u64,
}

impl Producer {
    /// Learns how far the consumer has read. True if that is news.
    pub(super) fn refresh(&mut self, words: &impl Words) -> bool {
        // Pairs with the store in `Consumer::release`.
        let cursor = words[CURSOR].load(Acquire).min(self.position);
        std::mem::replace(&mut self.cursor, cursor) != cursor
    }

    /// The offset at which to put a record's `len` bytes, if there was room at the last `refresh`.
    #[inline(always)]
    pub(super) fn reserve<W: Words>(&mut self, words: &W, len: usize) -> Option<usize> {
        let (size, left) = (
            size_of_record(self.position, len),
            W::CAPACITY - self.position as usize % W::CAPACITY,
        );
        let padding = if size > left { left } else { 0 };
        // One line more, for `publish` to look at.
        let end = self.position + (padding + size + LINE) as u64;
        if end > self.cursor + W::CAPACITY as u64 {
            return None;
        }
        if padding != 0 {
            self.publish(words, PADDING, padding - 8);
        }
        Some(words.offset_of(self.position) + 8)
    }

    /// The same for a record of at most [`TINY`] bytes, if [`Self::plan_tiny`] has found room for it.
    #[inline(always)]
    pub(super) fn reserve_tiny(&self, words: &impl Words) -> Option<usize> {
        (self.position < self.tiny_until).then(|| words.offset_of(self.position) + 8)
    }

    /// Works out how far tiny records can go with no other check.
    #[inline(always)]
    pub(super) fn plan_tiny<W: Words>(&mut self, _: &W) {
        let capacity = W::CAPACITY as u64;
        let room = (self.cursor + capacity).saturating_sub(LOOK_AHEAD + LINE as u64);
        self.tiny_until = room.min(self.position | (capacity - 1)).saturating_sub(TINY_ROOM);
    }

    /// Publishes the reserved record. True if the consumer's doorbell must be rung.
    #[inline(always)]
    pub(super) fn commit(&mut self, words: &impl Words, kind: u8, len: usize) -> bool {
        self.publish(words, kind, len);
        !self.is_polled(words) && self.owes_doorbell(words)
    }

    /// Whether the consumer will find what has been published without being told.
    #[inline(always)]
    pub(super) fn is_polled(&self, words: &impl Words) -> bool {
        atomic::compiler_fence(SeqCst);
        words[ATTENTION].load(Relaxed) == POLLING
    }

    #[inline(always)]
    pub(super) fn owes_doorbell<W: Words>(&self, words: &W) -> bool {
        // Pairs with the fence in `Consumer::look_away`: it sees the record, or this sees that it is away.
        W::Output::fence();
        words[ATTENTION].load(Relaxed) == AWAY && words[ATTENTION].swap(MAY_SLEEP) == AWAY
    }

    #[inline(always)]
    pub(super) fn publish(&mut self, words: &impl Words, kind: u8, len: usize) {
        let next = self.position + size_of_record(self.position, len) as u64;
        // The next header's place may hold last lap's payload, which could pass for a header. Looking is cheaper than
        // always clearing, which would take that line away from the consumer.
        let next_header = words.offset_of(next) / 8;
        if unstamped(words[next_header].load(Relaxed), next).is_some() {
            rarely();
            words[next_header].store(!stamp(next), Relaxed);
        }
        let header = stamp(self.position) | u64::from(kind) << LEN_BITS | len as u64;
        let at = words.offset_of(std::mem::replace(&mut self.position, next));
        // Pairs with the load in `Consumer::peek`.
        words[at / 8].store(header, Release);
    }

    /// Where a line some records ahead lies, if the consumer has finished with it.
    #[inline(always)]
    pub(super) fn ahead<W: Words>(&self, words: &W) -> Option<usize> {
        let position = self.position + LOOK_AHEAD;
        (position < self.cursor + W::CAPACITY as u64).then(|| words.offset_of(position))
    }

    /// Where the next record will begin.
    #[inline(always)]
    pub(super) fn next_offset(&self, words: &impl Words) -> usize {
        words.offset_of(self.position)
    }

    /// Asks the consumer to write to each line before it gives that back, which takes it out of this core's cache.
    pub(super) fn ask_to_lose_lines(&self, words: &impl Words, wanted: bool) {
        if words[LOSES_LINES].load(Relaxed) != u64::from(wanted) {
            words[LOSES_LINES].store(wanted.into(), Relaxed);
        }
    }

    /// Asks for the doorbell when room is made. The caller tries `reserve` once more before it sleeps.
    pub(super) fn ask_for_room<W: Words>(&self, words: &W) {
        words[WANTS_ROOM].store(1, Relaxed);
        // Pairs with the fence in `Consumer::release`.
        W::Output::fence();
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Consumer {
    position: u64,
    published: u64,
}

impl Consumer {
    #[inline(always)]
    pub(super) fn is_ready(&self, words: &impl Words) -> bool {
        unstamped(words[words.offset_of(self.position) / 8].load(Relaxed), self.position).is_some()
    }

    /// Where the next record begins.
    #[inline(always)]
    pub(super) fn next_offset(&self, words: &impl Words) -> usize {
        words.offset_of(self.position)
    }

    /// What lies next, be it a filler or too long for the ring.
    #[inline(always)]
    pub(super) fn peek(&self, words: &impl Words) -> Option<Record> {
        let at = words.offset_of(self.position);
        let header = unstamped(words[at / 8].load(Acquire), self.position)?;
        let (kind, len) = ((header >> LEN_BITS) as u8, header as usize % (1 << LEN_BITS));
        Some(Record { kind, offset: at + 8, len })
    }

    /// Moves past the record of `len` bytes that [`Self::peek`] gave.
    #[inline(always)]
    pub(super) fn pass(&mut self, len: usize) {
        self.position += size_of_record(self.position, len) as u64;
    }

    /// The next record. Its bytes stay in place until `release`.
    #[inline(always)]
    pub(super) fn next<W: Words>(&mut self, words: &W) -> Result<Option<Record>> {
        // A lap has one filler at most.
        for _ in 0..2 {
            let Some(record) = self.peek(words) else { return Ok(None) };
            if record.offset + record.len > W::HEADER + W::CAPACITY {
                break;
            }
            self.pass(record.len);
            if record.kind != PADDING {
                return Ok(Some(record));
            }
        }
        Err(Error::protocol("the peer's shared-memory ring is corrupt"))
    }

    /// Whether [`Self::release`] has anything to do.
    #[inline(always)]
    pub(super) fn owes_room<W: Words>(&self) -> bool {
        // What is held back, a filler and the longest record together stay under the capacity.
        self.position - self.published >= W::CAPACITY as u64 / 8
    }

    /// See [`Producer::ask_to_lose_lines`].
    fn take_lines(&self, words: &impl Words) {
        for line in self.published.div_ceil(LINE as u64)..self.position / LINE as u64 {
            words[words.offset_of(line * LINE as u64) / 8].store(0, Relaxed);
        }
    }

    /// Gives back the room of the records read so far. True if the producer's doorbell must be rung.
    #[inline(always)]
    pub(super) fn release<W: Words>(&mut self, words: &W) -> bool {
        if !self.owes_room::<W>() {
            return false;
        }
        if words[LOSES_LINES].load(Relaxed) != 0 {
            self.take_lines(words);
        }
        self.published = self.position;
        words[CURSOR].store(self.position, Release);
        W::Output::fence();
        words[WANTS_ROOM].load(Relaxed) != 0 && words[WANTS_ROOM].swap(0) != 0
    }

    /// Spares the producer its fence, for as long as this side does not look away.
    pub(super) fn keep_polling(&self, words: &impl Words) {
        words[ATTENTION].store(POLLING, Relaxed);
    }

    /// Asks for the doorbell at the next record. The caller checks `is_ready` afterwards. That check is conclusive if
    /// this returns true. If not, the producer was not fencing, and the caller checks again a millisecond later.
    pub(super) fn look_away<W: Words>(&self, words: &W) -> bool {
        let before = words[ATTENTION].swap(AWAY);
        W::Output::fence();
        before != POLLING
    }
}

/// The shortest records take half a line, which halves the lines that a burst of them moves. A longer one ends on a
/// line's end, so that the next begins on a line of its own.
#[inline(always)]
fn size_of_record(position: u64, len: usize) -> usize {
    let start = position as usize % LINE;
    if 8 + len <= HALF_LINE { HALF_LINE } else { (start + 8 + len).next_multiple_of(LINE) - start }
}

/// The high bits of the header at `position`: a count of half lines. Fresh memory is zero, so it starts at 1.
#[inline(always)]
fn stamp(position: u64) -> u64 {
    (position + HALF_LINE as u64) << (STAMP_SHIFT - HALF_LINE.ilog2())
}

/// The kind and length in `word`, if that is the header of the record at `position`.
#[inline(always)]
fn unstamped(word: u64, position: u64) -> Option<u64> {
    Some(word ^ stamp(position)).filter(|rest| rest >> STAMP_SHIFT == 0)
}

#[cfg(test)]
mod tests;
