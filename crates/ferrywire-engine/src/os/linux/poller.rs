//! One epoll descriptor for a worker's sockets, its timer and its wake-up signal.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use super::clock::Millis;
use crate::error::{Error, Result};
use crate::os::fork::Descriptor;

/// The label of the descriptors that only end a sleep.
pub(crate) const OWN: u64 = u64::MAX;
const ZERO: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

pub(crate) struct Poller {
    epoll: Arc<Descriptor>,
    timer: Descriptor,
    timer_set: bool,
    signal: Signal,
}

/// Wakes a worker's sleeper from any thread.
#[derive(Clone, Debug)]
pub struct Signal(Arc<Event>);

#[derive(Debug)]
struct Event {
    descriptor: Descriptor,
    /// Set after each write, so that whoever clears it also drains the descriptor.
    written: AtomicBool,
    raised: AtomicBool,
}

impl Signal {
    pub(in crate::os) fn new() -> rustix::io::Result<Self> {
        let descriptor =
            Descriptor::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))?;
        let (written, raised) = Default::default();
        Ok(Self(Arc::new(Event { descriptor, written, raised })))
    }

    /// Whether its descriptor is readable.
    #[cfg(feature = "simulation")]
    pub(in crate::os) fn is_written(&self) -> bool {
        self.0.written.load(SeqCst)
    }

    /// Makes the event descriptor readable until the next `arm`, and that answer busy.
    pub fn raise(&self) {
        self.0.raised.store(true, SeqCst);
        self.write();
    }

    /// Makes the event descriptor readable until the worker is next found idle.
    pub fn nudge(&self) {
        if !self.0.written.load(SeqCst) {
            self.write();
        }
    }

    /// Whether it was raised since the last call.
    pub(crate) fn take(&self) -> bool {
        self.0.raised.swap(false, SeqCst)
    }

    /// Undoes nudges, and raises that have been taken.
    pub(crate) fn drain(&self) {
        if self.0.written.swap(false, SeqCst) {
            let _ = rustix::io::read(&self.0.descriptor, &mut [0; 8]);
            if self.0.raised.load(SeqCst) {
                self.write();
            }
        }
    }

    fn write(&self) {
        // A full counter is already readable.
        let _ = rustix::io::write(&self.0.descriptor, &1u64.to_ne_bytes());
        self.0.written.store(true, SeqCst);
    }
}

/// Gives `each` the labels that are ready, after waiting up to `timeout_ms` for one. A negative time has no end.
#[allow(unsafe_code)]
pub(in crate::os) fn wait(epoll: &Descriptor, timeout_ms: i32, each: impl FnMut(u64)) {
    const NONE: usize = 0;
    let mut space = [MaybeUninit::<libc::epoll_event>::uninit(); 64];
    let (epoll, most, timeout) = (epoll.as_raw_fd() as usize, space.len(), timeout_ms as isize);
    // Not through rustix, which leaves the last argument unset, and valgrind reports that to every application.
    // SAFETY: the kernel fills as many entries as it answers, and no more than there is room for.
    unsafe {
        let into = space.as_mut_ptr();
        let count = libc::syscall(libc::SYS_epoll_pwait, epoll, into, most, timeout, NONE, NONE);
        space.iter().take(count.max(0) as usize).map(|at| at.assume_init().u64).for_each(each);
    }
}

