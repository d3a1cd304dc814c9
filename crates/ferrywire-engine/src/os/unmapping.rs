//! Learns from userfaultfd when a range of host memory loses its pages, with no hook in the allocator.
//!
//! A thread that unmaps watched memory stands still until the monitor has read the event, perhaps with the allocator's locks
//! held. So neither the monitor, nor whoever holds its table, ever allocates or frees.
//!
//! Only private anonymous memory is watched, because a file can lose its pages with no event. Whole mappings are, because
//! `mremap` refuses one that has been split. No page is ever write-protected, so there are no faults to serve.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Barrier, Mutex, Weak};
use std::task::Poll;
use std::thread::JoinHandle;

use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_WRITEPROTECT};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags, UserfaultfdFlags};

use super::fork::{self, Descriptor};
use super::lock::lock;
use super::thread;
use crate::span::Span;

const MOST_WATCHES: usize = 2048;
const WRITE_PROTECT_MODE: u64 = 1 << 1;

/// A process has one, since a mapping can report to only one. It ends with its last holder.
pub(crate) struct Monitor {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    /// A watched page of its own, which [`Watch::is_intact`] asks about.
    page: usize,
    generation: u32,
}

struct Shared {
    events: Descriptor,
    stop: OwnedFd,
    /// Each range in use. One that has lost pages is empty.
    table: Mutex<Vec<Option<Range<usize>>>>,
}

pub(crate) struct Watch(Arc<Monitor>, usize);

impl Monitor {
    /// There is none before Linux 5.11, or where seccomp forbids it.
    ///
    /// The answer is pending while another thread asks, for a forked child may have inherited the lock without that thread. Nor can
    /// forks be held off here, as the service thread already does so.
    pub(crate) fn shared() -> Poll<Option<Arc<Self>>> {
        static CURRENT: Mutex<Weak<Monitor>> = Mutex::new(Weak::new());
        let Ok(mut current) = CURRENT.try_lock() else { return Poll::Pending };
        let known = current.upgrade().filter(|monitor| monitor.is_ours());
        let start = || Self::start().map(Arc::new).inspect(|new| *current = Arc::downgrade(new));
        Poll::Ready(known.or_else(start))
    }

    fn start() -> Option<Self> {
        let flags = UserfaultfdFlags::CLOEXEC
            | UserfaultfdFlags::NONBLOCK
            | UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY);
        // SAFETY: no fault is ever handled through it.
        let events = Descriptor::open(|| unsafe { mm::userfaultfd(flags) }).ok()?;
        let (stop, table) =
            (eventfd(0, EventfdFlags::CLOEXEC).ok()?, Mutex::new(vec![None; MOST_WATCHES]));
        let shared = Arc::new(Shared { events, stop, table });
        let features =
            (UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP)
                .into();
        shared.control(UFFDIO_API, uffdio_api { api: 0xAA, features, ioctls: 0 }).ok()?;
        // SAFETY: a new mapping replaces nothing.
        let page = unsafe {
            mm::mmap_anonymous(std::ptr::null_mut(), 1, ProtFlags::READ, MapFlags::PRIVATE)
        };
        let mut monitor = Self {
            shared,
            thread: None,
            page: page.ok()? as usize,
            generation: fork::generation(),
        };
        let (shared, started) = (monitor.shared.clone(), Arc::new(Barrier::new(2)));
        let starting = started.clone();
        let work = move || {
            starting.wait();
            shared.serve();
        };
        monitor.thread = Some(thread::spawn("ferrywire-pages", work).ok()?);
        // A thread allocates as it starts.
        started.wait();
        monitor.shared.register(monitor.own_page()).ok().map(|()| monitor)
    }

    fn is_ours(&self) -> bool {
        self.generation == fork::generation()
    }

    fn own_page(&self) -> Range<usize> {
        self.page..self.page + rustix::param::page_size()
    }

    /// `None` unless all of `span` is writable, private and anonymous. Pages that are locked after this call are covered.
    pub(crate) fn watch(self: &Arc<Self>, span: Span) -> Option<Watch> {
        let range = span.address()..span.address() + span.len();
        self.shared.register(mappings_around(&range).filter(|_| self.is_ours())?).ok()?;
        let mut table = lock(&self.shared.table);
        let slot = table.iter().position(Option::is_none)?;
        table[slot] = Some(range);
        Some(Watch(self.clone(), slot))
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        let is_ours = self.is_ours();
        match self.thread.take() {
            Some(thread) if is_ours => {
                let _ = rustix::io::write(&self.shared.stop, &1u64.to_ne_bytes());
                let _ = thread.join();
            }
            inherited => std::mem::forget(inherited),
        }
        // SAFETY: nothing else knows of the page.
        let _ = unsafe { mm::munmap(self.page as *mut _, 1) };
    }
}

