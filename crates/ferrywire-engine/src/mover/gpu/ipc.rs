//! One GPU copy to or from the buffer of another worker on this machine.

use std::borrow::Cow;
use std::sync::Arc;

use super::local::{Gpu, piece, queue_pieces};
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::{BlockList, Device, Extent, Foreign, Home, Local, OpenBatch};
use crate::ids::PeerId;
use crate::kinds::{Access, Direction, Path};
use crate::memory::{Buffer, Part, RemoteKey};
use crate::mover::contract::{
    AccessOp, Copying, Crossing, Later, Mover, Output, Outputs, Pins, Waiter,
};
use crate::span::Span;
use crate::transport::{Links, Peer};
use crate::wire::{Exposure, GpuExposure};

/// Names `len` bytes at `offset` of a GPU buffer that `peer` has shown.
#[inline]
pub(super) fn foreign<'a>(
    peer: &Peer,
    shown: &'a Exposure,
    offset: usize,
    len: usize,
) -> Result<Foreign<'a>> {
    let is_here = peer.is_in_this_process();
    let shown = shown.gpu().filter(|at| peer.is_local() && (at.export.is_some() || is_here));
    let &GpuExposure { address, device, ref export, ready, .. } =
        shown.ok_or(Error::protocol("the peer named memory that it has not exported"))?;
    let export = export.as_ref().filter(|_| !is_here).map(|at| (peer.worker, at));
    Ok(Foreign {
        device,
        export,
        pid: peer.pid().ok(),
        address: address.wrapping_add(offset as u64),
        len,
        ready,
        key: None,
    })
}

fn local(buffer: &Buffer, direction: Direction) -> Local<'_> {
    Local {
        location: buffer.location(),
        is_uniform: buffer.is_uniform(),
        piece_len: buffer.piece_len(),
        direction,
    }
}

impl Gpu {
    /// Queues the `blocks` of an access that names a whole buffer and a whole key, for the caller to submit. False if
    /// [`Mover::access`] would decline it.
    pub(in crate::mover) fn access_blocks(
        &mut self,
        links: &Links,
        op: AccessOp,
        blocks: &Arc<BlockList>,
    ) -> bool {
        let AccessOp { kind, peer, asker, buffer, key, .. } = op;
        let (Some(in_use), Some(own)) = (key.enter(), buffer.contiguous()) else { return false };
        let (direction, len) = (kind.direction(), blocks.ids.len() * blocks.block_len);
        let local = Local { piece_len: blocks.block_len, ..local(&buffer, direction) };
        let Ok((remote, mut batch)) = self.reach_key(links, peer, local, &key) else {
            return false;
        };
        match direction {
            Direction::Read => batch.copy_layer(blocks, own, remote),
            Direction::Write => batch.copy_layer(blocks, remote, own),
        }
        let (path, moved) = (Path::GpuIpc, (blocks.ids.len() as u64, len));
        batch.later(Waiter::Accessed { peer, asker, path, moved, buffer, _in_use: Some(in_use) });
        true
    }

    /// Where all of a key's memory lies here, and the batch for copying between it and `local`.
    fn reach_key(
        &mut self,
        links: &Links,
        peer: PeerId,
        local: Local,
        key: &RemoteKey,
    ) -> Result<(Span, OpenBatch<'_, Waiter>)> {
        let whole = foreign(&links[peer], &key.key().exposure, 0, key.len())?;
        self.lanes.reach(local, &key.naming(whole), links.pace.now)
    }
}

impl Mover for Gpu {
    fn expose(
        &mut self,
        links: &Links,
        id: PeerId,
        at: Part,
        access: Access,
        _: &mut Pins,
    ) -> Exposure {
        let allowed = links.context.config().transports;
        let location = at.buffer.gpu().filter(|at| allowed.ipc_of(at.driver.vendor()));
        let device = location.and_then(|location| Device::of(location).ok());
        let Some((location, device)) = location.zip(device) else { return Exposure::Hidden };
        let (address, peer) =
            (if access == Access::NONE { 0 } else { at.shown_address() }, &links[id]);
        let is_wanted = address != 0
            && !peer.is_in_this_process()
            && !self.pairs[id].is_foreign(device.id.vendor);
        let mut export = None;
        if is_wanted && let Ok(extent) = &Extent::of(location, address as usize, at.len) {
            match self.exports.offer(extent, at.len, id) {
                Ok(offered) => export = offered,
                Err(error) => peer.ledger.fall_back(Path::GpuIpc, error),
            }
        }
        Exposure::Gpu { at: GpuExposure::new(address, device.id, export.copied()) }
    }

    fn obstacle(&self, links: &Links, peer: PeerId, buffer: &Buffer) -> Option<String> {
        let (location, span) =
            buffer.gpu().filter(|_| !links[peer].is_in_this_process()).zip(buffer.contiguous())?;
        let extent = Extent::of(location, span.address(), span.len());
        let obstacle =
            extent.map_or_else(Some, |extent| self.exports.obstacle(&extent, span.len()));
        obstacle.map(|error| error.to_string())
    }

    fn copy(&mut self, links: &mut Links, at: &Crossing, waiter: Later) -> Result<Copying> {
        let Crossing {
            peer,
            local: Part { buffer, offset: start, len },
            remote,
            offset,
            direction,
        } = *at;
        if buffer.location().is_none() || matches!(remote.usable_by(buffer.vendor()), Cow::Owned(_))
        {
            return Err(Error::protocol("the peer asked for a copy that cannot be made"));
        }
        let foreign = foreign(&links[peer], remote, offset, len)?;
        let (remote, mut batch) =
            self.lanes.reach(local(buffer, direction), &foreign, links.pace.now)?;
        queue_pieces(&mut batch, (buffer, start), remote, direction, None)?;
        batch.then(waiter(), links.pace.in_progress);
        Ok(Copying::Started)
    }

    fn access(&mut self, links: &mut Links, op: AccessOp, outputs: &mut Outputs) {
        let (key, direction) = (&op.key, op.kind.direction());
        let Some(in_use) = key.enter() else {
            return outputs.push_back(Output::Declined(op, None));
        };
        let reached = self.reach_key(links, op.peer, local(&op.buffer, direction), key);
        let (remote, mut batch) = match reached {
            Ok(reached) => reached,
            Err(error) => {
                // A process without a GPU context is no reason to warn.
                let cause = (error.kind() != ErrorKind::NoDevice).then_some((Path::GpuIpc, error));
                return outputs.push_back(Output::Declined(op, cause));
            }
        };
        let start = (op.address - key.address()) as usize;
        for (offset, own) in op.places() {
            batch.copy(piece(own, remote.part(start + offset, own.len()), direction), None);
        }
        if op.offsets.is_empty() {
            // Only a peer's access has a buffer that can be revoked.
            let _ = queue_pieces(
                &mut batch,
                (&op.buffer, 0),
                remote.part(start, op.buffer.len()),
                direction,
                None,
            );
        }
        // Lists share a launch, which their initiator starts after the last.
        let more_follows = links.pace.in_progress || !op.offsets.is_empty();
        batch.then(op.into_waiter(Path::GpuIpc, Some(in_use)), more_follows);
    }

    fn poll(&mut self, _: &mut Links, outputs: &mut Outputs) {
        self.lanes.poll(|waiter, result| outputs.push_back(Output::Ended(waiter, result)));
    }

    fn forget(&mut self, links: &mut Links, peer: PeerId, _: &mut Outputs) {
        self.lanes.retire(links[peer].worker, None);
        self.exports.forget_peer(peer);
        self.ring.forget_peer(peer, Home::Device);
    }
}
