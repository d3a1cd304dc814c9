//! Exported device buffers that stand in for memory that cannot be exported.
//!
//! On a shared GPU each hand-over between sender and receiver costs a change of turn, so the buffers are large. They
//! are made on demand, within a budget, and freed soon after their last use. Where exports are scarce they are kept,
//! so that each is exported once in the worker's life.

use super::UNUSED_LIMIT;
use super::context::GpuContext;
use super::memory::GpuMemory;
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::MemoryKind;
use crate::os::clock::Millis;
use crate::os::span::Span;
use crate::wire::Exposure;

const SMALLEST: usize = 2 << 20;
/// Device memory for each worker. Half of it would cost a third of the bandwidth (gpu_async_bw_64m).
const BUDGET: usize = 256 << 20;
/// Where buffers are kept, a burst of messages waits for these rather than having more made.
const KEPT_FOR_PEER: usize = 4;

/// `P` names a peer.
pub(crate) struct BouncePool<P> {
    /// Indexed by lease.
    buffers: Vec<Option<Bounce<P>>>,
}

struct Bounce<P> {
    memory: GpuMemory,
    exposure: Exposure,
    lent_to: Option<P>,
    expires: Millis,
}

impl<P> Default for BouncePool<P> {
    fn default() -> Self {
        Self { buffers: Vec::new() }
    }
}

impl<P: Copy + PartialEq> BouncePool<P> {
    /// The longest piece of a message that one buffer takes.
    pub(crate) const LARGEST: usize = 64 << 20;

    /// Lends `peer` a buffer for as much of `len` bytes as possible, and returns the lease and the bytes to fill.
    /// `None` means to wait for one that this peer will return.
    pub(crate) fn lend(
        &mut self,
        context: &GpuContext,
        len: usize,
        peer: P,
    ) -> Result<Option<(u32, Span)>> {
        let wanted = len.next_power_of_two().clamp(SMALLEST, Self::LARGEST);
        let size = |bounce: &Bounce<P>| bounce.memory.span().len();
        let free = || {
            self.iter()
                .filter(|(_, bounce)| bounce.lent_to.is_none() && bounce.memory.context.is(context))
        };
        let fitting = free()
            .filter(|(_, bounce)| size(bounce) >= wanted)
            .min_by_key(|(_, bounce)| size(bounce));
        let (fitting, largest) = (
            fitting.map(|(lease, _)| lease),
            free().max_by_key(|(_, bounce)| size(bounce)).map(|(lease, _)| lease),
        );
        let borrowed = || self.iter().filter(|(_, bounce)| bounce.lent_to == Some(peer)).count();
        if fitting.is_none() && context.driver.exports_are_scarce() && borrowed() >= KEPT_FOR_PEER {
            return Ok(None);
        }
        let lease = match fitting.map_or_else(|| self.grow(context, wanted), Ok) {
            Ok(lease) => lease,
            Err(error) => match largest {
                Some(lease) => lease,
                None if self.iter().any(|(_, bounce)| bounce.lent_to == Some(peer)) => {
                    return Ok(None);
                }
                None => return Err(error),
            },
        };
        Ok(self.buffers[lease].as_mut().map(|bounce| {
            bounce.lent_to = Some(peer);
            (lease as u32, bounce.memory.span().part(0, len.min(size(bounce))))
        }))
    }

    fn iter(&self) -> impl Iterator<Item = (usize, &Bounce<P>)> {
        self.buffers
            .iter()
            .enumerate()
            .filter_map(|(lease, bounce)| Some((lease, bounce.as_ref()?)))
    }

    fn grow(&mut self, context: &GpuContext, size: usize) -> Result<usize> {
        if self.iter().map(|(_, bounce)| bounce.memory.span().len()).sum::<usize>() + size > BUDGET
        {
            return Err(Error::new(
                ErrorKind::Exhausted,
                "the worker's device bounce buffers are all in use",
            ));
        }
        let memory = GpuMemory::new(*context, MemoryKind::Device, size)?;
        let location = memory
            .location()
            .ok_or(Error::new(ErrorKind::Gpu, "the driver does not know its own allocation"))?;
        let export = Some(context.export(&location)?);
        let exposure = Exposure::Gpu {
            address: memory.span().address() as u64,
            device: context.device,
            export,
        };
        let lease = self.buffers.iter().position(Option::is_none).unwrap_or_else(|| {
            self.buffers.push(None);
            self.buffers.len() - 1
        });
        self.buffers[lease] = Some(Bounce { memory, exposure, lent_to: None, expires: 0 });
        Ok(lease)
    }

    /// How the borrower finds the buffer.
    pub(crate) fn exposure(&self, lease: u32) -> Exposure {
        self.buffers[lease as usize].as_ref().map_or(Exposure::Hidden, |bounce| bounce.exposure)
    }

    /// Takes back one buffer from `peer`, or all. A lease that is not this peer's is ignored.
    pub(crate) fn take_back(&mut self, peer: P, lease: Option<u32>, now: Millis) {
        for (index, bounce) in self.buffers.iter_mut().enumerate() {
            if let Some(bounce) = bounce.as_mut().filter(|bounce| bounce.lent_to == Some(peer))
                && lease.is_none_or(|lease| lease as usize == index)
            {
                // Later than the peer's mapping of it, which then closes first.
                (bounce.lent_to, bounce.expires) = (None, now + UNUSED_LIMIT * 3 / 2);
            }
        }
    }

    /// Whether there is nothing for [`Self::tidy`] to free later.
    pub(crate) fn is_empty(&self) -> bool {
        self.iter().all(|(_, bounce)| bounce.memory.context.driver.exports_are_scarce())
    }

    /// Frees the buffers that have lain unused.
    pub(crate) fn tidy(&mut self, now: Millis) {
        for place in &mut self.buffers {
            let Some(bounce) =
                place.as_ref().filter(|bounce| bounce.lent_to.is_none() && bounce.expires <= now)
            else {
                continue;
            };
            let context = &bounce.memory.context;
            if context.driver.exports_are_scarce() && context.is_alive() {
                continue;
            }
            if context.is_alive() && !context.is_idle() {
                return;
            }
            *place = None;
        }
    }
}
