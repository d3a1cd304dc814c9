//! Put and get by RDMA, with no help from the target.
//!
//! A registration meets a NIC only when a peer on an RDMA link asks for its keys, so a job on one machine locks no
//! memory. Until the answer is back, accesses travel as messages. Atomics always do: a NIC's are not atomic with those
//! of the target's CPU, which serves the other paths.

use crate::error::{Error, Result};
use crate::kinds::Direction;
use crate::kinds::{Access, Path};
use crate::memory::{Lease, Wanted};
use crate::policy::tuning::WORTH_A_LOOK;
use crate::state::{AccessKind, AccessOp, Engine, PeerId, RdmaOp};
use crate::transport::Link;
use crate::transport::verbs::Job;
use crate::verbs::Rights;
use crate::wire::Target;
use crate::wire::frame::Frame;
use crate::wire::verbs::{Notice, PerRail};

impl Engine {
    /// The NIC's keys to a peer's registration, which are asked for the first time.
    pub(in crate::proto) fn nic_keys(&mut self, id: PeerId, target: Target) -> PerRail {
        let peer = &mut self.peers[id];
        match peer.rma.nic_keys.get(&target.slot) {
            Some(&(secret, keys)) if secret == target.secret => return keys,
            _ if !matches!(peer.link, Link::Verbs(_)) => {}
            _ => {
                peer.rma.nic_keys.insert(target.slot, (target.secret, PerRail::default()));
                self.answer(id, Frame::Rdma { notice: Notice::AskKeys { target } });
            }
        }
        PerRail::default()
    }

    pub(super) fn on_ask_keys(&mut self, id: PeerId, target: Target) {
        let opened = self.open_target(target, 0, Access { read: false, write: false }).ok();
        let (peer, mut keys) = (&self.peers[id], PerRail::default());
        if let (Some((_, region)), Link::Verbs(link)) = (opened, &peer.link)
            && region.is_pinnable()
        {
            keys.0 =
                link.rails.ports(&self.nics.port_queues).map(|port| match region.keys(port?) {
                    Ok(keys) => Some(keys.remote),
                    Err(Error::REVOKED) => None,
                    Err(error) => {
                        peer.ledger.fall_back(Path::VerbsRdma, error);
                        None
                    }
                });
        }
        self.answer(id, Frame::Rdma { notice: Notice::Keys { target, keys } });
    }

    pub(super) fn on_keys(&mut self, id: PeerId, target: Target, keys: PerRail) {
        let asked = self.peers[id].rma.nic_keys.get_mut(&target.slot);
        asked.filter(|(secret, _)| *secret == target.secret).into_iter().for_each(|at| at.1 = keys);
    }

    /// Starts a put or get on the peer's own buffer, or hands it back.
    pub(in crate::proto) fn access_by_nic(&mut self, id: PeerId, op: AccessOp) -> Option<AccessOp> {
        let (direction, rights) = match op.kind {
            AccessKind::Put => (Direction::Write, Rights::SOURCE),
            AccessKind::Get => (Direction::Read, Rights::SINK),
            AccessKind::Atomic(_) => return Some(op),
        };
        let remote_keys = self.nic_keys(id, op.key.target(op.address));
        let Some(local) = op.buffer.contiguous().filter(|_| remote_keys != PerRail::default())
        else {
            return Some(op);
        };
        let (on_gpu, mut lease) = (op.buffer.gpu().is_some(), Lease::default());
        if on_gpu || local.len() >= WORTH_A_LOOK {
            let wanted = Wanted { buffer: &op.buffer, span: local, rights, forced: false };
            lease = self.nics.lease(&self.context, &self.peers[id], &wanted, self.pace.now);
        }
        let (local_keys, address) = (lease.local, op.address);
        let job = Job { ticket: 0, direction, local, local_keys, address, remote_keys };
        if (on_gpu && lease.is_empty()) || !self.can_carry(id, &job) {
            return Some(op);
        }
        self.start_rdma_op(id, job, RdmaOp::Access(op), lease);
        None
    }

    /// A write ends when the peer's NIC has acknowledged it, so a flush has nothing more to ask.
    pub(super) fn on_nic_accessed(&mut self, id: PeerId, op: AccessOp, result: Result<()>) {
        let peer = &mut self.peers[id];
        if result.is_ok() {
            peer.ledger.count(Path::VerbsRdma, op.buffer.kind(), op.buffer.len());
        } else if peer.failure.is_none() {
            // The target knows whether the key was revoked, and its answer is then certain.
            peer.rma.nic_keys.remove(&op.key.target(op.address).slot);
            return self.send_access(id, op);
        }
        self.access_done(id, op.token, result);
    }
}
