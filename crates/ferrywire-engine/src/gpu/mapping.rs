//! Another process's GPU memory, mapped in one context.
#![allow(unsafe_code)]

use super::context::GpuContext;
use super::driver::{Handle, Shared, Sharing};
use super::handout;
use super::pinned::Pinned;
use super::release::{self, Leftover};
use crate::error::{Error, ErrorKind, Result};
use crate::os::mapping::SharedFile;
use crate::policy::tuning::HOST_SEGMENT;
use crate::span::Span;
use crate::wire::{Export, ExportHandle, Handed};

const NO_SHARING: Error =
    Error::new(ErrorKind::Unsupported, "the GPU driver cannot map virtual or pool memory");
const MISFIT: Error = Error::protocol("the peer's blocks of GPU memory do not make up its export");

/// Dropping it closes the mapping, as soon as that can be done.
pub(super) struct Mapped {
    context: GpuContext,
    span: Span,
    sort: Sort,
}

enum Sort {
    Ipc,
    Pooled(Handle),
    /// The parts of the span that have a physical block.
    Blocks(Vec<Span>),
    Host {
        _pages: Pinned,
    },
}

impl Mapped {
    pub(super) fn open(context: &GpuContext, export: &Export, pid: Option<i32>) -> Result<Self> {
        let driver = context.enter()?;
        let size = match export.handle {
            ExportHandle::Ipc { words } => {
                return Ok(Self::whole(context, driver.import(words)?, Sort::Ipc));
            }
            ExportHandle::Host { file } => {
                let file = SharedFile::open(pid.ok_or(Error::UNSEEN)?, file, true)?;
                let pages = Pinned::map(context, &file, HOST_SEGMENT)?;
                return Ok(Self {
                    context: *context,
                    span: pages.span(),
                    sort: Sort::Host { _pages: pages },
                });
            }
            ExportHandle::Port { size, .. } => size,
        };
        let sharing = context.driver.sharing().ok_or(NO_SHARING)?;
        let mut handed = handout::fetch(export, 0)?;
        if let [(Handed::Pool { allocation, .. }, pool)] = &handed[..] {
            let (pool, address) = sharing.import_pooled(pool, *allocation)?;
            return Ok(Self::whole(context, address, Sort::Pooled(pool)));
        }
        // SAFETY: this value owns the range, and hands it out only once all of it is mapped.
        let span = unsafe { Span::new(sharing.reserve(size)?, size) };
        let mut mapped = Self { context: *context, span, sort: Sort::Blocks(Vec::new()) };
        loop {
            let done = mapped.add_blocks(sharing, handed)?;
            if done == size {
                return sharing.allow(span).map(|()| mapped);
            }
            handed = handout::fetch(export, done)?;
        }
    }

    /// The size comes from our own driver, not from the peer.
    fn whole(context: &GpuContext, address: usize, sort: Sort) -> Self {
        let len = context
            .driver
            .locate(address)
            .map_or(0, |at| (at.base + at.size).saturating_sub(address));
        // SAFETY: it stays mapped for as long as this value lives.
        Self { context: *context, span: unsafe { Span::new(address, len) }, sort }
    }

    /// Answers how many bytes are then mapped.
    fn add_blocks(
        &mut self,
        sharing: &dyn Sharing,
        handed: Vec<(Handed, Shared)>,
    ) -> Result<usize> {
        let Sort::Blocks(blocks) = &mut self.sort else { return Err(MISFIT) };
        let mut done =
            blocks.last().map_or(0, |last| last.address() + last.len() - self.span.address());
        for (handed, block) in handed {
            let Handed::Block { size: size @ 1.., .. } = handed else { return Err(MISFIT) };
            let place = self.span.get(done, size).ok_or(MISFIT)?;
            sharing.map_block(place, &block)?;
            blocks.push(place);
            done += size;
        }
        Ok(done)
    }

    pub(super) fn is_on_host(&self) -> bool {
        matches!(self.sort, Sort::Host { .. })
    }

    pub(super) fn span(&self) -> Span {
        self.span
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        match (&self.sort, self.context.driver.sharing()) {
            (Sort::Ipc, _) => release::put_off(self.context, Leftover::Import, self.span),
            (&Sort::Pooled(pool), _) => {
                release::put_off(self.context, Leftover::Pooled(pool), self.span)
            }
            (Sort::Blocks(blocks), Some(sharing)) => {
                // They outlast the context, which is entered only for the sake of the application's captures.
                let _current = self.context.enter();
                blocks.iter().for_each(|&block| sharing.unmap_block(block));
                sharing.unreserve(self.span);
            }
            (Sort::Blocks(_), None) | (Sort::Host { .. }, _) => {}
        }
    }
}
