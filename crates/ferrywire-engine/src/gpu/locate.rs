//! Finds out what memory an address is.

use super::driver::Location;
use super::installed::{INSTALLED, describe, installed};
use super::preparation;
use crate::error::{Error, Result};
use crate::span::Span;

/// What the drivers know of `address`, or `None` for ordinary host memory. Nothing is remembered, because an address
/// can change its kind between two calls. Once this returns, the application's plain copies of GPU memory there have landed.
#[inline]
pub(crate) fn locate(address: usize) -> Option<Location> {
    if installed().plain.as_ref()?.contains(address) {
        return None;
    }
    describe(address).inspect(preparation::admit)
}

/// Whether `address` is ordinary host memory, as far as can be told without asking a driver.
#[inline(always)]
pub(crate) fn is_plain(address: usize) -> bool {
    INSTALLED.get().is_some_and(|installed| {
        installed.plain.as_ref().is_none_or(|plain| plain.contains(address))
    })
}

/// GPU memory that another worker of this process has named by its address.
#[allow(unsafe_code)]
pub(crate) fn span_at(address: usize, len: usize) -> Result<(Span, Location)> {
    // SAFETY: it is handed out only if a driver says that it is allocated, and only that driver follows it.
    let span = unsafe { Span::new(address, len) };
    let location =
        locate(address).filter(|location| location.kind.on_gpu() && location.holds(span));
    location.map(|location| (span, location)).ok_or(Error::REVOKED)
}
