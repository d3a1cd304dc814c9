//! Pinned host memory for bytes on their way between a GPU and a link.
//!
//! Chunks are cut one after another from a block, so that consecutive messages can share a copy. The pages are our
//! own and only lent to the driver, so they outlive a context that is reset. Asking never fails for want of pinned
//! memory: past the budget a chunk is pageable, and its copy is slower.

use std::sync::Arc;

use super::driver::Driver;
use crate::error::Result;
use crate::os::mapping::Mapping;
use crate::os::span::Span;

/// The longest pinned chunk.
pub(crate) const BLOCK: usize = 1 << 20;
/// Pinned blocks for each worker and context, made on demand.
const MAX_BLOCKS: usize = 16;

/// Host memory that stays valid while this lives.
#[derive(Clone, Debug)]
pub(crate) struct Chunk {
    span: Span,
    pinned: bool,
    _pages: Arc<Mapping>,
}

impl Chunk {
    pub(crate) fn span(&self) -> Span {
        self.span
    }

    pub(super) fn is_pinned(&self) -> bool {
        self.pinned
    }
}

#[derive(Default)]
pub(super) struct Staging {
    blocks: Vec<Block>,
    /// The block being cut, and how much of it is gone.
    current: usize,
    used: usize,
}

struct Block {
    /// The block is free when no chunk shares this.
    pages: Arc<Mapping>,
    /// What the driver answered when asked to pin it.
    pinned: Result<bool>,
}

impl Staging {
    /// `pin` is called for a new block, in the lane's context.
    pub(super) fn take(
        &mut self,
        len: usize,
        pin: impl FnOnce(Span) -> Result<bool>,
    ) -> Result<Chunk> {
        let fits = !self.blocks.is_empty() && self.used + len <= BLOCK;
        if !fits {
            let free = self.blocks.iter().position(|block| Arc::strong_count(&block.pages) == 1);
            if len > BLOCK || (free.is_none() && self.blocks.len() == MAX_BLOCKS) {
                let pages = Arc::new(Mapping::private(len)?);
                return Ok(Chunk { span: pages.span(), pinned: false, _pages: pages });
            }
            if free.is_none() {
                let pages = Arc::new(Mapping::private(BLOCK)?);
                let pinned = pin(pages.span())
                    .inspect_err(|error| log::info!("GPU staging is not pinned: {error}"));
                self.blocks.push(Block { pages, pinned });
            }
            (self.current, self.used) = (free.unwrap_or(self.blocks.len() - 1), 0);
        }
        let block = &self.blocks[self.current];
        let span = block.pages.span().part(self.used, len);
        self.used += len;
        Ok(Chunk { span, pinned: block.pinned == Ok(true), _pages: block.pages.clone() })
    }

    pub(super) fn unpin(&self, driver: &dyn Driver) {
        self.blocks
            .iter()
            .filter(|block| block.pinned.is_ok())
            .for_each(|block| driver.unpin(block.pages.span()));
    }
}
