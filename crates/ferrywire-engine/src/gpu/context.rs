//! A GPU context of the application's, which may be reset or destroyed at any time between our calls.

use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::driver::{Driver, Handle, Location};
use crate::error::{Error, ErrorKind, Result};
use crate::os::span::Span;
use crate::wire::DeviceId;

const GONE: Error = Error::new(ErrorKind::Gpu, "the buffer's GPU context was reset or destroyed");

/// Long enough for an idle context to answer while another process has the GPU.
const IDLE_PATIENCE: Duration = Duration::from_millis(1);

/// The context of each stream of the application's that waits for this library.
static HOLDS: Mutex<Vec<Handle>> = Mutex::new(Vec::new());
/// Whether there has ever been one, so that other programs' workers share no lock.
static ANY_HELD: AtomicBool = AtomicBool::new(false);

/// Stands for one such stream.
pub(super) struct Hold(Handle);

#[derive(Clone, Copy)]
pub(crate) struct GpuContext {
    pub(super) driver: &'static dyn Driver,
    pub(super) handle: Handle,
    pub(super) id: u64,
    pub(super) ordinal: u32,
    pub(crate) device: DeviceId,
}

/// Keeps a context current, and gives the thread its own back when dropped.
pub(super) struct Current {
    driver: &'static dyn Driver,
    saved: u32,
}

impl GpuContext {
    pub(super) fn new(driver: &'static dyn Driver, handle: Handle) -> Result<Self> {
        let id = driver.context_id(handle).ok_or(GONE)?;
        let (ordinal, device) = Current::new(driver, handle)?.device()?;
        Ok(Self { driver, handle, id, ordinal, device })
    }

    /// The context that owns the memory, or else the device's shared one.
    pub(crate) fn owning(location: &Location) -> Result<Self> {
        let driver = location.driver;
        Self::new(
            driver,
            location.context.map_or_else(|| driver.primary_context(location.device, false), Ok)?,
        )
    }

    /// Whatever was made in a context that is gone counts as released.
    pub(super) fn is_alive(&self) -> bool {
        self.driver.context_id(self.handle) == Some(self.id)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        self.handle == other.handle && self.id == other.id
    }

    pub(super) fn enter(&self) -> Result<Current> {
        if self.is_alive() { Current::new(self.driver, self.handle) } else { Err(GONE) }
    }

    /// A dma-buf that holds `span`, and where in it that begins.
    pub(crate) fn dma_buf(&self, span: Span) -> Result<(OwnedFd, usize)> {
        let page = rustix::param::page_size();
        let offset = span.address() % page;
        let len = (offset + span.len()).next_multiple_of(page);
        Ok((self.enter()?.dma_buf(span.address() - offset, len)?, offset))
    }

    pub(super) fn hold(&self) -> Hold {
        ANY_HELD.store(true, Relaxed);
        holds().push(self.handle);
        Hold(self.handle)
    }

    pub(super) fn held_streams(&self) -> usize {
        if !ANY_HELD.load(Relaxed) {
            return 0;
        }
        holds().iter().filter(|&&context| context == self.handle).count()
    }

    /// Whether the context has no work left, so that a driver call that waits for its kernels returns.
    pub(super) fn is_idle(&self) -> bool {
        self.is_idle_within(IDLE_PATIENCE)
    }

    pub(super) fn is_idle_within(&self, patience: Duration) -> bool {
        // Not every driver can tell that a stream is held.
        let (0, Ok(driver)) = (self.held_streams(), self.enter()) else { return false };
        let Ok(event) = driver.create_event() else { return false };
        let start = Instant::now();
        let mut idle = driver.record_context(self.handle, event).map(|()| false);
        while idle == Ok(false) && start.elapsed() < patience {
            idle = driver.has_happened(event);
        }
        driver.destroy_event(event);
        idle == Ok(true)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut holds = holds();
        holds.iter().position(|&context| context == self.0).map(|at| holds.swap_remove(at));
    }
}

fn holds() -> MutexGuard<'static, Vec<Handle>> {
    HOLDS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Current {
    fn new(driver: &'static dyn Driver, context: Handle) -> Result<Self> {
        Ok(Self { driver, saved: driver.enter(context)? })
    }
}

impl Deref for Current {
    type Target = dyn Driver;

    fn deref(&self) -> &Self::Target {
        self.driver
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        self.driver.leave(self.saved);
    }
}
