//! Shares out the chunks of a transfer between its two sides, so that neither waits for a side that is not progressing.
//!
//! A transfer has one word in the header of the sender's ring: a generation, and the range of chunks that nobody has
//! taken. The receiver takes from the front and the sender from the back, so each keeps to its own part of the cache.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::wire::frame::Claim;

/// The words of a ring's header that hold claims.
const SLOTS: Range<u32> = 64..512;
const CHUNK_BITS: u32 = 20;
const CHUNKS: u64 = 1 << CHUNK_BITS;

/// Where in the unclaimed range a side takes its chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Front,
    Back,
    /// Everything that is left, so that nobody starts on more.
    All,
}

/// The receiver's record of the slots.
#[derive(Debug, Default)]
pub(super) struct Slots {
    fresh: u32,
    free: Vec<u32>,
    generation: u32,
}

impl Slots {
    /// Offers `len` bytes in chunks of at least `chunk`, unless every slot is taken.
    pub(super) fn open(&mut self, words: &[AtomicU64], len: usize, chunk: usize) -> Option<Claim> {
        let slot = self.free.pop().or_else(|| {
            let slot = Some(SLOTS.start + self.fresh).filter(|slot| SLOTS.contains(slot))?;
            self.fresh += 1;
            Some(slot)
        })?;
        self.generation = (self.generation + 1) % (1 << (64 - 2 * CHUNK_BITS));
        let claim = Claim {
            slot,
            generation: self.generation,
            chunk: chunk.max(len.div_ceil(CHUNKS as usize - 1)),
        };
        // The frame that names the claim publishes this.
        words[slot as usize].store(pack(&claim, 0..len.div_ceil(claim.chunk) as u64), Relaxed);
        Some(claim)
    }

    /// The claim has no chunks left.
    pub(super) fn close(&mut self, claim: Claim) {
        self.free.push(claim.slot);
    }
}

/// Takes the next bytes of a transfer of `len`. The claim and the word may both come from the peer.
pub(super) fn take(
    words: &[AtomicU64],
    claim: &Claim,
    len: usize,
    end: End,
) -> Option<Range<usize>> {
    let word = words.get(claim.slot as usize).filter(|_| SLOTS.contains(&claim.slot))?;
    let mut taken = 0..0;
    let update = |old: u64| {
        let (front, back) = ((old >> CHUNK_BITS) % CHUNKS, old % CHUNKS);
        if old >> (2 * CHUNK_BITS) != u64::from(claim.generation) || front >= back {
            return None;
        }
        let left;
        (taken, left) = match end {
            End::Front => (front..front + 1, front + 1..back),
            End::Back => (back - 1..back, front..back - 1),
            End::All => (front..back, back..back),
        };
        Some(pack(claim, left))
    };
    // Only who copies is decided here. Frames say that the copying is done.
    word.fetch_update(Relaxed, Relaxed, update).ok()?;
    let byte = |chunk: u64| (chunk as usize).saturating_mul(claim.chunk).min(len);
    Some(byte(taken.start)..byte(taken.end)).filter(|bytes| !bytes.is_empty())
}

fn pack(claim: &Claim, chunks: Range<u64>) -> u64 {
    (u64::from(claim.generation) << CHUNK_BITS | chunks.start) << CHUNK_BITS | chunks.end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_cover_the_transfer_once_and_a_stale_claim_gets_nothing() {
        let words: Vec<_> = (0..512).map(|_| AtomicU64::new(0)).collect();
        let mut slots = Slots::default();
        let claim = slots.open(&words, 45, 10).unwrap();
        let taken = [End::Back, End::Front, End::Back, End::All, End::Front]
            .map(|end| take(&words, &claim, 45, end));
        assert_eq!(taken, [Some(40..45), Some(0..10), Some(30..40), Some(10..30), None]);
        slots.close(claim);
        assert_eq!(slots.open(&words, 45, 10).unwrap().slot, claim.slot);
        assert_eq!(take(&words, &claim, 45, End::Back), None);
    }
}
