//! The table through which local peers see whether a key stands, and its owner whether they are using it.
//!
//! It holds each registration's secret, and for each peer a record that counts its accesses under way.
//! A peer holds a file lock on its record, which tells one that is paused from one that has died.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::error::{Error, ErrorKind, Result};
use crate::os::mapping::{FileName, SharedFile, WordArray};
use crate::os::revocable;

/// Registrations in one context at one time. Only the table's pages in use take memory.
const SLOTS: usize = 1 << 20;
/// A record's counts. Slots that are this far apart share one.
const COUNTS: usize = 256;
const RECORDS: usize = 4095;
/// The last word, which counts the attempts to claim a record.
const CLAIMS: usize = WORDS - 1;
const WORDS: usize = SLOTS + (RECORDS + 1) * COUNTS;

struct Words(WordArray<WORDS>);

impl Words {
    fn of(file: &SharedFile) -> Result<Self> {
        let words = WordArray::new(file.map_uninherited()?);
        words.map(Self).ok_or(Error::protocol("the peer's table of keys has the wrong size"))
    }

    #[inline]
    fn secret(&self, slot: u32) -> Option<&AtomicU64> {
        self.0.words()[..SLOTS].get(slot as usize)
    }

    #[inline]
    fn count(&self, record: usize, slot: u32) -> &AtomicU64 {
        &self.0.words()[SLOTS + record * COUNTS + slot as usize % COUNTS]
    }
}

/// The owner's side.
pub(super) struct KeyTable {
    words: Words,
    file: SharedFile,
    pub(super) name: Option<FileName>,
}

impl KeyTable {
    pub(super) fn new() -> Result<Self> {
        let file = SharedFile::create("ferrywire-keys", WORDS * 8)?;
        Ok(Self { words: Words::of(&file)?, name: file.name().ok(), file })
    }

    /// `None` beyond the last slot.
    pub(super) fn secret(&self, slot: u32) -> Option<&AtomicU64> {
        self.words.secret(slot)
    }

    /// Whether a live peer may be touching the slot's memory. Once the secret is cleared, a no is final.
    pub(super) fn is_in_use(&self, slot: u32) -> bool {
        let records = RECORDS.min(self.words.0.words()[CLAIMS].load(SeqCst) as usize);
        (0..records)
            .any(|at| revocable::is_in_use(self.words.count(at, slot)) && self.file.is_locked(at))
    }
}

/// A peer's side.
pub(crate) struct KeyTableView {
    words: Words,
    record: usize,
}

/// Keeps the owner from releasing a registration's memory.
pub(crate) struct KeyInUse {
    table: Arc<KeyTableView>,
    slot: u32,
}

impl KeyTableView {
    pub(crate) fn open(pid: i32, name: FileName) -> Result<Arc<Self>> {
        let file = SharedFile::open(pid, name, true)?;
        let words = Words::of(&file)?;
        for _ in 0..RECORDS {
            let record = words.0.words()[CLAIMS].fetch_add(1, SeqCst) as usize % RECORDS;
            // The mapping keeps the lock, so the descriptor can go.
            if file.try_lock(record)? {
                // Its last holder may have died in the middle of an access.
                (0..COUNTS as u32).for_each(|slot| words.count(record, slot).store(0, SeqCst));
                return Ok(Arc::new(Self { words, record }));
            }
        }
        Err(Error::new(ErrorKind::Exhausted, "over 4,095 workers use the peer's keys"))
    }

    #[inline]
    pub(super) fn holds(&self, slot: u32, secret: u64) -> bool {
        self.words.secret(slot).is_some_and(|entry| entry.load(Relaxed) == secret)
    }

    /// `None` if the key is revoked.
    pub(super) fn enter(self: &Arc<Self>, slot: u32, secret: u64) -> Option<KeyInUse> {
        // A key that is known to be revoked is not counted, so that trying it again and again holds nobody up.
        let entry = self.words.secret(slot).filter(|_| self.holds(slot, secret))?;
        revocable::enter(self.words.count(self.record, slot));
        Some(KeyInUse { table: self.clone(), slot }).filter(|_| revocable::stands(entry, secret))
    }
}

impl Drop for KeyInUse {
    fn drop(&mut self) {
        revocable::leave(self.table.words.count(self.table.record, self.slot));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_accesses_of_a_live_peer_count() {
        let table = KeyTable::new().unwrap();
        let open = || KeyTableView::open(std::process::id() as i32, table.name.unwrap()).unwrap();
        let (live, dying) = (open(), open());
        table.secret(7).unwrap().store(99, SeqCst);
        let access = live.enter(7, 99).unwrap();
        dying.words.count(dying.record, 7).fetch_add(1, SeqCst);
        table.secret(7).unwrap().store(0, SeqCst);
        assert!(live.enter(7, 99).is_none() && !table.is_in_use(8));
        drop(dying);
        assert!(table.is_in_use(7));
        drop(access);
        assert!(!table.is_in_use(7));
    }
}
