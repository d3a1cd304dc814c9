//! Shares out the chunks of a transfer between its two sides, so that neither waits for a side that is not progressing.
//!
//! A transfer has one word in the header of the sender's ring: a generation, and the range of chunks that nobody has
//! taken. The receiver takes from the front and the sender from the back, so each keeps to its own part of the cache.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::numbers::Numbers;
use crate::os::word::Word;
use crate::wire::Claim;

/// The words of a ring's header that hold claims.
const SLOTS: Range<u32> = 64..192;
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
    numbers: Numbers,
    generation: u32,
}

/// One side's view of a claim. The word's line changes hands at every look, so each look is a single exchange, and
/// none is made whose answer is known.
#[derive(Clone, Debug)]
pub(crate) struct Share {
    pub(crate) claim: Claim,
    /// The chunks that nobody had taken at the last look. Before the first, a guess.
    unclaimed: Range<u64>,
}

impl Slots {
    /// Offers `len` bytes in chunks of at least `chunk`, unless every slot is taken.
    pub(super) fn open(&mut self, words: &[impl Word], len: usize, chunk: usize) -> Option<Share> {
        let slot = self.numbers.take(SLOTS)?;
        self.generation = (self.generation + 1) % (1 << (64 - 2 * CHUNK_BITS));
        let claim = Claim {
            slot,
            generation: self.generation,
            chunk: chunk.max(len.div_ceil(CHUNKS as usize - 1)),
        };
        let unclaimed = 0..len.div_ceil(claim.chunk) as u64;
        // The frame that names the claim publishes this.
        words[slot as usize].store(pack(&claim, &unclaimed), Relaxed);
        Some(Share { claim, unclaimed })
    }

    /// The claim has no chunks left.
    pub(super) fn close(&mut self, claim: Claim) {
        self.numbers.give_back(claim.slot);
    }
}

impl Share {
    /// The sender's view of a claim on `len` bytes. The claim comes from the peer.
    pub(crate) fn in_claim(claim: Claim, len: usize) -> Self {
        let chunks = (len.div_ceil(claim.chunk.max(1)) as u64).clamp(1, CHUNKS - 1);
        Self { claim, unclaimed: u64::from(chunks > 1)..chunks }
    }

    /// Takes the next bytes of a transfer of `len`.
    #[inline(always)]
    pub(super) fn take(
        &mut self,
        words: &[impl Word],
        len: usize,
        end: End,
    ) -> Option<Range<usize>> {
        let chunks = self.take_chunks(words, end)?;
        let byte = |chunk: u64| (chunk as usize).saturating_mul(self.claim.chunk).min(len);
        Some(byte(chunks.start)..byte(chunks.end)).filter(|bytes| !bytes.is_empty())
    }

    /// The word may hold anything, since the peer can write it.
    fn take_chunks(&mut self, words: &[impl Word], end: End) -> Option<Range<u64>> {
        let Self { claim, unclaimed, .. } = self;
        let word = words.get(claim.slot as usize).filter(|_| SLOTS.contains(&claim.slot))?;
        while !unclaimed.is_empty() {
            let Range { start: front, end: back } = *unclaimed;
            let (taken, left) = match end {
                End::Front => (front..front + 1, front + 1..back),
                End::Back => (back - 1..back, front..back - 1),
                End::All => (front..back, back..back),
            };
            // Only who copies is decided here. Frames say that the copying is done.
            let (old, new) = (pack(claim, unclaimed), pack(claim, &left));
            let Err(seen) = word.compare_exchange(old, new) else {
                *unclaimed = left;
                return Some(taken);
            };
            let stands = seen >> (2 * CHUNK_BITS) == u64::from(claim.generation);
            *unclaimed = if stands { (seen >> CHUNK_BITS) % CHUNKS..seen % CHUNKS } else { 0..0 };
        }
        None
    }
}

fn pack(claim: &Claim, chunks: &Range<u64>) -> u64 {
    (u64::from(claim.generation) << CHUNK_BITS | chunks.start) << CHUNK_BITS | chunks.end
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;

    fn words() -> Vec<AtomicU64> {
        (0..512).map(|_| AtomicU64::new(0)).collect()
    }

    #[test]
    fn both_ends_cover_the_transfer_once() {
        let words = words();
        let mut receiver = Slots::default().open(&words, 45, 10).unwrap();
        let mut sender = Share::in_claim(receiver.claim, 45);
        let taken =
            [End::Back, End::Front, End::Back, End::All, End::Front, End::Back].map(|end| {
                if end == End::Back { &mut sender } else { &mut receiver }.take(&words, 45, end)
            });
        assert_eq!(taken, [Some(40..45), Some(0..10), Some(30..40), Some(10..30), None, None]);
    }

    #[test]
    fn a_sender_takes_everything_from_a_receiver_that_is_away() {
        let words = words();
        let mut receiver = Slots::default().open(&words, 45, 10).unwrap();
        let mut sender = Share::in_claim(receiver.claim, 45);
        assert_eq!(std::iter::from_fn(|| sender.take(&words, 45, End::Back)).last(), Some(0..10));
        assert_eq!(receiver.take(&words, 45, End::All), None);
    }

    #[test]
    fn a_stale_claim_gets_nothing() {
        let (words, mut slots) = (words(), Slots::default());
        let claim = slots.open(&words, 45, 10).unwrap().claim;
        slots.close(claim);
        assert_eq!(slots.open(&words, 45, 10).unwrap().claim.slot, claim.slot);
        assert_eq!(Share::in_claim(claim, 45).take(&words, 45, End::Back), None);
    }

    #[test]
    fn under_loom_each_chunk_falls_to_one_side() {
        for end in [End::Front, End::All] {
            loom::model(move || {
                let words: std::sync::Arc<[loom::sync::atomic::AtomicU64]> =
                    (0..=SLOTS.start).map(|_| Default::default()).collect();
                let mut receiver = Slots::default().open(&words, 35, 10).unwrap();
                let (mut sender, shared) = (Share::in_claim(receiver.claim, 35), words.clone());
                let sender = loom::thread::spawn(move || {
                    std::iter::from_fn(|| sender.take(&shared, 35, End::Back)).collect::<Vec<_>>()
                });
                let mut taken: Vec<_> =
                    std::iter::from_fn(|| receiver.take(&words, 35, end)).collect();
                taken.extend(sender.join().unwrap().into_iter().rev());
                assert!(taken.into_iter().flatten().eq(0..35));
            });
        }
    }
}
