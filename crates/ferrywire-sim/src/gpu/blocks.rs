//! ROCm's way with small allocations: they are carved from blocks, and an export shares the whole block.
//!
//! A block that has been exported is retired. Nothing more is carved from it, it stays counted against the device
//! for good, and once enough have piled up no further block can be exported.

use std::collections::BTreeMap;

use super::ledger::Claim;
use super::{Error, Export, GRANULARITY, Gpu, Result, require};

const BLOCK: u64 = GRANULARITY as u64;
const MOST_RETIRED: usize = 8;

/// The retired blocks, by first address.
#[derive(Default)]
pub(super) struct Blocks(BTreeMap<u64, Claim>);

impl Blocks {
    /// The first address from `start` on where `len` bytes touch no retired block and, if few, only one block.
    pub(super) fn room(&self, mut start: u64, len: usize) -> u64 {
        loop {
            let (block, end) = (start - start % BLOCK, start + len as u64);
            match self.0.range(block..end).next_back() {
                Some((retired, _)) => start = retired + BLOCK,
                None if start != block && end > block + BLOCK => start = block + BLOCK,
                None => return start,
            }
        }
    }
}

impl Gpu {
    pub fn carving(self) -> Self {
        Self { blocks: Some(Blocks::default()), ..self }
    }

    /// Takes only an allocation's true base.
    pub fn export_carved(&mut self, base: u64) -> Result<Export> {
        let export = self.export(base)?;
        let region = self.regions.get(&base).ok_or(Error::InvalidValue)?;
        let block = base - base % BLOCK;
        if let Some(Blocks(retired)) = &mut self.blocks
            && region.len < GRANULARITY
            && !retired.contains_key(&block)
        {
            require(retired.len() < MOST_RETIRED)?;
            retired.insert(block, self.ledger.claim(region.device, GRANULARITY)?);
        }
        Ok(export)
    }
}
