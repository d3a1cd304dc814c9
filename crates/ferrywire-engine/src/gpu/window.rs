//! A peer's GPU memory at an address that the application's own kernels can use.

use std::sync::Arc;

use super::context::GpuContext;
use super::imports::Foreign;
use super::installed::installed;
use super::lanes::Lanes;
use super::locate::span_at;
use super::mapping::Mapped;
use crate::error::{Error, ErrorKind, Result};
use crate::os::clock::Millis;
use crate::span::Span;

const NO_CONTEXT: Error = Error::new(
    ErrorKind::NoDevice,
    "this thread has no current context on a GPU of the peer's vendor",
);
const OTHER_CONTEXT: Error = Error::new(
    ErrorKind::Unreachable,
    "the memory is this process's own, and belongs to another GPU context than the current one",
);
const OUTSIDE: Error = Error::protocol("the peer named bytes outside its GPU allocation");

/// It stays mapped until this is dropped, whatever becomes of the peer, its key or the worker. So a kernel never faults.
pub struct Window {
    span: Span,
    /// Absent for this process's own memory.
    _mapping: Option<Arc<Mapped>>,
}

impl Window {
    /// Opens it in the calling thread's context. The worker's own copies share the mapping.
    pub(crate) fn open<W>(lanes: &mut Lanes<W>, at: &Foreign, now: Millis) -> Result<Self> {
        let driver = installed().drivers.iter().find(|driver| driver.vendor() == at.device.vendor);
        let current = driver.and_then(|&driver| Some((driver, driver.current_context()?)));
        let context =
            current.map_or(Err(NO_CONTEXT), |(driver, at)| GpuContext::new(driver, at))?;
        if at.export.is_none() {
            let (span, own) = span_at(at.address as usize, at.len)?;
            let is_ours =
                own.context.map_or(own.device == context.ordinal, |it| it == context.handle);
            return is_ours.then_some(Self { span, _mapping: None }).ok_or(OTHER_CONTEXT);
        }
        let (mapping, offset) = lanes.of(context).imports.mapping(&context, at, now)?;
        let span = mapping.span().get(offset, at.len).ok_or(OUTSIDE)?;
        Ok(Self { span, _mapping: Some(mapping) })
    }

    /// The first byte.
    pub fn address(&self) -> u64 {
        self.span.address() as u64
    }
}
