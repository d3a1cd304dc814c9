//! The fabric's state, and the two ways in which it tells a program of something: completions and events.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use ferrywire_sys::verbs::*;

use super::protocol::*;

pub type Pid = i32;

#[derive(Default)]
pub struct Fabric {
    pub cards: Vec<Card>,
    pub rules: Rules,
    pub processes: BTreeMap<Pid, Process>,
    /// Every object, whatever its sort.
    pub objects: BTreeMap<Handle, Object>,
    pub last_handle: Handle,
    pub regions: BTreeMap<Handle, Region>,
    /// By context, and by completion channel.
    pub listeners: BTreeMap<Handle, (UnixStream, VecDeque<Event>)>,
    pub completions: BTreeMap<Handle, Completions>,
    /// Shared queues by their own handle, and the others by their queue pair's. Each with its size.
    pub receives: BTreeMap<Handle, (VecDeque<Buffer>, u32)>,
    pub queue_pairs: BTreeMap<Handle, QueuePair>,
    /// When queue pairs next try their oldest request.
    pub agenda: BTreeSet<(Instant, Handle)>,
    /// Oldest first.
    pub late_writes: VecDeque<LateWrite>,
    pub misuses: u64,
}

#[derive(Default)]
pub struct Rules {
    /// The most that a request waits for its turn, and for how long an acknowledged write stays unseen.
    pub delay: Duration,
    pub lateness: Duration,
    /// Whether a card reaches only itself, as on a fabric with one switch for each rail.
    pub isolates_rails: bool,
    pub enforces_lock_limit: bool,
    pub refuses_dma_buf: bool,
    pub refuses_peer_memory: bool,
}

#[derive(Default)]
pub struct Process {
    pub counts: BTreeMap<String, u64>,
    /// The longest chain of crossings of the network that the process has heard of.
    pub hops: u64,
}

pub struct Object {
    pub owner: Owner,
    /// The objects that cannot be destroyed before it.
    pub parents: Vec<Handle>,
    pub unacknowledged: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Owner {
    pub pid: Pid,
    pub card: usize,
    pub context: Handle,
}

pub struct Region {
    pub domain: Handle,
    pub registration: Registration,
    /// Whether the program has replaced the pages, so that the card has others than it does.
    pub is_stale: bool,
}

pub struct Completions {
    /// Each with its count of hops, and with how many requests it frees in their send queue.
    pub entries: VecDeque<(Completion, u64, u32)>,
    pub size: u32,
    pub channel: Option<Handle>,
    pub is_armed: bool,
    pub cookie: u64,
    pub flag: u64,
}

pub struct QueuePair {
    pub shape: Shape,
    pub attributes: Attributes,
    /// Each with the count of hops at which it was posted.
    pub requests: VecDeque<(Request, u64)>,
    /// Requests whose places have not been freed by the polling of a completion, and those of them that ended with none.
    pub occupied: u32,
    pub unreported: u32,
    /// The attempts at the oldest request that went unanswered, and that found no buffer.
    pub silences: u8,
    pub refusals: u8,
}

/// Bytes that a card has acknowledged, and that have yet to cross the bus.
pub struct LateWrite {
    pub owner: Owner,
    pub memory: Memory,
    pub is_relaxed: bool,
    pub due: Instant,
    pub spans: Vec<(u64, usize)>,
    pub bytes: Vec<u8>,
}

impl Fabric {
    pub fn owner(&self, object: Handle) -> Owner {
        self.objects[&object].owner
    }

    pub fn counter(&mut self, pid: Pid, name: &str) -> &mut u64 {
        self.processes.entry(pid).or_default().counts.entry(name.into()).or_default()
    }

    /// Notes what a program must not do, whether or not a real card refuses it. Answers the `errno`.
    pub fn misuse(&mut self, what: fmt::Arguments) -> i32 {
        eprintln!("simulated RDMA card: {what}");
        self.misuses += 1;
        libc::EINVAL
    }

    /// `source` is a context or a completion channel.
    pub fn raise(&mut self, source: Handle, event: Event) {
        if let Some((socket, events)) = self.listeners.get_mut(&source) {
            events.push_back(event);
            // If the socket is full, it is readable.
            let _ = socket.write(&[0]);
        }
    }

    pub fn raise_for(&mut self, object: Handle, cookie: u64, sort: u32) {
        self.raise(self.owner(object).context, Event { object, cookie, sort });
    }

    pub fn complete(&mut self, object: Handle, completion: Completion, hops: u64, frees: u32) {
        let queue = self.completions.get_mut(&object).expect("a queue pair keeps its queues");
        let (cookie, was_empty) = (queue.cookie, queue.entries.is_empty());
        if queue.entries.len() == queue.size as usize {
            self.misuse(format_args!("a completion queue has overrun"));
            return self.raise_for(object, cookie, IBV_EVENT_CQ_ERR);
        }
        queue.entries.push_back((completion, hops, frees));
        let channel = queue.channel.filter(|_| std::mem::take(&mut queue.is_armed));
        if was_empty {
            self.show_completions(object);
        }
        channel.into_iter().for_each(|to| self.raise(to, Event { object, cookie, sort: 0 }));
    }

    /// Lets the program see, with no call, whether there are any.
    pub fn show_completions(&self, object: Handle) {
        let Completions { entries, flag, .. } = &self.completions[&object];
        attach(self.owner(object).pid, &[(*flag, 1)], &mut [(!entries.is_empty()).into()], true);
    }
}

/// Copies between `bytes` and a process's `spans`. False if those are not all mapped.
#[allow(unsafe_code)]
pub fn attach(pid: Pid, spans: &[(u64, usize)], bytes: &mut [u8], writes: bool) -> bool {
    let vector = |&(address, iov_len): &_| libc::iovec { iov_base: address as *mut _, iov_len };
    let remote: Vec<_> = spans.iter().map(vector).collect();
    let local = vector(&(bytes.as_mut_ptr() as u64, bytes.len()));
    let copy = if writes { libc::process_vm_writev } else { libc::process_vm_readv };
    // SAFETY: the local side is `bytes`, and the kernel checks the other.
    bytes.is_empty()
        || unsafe { copy(pid, &local, 1, remote.as_ptr(), remote.len() as _, 0) }
            == bytes.len() as isize
}
