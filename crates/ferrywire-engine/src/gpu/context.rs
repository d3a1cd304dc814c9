//! A GPU context of the application's, which may be reset or destroyed at any time between our calls.

use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use super::driver::{Driver, Handle, Location};
use crate::error::{Error, ErrorKind, Result};
use crate::os::lock;
use crate::span::Span;
use crate::wire::DeviceId;

const GONE: Error = Error::new(ErrorKind::Gpu, "the buffer's GPU context was reset or destroyed");

/// The context of each stream of the application's that waits for this library.
static HOLDS: Mutex<Vec<Handle>> = Mutex::new(Vec::new());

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
        lock(&HOLDS).push(self.handle);
        Hold(self.handle)
    }

    pub(super) fn held_streams(&self) -> usize {
        lock(&HOLDS).iter().filter(|&&context| context == self.handle).count()
    }

    /// Whether the context has no work and no capture in sight. The application's non-blocking streams are out of
    /// sight, since every call that asks after them ends their captures.
    pub(super) fn looks_idle(&self) -> bool {
        let idle = |driver: Current| !driver.sees_capture() && driver.default_stream_is_idle();
        self.held_streams() == 0 && self.enter().is_ok_and(idle)
    }

    /// Does `work` on a stream of its own and waits for that stream alone.
    pub(super) fn blocking<T>(
        &self,
        work: impl FnOnce(&dyn Driver, Handle) -> Result<T>,
    ) -> Result<T> {
        let driver = self.enter()?;
        let stream = driver.create_stream()?;
        let result =
            work(&*driver, stream).and_then(|value| driver.synchronize(stream).map(|()| value));
        driver.destroy_stream(stream);
        result
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut holds = lock(&HOLDS);
        holds.iter().position(|&context| context == self.0).map(|at| holds.swap_remove(at));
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