impl Shared {
    fn control<T>(&self, request: u32, mut argument: T) -> Result<(), Errno> {
        // SAFETY: each caller passes the structure that its request takes.
        let code = unsafe { libc::ioctl(self.events.as_raw_fd(), request as _, &raw mut argument) };
        if code == 0 {
            Ok(())
        } else {
            Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
        }
    }

    fn register(&self, range: Range<usize>) -> Result<(), Errno> {
        self.control(
            UFFDIO_REGISTER,
            uffdio_register { range: to_kernel(range), mode: WRITE_PROTECT_MODE, ioctls: 0 },
        )
    }

    fn serve(&self) {
        let mut ready =
            [PollFd::new(&self.events, PollFlags::IN), PollFd::new(&self.stop, PollFlags::IN)];
        while poll(&mut ready, None).is_err() || ready[1].revents().is_empty() {
            // Reading lets the other thread go on, so the table is locked first.
            let mut table = lock(&self.table);
            while let Some(lost) = self.next_event() {
                let hit = table
                    .iter_mut()
                    .flatten()
                    .filter(|at| at.start < lost.end && lost.start < at.end);
                hit.for_each(|range| *range = 0..0);
            }
        }
        // This ends every watch with no call of the allocator. A thread's own end gives pages back, and would wait for itself.
        // SAFETY: both descriptors are this value's, and stay open.
        unsafe { libc::dup3(self.stop.as_raw_fd(), self.events.as_raw_fd(), libc::O_CLOEXEC) };
    }

    /// The range whose pages have gone or moved.
    fn next_event(&self) -> Option<Range<usize>> {
        let mut bytes = [0; size_of::<uffd_msg>()];
        rustix::io::read(&self.events, &mut bytes).ok()?;
        // SAFETY: a message is plain data, and its event says which member of the union it has.
        let (start, end) = unsafe {
            let uffd_msg { event, arg, .. } = bytes.as_ptr().cast::<uffd_msg>().read_unaligned();
            match u32::from(event) {
                UFFD_EVENT_REMAP => (arg.remap.from, arg.remap.from + arg.remap.len),
                _ => (arg.remove.start, arg.remove.end),
            }
        };
        Some(start as usize..end as usize)
    }
}

impl Watch {
    /// Whether an event has told of a loss. For tidying: only [`Self::is_intact`] is certain.
    pub(crate) fn is_broken(&self) -> bool {
        !self.0.is_ours() || lock(&self.0.shared.table)[self.1] == Some(0..0)
    }

    /// Whether the range still has the pages that it had.
    ///
    /// An address is free for reuse before its event is queued. Until every event has been read, the kernel refuses to change any
    /// page's protection, so this asks it for no change.
    pub(crate) fn is_intact(&self) -> bool {
        let Monitor { shared, .. } = &*self.0;
        while !self.is_broken() {
            let unchanged = uffdio_writeprotect { range: to_kernel(self.0.own_page()), mode: 0 };
            match shared.control(UFFDIO_WRITEPROTECT, unchanged) {
                Err(Errno::AGAIN) => std::thread::yield_now(),
                result => return result.is_ok() && !self.is_broken(),
            }
        }
        false
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if self.0.is_ours() {
            lock(&self.0.shared.table)[self.1] = None;
        }
    }
}

fn to_kernel(range: Range<usize>) -> uffdio_range {
    uffdio_range { start: range.start as u64, len: range.len() as u64 }
}

/// The run of whole mappings that holds `range`, if each is writable, private and anonymous.
fn mappings_around(range: &Range<usize>) -> Option<Range<usize>> {
    let mut run: Option<Range<usize>> = None;
    for line in BufReader::new(File::open("/proc/self/maps").ok()?).lines() {
        let line = line.ok()?;
        let mut fields = line.split(' ');
        let [start, end] = <[_; 2]>::from(fields.next()?.split_once('-')?)
            .map(|at| usize::from_str_radix(at, 16).ok());
        let (start, end) = (start?, end?);
        if end <= range.start {
            continue;
        }
        let (rights, inode) = (fields.next()?, fields.nth(2)?);
        let follows = run.as_ref().map_or(start <= range.start, |run| run.end == start);
        (follows && matches!(rights, "rw-p" | "rwxp") && inode == "0").then_some(())?;
        run = Some(run.map_or(start, |run| run.start)..end);
        if end >= range.end {
            return run;
        }
    }
    None
}
