//! The end of a link. Every operation that depended on it completes once, and other peers carry on.
//!
//! A link ends in two steps, as a TCP connection does. This side stops writing and says so, and the endpoints fail. It
//! then reads on until the peer has said the same: until then the peer may be completing sends, or copying into a
//! receive. For a peer that has gone first, the two steps are one.

use crate::error::{Error, ErrorKind};
use crate::kinds::Path;
use crate::os::fork;
use crate::state::{
    Body, Ending, EndpointId, Engine, Event, Held, Notify, Owner, Peer, PeerId, Phase, Receive,
    ReceiveId, Send,
};
use crate::transport::Link;

impl Engine {
    /// Whether this is a forked child's copy of a worker, which has none of its connections.
    #[inline]
    pub(super) fn is_inherited(&self) -> bool {
        self.pace.generation != fork::generation()
    }

    /// Fails an inherited worker's peers, before it can repeat any of the parent's copies.
    #[inline]
    pub(super) fn notice_fork(&mut self) {
        if self.is_inherited() {
            self.lose_all_peers();
        }
    }

    #[cold]
    fn lose_all_peers(&mut self) {
        let error = Error::new(
            ErrorKind::ConnectionReset,
            "the worker belongs to the process that forked this one",
        );
        self.peers
            .keys()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.doom(id, error, String::new()));
        self.reap();
    }

    /// Takes the peers that have been doomed or cut a step towards their end. True if there were any.
    pub(super) fn reap(&mut self) -> bool {
        let any = !self.work.doomed.is_empty();
        while let Some(id) = self.work.doomed.pop() {
            let Some(peer) = self.peers.get(id).filter(|peer| peer.ending != Ending::Ended) else {
                continue;
            };
            let Some(error) = peer.failure else { continue };
            self.read_last_words(id, error);
            self.cut_rails(id, error);
            let drains = self.peers[id].ending == Ending::Draining || self.shut_link(id, error);
            if drains && !self.is_inherited() && self.has_more_to_say(id) {
                self.peers[id].ending = Ending::Draining;
            } else {
                self.drop_link(id);
            }
            self.fail_operations(id, error);
        }
        any
    }

    /// What the peer has sent so far still arrives.
    fn read_last_words(&mut self, id: PeerId, error: Error) {
        if !self.is_inherited() && self.peers[id].ending == Ending::NotBegun {
            self.collect_ring(id);
        }
        // After these, the link has stopped in the middle of a frame.
        if !matches!(error.kind(), ErrorKind::Protocol | ErrorKind::Exhausted) {
            self.on_local_sockets(id);
            self.read_out(id);
        }
    }

    /// Stops all writing to a peer. False if it has no link that could tell it so.
    fn shut_link(&mut self, id: PeerId, error: Error) -> bool {
        let level = match error.kind() {
            ErrorKind::ConnectionReset | ErrorKind::Canceled | ErrorKind::Rejected => {
                log::Level::Debug
            }
            _ => log::Level::Warn,
        };
        let peer = &self.peers[id];
        log::log!(level, "lost peer {:016x}: {error} {}", peer.worker, peer.failure_detail);
        self.release_delivered(id);
        self.finish_writing(id);
        let peer = &mut self.peers[id];
        peer.lost = (peer.broken && !peer.has_delivered()).then_some(error);
        if let Some(name) =
            peer.listed_as.take().filter(|name| self.directory.get(name) == Some(&id))
        {
            self.directory.remove(&name);
        }
        peer.rma.table = None;
        peer.bulk.clear();
        self.work.unfenced.retain(|&other| other != id);
        self.lanes.retire(peer.worker, None);
        self.exports.forget_peer(id);
        self.bounce.take_back(id, None);
        peer.link.shut_down()
    }

    /// Waits for our GPU copies into a peer's receives, which it hands back as soon as it sees the link shut down.
    pub(super) fn finish_writing(&mut self, id: PeerId) {
        let writes = |send: &Send| {
            send.peer == id && matches!(send.phase, Phase::Writing(_)) && send.life.holds != 0
        };
        if self.lanes.is_busy() && self.sends.values().any(writes) {
            self.lanes.finish();
        }
    }

    /// Whether a link that has been shut down must be kept. Even a broken one is, while a live peer may be copying into
    /// a receive, for nothing can stop that copy.
    fn has_more_to_say(&mut self, id: PeerId) -> bool {
        let peer = &mut self.peers[id];
        let Some(link) = peer.link.shm_mut() else { return !peer.broken };
        if link.has_hung_up() || !peer.broken {
            return !link.has_hung_up();
        }
        let shared = self.receives_from(id, Receive::is_shared);
        shared.iter().for_each(|&receive| self.stop_sharing(receive));
        self.peers[id].link.shm_mut().into_iter().for_each(|link| link.drop_inbound());
        !shared.is_empty()
    }

    pub(super) fn receives_from(
        &self,
        id: PeerId,
        wanted: impl Fn(&Receive) -> bool,
    ) -> Vec<ReceiveId> {
        let found =
            self.receives.iter().filter(|(_, receive)| receive.peer == id && wanted(receive));
        found.map(|(id, _)| id).collect()
    }

    fn drop_link(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        let link = std::mem::take(&mut peer.link);
        self.pace.links -= usize::from(matches!(link, Link::Shm(_) | Link::Tcp(_)));
        self.pace.network_links -= usize::from(matches!(link, Link::Tcp(_)) || link.uses_nics());
        if std::mem::take(&mut peer.hot) {
            self.pace.hot_sockets -= usize::from(peer.path == Path::Tcp);
            self.work.hot.retain(|&other| other != id);
        }
        (peer.inbound, peer.unacknowledged, peer.ending) = (None, false, Ending::Ended);
        peer.unanswered = Default::default();
        self.work.throttled.retain(|&other| other != id);
        self.release_queues(id, link);
    }

    fn fail_operations(&mut self, id: PeerId, error: Error) {
        let peer = &mut self.peers[id];
        let drains = peer.ending == Ending::Draining;
        // A NIC's writes have stopped with its rails.
        let may_write = drains && peer.link.shm().is_some();
        let marked = peer.unwritten.drain(..).chain(peer.undelivered.drain(..));
        let waiting: Vec<_> = marked
            .map(|(_, after)| after)
            .chain(std::mem::take(&mut peer.control).into_iter().filter_map(|(_, after)| after))
            .collect();
        waiting.into_iter().for_each(|after| self.after(id, after, Err(error)));
        self.fail_backlog(id, error);
        let sends: Vec<_> = self
            .sends
            .iter()
            .filter(|(_, send)| send.peer == id && !send.life.is_over())
            .map(|(id, _)| id)
            .collect();
        sends.into_iter().for_each(|send| self.end_send(send, Err(error)));
        // A receive that only waits for its own GPU copies has all its bytes.
        // A put that comes through the link may be complete for its sender, and nobody here waits for it.
        let goes_on =
            |at: &Receive| drains && matches!(at.notify, Notify::Put) && at.path.is_none();
        let is_open = |at: &Receive| at.is_shared() || !(at.life.is_over() || goes_on(at));
        for receive in self.receives_from(id, is_open) {
            if may_write {
                self.end_receive(receive, Err(error));
            } else {
                self.abort_receive(receive, error);
            }
        }
        self.fail_accesses(id, None, error);
        let may_come = |held: &Held| match held.body {
            Body::Eager(_) => drains || held.whole().is_some(),
            _ => false,
        };
        for held in self.store.iter_mut().filter(|held| held.peer == id && !may_come(held)) {
            held.body = Body::Lost(error);
        }
        for endpoint in self.peers[id].endpoints.values().copied().collect::<Vec<_>>() {
            self.fail_endpoint(endpoint, error);
        }
        self.forget_if_unused(id);
    }

    pub(super) fn fail_endpoint(&mut self, id: EndpointId, error: Error) {
        let endpoint = &mut self.endpoints[id];
        let (owner, first) = (endpoint.owner, endpoint.failure.is_none());
        endpoint.failure.get_or_insert(error);
        self.peers[endpoint.peer].failed_endpoints += u32::from(first);
        endpoint.stream.ended.get_or_insert(error);
        self.advance_stream(id);
        self.fail_ordered_receives(id, error);
        match owner {
            Owner::Application if first => self.events.push_back(Event::EndpointFailed(id, error)),
            Owner::Engine if self.endpoints[id].stream.receives.is_empty() => {
                self.remove_endpoint(id);
            }
            _ => {}
        }
    }

    /// Drops a failed peer's record once no endpoint leads to it.
    pub(super) fn forget_if_unused(&mut self, id: PeerId) {
        let is_unused = |peer: &Peer| peer.ending == Ending::Ended && peer.endpoints.is_empty();
        if self.peers.get(id).is_some_and(is_unused) {
            self.peers.remove(id);
        }
    }
}
