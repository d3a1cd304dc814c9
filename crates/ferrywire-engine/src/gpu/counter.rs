//! A word that kernels count in, as the host sets and reads it.
#![allow(unsafe_code)]

use super::context::GpuContext;
use super::driver::Piece;
use super::locate::locate;
use crate::error::{Error, Result};
use crate::span::Span;

/// Eight bytes of any kind of memory. No call waits for the application's kernels, which may be waiting for the counter.
pub struct Counter {
    word: Span,
    /// Absent if the CPU can touch the word.
    context: Option<GpuContext>,
}

impl Counter {
    /// # Safety
    /// Unless it is null, `address` can be read and written for as long as the counter is used.
    pub unsafe fn at(address: *mut u64) -> Result<Self> {
        if address.is_null() || !address.is_aligned() {
            return Err(Error::argument(
                "a counter's address must be a multiple of 8, and not NULL",
            ));
        }
        let on_gpu = locate(address as usize).filter(|location| location.kind.on_gpu());
        let context = on_gpu.map(|location| GpuContext::owning(&location)).transpose()?;
        // SAFETY: the caller's promise.
        Ok(Self { word: unsafe { Span::new(address as usize, size_of::<u64>()) }, context })
    }

    /// Returns when the zero has landed.
    pub fn clear(&self) -> Result<()> {
        match self.context {
            Some(context) => self.through_host(context, |host| Piece::new(self.word, host)),
            None => Ok(self.word.update(|_| 0)),
        }
        .map(drop)
    }

    /// What has been counted so far.
    pub fn read(&self) -> Result<u64> {
        match self.context {
            Some(context) => self.through_host(context, |host| Piece::new(host, self.word)),
            None => Ok(self.word.load()),
        }
    }

    /// Makes the copy that `piece` gives for a host word of zero, and answers with that word.
    fn through_host(&self, context: GpuContext, piece: impl FnOnce(Span) -> Piece) -> Result<u64> {
        let mut host = 0u64;
        // SAFETY: the copy has ended before `host` is used again.
        let piece = piece(unsafe { Span::new(&raw mut host as usize, size_of::<u64>()) });
        context.blocking(|driver, stream| driver.copy(piece, stream)).map(|()| host)
    }
}