impl Poller {
    pub(crate) fn new() -> Result<Self> {
        let failed = |errno| Error::os("creating the worker's event descriptors", errno);
        let epoll =
            Descriptor::open(|| epoll::create(epoll::CreateFlags::CLOEXEC)).map_err(failed)?;
        let timer = Descriptor::open(|| {
            time::timerfd_create(
                TimerfdClockId::Monotonic,
                TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
            )
        });
        let (signal, timer) = (Signal::new().map_err(failed)?, timer.map_err(failed)?);
        for own in [&timer, &signal.0.descriptor] {
            epoll::add(&epoll, own, EventData::new_u64(OWN), EventFlags::IN).map_err(failed)?;
        }
        Ok(Self { epoll: Arc::new(epoll), timer, timer_set: false, signal })
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    /// The same, for a holder that may outlive the poller.
    pub(crate) fn shared_descriptor(&self) -> Arc<Descriptor> {
        self.epoll.clone()
    }

    pub(crate) fn signal(&self) -> &Signal {
        &self.signal
    }

    /// Reports `label` while `socket` is readable.
    pub(crate) fn watch<S: AsFd>(&self, socket: S, label: u64) -> Result<Watched<S>> {
        epoll::add(&self.epoll, &socket, EventData::new_u64(label), EventFlags::IN)
            .map_err(|errno| Error::os("watching a socket", errno))?;
        Ok(Watched { socket: Some(socket), epoll: self.epoll.clone() })
    }

    /// Appends the labels that are ready, without waiting. True if the descriptor is readable, be it only for the timer or
    /// the signal.
    pub(crate) fn ready(&self, labels: &mut Vec<u64>) -> bool {
        let mut any = false;
        wait(&self.epoll, 0, |label| {
            any = true;
            labels.extend((label != OWN).then_some(label));
        });
        any
    }

    /// Makes the descriptor readable after `delay`, in place of any earlier request.
    pub(crate) fn wake_after(&mut self, delay: Option<Millis>) {
        if delay.is_none() && !self.timer_set {
            return;
        }
        self.timer_set = delay.is_some();
        let span = |ms: Millis| Timespec {
            tv_sec: (ms / 1000) as _,
            tv_nsec: (ms % 1000 * 1_000_000 + 1) as _,
        };
        let setting = Itimerspec { it_interval: ZERO, it_value: delay.map_or(ZERO, span) };
        // Fails only for a bad descriptor or time.
        let _ = time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting);
    }
}

/// A socket that a poller watches until this is dropped. Closing alone would not end the watch while a spawned child
/// still holds a copy of the descriptor.
pub(crate) struct Watched<S: AsFd> {
    socket: Option<S>,
    epoll: Arc<Descriptor>,
}

impl<S: AsFd> Watched<S> {
    /// Reports `label` from now on, and if `writable`, also while the socket can be written.
    pub(crate) fn relabel(&self, label: u64, writable: bool) {
        let flags = if writable { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        // Changing an existing watch needs no resources.
        let _ = epoll::modify(&self.epoll, &**self, EventData::new_u64(label), flags);
    }

    /// Reports `label` only while the socket can be written.
    pub(crate) fn await_room(&self, label: u64) {
        let _ = epoll::modify(&self.epoll, &**self, EventData::new_u64(label), EventFlags::OUT);
    }

    /// Reports nothing until [`Self::relabel`], but for one hang-up.
    pub(crate) fn mute(&self) {
        let _ = epoll::modify(&self.epoll, &**self, EventData::new_u64(OWN), EventFlags::ONESHOT);
    }

    /// Takes it out of the poller, where even a muted socket costs each arrival a call. Nothing counts until [`Self::resume`].
    pub(crate) fn suspend(&self) {
        let _ = epoll::delete(&self.epoll, &**self);
    }

    /// Puts it back, muted.
    pub(crate) fn resume(&self) -> Result<()> {
        epoll::add(&self.epoll, &**self, EventData::new_u64(OWN), EventFlags::ONESHOT)
            .map_err(|errno| Error::os("watching a socket", errno))
    }

    pub(crate) fn into_inner(mut self) -> S {
        let _ = epoll::delete(&self.epoll, &*self);
        self.socket.take().expect("only this call takes the socket")
    }
}

impl<S: AsFd> std::ops::Deref for Watched<S> {
    type Target = S;

    #[inline]
    fn deref(&self) -> &S {
        self.socket.as_ref().expect("the socket stays until `into_inner`")
    }
}

impl<S: AsFd> Drop for Watched<S> {
    fn drop(&mut self) {
        if let Some(socket) = &self.socket {
            let _ = epoll::delete(&self.epoll, socket);
        }
    }
}
