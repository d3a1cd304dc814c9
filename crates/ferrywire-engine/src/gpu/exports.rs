//! Decides which of the application's GPU allocations to show to peers, and remembers who has seen them.
//!
//! Mapping an allocation costs its peer 100 to 300 us, which a buffer that is used once never earns back. So an
//! allocation is staged until the staging has cost about that much, and exported from then on. Those peers keep
//! their mappings until they are told that it has been freed.

use hashbrown::HashMap;

use super::context::GpuContext;
use super::extent::Extent;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::PeerId;
use crate::policy::tuning::{COST_OF_MAPPING, COST_OF_TRANSFER};
use crate::wire::Export;

/// Records are checked for freed allocations each time that their number doubles, from this size.
const FIRST_SWEEP: usize = 256;
const TOO_LITTLE_USED: Error = Error::new(
    ErrorKind::Unsupported,
    "the allocation is too little used to be worth mapping; reusing it changes that",
);

/// Where exports are scarce, smaller allocations share a block with their neighbours.
const CARVED_BELOW: usize = 2 << 20;
const CARVED: Error =
    Error::new(ErrorKind::Unsupported, "this driver's allocations under 2 MiB are not exported");

#[derive(Default)]
pub(crate) struct Exports {
    /// Bytes staged so far, by id.
    staged: HashMap<u64, (Extent, usize)>,
    exported: HashMap<u64, Exported>,
    sweep_at: usize,
    /// Exports that were found freed, each with a peer that may have it mapped.
    freed: Vec<(PeerId, u64)>,
}

struct Exported {
    extent: Extent,
    /// A refusal is remembered too.
    export: Result<Export>,
    peers: Vec<PeerId>,
}

impl Exports {
    /// The handle to show `peer` for a transfer of `len` bytes, if that is worth it.
    #[inline]
    pub(crate) fn offer(
        &mut self,
        extent: &Extent,
        len: usize,
        peer: PeerId,
    ) -> Result<Option<&Export>> {
        if !self.exported.contains_key(&extent.id) {
            if is_carved(extent) {
                return Ok(None);
            }
            if !self.is_worth_mapping(extent, len) {
                self.staged.entry(extent.id).or_insert((*extent, 0)).1 += len + COST_OF_TRANSFER;
                if self.staged.len() >= self.sweep_at.max(FIRST_SWEEP) {
                    self.staged.retain(|_, (extent, _)| extent.still_exists());
                    self.sweep_at = 2 * self.staged.len();
                }
                return Ok(None);
            }
            self.staged.remove(&extent.id);
            self.find_freed();
        }
        let exported =
            self.record(extent, || extent.export(&GpuContext::owning(&extent.first)?), peer);
        exported.export.as_ref().map(Some).map_err(|&error| error)
    }

    /// What the owner must hand out is never mapped for its first transfer, which the device ring carries at any length.
    fn is_worth_mapping(&self, extent: &Extent, len: usize) -> bool {
        let staged = self.staged.get(&extent.id).map_or(0, |&(_, staged)| staged);
        staged + len + COST_OF_TRANSFER >= COST_OF_MAPPING * extent.blocks
            && !(staged == 0 && extent.is_handed_out())
    }

    /// Why [`Self::offer`] would have no handle, as far as that is known.
    pub(crate) fn obstacle(&self, extent: &Extent, len: usize) -> Option<Error> {
        match self.exported.get(&extent.id) {
            Some(exported) => exported.export.err(),
            None if is_carved(extent) => Some(CARVED),
            None => (!self.is_worth_mapping(extent, len)).then_some(TOO_LITTLE_USED),
        }
    }

    /// Whether some peer may have a mapping, whose free only [`Self::find_freed`] would notice.
    pub(crate) fn needs_tidying(&self) -> bool {
        self.exported.values().any(|exported| !exported.peers.is_empty())
    }

    /// Notes an export that `peer` has seen by another way, so that it hears of that free too.
    pub(super) fn watch(&mut self, extent: &Extent, export: Export, peer: PeerId) {
        self.record(extent, || Ok(export), peer);
    }

    fn record(
        &mut self,
        extent: &Extent,
        export: impl FnOnce() -> Result<Export>,
        peer: PeerId,
    ) -> &Exported {
        let new = || Exported { extent: *extent, export: export(), peers: Vec::new() };
        let exported = self.exported.entry(extent.id).or_insert_with(new);
        if !exported.peers.contains(&peer) {
            exported.peers.push(peer);
        }
        exported
    }

    pub(crate) fn find_freed(&mut self) {
        for (id, freed) in self.exported.extract_if(|_, exported| !exported.extent.still_exists()) {
            self.freed.extend(freed.peers.into_iter().map(|peer| (peer, id)));
        }
    }

    /// A peer that should be told to unmap an export, and the export's id.
    pub(crate) fn next_freed(&mut self) -> Option<(PeerId, u64)> {
        self.freed.pop()
    }

    pub(crate) fn forget_peer(&mut self, peer: PeerId) {
        self.exported
            .values_mut()
            .for_each(|exported| exported.peers.retain(|&other| other != peer));
    }
}

fn is_carved(extent: &Extent) -> bool {
    extent.size < CARVED_BELOW && extent.first.driver.exports_are_scarce()
}
