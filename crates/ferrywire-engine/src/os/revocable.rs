//! Takes memory back from peers that reach it by themselves.
//!
//! A word holds a value for as long as the memory is on offer. A reader looks at it after its copy. A writer counts
//! itself in before it looks, and the owner waits for the count, so one of them sees the other.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::word::Word;

/// For the owner, before it reuses the memory or looks at a count.
pub(crate) fn revoke<W: Word>(word: &W, value: u64) {
    word.store(value, Relaxed);
    // Pairs with the fence in `stands`.
    W::fence();
}

/// Whether the word holds `value` after all that this thread has done so far.
pub(crate) fn stands<W: Word>(word: &W, value: u64) -> bool {
    W::fence();
    word.load(Relaxed) == value
}

/// Counts a user in, who then asks [`stands`], and calls [`leave`] whatever the answer.
pub(crate) fn enter(users: &impl Word) {
    users.fetch_add(1, Relaxed);
}

pub(crate) fn leave(users: &impl Word) {
    // Pairs with the load in `is_in_use`.
    users.fetch_add(1u64.wrapping_neg(), Release);
}

/// After [`revoke`], a no is final.
pub(crate) fn is_in_use(users: &impl Word) -> bool {
    users.load(Acquire) != 0
}

#[cfg(test)]
mod loom_models {
    use loom::cell::Cell;
    use loom::sync::Arc;
    use loom::sync::atomic::AtomicU64;
    use loom::thread;

    use super::*;

    #[test]
    fn a_reader_never_keeps_bytes_from_after_the_revocation() {
        loom::model(|| {
            let shared = Arc::new((AtomicU64::new(7), AtomicU64::new(1)));
            let owner = shared.clone();
            thread::spawn(move || {
                revoke(&owner.0, 0);
                owner.1.store(2, Relaxed);
            });
            let copied = shared.1.load(Relaxed);
            assert!(!stands(&shared.0, 7) || copied == 1);
        });
    }

    /// Loom fails if the two writes to the cell are not ordered.
    #[test]
    fn a_writer_has_finished_or_stays_out_once_the_count_is_zero() {
        loom::model(|| {
            let shared = Arc::new((AtomicU64::new(7), AtomicU64::new(0), Cell::new("old")));
            let writer = shared.clone();
            let writer = thread::spawn(move || {
                let (word, users, memory) = &*writer;
                enter(users);
                if stands(word, 7) {
                    memory.set("put");
                }
                leave(users);
            });
            let (word, users, memory) = &*shared;
            revoke(word, 0);
            while is_in_use(users) {
                thread::yield_now();
            }
            memory.set("reused");
            writer.join().unwrap();
            assert_eq!(memory.get(), "reused");
        });
    }
}
