//! How all of a worker's local peers get its attention, with no descriptor for any of them.
//!
//! A peer sets its bit in a word that the worker looks at on every turn. Only if the worker may be asleep does the peer also
//! ring its doorbell. A peer that cannot map the word always does, and its ring is always polled.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::error::Result;
use crate::os::doorbell::Doorbell;
use crate::os::mapping::{FileName, SharedFile, WordArray};
use crate::os::word::Word;

const BITS: usize = 0;
const ASLEEP: usize = 1;
const WORDS: usize = 2;

/// The bit that tells of a new connection.
pub(crate) const DIALLED: u64 = 1 << 63;

/// Peers share the other bits.
pub(crate) fn bit_of(worker: u64) -> u64 {
    1 << (worker % 63)
}

pub(crate) struct Mailbox {
    words: WordArray<WORDS>,
    file: SharedFile,
    doorbell: Arc<Doorbell>,
    worker: u64,
}

/// A peer's mailbox.
pub(crate) struct Bell {
    words: Option<WordArray<WORDS>>,
    peer: u64,
    own_bit: u64,
    own_doorbell: Arc<Doorbell>,
}

impl Mailbox {
    pub(crate) fn open(worker: u64) -> Result<Self> {
        let file = SharedFile::create("ferrywire-mailbox", WORDS * 8)?;
        let words = WordArray::new(file.map_uninherited()?).expect("the file is this long");
        Ok(Self { words, file, doorbell: Arc::new(Doorbell::open(worker)?), worker })
    }

    pub(crate) fn name(&self) -> Result<FileName> {
        self.file.name()
    }

    /// The mailbox of worker `peer`, which is mapped if its process and its name there are known and open to us.
    pub(crate) fn bell_of(&self, peer: u64, place: Option<(i32, FileName)>) -> Bell {
        let map = |(pid, name)| SharedFile::open(pid, name, true)?.map_uninherited();
        let words = place.and_then(|place| WordArray::new(map(place).ok()?));
        Bell { words, peer, own_bit: bit_of(self.worker), own_doorbell: self.doorbell.clone() }
    }

    #[inline(always)]
    pub(crate) fn has_mail(&self) -> bool {
        self.words.words()[BITS].load(Relaxed) != 0
    }

    /// The bits of the peers that have something to show.
    pub(crate) fn take(&self) -> u64 {
        take(self.words.words())
    }

    /// Has mail ring the doorbell. False if there is some already.
    pub(crate) fn fall_asleep(&self) -> bool {
        fall_asleep(self.words.words())
    }

    /// The doorbell has rung. Peers never clear the flag, for one that stopped just then would silence all the others.
    pub(crate) fn wake(&self) {
        self.words.words()[ASLEEP].store(0, Relaxed);
        self.doorbell.silence();
    }

    pub(crate) fn doorbell(&self) -> Arc<Doorbell> {
        self.doorbell.clone()
    }
}

impl Bell {
    pub(super) fn is_mapped(&self) -> bool {
        self.words.is_some()
    }

    /// Has the peer look at its link to us.
    pub(crate) fn ring(&self) {
        if self.words.as_ref().is_none_or(|words| post(words.words(), self.own_bit)) {
            self.own_doorbell.ring(self.peer);
        }
    }

    /// Has a peer that polls look at its listening socket now.
    pub(super) fn knock(&self) {
        self.words.iter().for_each(|words| _ = post(words.words(), DIALLED));
    }
}

/// True if the doorbell must be rung.
fn post<W: Word>(words: &[W; WORDS], bit: u64) -> bool {
    words[BITS].fetch_or(bit, Release);
    // Pairs with the fence in `fall_asleep`.
    W::fence();
    words[ASLEEP].load(Relaxed) != 0
}

fn take<W: Word>(words: &[W; WORDS]) -> u64 {
    let bits = words[BITS].swap(0);
    // Pairs with the change in `post`.
    W::fence();
    bits
}

fn fall_asleep<W: Word>(words: &[W; WORDS]) -> bool {
    words[ASLEEP].store(1, Relaxed);
    W::fence();
    words[BITS].load(Relaxed) == 0
}

#[cfg(test)]
mod loom_models {
    use loom::sync::Arc;
    use loom::sync::atomic::AtomicU64;

    use super::*;

    #[test]
    fn a_worker_sees_what_was_posted_or_is_rung() {
        loom::model(|| {
            let shared = Arc::new((<[AtomicU64; WORDS]>::default(), AtomicU64::new(0)));
            let peer = shared.clone();
            let peer = loom::thread::spawn(move || {
                peer.1.store(7, Relaxed);
                post(&peer.0, 4)
            });
            let is_seen = take(&shared.0) == 4;
            assert!(!is_seen || shared.1.load(Relaxed) == 7);
            let sleeps = fall_asleep(&shared.0);
            assert!(peer.join().unwrap() || is_seen || !sleeps);
        });
    }
}
