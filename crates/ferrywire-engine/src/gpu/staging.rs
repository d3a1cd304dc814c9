//! Pinned host memory for bytes on their way between a GPU and a link.
//!
//! Chunks are cut one after another from a block, so that consecutive messages can share a copy. The pages are our
//! own and only lent to the driver, so they outlive a context that is reset. Asking never fails for want of pinned
//! memory: past the budget a chunk is pageable, and its copy is slower. Unpinning would wait for the application's
//! kernels, so the blocks of a lane that ends are left for the next one in its context.

use std::sync::{Arc, Mutex, MutexGuard};

use super::context::GpuContext;
use crate::error::Result;
use crate::os::lock;
use crate::os::mapping::Mapping;
use crate::span::Span;

/// The longest pinned chunk.
pub(crate) const BLOCK: usize = 1 << 20;
/// Pinned blocks for each worker and context, made on demand.
const MAX_BLOCKS: usize = 16;

static SPARE_BLOCKS: Mutex<Vec<(GpuContext, Block)>> = Mutex::new(Vec::new());

/// Host memory that stays valid while this lives.
#[derive(Clone, Debug)]
pub(crate) struct Chunk {
    pub(crate) span: Span,
    pub(super) pinned: bool,
    _pages: Arc<Mapping>,
}

pub(super) struct Staging {
    context: GpuContext,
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
    pub(super) fn new(context: GpuContext) -> Self {
        Self { context, blocks: Vec::new(), current: 0, used: 0 }
    }

    pub(super) fn take(&mut self, len: usize) -> Result<Chunk> {
        let fits = !self.blocks.is_empty() && self.used + len <= BLOCK;
        if !fits {
            let free = self.blocks.iter().position(Block::is_free);
            if len > BLOCK || (free.is_none() && self.blocks.len() == MAX_BLOCKS) {
                let pages = Arc::new(Mapping::private(len)?);
                return Ok(Chunk { span: pages.span(), pinned: false, _pages: pages });
            }
            if free.is_none() {
                self.blocks.push(self.new_block()?);
            }
            (self.current, self.used) = (free.unwrap_or(self.blocks.len() - 1), 0);
        }
        let block = &self.blocks[self.current];
        let span = block.pages.span().part(self.used, len);
        self.used += len;
        Ok(Chunk { span, pinned: block.pinned == Ok(true), _pages: block.pages.clone() })
    }

    /// The same at a multiple of 8.
    pub(super) fn take_aligned(&mut self, len: usize) -> Result<Chunk> {
        self.used = self.used.next_multiple_of(8);
        self.take(len)
    }

    fn new_block(&self) -> Result<Block> {
        let fits = |(context, block): &mut (GpuContext, Block)| {
            context.is(&self.context) && block.is_free()
        };
        if let Some((_, block)) = spare_blocks().extract_if(.., fits).next() {
            return Ok(block);
        }
        let pages = Arc::new(Mapping::private(BLOCK)?);
        let pinned = self.context.enter().and_then(|driver| driver.pin(pages.span()));
        let pinned = pinned.inspect_err(|error| log::info!("GPU staging is not pinned: {error}"));
        Ok(Block { pages, pinned })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if self.context.is_alive() {
            let pinned = self.blocks.drain(..).filter(|block| block.pinned.is_ok());
            spare_blocks().extend(pinned.map(|block| (self.context, block)));
        }
    }
}

impl Block {
    fn is_free(&self) -> bool {
        Arc::strong_count(&self.pages) == 1
    }
}

fn spare_blocks() -> MutexGuard<'static, Vec<(GpuContext, Block)>> {
    let mut spare = lock(&SPARE_BLOCKS);
    spare.retain(|(context, _)| context.is_alive());
    spare
}
