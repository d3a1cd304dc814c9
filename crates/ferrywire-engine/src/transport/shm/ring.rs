//! A ring of records with one producer and one consumer, in memory that they share.
//!
//! A record starts with one header word: its position's stamp, a kind and a length. The consumer polls
//! that word, so a short message costs one line. Nothing is cleared between laps, and the consumer's cursor is
//! published only now and then. Neither side trusts what the other writes: at worst it gets an error.
//!
//! A lap need not go to the end: the producer leaves the rest out with a filler, and those pages then take no memory. If the
//! next lap catches up with the consumer, another filler takes it past the unread records into that unused part.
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
/// The longest lap, which still stays in a core's own cache.
pub(super) const CAPACITY: usize = 256 << 10;
/// Bytes before the records. The words below come first, and the rest is for the ring's owner. With two of the longest
/// fragments they fill five pages.
pub(super) const HEADER: usize = 3584;
pub(super) const SIZE: usize = (HEADER + CAPACITY).next_multiple_of(4096);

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

/// The kind of a filler.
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
    /// Records may end up to here with no other check, and tiny ones may begin below the second.
    until: u64,
    tiny_until: u64,
    /// How many of the ring's bytes the last lap has used.
    last_lap: usize,
    /// See [`Self::ask_to_lose_lines`].
    pub(super) loses_lines: bool,
}

impl Producer {
    /// Learns how far the consumer has read. True if that is news.
    pub(super) fn refresh(&mut self, words: &impl Words) -> bool {
        // Pairs with the store in `Consumer::release`.
        let cursor = words[CURSOR].load(Acquire).min(self.position);
        std::mem::replace(&mut self.cursor, cursor) != cursor
    }

    /// The offset at which to put a record's `len` bytes, if [`Self::find_room`] has found enough.
    #[inline(always)]
    pub(super) fn reserve(&self, words: &impl Words, len: usize) -> Option<usize> {
        let end = self.position + size_of_record(self.position, len) as u64;
        (end <= self.until).then(|| words.offset_of(self.position) + 8)
    }

    /// The same for a record of at most [`TINY`] bytes.
    #[inline(always)]
    pub(super) fn reserve_tiny(&self, words: &impl Words) -> Option<usize> {
        (self.position < self.tiny_until).then(|| words.offset_of(self.position) + 8)
    }

    /// Reserves `len` bytes within the ring's first `lap`, if there was room at the last `refresh`. There will be once the
    /// consumer has caught up, unless `lap` is under [`shortest_lap`].
    pub(super) fn find_room<W: Words>(
        &mut self,
        words: &W,
        len: usize,
        lap: usize,
    ) -> Option<usize> {
        let (capacity, room) = (W::CAPACITY as u64, (size_of_record(0, len) + LINE) as u64);
        let start = self.position / capacity * capacity;
        let (unused, end) = (start + self.last_lap as u64, start + lap as u64);
        if self.cursor < start && self.position < unused {
            self.allow(end.min(self.cursor + capacity));
            // A small part is not worth ending the lap for.
            if self.reserve(words, len).is_some() || unused + room.max(lap as u64 / 4) > end {
                return self.reserve(words, len);
            }
            self.skip_to(words, unused);
        }
        self.allow(end);
        if self.reserve(words, len).is_none() && self.cursor >= start + room {
            self.last_lap = (self.position - start + 8).next_multiple_of(LINE as u64) as usize;
            self.skip_to(words, start + capacity);
            self.allow(end.min(self.cursor) + capacity);
        }
        self.reserve(words, len)
    }

    /// A line is kept for the filler that may follow, and for `publish` to look at.
    fn allow(&mut self, end: u64) {
        self.until = end.saturating_sub(LINE as u64);
        self.tiny_until = self.until.saturating_sub(LOOK_AHEAD + TINY_ROOM);
    }

