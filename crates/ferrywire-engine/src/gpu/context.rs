//! A GPU context of the application's, which may be reset or destroyed at any time between our calls.

use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::driver::{Driver, Handle, Location};
use crate::error::{Error, ErrorKind, Result};
use crate::os::span::Span;
use crate::wire::DeviceId;

const GONE: Error = Error::new(ErrorKind::Gpu, "the buffer's GPU context was reset or destroyed");

/// Long enough for an idle context to answer while another process has the GPU.
const IDLE_PATIENCE: Duration = Duration::from_millis(1);

/// How many of the application's streams wait for this library.
static HOLDS: AtomicUsize = AtomicUsize::new(0);

/// Keeps every context from counting as idle, for not every driver can tell that one of its streams is held.
pub(super) struct Hold(());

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

    /// Whether the context has no work left, so that a driver call that waits for its kernels returns.
    pub(super) fn is_idle(&self) -> bool {
        let (0, Ok(driver)) = (HOLDS.load(Relaxed), self.enter()) else { return false };
        let Ok(event) = driver.create_event() else { return false };
        let start = Instant::now();
        let mut idle = driver.record_context(self.handle, event).map(|()| false);
        while idle == Ok(false) && start.elapsed() < IDLE_PATIENCE {
            idle = driver.has_happened(event);
        }
        driver.destroy_event(event);
        idle == Ok(true)
    }
}

impl Hold {
    pub(super) fn new() -> Self {
        HOLDS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        HOLDS.fetch_sub(1, Relaxed);
    }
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
