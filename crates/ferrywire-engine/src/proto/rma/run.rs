//! A run of puts or gets between one GPU allocation and one registration, as a transfer of many pieces posts them.
//!
//! The first is an ordinary access. It stays pending until the next progress, so until then its allocation is not freed
//! and the peer's stays mapped, and those that follow need ask the driver nothing (gpu_scatter_4k).

use crate::gpu::Piece;
use crate::memory::{Buffer, HeldAllocation, RemoteKey};
use crate::state::{AccessKind, AccessOp, AccessRun, Engine, PeerId, Token, Waiter};
use crate::wire::Exposure;

impl Engine {
    /// The GPU allocation that the last call has put from or got into, if nothing has happened since.
    #[inline]
    pub fn held_allocation(&self) -> Option<&HeldAllocation> {
        self.run.as_deref().map(|run| &run.local)
    }

    /// Lets later accesses follow `op`, which is about to be queued on a lane.
    pub(super) fn begin_run(
        &mut self,
        peer: PeerId,
        op: &AccessOp,
        exposure: &Exposure,
    ) -> Option<()> {
        self.run = None;
        let local = op.buffer.held_allocation().filter(|_| !self.pace.in_progress)?;
        let whole = self.peers[peer].foreign(exposure, op.key.address(), op.key.len()).ok()?;
        let (lane, remote, route) =
            self.lanes.reach(op.buffer.location(), &whole, self.pace.now).ok()?;
        let (key, context) = (op.key.clone(), *lane.context());
        self.run = Some(Box::new(AccessRun { peer, key, local, remote, context, route }));
        Some(())
    }

    /// Queues an access at `offset` of the key's memory, if it belongs to the run.
    #[inline]
    pub(super) fn extend_run(
        &mut self,
        id: PeerId,
        kind: AccessKind,
        buffer: &Buffer,
        (key, offset): (&RemoteKey, usize),
        token: Token,
    ) -> Option<()> {
        let run = self.run.as_deref().filter(|run| run.peer == id && run.key.is(key))?;
        let rma = &mut self.peers[id].rma;
        let (own, remote) = (run.local.part(buffer)?, run.remote.get(offset, buffer.len())?);
        let piece = match kind {
            _ if !(rma.queue.is_empty() && rma.unfenced && key.is_live()?) => return None,
            AccessKind::Put => Piece::new(remote, own),
            AccessKind::Get => Piece::new(own, remote),
            AccessKind::Atomic(_) => return None,
        };
        let lane = self.lanes.in_context(&run.context)?;
        // A batch ends as one, so its first access keeps the peer's memory for all.
        let _in_use = if lane.has_open_batch() { None } else { Some(key.enter()?) };
        lane.copy(piece, run.route, None);
        lane.then(
            Waiter::Followed { peer: id, token, memory: buffer.kind(), len: own.len(), _in_use },
            true,
        );
        rma.outstanding += 1;
        Some(())
    }
}
