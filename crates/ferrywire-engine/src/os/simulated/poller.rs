//! A poller of simulated sockets and time. The wake-up signal is a real one.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use super::clock::{self, Millis};
use super::socket::Handle;
use super::{preempt, with};
use crate::error::{Error, Result};
use crate::os::fork::Descriptor;
use crate::os::linux::poller as linux;
pub(crate) use crate::os::linux::poller::OWN;
pub use crate::os::linux::poller::Signal;

/// Nobody sleeps on a descriptor here, so all share one, and ten thousand workers fit in a process.
static UNUSED: LazyLock<linux::Poller> =
    LazyLock::new(|| linux::Poller::new().expect("three descriptors are free"));

pub(crate) struct Poller {
    signal: Signal,
    watches: Watches,
    timer: Option<Millis>,
}

/// A socket's label unless it is muted, and whether bytes to read and room to write count.
type Interest = (Option<u64>, bool, bool);

#[derive(Clone, Default)]
struct Watches(Arc<Mutex<BTreeMap<usize, Interest>>>);

impl Watches {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<usize, Interest>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Poller {
    pub(crate) fn new() -> Result<Self> {
        let signal =
            Signal::new().map_err(|errno| Error::os("creating a worker's signal", errno))?;
        Ok(Self { signal, watches: Watches::default(), timer: None })
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        UNUSED.descriptor()
    }

    pub(crate) fn shared_descriptor(&self) -> Arc<Descriptor> {
        UNUSED.shared_descriptor()
    }

    pub(crate) fn signal(&self) -> &Signal {
        &self.signal
    }

    pub(crate) fn watch<S: AsFd>(&self, socket: S, label: u64) -> Result<Watched<S>> {
        let watch =
            Watch { index: Handle::index_of(socket.as_fd()), watches: self.watches.clone() };
        let watched = Watched { watch, socket };
        self.watches.lock().insert(watched.watch.index, (Some(label), true, false));
        Ok(watched)
    }

    pub(crate) fn ready(&self, labels: &mut Vec<u64>) -> bool {
        preempt();
        self.ready_now(labels)
    }

    /// Whether a thread that sleeps on the descriptor would wake.
    pub(crate) fn is_readable(&self) -> bool {
        self.ready_now(&mut Vec::new())
    }

    pub(crate) fn wake_after(&mut self, delay: Option<Millis>) {
        self.timer = delay.map(|delay| clock::now() + delay);
    }

    fn ready_now(&self, labels: &mut Vec<u64>) -> bool {
        let mut any = false;
        for (&index, &(label, readable, writable)) in self.watches.lock().iter() {
            let is_ready = with(|kernel| {
                (readable && kernel.sockets[index].is_readable())
                    || (writable && kernel.room_to_write(index) != 0)
            });
            if let Some(label) = label.filter(|_| is_ready) {
                any = true;
                labels.extend((label != OWN).then_some(label));
            }
        }
        fastrand::shuffle(labels);
        any || self.timer.is_some_and(|time| time <= clock::now()) || self.signal.is_written()
    }
}

pub(crate) struct Watched<S> {
    watch: Watch,
    socket: S,
}

struct Watch {
    index: usize,
    watches: Watches,
}

impl<S> Watched<S> {
    pub(crate) fn relabel(&self, label: u64, writable: bool) {
        self.watch.change((Some(label), true, writable));
    }

    pub(crate) fn await_room(&self, label: u64) {
        self.watch.change((Some(label), false, true));
    }

    pub(crate) fn mute(&self) {
        self.watch.change((None, false, false));
    }

    pub(crate) fn suspend(&self) {
        self.watch.watches.lock().remove(&self.watch.index);
    }

    pub(crate) fn resume(&self) -> Result<()> {
        self.watch.watches.lock().insert(self.watch.index, (None, false, false));
        Ok(())
    }

    pub(crate) fn into_inner(self) -> S {
        self.socket
    }
}

impl<S> std::ops::Deref for Watched<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.socket
    }
}

impl Watch {
    fn change(&self, to: Interest) {
        self.watches.lock().entry(self.index).and_modify(|watch| *watch = to);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.watches.lock().remove(&self.index);
    }
}
