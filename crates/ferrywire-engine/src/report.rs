//! What each peer was sent and by which path, and why a faster one was not taken.
//!
//! With `FERRYWIRE_REPORT=DIR`, the process writes all of it to `DIR/PID.json` when a context closes and at exit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::{env, fs, process};

use serde_json::json;
use strum::VariantArray;

use crate::error::Error;
use crate::kinds::{MemoryKind, Path};
use crate::os::{host, lock};

/// The operations that a worker started towards one peer, on one path and from one kind of local memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traffic {
    /// How the bytes travelled.
    pub path: Path,
    /// The kind of the local buffer.
    pub memory: MemoryKind,
    /// How many operations.
    pub messages: u64,
    /// Their payloads' total length.
    pub bytes: u64,
}

/// One worker's record of one peer. Only that worker writes it; the atomics let the report read it from any thread.
#[derive(Default)]
pub(crate) struct Ledger {
    peer: AtomicU64,
    counts: [[[AtomicU64; 2]; MemoryKind::ALL.len()]; Path::VARIANTS.len()],
    fallbacks: Mutex<Vec<(Path, Error, u64)>>,
    /// Whether the process writes a report, for which alone these are kept: by path and cause, how often a path could not be
    /// tried at all.
    pub(crate) is_reported: bool,
    passed_over: Mutex<BTreeMap<(&'static str, String), u64>>,
}

/// Every ledger of a process that reports.
struct Book {
    folder: PathBuf,
    /// The process that filled `ledgers`. A forked child starts afresh.
    pid: u32,
    ledgers: Vec<Arc<Ledger>>,
}

impl Book {
    /// Keeps one closed ledger for each peer, so that a peer that connects again and again takes no more room.
    fn merge_closed(&mut self) {
        let mut kept = BTreeMap::<u64, Arc<Ledger>>::new();
        self.ledgers.retain_mut(|ledger| {
            if Arc::get_mut(ledger).is_none() {
                return true;
            }
            let first = kept.entry(ledger.peer.load(Relaxed)).or_insert_with(|| ledger.clone());
            if Arc::ptr_eq(first, ledger) {
                return true;
            }
            let [sums, parts] =
                [&*first, &*ledger].map(|of| of.counts.as_flattened().as_flattened());
            sums.iter()
                .zip(parts)
                .for_each(|(sum, part)| _ = sum.fetch_add(part.load(Relaxed), Relaxed));
            for &(path, cause, count) in lock(&ledger.fallbacks).iter() {
                first.add_fallbacks(path, cause, count);
            }
            for (reason, count) in std::mem::take(&mut *lock(&ledger.passed_over)) {
                *lock(&first.passed_over).entry(reason).or_default() += count;
            }
            false
        });
        self.ledgers.reserve(self.ledgers.len());
    }
}

impl Ledger {
    pub(crate) fn open(peer: u64) -> Arc<Self> {
        let book = book();
        let ledger =
            Arc::new(Self { peer: peer.into(), is_reported: book.is_some(), ..Self::default() });
        if let Some(mut book) = book {
            if book.ledgers.len() == book.ledgers.capacity() {
                book.merge_closed();
            }
            book.ledgers.push(ledger.clone());
        }
        ledger
    }

    /// For a peer that was known only by its socket address.
    pub(crate) fn name_peer(&self, peer: u64) {
        self.peer.store(peer, Relaxed);
    }

    #[inline]
    pub(crate) fn count(&self, path: Path, memory: MemoryKind, len: usize) {
        self.count_many(path, memory, (1, len));
    }

    #[inline]
    pub(crate) fn count_many(
        &self,
        path: Path,
        memory: MemoryKind,
        (operations, len): (u64, usize),
    ) {
        let [messages, bytes] = &self.counts[path as usize][memory as usize];
        messages.store(messages.load(Relaxed) + operations, Relaxed);
        bytes.store(bytes.load(Relaxed).wrapping_add(len as u64), Relaxed);
    }

    /// Notes that `path` was passed over because of `cause`.
    #[cold]
    pub(crate) fn fall_back(&self, path: Path, cause: Error) {
        if self.add_fallbacks(path, cause, 1) {
            warn_slower(path, cause);
        }
    }

    /// The same where nothing has failed, so that there is no warning.
    #[cold]
    pub(crate) fn pass_over(&self, path: Path, cause: impl Into<String>, operations: u64) {
        if self.is_reported {
            *lock(&self.passed_over).entry((path.name(), cause.into())).or_default() += operations;
        }
    }

