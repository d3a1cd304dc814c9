//! A worker's peers: which there are, which need attention, and how their links end.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use hashbrown::HashMap;
use slotmap::SlotMap;

use super::description::announce;
use super::fabric::Fabric;
use super::link::Link;
use super::locality::Locality;
use super::pace::Pace;
use super::peer::{Ending, Peer};
use super::shm::{Ticket, bit_of};
use super::verbs::Nics;
use crate::context::Context;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::PeerId;
use crate::kinds::Path;
use crate::os::poller::Poller;
use crate::os::{host, job, process};
use crate::policy::tuning::MAX_HOT_SOCKETS;
use crate::wire::{Address, Cards, Identity};

pub(crate) struct Links {
    pub(crate) peers: SlotMap<PeerId, Peer>,
    /// After the peers, so that their queue pairs have stopped.
    pub(super) nics: Nics,
    /// Present from the first libfabric link on.
    pub(crate) fabric: Option<Box<Fabric>>,
    /// Peers by worker id, and those dialled through a listener by channel. Both are random words.
    pub(super) directory: HashMap<u64, PeerId>,
    pub(crate) local: Locality,
    /// Peers whose links are polled. The others announce themselves through the mailbox or the poller.
    pub(crate) hot: Vec<PeerId>,
    /// Where among them a turn begins, to go round from there: at the one whose message was received last. So each has its turn.
    pub(crate) polled_first: usize,
    /// Those of them that the poller has just named, or that have become hot since it was last asked.
    pub(super) woken: Vec<PeerId>,
    /// Peers with something to write or issue.
    pub(crate) busy: Vec<PeerId>,
    /// Peers for which a flush of the worker may have to wait or to report, so that it need not look at the others.
    unflushed: Vec<PeerId>,
    /// Peers that [`Self::doom`] or [`Self::cut`] has named. A link is never dropped while a frame is being handled.
    pub(crate) doomed: Vec<PeerId>,
    /// How many links can be polled, how many of those that take a system call are hot, and how many cross a network.
    pub(super) pollable: usize,
    pub(super) hot_sockets: usize,
    pub(crate) remote: usize,
    pub(crate) pace: Pace,
    pub(crate) poller: Poller,
    pub(crate) address: Address,
    pub(crate) context: Arc<Context>,
}

impl Links {
    pub(crate) fn new(context: Arc<Context>) -> Result<Self> {
        let (worker, secret) = (process::random()?, [process::random()?, process::random()?]);
        let (namespace, user) = (host::network_namespace(), host::user_word(host::own_user()));
        let nic = Cards {
            verbs: context.ports.first().is_some_and(|port| port.is_ours()),
            fabric: context.fabric.as_ref().is_some_and(|provider| provider.is_ours()),
        };
        let processes = if context.near() == [false; 2] { 0 } else { host::pid_namespace() };
        let (mailbox, rank) = (None, job::rank().unwrap_or(u32::MAX));
        let identity = Identity { worker, secret, rank, namespace, user, processes, mailbox, nic };
        Ok(Self {
            peers: SlotMap::default(),
            nics: Nics::default(),
            fabric: None,
            directory: HashMap::new(),
            local: Locality::default(),
            hot: Vec::new(),
            polled_first: 0,
            woken: Vec::new(),
            busy: Vec::new(),
            unflushed: Vec::new(),
            doomed: Vec::new(),
            pollable: 0,
            hot_sockets: 0,
            remote: 0,
            pace: Pace::new(),
            poller: Poller::new()?,
            address: Address { identity, sockets: Vec::new() },
            context,
        })
    }

    /// A peer that has not failed.
    #[inline]
    pub(crate) fn sound(&self, id: PeerId) -> Result<&Peer> {
        let peer = self.peers.get(id).ok_or(Error::PEER_GONE)?;
        peer.failure.map_or(Ok(peer), Err)
    }