    fn skip_to(&mut self, words: &impl Words, position: u64) {
        self.publish(words, PADDING, (position - self.position) as usize - 8);
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    pub(super) fn laps(&self) -> u64 {
        self.position / CAPACITY as u64
    }

    /// Whether the consumer has said that it has read everything. The next record then asks for room again.
    pub(super) fn pause(&mut self, words: &impl Words) -> bool {
        self.allow(0);
        self.refresh(words);
        self.cursor == self.position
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
    pub(super) fn ahead(&self, words: &impl Words) -> Option<usize> {
        let position = self.position + LOOK_AHEAD;
        (position < self.until).then(|| words.offset_of(position))
    }

    /// Where the next record will begin.
    #[inline(always)]
    pub(super) fn next_offset(&self, words: &impl Words) -> usize {
        words.offset_of(self.position)
    }

    /// Asks the consumer to write to each line before it gives that back, which takes it out of this core's cache.
    pub(super) fn ask_to_lose_lines(&mut self, words: &impl Words, wanted: bool) {
        if std::mem::replace(&mut self.loses_lines, wanted) != wanted {
            words[LOSES_LINES].store(wanted.into(), Relaxed);
        }
    }

    /// Asks for the doorbell when room is made. The caller tries once more before it sleeps.
    pub(super) fn ask_for_room<W: Words>(&self, words: &W) {
        words[WANTS_ROOM].store(1, Relaxed);
        // Pairs with the fence in `Consumer::release`.
        W::Output::fence();
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Consumer {
    position: u64,
    /// Where the records begin whose room has not been given back, fillers aside, and from where on that is due.
    held: u64,
    release_at: u64,
    /// From where on that is worth doing early, for want of other work.
    idle_release_at: u64,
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
        // No more than two fillers follow each other.
        for _ in 0..3 {
            let Some(record) = self.peek(words) else { return Ok(None) };
            if record.offset + record.len > W::HEADER + W::CAPACITY {
                break;
            }
            self.pass(record.len);
            if record.kind != PADDING {
                return Ok(Some(record));
            }
            (self.held, self.release_at) = (self.position, 0);
        }
        Err(Error::protocol("the peer's shared-memory ring is corrupt"))
    }

    /// Whether it is time for [`Self::release`].
    #[inline(always)]
    pub(super) fn owes_room(&self) -> bool {
        self.position > self.release_at
    }

    /// The same for a consumer that is idle. Taking the producer's lines is slow, and would otherwise delay a message.
    #[inline(always)]
    pub(super) fn owes_lines(&self) -> bool {
        self.position > self.idle_release_at
    }

    pub(super) fn holds_room(&self) -> bool {
        self.position != self.held
    }

    /// See [`Producer::ask_to_lose_lines`].
    fn take_lines(&self, words: &impl Words) {
        for line in self.held.div_ceil(LINE as u64)..self.position / LINE as u64 {
            words[words.offset_of(line * LINE as u64) / 8].store(0, Relaxed);
        }
    }

    /// Gives back the room of the records read so far. True if the producer's doorbell must be rung.
    #[inline(always)]
    pub(super) fn release<W: Words>(&mut self, words: &W) -> bool {
        self.idle_release_at = u64::MAX;
        if words[LOSES_LINES].load(Relaxed) != 0 {
            self.take_lines(words);
            self.idle_release_at = self.position + held_back::<W>(0) as u64;
        }
        let held = held_back::<W>(self.position as usize % W::CAPACITY);
        (self.held, self.release_at) = (self.position, self.position + held as u64);
        words[CURSOR].store(self.position, Release);
        W::Output::fence();
        words[WANTS_ROOM].load(Relaxed) != 0 && words[WANTS_ROOM].swap(0) != 0
    }

    /// Spares the producer its fence, for as long as this side does not look away.
    pub(super) fn keep_polling(&self, words: &impl Words) {
        // A store would take the line from the producer.
        if words[ATTENTION].load(Relaxed) != POLLING {
            words[ATTENTION].store(POLLING, Relaxed);
        }
    }

    /// Asks for the doorbell at the next record. The caller checks `is_ready` afterwards. That check is conclusive if
    /// this returns true. If not, the producer was not fencing, and the caller checks again once its stores must have drained.
    pub(super) fn look_away<W: Words>(&self, words: &W) -> bool {
        let before = words[ATTENTION].swap(AWAY);
        W::Output::fence();
        before != POLLING
    }
}

/// How much a consumer reads from `offset` on before it gives room back. It does not know the lap, but that is at least so long.
fn held_back<W: Words>(offset: usize) -> usize {
    (offset / 4).clamp(W::CAPACITY / 256, W::CAPACITY / 8)
}

/// A lap that has room for a record of `len` bytes, either behind the last or before what the consumer holds back.
pub(super) fn shortest_lap<W: Words>(_: &W, len: usize) -> usize {
    let room = size_of_record(0, len) + LINE;
    2 * room + LINE + held_back::<W>(room)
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
