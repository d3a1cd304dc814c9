//! A kernel in memory, with the modules of `os::linux`, for many processes that take turns on one thread.
//!
//! Nothing happens here by itself: its caller moves the clock and the network. All chance comes from the thread's
//! `fastrand`, so one seed repeats a run. Shared memory is real.

pub(crate) mod clock;
pub(crate) mod doorbell;
pub(crate) mod local_socket;
pub(crate) mod poller;
pub(crate) mod process;
mod socket;
pub(crate) mod tcp_socket;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use process::Process;
use socket::{Name, Socket};

/// How the kernel misbehaves. A chance is in a thousand.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Faults {
    /// That a call finds descriptors or a queue's room used up.
    pub(crate) shortages: u32,
    /// That a copy between processes fails half way.
    pub(crate) broken_copies: u32,
    /// That other processes run in the middle of a call.
    pub(crate) preemptions: u32,
    /// The bytes that each end of a TCP connection holds.
    pub(crate) socket_buffer: usize,
}

#[derive(Default)]
struct Kernel {
    faults: Faults,
    run_others: Option<Rc<dyn Fn()>>,
    now: Duration,
    processes: Vec<Process>,
    current: usize,
    sockets: Vec<Socket>,
    listeners: BTreeMap<Name, usize>,
    writes: usize,
}

thread_local! {
    static KERNEL: RefCell<Kernel> = RefCell::default();
}

/// Starts afresh. A process that is preempted calls `run_others`.
pub(crate) fn boot(faults: Faults, run_others: Rc<dyn Fn()>) {
    KERNEL.set(Kernel { faults, run_others: Some(run_others), ..Kernel::default() });
}

pub(crate) fn stop_faults() {
    with(|kernel| {
        kernel.faults = Faults { socket_buffer: kernel.faults.socket_buffer, ..Faults::default() }
    });
}

pub(crate) fn open_sockets() -> usize {
    with(|kernel| kernel.sockets.iter().filter(|socket| !socket.is_closed).count())
}

/// True so many times in a thousand.
pub(crate) fn happens(chance: u32) -> bool {
    fastrand::u32(..1000) < chance
}

fn with<R>(act: impl FnOnce(&mut Kernel) -> R) -> R {
    KERNEL.with_borrow_mut(act)
}

fn is_short() -> bool {
    happens(with(|kernel| kernel.faults.shortages))
}

fn preempt() {
    let (others, current) = with(|kernel| {
        (kernel.run_others.clone().filter(|_| happens(kernel.faults.preemptions)), kernel.current)
    });
    others.into_iter().for_each(|run| run());
    with(|kernel| kernel.current = current);
}