    /// The word through which a peer can take a message back by itself.
    #[inline]
    pub(crate) fn ticket(&self, id: PeerId, ticket: u32) -> Option<Ticket<'_>> {
        self.peers.get(id).filter(|_| ticket != 0)?.link.rings()?.peer_ticket(ticket)
    }

    /// The record of worker `worker`, which is made if there is none.
    pub(super) fn peer_named(&mut self, worker: u64, path: Path) -> PeerId {
        let live = self.directory.get(&worker).copied().filter(|&id| self.sound(id).is_ok());
        live.unwrap_or_else(|| {
            let id = self.peers.insert(Peer { listed_as: Some(worker), ..Peer::new(worker, path) });
            self.directory.insert(worker, id);
            id
        })
    }

    /// Gives a peer another link, and returns the one that it had.
    pub(super) fn replace_link(&mut self, id: PeerId, link: Link) -> Link {
        let count = |link: &Link| (usize::from(link.is_pollable()), usize::from(link.is_remote()));
        let ((pollable, remote), old) = (count(&link), count(&self[id].link));
        (self.pollable, self.remote) =
            (self.pollable + pollable - old.0, self.remote + remote - old.1);
        if self[id].link.rings().is_some() {
            self.local.peers.retain(|&(_, other)| other != id);
        }
        self.local.peers.extend(link.rings().map(|_| (bit_of(self.peers[id].worker), id)));
        std::mem::replace(&mut self[id].link, link)
    }

    /// Gives a peer a link that is up.
    pub(super) fn set_link(&mut self, id: PeerId, path: Path, link: Link) {
        self.replace_link(id, link);
        self[id].expect(path);
        self.heat(id);
        self.mark_busy(id);
        let (config, own) = (self.context.config(), self.address.worker_id());
        announce(config, own, &self[id], || self.faster_links(id));
    }

    /// Has a peer's link polled on every turn, if it can be.
    pub(super) fn heat(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        peer.active = true;
        if peer.link.is_pollable() && !std::mem::replace(&mut peer.hot, true) {
            let is_socket = peer.link.rings().is_none();
            if is_socket && self.hot_sockets == MAX_HOT_SOCKETS {
                self.resume_hot_sockets();
            }
            self.hot_sockets += usize::from(is_socket);
            self.hot.push(id);
            self.local.budget.share_cache(self.hot.len());
            self.woken.push(id);
        }
    }

    #[inline]
    pub(crate) fn mark_busy(&mut self, id: PeerId) {
        if let Some(peer) = self.peers.get_mut(id).filter(|peer| !peer.busy) {
            peer.busy = true;
            self.busy.push(id);
        }
    }

    #[inline]
    pub(crate) fn mark_unflushed(&mut self, id: PeerId) {
        if let Some(peer) = self.peers.get_mut(id).filter(|peer| !peer.unflushed) {
            peer.unflushed = true;
            self.unflushed.push(id);
        }
    }

    /// Unmarks the peers that are flushed, and answers with the rest.
    pub(crate) fn find_unflushed(
        &mut self,
        mut is_flushed: impl FnMut(PeerId, &mut Peer) -> bool,
    ) -> Vec<PeerId> {
        debug_assert!(self.peers.iter_mut().all(|(id, at)| at.unflushed || is_flushed(id, at)));
        self.unflushed.retain(|&id| {
            let peer = &mut self.peers[id];
            peer.unflushed = !is_flushed(id, peer);
            peer.unflushed
        });
        self.unflushed.clone()
    }

    /// Drops the record of a peer whose link has ended.
    pub(crate) fn remove(&mut self, id: PeerId) {
        if self.peers.remove(id).is_some_and(|peer| peer.unflushed) {
            self.unflushed.retain(|&other| other != id);
        }
    }

    /// A lone system call for a peer is made at once, and those that follow it before the next turn are gathered.
    /// True for the first. The others are left to that turn.
    #[inline]
    pub(crate) fn begin_burst(&mut self, id: PeerId) -> bool {
        let turn = self.pace.turn;
        let is_first = self[id].called_after_turn.replace(turn) != Some(turn);
        if !is_first {
            self.mark_busy(id);
        }
        is_first
    }

    /// Notes that a busy peer has its turn. False if it has failed.
    pub(crate) fn begin_serving(&mut self, id: PeerId) -> bool {
        let Some(peer) = self.peers.get_mut(id) else { return false };
        peer.busy = false;
        peer.failure.is_none()
    }

    /// Has the worker fail a peer whose link has broken. `detail` says more than `error` can.
    #[cold]
    pub(crate) fn doom(&mut self, id: PeerId, error: Error, detail: String) {
        let Some(peer) = self.peers.get_mut(id) else { return };
        peer.broken = true;
        if peer.failure.is_none() {
            peer.failure_detail = detail;
        }
        self.cut(id, error);
    }

    /// The same if `result` is an error.
    #[inline]
    pub(crate) fn doom_on(&mut self, id: PeerId, result: Result<()>) {
        result.unwrap_or_else(|error| self.doom(id, error, String::new()));
    }

    /// The same for a link that either side gives up. What the peer still sends through it arrives.
    #[cold]
    pub(crate) fn cut(&mut self, id: PeerId, error: Error) {
        let peer = &mut self.peers[id];
        if peer.failure.is_none() || peer.ending == Ending::Draining {
            peer.failure.get_or_insert(error);
            self.doomed.push(id);
        }
    }

    /// Gives up a link whose two rings do not belong together: either side may have dropped its link and made another
    /// meanwhile. The peer's messages are still good, but its answers are to requests that this link never made.
    pub(crate) fn mispair(&mut self, id: PeerId) {
        self.cut(id, Error::MISPAIRED);
        // It may have failed already, with its ring still to be read out.
        self[id].failure = Some(Error::MISPAIRED);
    }

    /// Stops all writing to a failed peer. False if it has no link that could tell it so.
    pub(crate) fn shut_down(&mut self, id: PeerId, error: Error) -> bool {
        use ErrorKind::{Canceled, ConnectionReset, Rejected};
        let is_usual = matches!(error.kind(), ConnectionReset | Canceled | Rejected);
        let (level, peer) =
            (if is_usual { log::Level::Debug } else { log::Level::Warn }, &mut self.peers[id]);
        log::log!(level, "lost peer {:016x}: {error} {}", peer.worker, peer.failure_detail);
        let name = peer.listed_as.take().filter(|name| self.directory.get(name) == Some(&id));
        name.and_then(|name| self.directory.remove(&name));
        let drains = peer.shut_down();
        if let (Link::Fabric(link), Some(fabric), false) =
            (&mut peer.link, &mut self.fabric, peer.broken)
        {
            link.say_last(&mut fabric.station);
        }
        drains
    }

    pub(crate) fn drop_link(&mut self, id: PeerId) {
        let link = self.replace_link(id, Link::Down);
        if std::mem::take(&mut self[id].hot) {
            self.hot_sockets -= usize::from(link.rings().is_none());
            self.hot.retain(|&other| other != id);
        }
        self[id].ending = Ending::Ended;
        self[id].neighbour.iter().for_each(|neighbour| neighbour.withdraw_buffers());
        self.nics.pairing.retain(|&other| other != id);
        match link {
            Link::Pairing(mut pairing) => pairing.release(&mut self.nics.queues, self.pace.now),
            Link::Verbs(link) => link.close(&mut self.nics.queues, self.pace.now),
            Link::Fabric(_) => self.fabric.iter_mut().for_each(|fabric| fabric.forget(id)),
            _ => {}
        }
    }
}

impl Index<PeerId> for Links {
    type Output = Peer;

    #[inline(always)]
    fn index(&self, id: PeerId) -> &Peer {
        &self.peers[id]
    }
}

impl IndexMut<PeerId> for Links {
    #[inline(always)]
    fn index_mut(&mut self, id: PeerId) -> &mut Peer {
        &mut self.peers[id]
    }
}