    /// True if they are the first.
    fn add_fallbacks(&self, path: Path, cause: Error, more: u64) -> bool {
        let mut fallbacks = lock(&self.fallbacks);
        let known = fallbacks.iter_mut().find(|(at, why, _)| (*at, *why) == (path, cause));
        let first = known.map(|(_, _, count)| *count += more).is_none();
        fallbacks.extend(first.then_some((path, cause, more)));
        first
    }

    /// The newest cause for which `path` was passed over.
    pub(crate) fn cause_against(&self, path: Path) -> Option<Error> {
        lock(&self.fallbacks).iter().rfind(|&&(at, ..)| at == path).map(|&(_, cause, _)| cause)
    }

    pub(crate) fn traffic(&self) -> Vec<Traffic> {
        let cells = Path::VARIANTS
            .iter()
            .flat_map(|&path| MemoryKind::ALL.iter().map(move |&memory| (path, memory)));
        let row = |(path, memory): (Path, MemoryKind)| {
            let [messages, bytes] = self.counts[path as usize][memory as usize]
                .each_ref()
                .map(|count| count.load(Relaxed));
            (messages != 0).then_some(Traffic { path, memory, messages, bytes })
        };
        cells.filter_map(row).collect()
    }
}

/// Logs each text once in the process.
pub(crate) fn warn_once(text: &str) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if lock(&SAID).insert(text.into()) {
        log::warn!("{text}");
    }
}

pub(crate) fn warn_slower(path: Path, cause: Error) {
    warn_once(&format!("taking a slower path than {}: {cause}", path.name()));
}

pub(crate) fn warn_starved() {
    warn_once("peers cannot connect until descriptors are free: see ulimit -n");
}

pub(crate) fn warn_full(limit: usize) {
    warn_once(&format!(
        "messages that have no receive yet would take over {limit} bytes, so their senders \
         now wait for those receives: post them sooner, or raise FERRYWIRE_MAX_UNEXPECTED"
    ));
}

/// Makes sure that a process that reports does so at exit, even if it never has a peer.
pub(crate) fn start() {
    drop(book());
}

pub(crate) extern "C" fn write() {
    let Some(book) = book() else { return };
    let mut traffic = BTreeMap::<_, [u64; 2]>::new();
    let mut fallbacks = BTreeMap::<_, u64>::new();
    for ledger in &book.ledgers {
        let peer = format!("{:016x}", ledger.peer.load(Relaxed));
        for row in ledger.traffic() {
            let [messages, bytes] =
                traffic.entry((peer.clone(), row.path.name(), row.memory.name())).or_default();
            (*messages, *bytes) = (*messages + row.messages, *bytes + row.bytes);
        }
        for (path, cause, count) in lock(&ledger.fallbacks).iter() {
            *fallbacks.entry((peer.clone(), path.name(), cause.to_string())).or_default() += count;
        }
        for ((path, cause), count) in lock(&ledger.passed_over).iter() {
            *fallbacks.entry((peer.clone(), path, cause.clone())).or_default() += count;
        }
    }
    let report = json!({
        "bytes_sent": traffic.values().map(|[_, bytes]| bytes).sum::<u64>(),
        "traffic": traffic.iter().map(|((peer, path, memory), [messages, bytes])| {
            json!({"peer": peer, "path": path, "memory": memory, "messages": messages, "bytes": bytes})
        }).collect::<Vec<_>>(),
        "fallbacks": fallbacks.iter().map(|((peer, path, cause), count)| {
            json!({"peer": peer, "path": path, "cause": cause, "count": count})
        }).collect::<Vec<_>>(),
    });
    // Renamed into place, so that a reader never meets half a file.
    let (draft, file) = (
        book.folder.join(format!(".{}.part", book.pid)),
        book.folder.join(format!("{}.json", book.pid)),
    );
    let written = fs::create_dir_all(&book.folder)
        .and_then(|()| fs::write(&draft, format!("{report:#}\n")))
        .and_then(|()| fs::rename(&draft, &file));
    if let Err(error) = written {
        log::warn!("FERRYWIRE_REPORT: cannot write {}: {error}", file.display());
    }
}

fn book() -> Option<MutexGuard<'static, Book>> {
    static BOOK: OnceLock<Option<Mutex<Book>>> = OnceLock::new();
    let book = BOOK.get_or_init(|| {
        // Absolute, because the program may change its directory before it exits.
        let folder = std::path::absolute(env::var_os("FERRYWIRE_REPORT")?).ok()?;
        host::at_exit(write);
        Some(Mutex::new(Book { folder, pid: process::id(), ledgers: Vec::new() }))
    });
    let mut book = lock(book.as_ref()?);
    if book.pid != process::id() {
        book.pid = process::id();
        book.ledgers.clear();
    }
    Some(book)
}
