//! A ring of records with one producer and one consumer, in memory that they share.
//!
//! A record starts on a cache line with one header word: its position's stamp, a kind and a length. The consumer polls
//! that word, so a short message costs one line. Nothing is cleared between laps, and the consumer's cursor is
//! published only now and then. Neither side trusts what the other writes: at worst it gets an error.
//!
//! This file holds positions and orderings only. The caller moves the payload.
#![forbid(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
#[cfg(not(all(test, loom)))]
use std::sync::atomic::{AtomicU64, fence};

#[cfg(all(test, loom))]
use loom::sync::atomic::{AtomicU64, fence};

use crate::error::{Error, Result};

const LINE: usize = 64;
/// Bytes of records. 63 local peers then cost a rank 16 MiB, and a ring stays in a core's own cache.
pub(super) const CAPACITY: usize = if cfg!(all(test, loom)) { 4 * LINE } else { 256 << 10 };
/// Bytes before the records. The words below come first, and the rest is for the ring's owner.
pub(super) const HEADER: usize = if cfg!(all(test, loom)) { 3 * LINE } else { 4096 };
pub(super) const SIZE: usize = HEADER + CAPACITY;

/// How far the consumer has read.
const CURSOR: usize = 0;
/// Set by a producer that sleeps until there is room.
const WANTS_ROOM: usize = 1;
/// One of the three values below. It has lines of its own, because the producer reads it for every record.
const ATTENTION: usize = 16;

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

pub(super) type Words = [AtomicU64];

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
}

impl Producer {
    /// The offset at which to put a record's `len` bytes, if there is room.
    #[inline]
    pub(super) fn reserve(&mut self, words: &Words, len: usize) -> Option<usize> {
        let (size, left) = (size_of_record(len), CAPACITY - self.position as usize % CAPACITY);
        let padding = if size > left { left } else { 0 };
        // One line more, for `publish` to look at.
        let end = self.position + (padding + size + LINE) as u64;
        if end > self.cursor + CAPACITY as u64 {
            // Pairs with the store in `Consumer::release`.
            self.cursor = words[CURSOR].load(Acquire).min(self.position);
            if end > self.cursor + CAPACITY as u64 {
                return None;
            }
        }
        if padding != 0 {
            self.publish(words, PADDING, padding - 8);
        }
        Some(offset_of(self.position) + 8)
    }

    /// Publishes the reserved record. True if the consumer's doorbell must be rung.
    #[inline]
    pub(super) fn commit(&mut self, words: &Words, kind: u8, len: usize) -> bool {
        self.publish(words, kind, len);
        std::sync::atomic::compiler_fence(SeqCst);
        if words[ATTENTION].load(Relaxed) == POLLING {
            return false;
        }
        // Pairs with the fence in `Consumer::look_away`: it sees the record, or this sees that it is away.
        fence(SeqCst);
        words[ATTENTION].load(Relaxed) == AWAY && words[ATTENTION].swap(MAY_SLEEP, Relaxed) == AWAY
    }

    #[inline]
    fn publish(&mut self, words: &Words, kind: u8, len: usize) {
        let next = self.position + size_of_record(len) as u64;
        // The next header's place may hold last lap's payload, which could pass for a header. Looking is cheaper than
        // always clearing, which would take that line away from the consumer.
        let next_header = &words[offset_of(next) / 8];
        if next_header.load(Relaxed) >> STAMP_SHIFT == stamp(next) {
            next_header.store(!stamp(next) << STAMP_SHIFT, Relaxed);
        }
        let header = stamp(self.position) << STAMP_SHIFT | u64::from(kind) << LEN_BITS | len as u64;
        // Pairs with the load in `Consumer::next`.
        words[offset_of(self.position) / 8].store(header, Release);
        self.position = next;
    }

    /// Asks for the doorbell when room is made. The caller tries `reserve` once more before it sleeps.
    pub(super) fn ask_for_room(&self, words: &Words) {
        words[WANTS_ROOM].store(1, Relaxed);
        // Pairs with the fence in `Consumer::release`.
        fence(SeqCst);
    }
}

#[derive(Debug, Default)]
pub(super) struct Consumer {
    position: u64,
    published: u64,
}

impl Consumer {
    #[inline]
    pub(super) fn is_ready(&self, words: &Words) -> bool {
        words[offset_of(self.position) / 8].load(Relaxed) >> STAMP_SHIFT == stamp(self.position)
    }

    /// The next record. Its bytes stay in place until `release`.
    #[inline]
    pub(super) fn next(&mut self, words: &Words) -> Result<Option<Record>> {
        // A lap has one filler at most.
        for _ in 0..2 {
            let at = offset_of(self.position);
            let header = words[at / 8].load(Acquire);
            if header >> STAMP_SHIFT != stamp(self.position) {
                return Ok(None);
            }
            let record = Record {
                kind: (header >> LEN_BITS) as u8,
                offset: at + 8,
                len: header as usize % (1 << LEN_BITS),
            };
            if record.offset + record.len > SIZE {
                break;
            }
            self.position += size_of_record(record.len) as u64;
            if record.kind != PADDING {
                return Ok(Some(record));
            }
        }
        Err(Error::protocol("the peer's shared-memory ring is corrupt"))
    }

    /// Gives back the room of the records read so far. True if the producer's doorbell must be rung.
    #[inline]
    pub(super) fn release(&mut self, words: &Words) -> bool {
        // What is held back, a filler and the longest record together stay under the capacity.
        if self.position - self.published < CAPACITY as u64 / 8 {
            return false;
        }
        self.published = self.position;
        words[CURSOR].store(self.position, Release);
        fence(SeqCst);
        words[WANTS_ROOM].load(Relaxed) != 0 && words[WANTS_ROOM].swap(0, Relaxed) != 0
    }

    /// Spares the producer its fence, for as long as this side does not look away.
    pub(super) fn keep_polling(&self, words: &Words) {
        words[ATTENTION].store(POLLING, Relaxed);
    }

    /// Asks for the doorbell at the next record. The caller checks `is_ready` afterwards. That check is conclusive if
    /// this returns true. If not, the producer was not fencing, and the caller checks again a millisecond later.
    pub(super) fn look_away(&self, words: &Words) -> bool {
        let before = words[ATTENTION].swap(AWAY, Relaxed);
        fence(SeqCst);
        before != POLLING
    }
}

#[inline]
fn size_of_record(len: usize) -> usize {
    (8 + len).next_multiple_of(LINE)
}

#[inline]
fn offset_of(position: u64) -> usize {
    HEADER + position as usize % CAPACITY
}

/// Fresh memory is zero, so stamps start at 1.
#[inline]
fn stamp(position: u64) -> u64 {
    (position / LINE as u64 + 1) % (1 << (64 - STAMP_SHIFT))
}

#[cfg(test)]
mod tests;
