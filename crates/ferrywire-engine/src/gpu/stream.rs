//! A stream of the application's.
#![allow(unsafe_code)]

use std::ffi::c_void;

use super::context::GpuContext;
use super::driver::{Handle, Location};
use super::installed::installed;
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Vendor;

/// Where an operation takes its turn.
#[derive(Clone, Copy, Debug)]
pub struct GpuStream {
    pub(super) vendor: Vendor,
    pub(super) handle: Handle,
    /// Whether later work goes ahead without waiting for the operation.
    pub overlaps: bool,
}

impl GpuStream {
    /// # Safety
    /// Whenever an operation is started with it, `handle` is a live stream of `vendor`, or names a default stream.
    pub unsafe fn new(vendor: Vendor, handle: *mut c_void) -> Self {
        Self { vendor, handle: Handle::of(handle), overlaps: false }
    }

    /// A default stream belongs to the current context, or to that of `buffer` if the thread has none.
    pub(crate) fn context(&self, buffer: Option<&Location>) -> Result<GpuContext> {
        let mut drivers = installed().drivers.iter();
        let missing = Error::new(ErrorKind::NoDevice, "the stream's vendor has no driver here");
        let &driver = drivers.find(|driver| driver.vendor() == self.vendor).ok_or(missing)?;
        let buffer = buffer.filter(|at| at.driver.vendor() == self.vendor && self.is_default());
        match (driver.stream_context(self.handle), buffer) {
            (Err(_), Some(location)) => GpuContext::owning(location),
            (context, _) => GpuContext::new(driver, context?),
        }
    }

    /// Both vendors number them alike: null, the legacy stream, and the calling thread's own.
    pub(super) fn is_default(&self) -> bool {
        self.handle.0 <= 2
    }

    pub(super) fn is_per_thread(&self) -> bool {
        self.handle.0 == 2
    }
}
