//! Tells when the work that was in an application's stream has ended.

use super::context::GpuContext;
use super::driver::{Handle, Location};
use super::stream::GpuStream;
use crate::error::Result;

/// A place in a stream.
pub struct GpuEvent {
    pub(super) context: GpuContext,
    handle: Handle,
}

impl GpuEvent {
    /// The end of the work that is now in `stream`, unless there is none. A default stream is that of the memory's context.
    pub(crate) fn behind(stream: GpuStream, memory: &Location) -> Result<Option<Self>> {
        let context = match stream.is_default() {
            true => GpuContext::owning(memory)?,
            false => stream.context(Some(memory))?,
        };
        let driver = context.enter()?;
        // Asking after a capture would spoil it, and none of its work is running.
        if driver.is_capturing(stream.handle) != Ok(false) || driver.is_idle(stream.handle)? {
            return Ok(None);
        }
        Self::at_end_of(&context, stream.handle).map(Some)
    }

    /// `context` is current.
    pub(super) fn at_end_of(context: &GpuContext, stream: Handle) -> Result<Self> {
        let event = Self { context: *context, handle: context.driver.create_event()? };
        context.driver.record(event.handle, stream).and(Ok(event))
    }

    /// Whether the stream has got there.
    pub fn has_happened(&self) -> Result<bool> {
        self.context.enter()?.has_happened(self.handle)
    }
}

impl Drop for GpuEvent {
    fn drop(&mut self) {
        self.context.enter().into_iter().for_each(|driver| driver.destroy_event(self.handle));
    }
}
