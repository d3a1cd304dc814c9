//! What a worker keeps for its RDMA links, beyond the links themselves.

use hashbrown::HashMap;
use slotmap::{DefaultKey, SlotMap};

use super::ids::{PeerId, ReceiveId, SendId};
use super::peer::{AccessOp, Peer};
use crate::context::Context;
use crate::memory::{Lease, Pinner, Wanted};
use crate::os::clock::Millis;
use crate::transport::Link;
use crate::transport::verbs::PortQueues;
use crate::verbs::Completion;
use crate::wire::verbs::PerRail;

#[derive(Default)]
pub(crate) struct Nics {
    /// Whether RDMA has been tried with any peer, so that a worker without it pays one branch.
    pub(crate) in_use: bool,
    /// Whether the worker is being dropped.
    pub(crate) ending: bool,
    pub(crate) port_queues: Vec<PortQueues>,
    /// Peers that are being paired.
    pub(crate) pairing: Vec<PeerId>,
    /// Reads and writes under way, with the registrations made for them.
    pub(crate) rdma_ops: SlotMap<DefaultKey, (RdmaOp, Lease)>,
    pub(crate) pinner: Pinner,
    /// An emptied list, kept for its memory.
    pub(crate) completions: Vec<Completion>,
}

impl Nics {
    /// Keys to a local buffer on `peer`'s rails.
    pub(crate) fn lease(
        &mut self,
        context: &Context,
        peer: &Peer,
        wanted: &Wanted<'_>,
        now: Millis,
    ) -> Lease {
        let Link::Verbs(link) = &peer.link else { return Lease::default() };
        let ports = link.rails.ports(&self.port_queues);
        self.pinner.lease(&context.registry, ports, wanted, &peer.ledger, now)
    }

    /// Has the next completion on any port end a sleep.
    pub(crate) fn arm(&self) {
        self.port_queues.iter().for_each(|queues| queues.completions.arm());
    }

    /// Whether time alone will give the worker something to do.
    pub(crate) fn needs_time(&self) -> bool {
        !self.pairing.is_empty()
            || self.pinner.remembers_any()
            || self.port_queues.iter().any(PortQueues::has_resting)
    }
}

/// What a read or write is for.
pub(crate) enum RdmaOp {
    Read(ReceiveId),
    Write(SendId),
    Access(AccessOp),
}

/// The NIC's keys to a peer's registrations: by slot, the secret and the keys. There are none until it has answered.
pub(crate) type NicKeys = HashMap<u32, (u64, PerRail)>;
