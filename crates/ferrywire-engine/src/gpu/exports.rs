//! Decides which of the application's GPU allocations to show to peers, and remembers who has seen them.
//!
//! Mapping an allocation costs its peer 100 to 300 us, which a buffer that is used once never earns back. So an
//! allocation is staged until the staging has cost about that much, and exported from then on. Those peers keep
//! their mappings until they are told that it has been freed.

use hashbrown::HashMap;

use super::context::GpuContext;
use super::driver::Location;
use crate::error::Result;
use crate::ids::PeerId;
use crate::policy::tuning::{COST_OF_MAPPING, COST_OF_TRANSFER};
use crate::wire::Export;

/// Where exports are scarce, smaller allocations share a block with their neighbours.
const CARVED_BELOW: usize = 2 << 20;
/// Records are checked for freed allocations each time that their number doubles, from this size.
const FIRST_SWEEP: usize = 256;

#[derive(Default)]
pub(crate) struct Exports {
    /// Bytes staged so far, by buffer id.
    staged: HashMap<u64, (Location, usize)>,
    exported: HashMap<u64, Exported>,
    sweep_at: usize,
    /// Exports that were found freed, each with a peer that may have it mapped.
    freed: Vec<(PeerId, u64)>,
}

struct Exported {
    location: Location,
    /// A refusal is remembered too.
    export: Result<Export>,
    peers: Vec<PeerId>,
}

impl Exports {
    /// The handle to show `peer` for a transfer of `len` bytes, if that is possible and worth it.
    pub(crate) fn offer(
        &mut self,
        context: &GpuContext,
        location: &Location,
        len: usize,
        peer: PeerId,
    ) -> Result<Option<Export>> {
        if !location.exportable || is_carved(location) {
            return Ok(None);
        }
        if !self.exported.contains_key(&location.id) {
            let (_, staged) = self.staged.entry(location.id).or_insert((*location, 0));
            *staged += len + COST_OF_TRANSFER;
            if *staged < COST_OF_MAPPING {
                if self.staged.len() >= self.sweep_at.max(FIRST_SWEEP) {
                    self.staged.retain(|_, (location, _)| still_exists(location));
                    self.sweep_at = 2 * self.staged.len();
                }
                return Ok(None);
            }
            self.staged.remove(&location.id);
            self.find_freed();
        }
        self.record(*location, || context.export(location), peer).export.map(Some)
    }

    /// Why [`Self::offer`] would have no handle, as far as that is known.
    pub(crate) fn obstacle(&self, location: &Location, len: usize) -> Option<String> {
        let staged = self.staged.get(&location.id).map_or(0, |&(_, staged)| staged);
        let kind = location.kind.name();
        match self.exported.get(&location.id) {
            _ if !location.exportable => {
                Some(format!("the driver cannot export this {kind} memory to another process"))
            }
            _ if is_carved(location) => {
                Some("this driver's allocations under 2 MiB are not exported".into())
            }
            Some(exported) => {
                exported.export.err().map(|error| format!("the export failed: {error}"))
            }
            None => (staged + len + COST_OF_TRANSFER < COST_OF_MAPPING).then(|| {
                "the allocation is too little used to be worth mapping; reusing it changes that"
                    .into()
            }),
        }
    }

    /// Whether some peer may have a mapping, whose free only [`Self::find_freed`] would notice.
    pub(crate) fn needs_tidying(&self) -> bool {
        self.exported.values().any(|exported| !exported.peers.is_empty())
    }

    /// Notes an export that `peer` has seen by another way, so that it hears of that free too.
    pub(super) fn watch(&mut self, location: Location, export: Export, peer: PeerId) {
        self.record(location, || Ok(export), peer);
    }

    fn record(
        &mut self,
        location: Location,
        export: impl FnOnce() -> Result<Export>,
        peer: PeerId,
    ) -> &Exported {
        let new = || Exported { location, export: export(), peers: Vec::new() };
        let exported = self.exported.entry(location.id).or_insert_with(new);
        if !exported.peers.contains(&peer) {
            exported.peers.push(peer);
        }
        exported
    }

    pub(crate) fn find_freed(&mut self) {
        for (id, freed) in self.exported.extract_if(|_, exported| !still_exists(&exported.location))
        {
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

impl GpuContext {
    /// A handle for the whole allocation at `location`, made from its true base.
    pub(crate) fn export(&self, location: &Location) -> Result<Export> {
        Ok(Export {
            id: location.id,
            base: location.base as u64,
            handle: self.enter()?.export(location.base)?,
        })
    }
}

fn is_carved(location: &Location) -> bool {
    location.size < CARVED_BELOW && location.driver.exports_are_scarce()
}

fn still_exists(location: &Location) -> bool {
    location.driver.locate(location.base).is_some_and(|now| now.id == location.id)
}
