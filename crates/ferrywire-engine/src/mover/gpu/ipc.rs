//! One GPU copy to or from the buffer of another worker on this machine.

use super::local::{Gpu, Run, piece, queue_pieces};
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::Foreign;
use crate::ids::{PeerId, Token};
use crate::kinds::{Access, Path};
use crate::memory::{Buffer, Part, RemoteKey};
use crate::mover::contract::{
    AccessKind, AccessOp, Copying, Crossing, Later, Mover, Output, Outputs, Pins, Waiter,
};
use crate::os::clock;
use crate::policy::tuning::TAKEOVER;
use crate::transport::{Links, Peer};
use crate::wire::Exposure;

/// Names `len` bytes at `offset` of a GPU buffer that `peer` has shown.
fn foreign(peer: &Peer, shown: &Exposure, offset: usize, len: usize) -> Result<Foreign> {
    match *shown {
        Exposure::Gpu { address, device, export }
            if export.is_some() || peer.is_in_this_process() =>
        {
            let export = export.filter(|_| !peer.is_in_this_process()).map(|at| (peer.worker, at));
            let address = address.wrapping_add(offset as u64);
            Ok(Foreign { vendor: device.vendor, export, address, len, key: None })
        }
        _ => Err(Error::protocol("the peer named memory that it has not exported")),
    }
}

impl Mover for Gpu {
    fn expose(&mut self, links: &Links, id: PeerId, at: Part, _: Access, _: &mut Pins) -> Exposure {
        let allowed = links.context.config().transports;
        let location = at.buffer.gpu().filter(|at| allowed.ipc_of(at.driver.vendor()));
        let lane = location.and_then(|location| self.lanes.owning(location).ok());
        let Some((location, lane)) = location.zip(lane) else { return Exposure::Hidden };
        let (address, context, peer) = (at.shown_address(), lane.context(), &links[id]);
        let wanted = address != 0 && !peer.is_in_this_process() && !self.pairs[id].is_foreign;
        let export =
            if wanted { self.exports.offer(context, location, at.len, id) } else { Ok(None) };
        let export = export.inspect_err(|&error| peer.ledger.fall_back(Path::GpuIpc, error));
        Exposure::Gpu { address, device: context.device, export: export.unwrap_or(None) }
    }

    fn obstacle(&self, links: &Links, peer: PeerId, buffer: &Buffer) -> Option<String> {
        let location = buffer.gpu().filter(|_| !links[peer].is_in_this_process())?;
        self.exports.obstacle(location, buffer.len())
    }

    fn copy(&mut self, links: &mut Links, at: &Crossing, waiter: Later) -> Result<Copying> {
        let Crossing { peer, local, remote, offset, direction } = *at;
        let location =
            local.buffer.location().filter(|_| remote.usable_by(local.buffer.vendor()) == *remote);
        let location =
            location.ok_or(Error::protocol("the peer asked for a copy that cannot be made"))?;
        let foreign = foreign(&links[peer], remote, offset, local.len)?;
        let (lane, remote, route) = self.lanes.reach(Some(location), &foreign, links.pace.now)?;
        queue_pieces(lane, local.buffer, local.offset, remote, direction, route);
        lane.then(waiter(), links.pace.in_progress);
        Ok(Copying::Started)
    }

    fn access(&mut self, links: &mut Links, op: AccessOp, outputs: &mut Outputs) {
        let (key, in_progress) = (&op.key, links.pace.in_progress);
        let Some(in_use) = key.enter() else {
            return outputs.push_back(Output::Declined(op, None));
        };
        let whole = foreign(&links[op.peer], &key.key().exposure, 0, key.len());
        let reached = whole.and_then(|whole| {
            self.lanes.reach(op.buffer.location(), &key.naming(whole), links.pace.now)
        });
        let (lane, remote, route) = match reached {
            Ok(reached) => reached,
            Err(error) => {
                // A process without a GPU context is no reason to warn.
                let cause = (error.kind() != ErrorKind::NoDevice).then_some((Path::GpuIpc, error));
                return outputs.push_back(Output::Declined(op, cause));
            }
        };
        let (peer, context) = (op.peer, *lane.context());
        let local = op.buffer.held_allocation().filter(|_| !in_progress);
        self.run = local
            .map(|local| Box::new(Run { peer, key: key.clone(), local, remote, context, route }));
        let remote = remote.part((op.address - key.address()) as usize, op.buffer.len());
        queue_pieces(lane, &op.buffer, 0, remote, op.kind.direction(), route);
        lane.then(op.into_waiter(Path::GpuIpc, Some(in_use)), in_progress);
    }

    fn poll(&mut self, _: &mut Links, outputs: &mut Outputs) {
        self.lanes.poll(|waiter, result| outputs.push_back(Output::Ended(waiter, result)));
    }

    fn forget(&mut self, links: &mut Links, peer: PeerId, _: &mut Outputs) {
        self.lanes.retire(links[peer].worker, None);
        self.exports.forget_peer(peer);
        self.bounce.take_back(peer, None);
    }
}

impl Gpu {
    /// Queues an access at `offset` of the key's memory, if it belongs to the run.
    #[inline]
    pub(crate) fn extend_run(
        &mut self,
        (peer, token): (PeerId, Token),
        kind: AccessKind,
        buffer: &Buffer,
        (key, offset): (&RemoteKey, usize),
    ) -> Option<()> {
        let run = self.run.as_deref().filter(|run| run.peer == peer && run.key.is(key))?;
        let (own, remote) = (run.local.part(buffer)?, run.remote.get(offset, buffer.len())?);
        (key.is_live()? && !matches!(kind, AccessKind::Atomic(_))).then_some(())?;
        let lane = self.lanes.in_context(&run.context)?;
        // A batch ends as one, so its first access keeps the peer's memory for all.
        let _kept = (None, if lane.has_open_batch() { None } else { Some(key.enter()?) });
        lane.copy(piece(own, remote, kind.direction()), run.route, None);
        let (path, memory, len) = (Path::GpuIpc, buffer.kind(), own.len());
        lane.then(Waiter::Accessed { peer, token, path, memory, len, _kept }, true);
        Some(())
    }

    /// Gives `peer` some time to start the copies that it is asked for.
    pub(crate) fn delegate(&mut self, peer: PeerId) {
        self.pairs[peer].takeover_at = Some(clock::precise() + TAKEOVER);
    }

    pub(crate) fn is_left_to(&self, peer: PeerId) -> bool {
        self.pairs[peer].takeover_at.is_some_and(|time| clock::precise() < time)
    }
}
