//! Exported device buffers that stand in for memory that cannot be exported.
//!
//! On a shared GPU each hand-over between sender and receiver costs a change of turn, so the buffers are large. They
//! are made on demand, within a budget, and kept for the worker's life: freeing one would make each peer close its
//! mapping, which waits for that peer's kernels.

use super::context::GpuContext;
use super::driver::Location;
use super::exports::Exports;
use super::memory::GpuMemory;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::PeerId;
use crate::kinds::MemoryKind;
use crate::policy::tuning::BOUNCE_BUDGET;
use crate::span::Span;
use crate::wire::{Export, Exposure};

const SMALLEST: usize = 2 << 20;
/// Where exports are scarce, a burst of messages waits for these rather than having more made.
const KEPT_FOR_PEER: usize = 4;

#[derive(Default)]
pub(crate) struct BouncePool {
    /// Indexed by slot.
    buffers: Vec<Option<Bounce>>,
}

struct Bounce {
    memory: GpuMemory,
    location: Location,
    export: Export,
    lent_to: Option<PeerId>,
}

impl BouncePool {
    /// The longest piece of a message that one buffer takes.
    pub(crate) const LARGEST: usize = 64 << 20;

    /// Lends `peer` a buffer for as much of `len` bytes as possible, and returns the slot and the bytes to fill.
    /// `None` means to wait for one that this peer will return. `exports` will notice if it is freed after all.
    pub(crate) fn lend(
        &mut self,
        context: &GpuContext,
        len: usize,
        peer: PeerId,
        exports: &mut Exports,
    ) -> Result<Option<(u32, Span)>> {
        let wanted = len.next_power_of_two().clamp(SMALLEST, Self::LARGEST);
        let size = |bounce: &Bounce| bounce.memory.span().len();
        let free = || {
            self.iter()
                .filter(|(_, bounce)| bounce.lent_to.is_none() && bounce.memory.context.is(context))
        };
        let fitting = free()
            .filter(|(_, bounce)| size(bounce) >= wanted)
            .min_by_key(|(_, bounce)| size(bounce));
        let (fitting, largest) = (
            fitting.map(|(slot, _)| slot),
            free().max_by_key(|(_, bounce)| size(bounce)).map(|(slot, _)| slot),
        );
        let borrowed = || self.iter().filter(|(_, bounce)| bounce.lent_to == Some(peer)).count();
        if fitting.is_none() && context.driver.exports_are_scarce() && borrowed() >= KEPT_FOR_PEER {
            return Ok(None);
        }
        let slot = match fitting.map_or_else(|| self.grow(context, wanted), Ok) {
            Ok(slot) => slot,
            Err(error) => match largest {
                Some(slot) => slot,
                None if self.iter().any(|(_, bounce)| bounce.lent_to == Some(peer)) => {
                    return Ok(None);
                }
                None => return Err(error),
            },
        };
        Ok(self.buffers[slot].as_mut().map(|bounce| {
            bounce.lent_to = Some(peer);
            exports.watch(bounce.location, bounce.export, peer);
            (slot as u32, bounce.memory.span().part(0, len.min(size(bounce))))
        }))
    }

    fn iter(&self) -> impl Iterator<Item = (usize, &Bounce)> {
        self.buffers.iter().enumerate().filter_map(|(slot, bounce)| Some((slot, bounce.as_ref()?)))
    }

    fn grow(&mut self, context: &GpuContext, size: usize) -> Result<usize> {
        if !self.make_room(context, size) {
            return Err(Error::new(
                ErrorKind::Exhausted,
                "the worker's device bounce buffers are all in use",
            ));
        }
        let memory = GpuMemory::new(*context, MemoryKind::Device, size)?;
        let location = memory
            .location()
            .ok_or(Error::new(ErrorKind::Gpu, "the driver does not know its own allocation"))?;
        let export = context.export(&location)?;
        let slot = self.buffers.iter().position(Option::is_none).unwrap_or_else(|| {
            self.buffers.push(None);
            self.buffers.len() - 1
        });
        self.buffers[slot] = Some(Bounce { memory, location, export, lent_to: None });
        Ok(slot)
    }

    /// Whether the budget allows `size` more bytes. Other contexts give way for a context's first buffer.
    fn make_room(&mut self, context: &GpuContext, size: usize) -> bool {
        let may_evict = !context.driver.exports_are_scarce()
            && !self.iter().any(|(_, bounce)| bounce.memory.context.is(context));
        let mut used: usize = self.iter().map(|(_, bounce)| bounce.memory.span().len()).sum();
        for place in &mut self.buffers {
            let wanted = may_evict && used + size > BOUNCE_BUDGET;
            let spare = |bounce: &mut Bounce| {
                bounce.lent_to.is_none() && (wanted || !bounce.memory.context.is_alive())
            };
            if let Some(bounce) = place.take_if(spare) {
                used -= bounce.memory.span().len();
                bounce.memory.free_unused();
            }
        }
        used + size <= BOUNCE_BUDGET
    }

    /// How the borrower finds the buffer.
    pub(crate) fn exposure(&self, slot: u32) -> Exposure {
        self.buffers[slot as usize].as_ref().map_or(Exposure::Hidden, |bounce| Exposure::Gpu {
            address: bounce.memory.span().address() as u64,
            device: bounce.memory.context.device,
            export: Some(bounce.export),
        })
    }

    /// Takes back one buffer from `peer`, or all. A slot that is not this peer's is ignored.
    pub(crate) fn take_back(&mut self, peer: PeerId, slot: Option<u32>) {
        for (index, bounce) in self.buffers.iter_mut().enumerate() {
            if let Some(bounce) = bounce.as_mut().filter(|bounce| bounce.lent_to == Some(peer))
                && slot.is_none_or(|slot| slot as usize == index)
            {
                bounce.lent_to = None;
            }
        }
    }
}

/// The lanes have ended their copies by now.
impl Drop for BouncePool {
    fn drop(&mut self) {
        self.buffers.drain(..).flatten().for_each(|bounce| bounce.memory.free_unused());
    }
}
