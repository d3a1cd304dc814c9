//! Who sleeps on a worker, and how they are woken.
//!
//! Every sleeper leaves a [`Waker`], for whoever changes the worker meanwhile. A thread also
//! watches the engine's descriptor itself. Tasks cannot, on an unknown executor, so one thread
//! does it for them; it starts when a task first sleeps, and never touches the engine.

use std::collections::HashMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};
use std::time::Duration;
use std::{io, mem, ptr, thread};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

/// The part that lives in the worker's state.
pub(super) struct Sleep {
    pub sleepers: Arc<Sleepers>,
    /// Whether `sleepers` may hold any, so that the hot path need not lock it.
    pub occupied: bool,
    /// Bells that no thread is sleeping on.
    pub bells: Vec<Arc<Bell>>,
    watcher: Option<Arc<Bell>>,
}

pub(super) struct Sleepers {
    pub events: Arc<OwnedFd>,
    /// Keyed by identity, so that a task polled many times is held once.
    wakers: Mutex<HashMap<(usize, usize), Waker>>,
    closed: AtomicBool,
}

/// Ends one thread's sleep.
pub(super) struct Bell(OwnedFd);

impl Sleep {
    pub fn new(events: BorrowedFd<'_>) -> io::Result<Self> {
        let sleepers = Sleepers {
            events: Arc::new(events.try_clone_to_owned()?),
            wakers: Mutex::new(HashMap::with_capacity(1)),
            closed: AtomicBool::new(false),
        };
        let bells = vec![Bell::new()?];
        Ok(Self { sleepers: Arc::new(sleepers), occupied: false, bells, watcher: None })
    }

    /// Has the sleepers woken when the engine's descriptor is next readable.
    pub fn watch(&mut self) -> io::Result<()> {
        if let Some(bell) = &self.watcher {
            bell.wake_by_ref();
            return Ok(());
        }
        let bell = Bell::new()?;
        let (sleepers, its_bell) = (self.sleepers.clone(), bell.clone());
        thread::Builder::new()
            .name("ferrywire-wake".into())
            .spawn(move || sleepers.watch(&its_bell))?;
        self.watcher = Some(bell);
        Ok(())
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        // Not joined: a waker that it drops may be what drops the worker.
        if let Some(bell) = &self.watcher {
            // Release pairs with the Acquire in `Sleepers::watch`.
            self.sleepers.closed.store(true, Ordering::Release);
            bell.wake_by_ref();
        }
    }
}

impl Sleepers {
    pub fn add(&self, waker: &Waker) {
        let (identity, waker) =
            ((waker.data().addr(), ptr::from_ref(waker.vtable()).addr()), waker.clone());
        let replaced = self.wakers().insert(identity, waker);
        drop(replaced);
    }

    #[cold]
    pub fn wake_all(&self) {
        let mut woken = mem::take(&mut *self.wakers());
        woken.drain().for_each(|(_, waker)| waker.wake());
        // Keep the table's storage, so that sleeping allocates nothing.
        let mut wakers = self.wakers();
        if wakers.is_empty() {
            *wakers = woken;
        }
    }

    fn watch(&self, bell: &Bell) {
        while !self.closed.load(Ordering::Acquire) {
            // The descriptor stays readable until someone progresses: leave it alone till then.
            let events = (!self.wakers().is_empty()).then_some(&*self.events);
            if bell.sleep(events, None) {
                self.wake_all();
            }
        }
    }

    fn wakers(&self) -> MutexGuard<'_, HashMap<(usize, usize), Waker>> {
        self.wakers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Bell {
    pub fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
    }

    /// Sleeps until it is rung, `events` is readable (answering true) or the time is up.
    /// It may end early.
    pub fn sleep(&self, events: Option<&OwnedFd>, timeout: Option<Duration>) -> bool {
        let mut watched =
            [&self.0, events.unwrap_or(&self.0)].map(|fd| PollFd::new(fd, PollFlags::IN));
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        if poll(&mut watched, timeout.as_ref()).is_err() {
            return false;
        }
        if !watched[0].revents().is_empty() {
            // It fails only if the count is zero already.
            let _ = rustix::io::read(&self.0, &mut [0; 8]);
        }
        events.is_some() && !watched[1].revents().is_empty()
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // It fails only if the count is full, and then the bell is ringing already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}
