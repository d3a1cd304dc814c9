//! The sender's copies into its ring.

use super::local::{Gpu, queue_pieces};
use crate::error::{Error, Result};
use crate::gpu::{Device, GpuContext, Home, Route};
use crate::ids::PeerId;
use crate::kinds::Direction;
use crate::memory::Part;
use crate::mover::contract::Waiter;
use crate::policy::tuning::LONGEST_STAND_IN;
use crate::transport::Links;
use crate::wire::GpuExposure;

/// A slot of the ring that holds a copy of an offer's payload, or is about to.
#[derive(Clone, Copy)]
pub(crate) struct StandIn {
    pub(crate) slot: u32,
    ready: u64,
}

impl Gpu {
    /// Starts to copy as much of `part` as goes at a time into the ring, and answers how much.
    /// `waiter` is given the slot too. `None` means to wait for room that the peer will return.
    pub(crate) fn bounce_in(
        &mut self,
        links: &Links,
        (peer, home): (PeerId, Home),
        part: Part<'_>,
        waiter: impl FnOnce((u32, usize)) -> Waiter,
    ) -> Result<Option<usize>> {
        part.buffer.check(part.offset, part.len)?;
        let location = part
            .buffer
            .location()
            .ok_or(Error::protocol("the peer took pageable memory for a GPU's"))?;
        let lane = self.lanes.owning(location)?;
        let (context, takes_turns) =
            (*lane.context(), self.pairs[peer].takes_turns(&links[peer], lane.context().device));
        let route = match (location.kind.on_gpu(), home) {
            _ if !part.buffer.is_uniform() => Route::Any,
            (true, Home::Device) => Route::Fill,
            (true, Home::Host) => Route::Download,
            (false, Home::Device) => lane.route_of_pinned(location, Direction::Write),
            (false, Home::Host) => Route::Any,
        };
        let Some(loan) =
            self.ring.lend((&context, home), part.len, (peer, takes_turns), &mut self.exports)?
        else {
            return Ok(None);
        };
        let mut batch = lane.batch(route);
        queue_pieces(&mut batch, (part.buffer, part.offset), loan.span, Direction::Write, None)
            .inspect_err(|_| self.ring.take_back(Some(peer), loan.slot))?;
        batch.then(waiter((loan.slot, loan.span.len())), links.pace.in_progress);
        Ok(Some(loan.span.len()))
    }

    /// Whether a payload that cannot be exported is worth copying into the ring before anybody asks.
    pub(crate) fn may_stand_in(
        &mut self,
        links: &Links,
        peer: PeerId,
        part: Part<'_>,
    ) -> Option<GpuContext> {
        let location = part.buffer.gpu().filter(|_| part.buffer.is_uniform())?;
        let (pair, device) = (&self.pairs[peer], Device::of(location).ok()?);
        let is_wasted = !(1..=LONGEST_STAND_IN).contains(&part.len)
            || pair.takes_turns(&links[peer], device)
            || pair.is_foreign(device.id.vendor)
            || links[peer].is_in_this_process();
        let lane = (!is_wasted).then(|| self.lanes.owning(location).ok())??;
        lane.has_signals().then(|| *lane.context())
    }

    /// Queues that copy, if there is room. It starts with [`Self::start_filling`] or the end of the turn.
    pub(crate) fn stand_in(
        &mut self,
        (context, peer): (GpuContext, PeerId),
        part: Part<'_>,
        waiter: impl FnOnce() -> Waiter,
    ) -> Result<Option<StandIn>> {
        let Some(loan) = self.ring.stand_in(&context, part.len, peer, &mut self.exports)? else {
            return Ok(None);
        };
        let mut batch = self.lanes.of(context).batch(Route::Fill);
        let queue = |batch| {
            queue_pieces(batch, (part.buffer, part.offset), loan.span, Direction::Write, None).ok()
        };
        let ready =
            self.ring.announce(loan.slot, &mut batch).filter(|_| queue(&mut batch).is_some());
        match ready {
            Some(_) => batch.then(waiter(), true),
            None => self.ring.take_back(None, loan.slot),
        }
        Ok(ready.map(|ready| StandIn { slot: loan.slot, ready }))
    }

    /// For when the offer is on its way, so that the receiver's launch overlaps ours. A burst shares one launch, in the next turn.
    pub(crate) fn start_filling(&mut self, links: &mut Links) {
        if !self.bursts.note(links.pace.turn, links.pace.micros()) {
            self.lanes.submit_if_idle(Route::Fill);
        }
    }

    pub(crate) fn exposure_of(&self, StandIn { slot, ready }: StandIn) -> Option<GpuExposure> {
        self.ring.exposure(slot).map(|exposure| GpuExposure { ready, ..exposure })
    }
}
