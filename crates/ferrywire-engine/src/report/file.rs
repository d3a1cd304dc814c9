//! The report's file, and the thread that keeps it up to date for a process that may be killed.
//!
//! The library handles no signal, and `MPI_Abort` runs no exit hook, so the file is written ahead of time. It is not mapped,
//! since a full disk or a deleted folder would then end the job, and not left to the service thread, which must not wait for a
//! file server. It is rewritten in place, which costs a parallel file system no metadata, and the thread no memory.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::os::fork::{self, Uninherited};
use crate::os::{lock, process, thread};

/// The pause between two looks is a quarter of the time since the newest peer came, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// It is also this many times as long as the last look took, so that a slow file server is asked less often.
const REST: u32 = 20;
/// For about a hundred peers.
const USUAL_LEN: usize = 16 << 10;

/// Appends the report as it stands, given whether it is a finished one.
pub(super) type Render = fn(&mut Vec<u8>, bool);

pub(super) struct ReportFile {
    folder: PathBuf,
    render: Render,
    contents: Mutex<Contents>,
    newest_peer: Mutex<Instant>,
    stirred: Condvar,
}

struct Contents {
    /// Chosen when the file is first opened.
    path: Option<PathBuf>,
    written: Vec<u8>,
    draft: Vec<u8>,
    /// Set as the process exits, after which the report stays a finished one.
    is_sealed: bool,
    has_warned: bool,
}

/// Keeps the thread running.
pub(crate) struct Updater {
    file: Arc<ReportFile>,
    stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
    /// See [`fork::generation`].
    generation: u32,
}

impl ReportFile {
    pub(super) fn new(folder: PathBuf, render: Render) -> Self {
        let [written, draft] = [USUAL_LEN; 2].map(Vec::with_capacity);
        let contents = Contents { path: None, written, draft, is_sealed: false, has_warned: false };
        let (contents, newest_peer) = (contents.into(), Instant::now().into());
        Self { folder, render, contents, newest_peer, stirred: Condvar::new() }
    }

    /// Has the thread look soon.
    pub(super) fn note_new_peer(&self) {
        *lock(&self.newest_peer) = Instant::now();
        self.stirred.notify_all();
    }

    /// Writes the report as a finished one. The thread leaves it so if the process `exits`.
    pub(super) fn finish(&self, exits: bool) {
        let mut contents = lock(&self.contents);
        // The file may have been removed or cut meanwhile.
        contents.written.fill(0);
        let saved = self.open(&mut contents).and_then(|file| self.save(&file, &mut contents, true));
        self.check(&mut contents, saved);
        contents.is_sealed |= exits;
    }

    /// A process id repeats between hosts and PID namespaces, so only the first to come gets it as its name.
    fn open(&self, contents: &mut Contents) -> io::Result<Uninherited<File>> {
        fs::create_dir_all(&self.folder)?;
        if let Some(path) = &contents.path {
            let mut options = File::options();
            return Uninherited::open(|| {
                options.write(true).create(true).truncate(false).open(path)
            });
        }
        let mut name = std::process::id().to_string();
        loop {
            let path = self.folder.join(format!("{name}.json"));
            match Uninherited::open(|| File::create_new(&path)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    let unique = process::random().map_err(io::Error::other)?;
                    name = format!("{}-{unique:016x}", std::process::id());
                }
                opened => return opened.inspect(|_| contents.path = Some(path)),
            }
        }
    }

    fn save(&self, file: &File, contents: &mut Contents, is_finished: bool) -> io::Result<()> {
        let Contents { written, draft, .. } = contents;
        draft.clear();
        (self.render)(draft, is_finished);
        // Never shorter, so that one write replaces all.
        draft.resize(draft.len().max(written.len()), b' ');
        if draft != written {
            file.write_all_at(draft, 0)?;
            std::mem::swap(draft, written);
        }
        Ok(())
    }

    fn check<T>(&self, contents: &mut Contents, result: io::Result<T>) -> Option<T> {
        if let Err(error) = &result
            && !std::mem::replace(&mut contents.has_warned, true)
        {
            log::warn!("FERRYWIRE_REPORT: cannot write in {}: {error}", self.folder.display());
        }
        result.ok()
    }

    fn update(&self, file: &File) {
        let mut contents = lock(&self.contents);
        if !contents.is_sealed {
            let saved = self.save(file, &mut contents, false);
            self.check(&mut contents, saved);
        }
    }

    fn keep_updated(&self, file: &File, stopped: &AtomicBool) {
        thread::unbind();
        while !stopped.load(Relaxed) {
            let began = Instant::now();
            self.update(file);
            let (rest, mut newest_peer) = (began.elapsed() * REST, lock(&self.newest_peer));
            while !stopped.load(Relaxed) {
                let calm = began.saturating_duration_since(*newest_peer);
                let pause = (calm / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).max(rest);
                let Some(left) = pause.checked_sub(began.elapsed()) else { break };
                let Ok((guard, _)) = self.stirred.wait_timeout(newest_peer, left) else { return };
                newest_peer = guard;
            }
        }
        self.update(file);
    }
}

impl Updater {
    /// Writes the file, and starts the thread. A failure only draws a warning.
    pub(super) fn start(file: Arc<ReportFile>) -> Self {
        let opened = {
            let mut contents = lock(&file.contents);
            let opened = file.open(&mut contents);
            file.check(&mut contents, opened)
        };
        let stopped = Arc::new(AtomicBool::new(false));
        let thread = opened.and_then(|opened| {
            file.update(&opened);
            let (file, stopped) = (file.clone(), stopped.clone());
            thread::spawn("ferrywire-file", move || file.keep_updated(&opened, &stopped))
                .inspect_err(|error| log::warn!("the report will not outlast a kill: {error}"))
                .ok()
        });
        Self { file, stopped, thread, generation: fork::generation() }
    }
}

impl Drop for Updater {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if self.generation != fork::generation() {
            // The thread is the parent's.
            return std::mem::forget(thread);
        }
        self.stopped.store(true, Relaxed);
        self.file.note_new_peer();
        // Joined, since the library may be unloaded next. It cannot have panicked.
        let _ = thread.join();
    }
}
