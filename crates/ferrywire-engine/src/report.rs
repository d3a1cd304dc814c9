//! What each peer was sent and by which path, and why a faster one was not taken.
//!
//! With `FERRYWIRE_REPORT=DIR`, the process keeps all of it in a [`file`] there.

mod file;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::{env, process};

use strum::VariantArray;

use self::file::ReportFile;
pub(crate) use self::file::Updater;
use crate::error::Error;
use crate::kinds::{MemoryKind, Path};
use crate::os::{fork, host, job, lock};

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
    /// The process that filled `ledgers`, and its [`fork::generation`]. A forked child starts afresh.
    owner: (u32, u32),
    /// The lines of the report that say whose it is.
    heading: String,
    ledgers: Vec<Arc<Ledger>>,
    /// Each peer's traffic. Kept for its memory, so that writing the report leaves the heap alone.
    rows: Vec<(u64, Traffic)>,
    file: Arc<ReportFile>,
    updater: Weak<Updater>,
}

impl Book {
    fn new(folder: PathBuf) -> Self {
        let (pid, host) = (process::id(), serde_json::Value::from(job::host_name()));
        let rank = serde_json::Value::from(job::rank());
        Self {
            owner: (pid, fork::watched_generation()),
            heading: format!("  \"host\": {host},\n  \"pid\": {pid},\n  \"rank\": {rank},\n"),
            ledgers: Vec::new(),
            rows: Vec::with_capacity(256),
            file: Arc::new(ReportFile::new(folder, render)),
            updater: Weak::new(),
        }
    }

    fn render(&mut self, out: &mut Vec<u8>, is_finished: bool) -> std::io::Result<()> {
        let mut fallbacks = BTreeMap::<_, u64>::new();
        self.rows.clear();
        for ledger in &self.ledgers {
            let peer = ledger.peer.load(Relaxed);
            self.rows.extend(ledger.rows().map(|row| (peer, row)));
            for (path, cause, count) in lock(&ledger.fallbacks).iter() {
                *fallbacks.entry((peer, path.name(), cause.to_string())).or_default() += count;
            }
            for ((path, cause), count) in lock(&ledger.passed_over).iter() {
                *fallbacks.entry((peer, path, cause.clone())).or_default() += count;
            }
        }
        let key = |&(peer, row): &(u64, Traffic)| (peer, row.path.name(), row.memory.name());
        self.rows.sort_unstable_by_key(key);
        let sum = |rows: &[(u64, Traffic)], of: fn(&Traffic) -> u64| {
            rows.iter().fold(0, |sum: u64, (_, row)| sum.wrapping_add(of(row)))
        };
        write!(out, "{{\n{}  \"finished\": {is_finished},\n", self.heading)?;
        write!(out, "  \"bytes_sent\": {},\n  \"traffic\": [", sum(&self.rows, |row| row.bytes))?;
        let start = |index| if index == 0 { "\n    " } else { ",\n    " };
        for (index, rows) in self.rows.chunk_by(|a, b| key(a) == key(b)).enumerate() {
            let (peer, path, memory) = key(&rows[0]);
            let (messages, bytes) = (sum(rows, |row| row.messages), sum(rows, |row| row.bytes));
            write!(out, r#"{}{{"peer": "{peer:016x}", "path": "{path}", "#, start(index))?;
            write!(out, r#""memory": "{memory}", "messages": {messages}, "bytes": {bytes}}}"#)?;
        }
        write!(out, "\n  ],\n  \"fallbacks\": [")?;
        for (index, ((peer, path, cause), count)) in fallbacks.into_iter().enumerate() {
            write!(out, r#"{}{{"peer": "{peer:016x}", "path": "{path}", "#, start(index))?;
            write!(out, r#""cause": {}, "count": {count}}}"#, serde_json::Value::from(cause))?;
        }
        write!(out, "\n  ]\n}}\n")
    }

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
            book.file.note_new_peer();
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

    /// The paths that have failed, each with its cause and how often.
    pub(crate) fn fallbacks(&self) -> Vec<(Path, Error, u64)> {
        lock(&self.fallbacks).clone()
    }

    pub(crate) fn traffic(&self) -> Vec<Traffic> {
        self.rows().collect()
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = Traffic> {
        let cells = Path::VARIANTS
            .iter()
            .flat_map(|&path| MemoryKind::ALL.iter().map(move |&memory| (path, memory)));
        let row = |(path, memory): (Path, MemoryKind)| {
            let [messages, bytes] = self.counts[path as usize][memory as usize]
                .each_ref()
                .map(|count| count.load(Relaxed));
            (messages != 0).then_some(Traffic { path, memory, messages, bytes })
        };
        cells.filter_map(row)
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

/// Keeps the file up to date for as long as it lives, if the process reports.
pub(crate) fn updater() -> Option<Arc<Updater>> {
    let file = {
        let book = book()?;
        match book.updater.upgrade() {
            Some(running) => return Some(running),
            None => book.file.clone(),
        }
    };
    // Two threads may each start one, which does no harm.
    let updater = Arc::new(Updater::start(file));
    book()?.updater = Arc::downgrade(&updater);
    Some(updater)
}

/// For a context that closes.
pub(crate) fn write() {
    finish(false);
}

extern "C" fn write_at_exit() {
    finish(true);
}

fn finish(exits: bool) {
    let file = book().map(|book| book.file.clone());
    file.inspect(|file| file.finish(exits));
}

fn render(out: &mut Vec<u8>, is_finished: bool) {
    // So that no child inherits the book's lock from a thread that it does not have.
    let _no_fork = fork::hold_off();
    // A vector takes every write.
    let _ = book().map(|mut book| book.render(out, is_finished));
}

fn book() -> Option<MutexGuard<'static, Book>> {
    static BOOK: OnceLock<Option<(PathBuf, Mutex<Book>)>> = OnceLock::new();
    let opened = BOOK.get_or_init(|| {
        // Absolute, because the program may change its directory before it exits.
        let folder = std::path::absolute(env::var_os("FERRYWIRE_REPORT")?).ok()?;
        host::at_exit(write_at_exit);
        Some((folder.clone(), Mutex::new(Book::new(folder))))
    });
    let (folder, book) = opened.as_ref()?;
    let mut book = lock(book);
    if book.owner != (process::id(), fork::generation()) {
        *book = Book::new(folder.clone());
    }
    Some(book)
}
