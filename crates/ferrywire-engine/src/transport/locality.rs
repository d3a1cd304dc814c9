//! What a worker's shared-memory links have in common.

use std::sync::Arc;

use super::shm::{Budget, Mailbox, Rings};
use crate::error::Result;
use crate::ids::PeerId;
use crate::os::doorbell::Doorbell;
use crate::os::local_socket::LocalSocket;
use crate::os::mapping::FileName;
use crate::os::poller::{Poller, Watched};
use crate::policy::tuning::{
    EAGER_FROM_ALL, EARLY_FROM_ALL, FRAGMENT, MOST_WATCHED, RENDEZVOUS_BLOCKING, RENDEZVOUS_CROWDED,
};

pub(crate) struct Locality {
    /// Absent unless the worker listens for local peers.
    pub(super) mailbox: Option<Mailbox>,
    watch: Option<Watched<Arc<Doorbell>>>,
    /// Those that have rings, each with its bit in the mailbox.
    pub(super) peers: Vec<(u64, PeerId)>,
    pub(super) budget: Budget,
    /// With more peers than this, it has no lifelines.
    pub(crate) most_watched: usize,
    /// The turn of the last probes.
    pub(super) probed_in: u64,
}

impl Default for Locality {
    fn default() -> Self {
        let (mailbox, watch, peers, budget, probed_in) = Default::default();
        Self { mailbox, watch, peers, budget, most_watched: MOST_WATCHED, probed_in }
    }
}

impl Locality {
    /// Opens the mailbox, whose doorbell the poller reports as `label`.
    pub(super) fn open(&mut self, worker: u64, poller: &Poller, label: u64) -> Result<FileName> {
        let mailbox = Mailbox::open(worker)?;
        self.watch = Some(poller.watch(mailbox.doorbell(), label)?);
        self.mailbox.insert(mailbox).name()
    }

    #[inline(always)]
    pub(crate) fn has_mail(&self) -> bool {
        self.mailbox.as_ref().is_some_and(Mailbox::has_mail)
    }

    /// Above any payload that every local peer may send at once without its receive. They have as many peers as this worker.
    pub(crate) fn eager_share(&self) -> usize {
        let peers = self.peers.len().max(1);
        let least = (EARLY_FROM_ALL / peers).clamp(FRAGMENT + 1, RENDEZVOUS_CROWDED);
        (EAGER_FROM_ALL / peers + 1).max(least)
    }

    /// The same for blocking sends. A peer makes one at a time, so only the memory of those that come early counts.
    pub(crate) fn blocking_share(&self) -> usize {
        (EARLY_FROM_ALL / self.peers.len().max(1)).max(self.eager_share()).min(RENDEZVOUS_BLOCKING)
    }

    /// A link to `worker`, which is at the other end of `socket`.
    pub(super) fn new_link(
        &self,
        socket: &LocalSocket,
        worker: u64,
        mailbox: Option<FileName>,
    ) -> Rings {
        let pid = socket.peer_pid();
        let bell = self.mailbox.as_ref().map(|own| own.bell_of(worker, pid.zip(mailbox)));
        Rings::new(pid, bell, self.budget.clone())
    }

    /// Rings the doorbell of a worker to which there is no link.
    pub(super) fn wake(&self, worker: u64) {
        self.mailbox.iter().for_each(|own| own.bell_of(worker, None).ring());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_peers_lower_the_eager_limits() {
        let limits = |peers| {
            let local = Locality { peers: vec![Default::default(); peers], ..Locality::default() };
            [local.eager_share(), local.blocking_share()].map(|limit| limit >> 10)
        };
        assert_eq!([8, 16, 64, 256].map(limits), [[64, 256], [32, 128], [12, 32], [8, 8]]);
    }
}
