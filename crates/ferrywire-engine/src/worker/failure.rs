//! The end of a link. Every operation that depended on it completes once, and other peers carry on.

use std::time::Instant;

use crate::error::{Error, ErrorKind};
use crate::kinds::Path;
use crate::os::fork;
use crate::state::{Body, EndpointId, Engine, Event, Id, Owner, PeerId, Phase, ReceiveId};
use crate::transport::Link;
use crate::wire::frame::{Frame, Kind};
use crate::wire::words::Reader;

/// Enough turns to empty a ring or a socket's buffer, and few enough that a live peer cannot keep us reading.
const LAST_READS: usize = 8192;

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

    /// Fails the peers that have been doomed. True if there were any.
    pub(super) fn reap(&mut self) -> bool {
        let any = !self.work.doomed.is_empty();
        while let Some((id, error, detail)) = self.work.doomed.pop() {
            // After these, the link has stopped in the middle of a frame.
            let cut_short = matches!(error.kind(), ErrorKind::Protocol | ErrorKind::Exhausted);
            if !self.is_inherited() {
                self.collect_ring(id);
            }
            if !cut_short && self.peers[id].failure != Some(Error::MISPAIRED) {
                // What the peer sent before it went still arrives.
                self.on_local_sockets(id);
                (0..LAST_READS).take_while(|_| self.read_link(id)).count();
            }
            if cut_short || error.kind() == ErrorKind::Canceled {
                self.stop_writers(Some(id), Instant::now() + super::LINGER);
            }
            let level = match error.kind() {
                ErrorKind::ConnectionReset | ErrorKind::Canceled | ErrorKind::Rejected => {
                    log::Level::Debug
                }
                _ => log::Level::Warn,
            };
            log::log!(level, "lost peer {:016x}: {error} {detail}", self.peers[id].worker);
            self.peers[id].failure_detail = detail;
            self.finish_writing(id);
            self.cut_cards(id, error);
            self.cut_link(id);
            self.fail_operations(id, error);
        }
        any
    }

    /// Keeps a live peer, or all, from starting more copies into our receives, and waits for those under way.
    pub(super) fn stop_writers(&mut self, only: Option<PeerId>, deadline: Instant) {
        let named = |id: PeerId| only.is_none_or(|only| only == id);
        for (_, peer) in self.peers.iter_mut().filter(|&(id, _)| named(id)) {
            peer.link.shm_mut().into_iter().for_each(|link| link.withdraw_buffers());
        }
        let is_shared = |engine: &Self, id| {
            engine
                .receives
                .get(id)
                .and_then(|at| at.transfer.as_ref())
                .is_some_and(|transfer| transfer.shared)
        };
        let shared: Vec<_> = self
            .receives
            .iter()
            .filter(|&(id, receive)| named(receive.peer) && is_shared(self, id))
            // A card's writes stop with its queue pair.
            .filter(|(_, receive)| receive.path != Some(Path::VerbsRdma))
            .map(|(id, _)| id)
            .collect();
        shared.iter().for_each(|&id| self.end_receive(id, Err(Error::CANCELED)));
        for id in shared {
            while is_shared(self, id) && Instant::now() < deadline {
                self.hear_writer(self.receives[id].peer);
            }
        }
    }

    /// Waits for our GPU copies into a peer's receives, which it hands back as soon as it sees the link cut.
    fn finish_writing(&mut self, id: PeerId) {
        let writes = |send: &crate::state::Send| {
            send.peer == id && matches!(send.phase, Phase::Writing(_)) && send.life.holds != 0
        };
        if self.lanes.is_busy() && self.sends.values().any(writes) {
            self.lanes.finish();
        }
    }

    /// Reads one frame, and ignores it unless it says that the peer has stopped writing.
    fn hear_writer(&mut self, peer: PeerId) {
        let Ok(Some((kind, bytes))) = self.peers[peer].link.next() else {
            return std::thread::yield_now();
        };
        if let (Kind::Frame, Ok(Frame::Wrote { receive, len, written })) =
            (kind, Reader(bytes.bytes()).take())
            && self
                .receives
                .get(ReceiveId::from_word(receive))
                .is_some_and(|receive| receive.peer == peer)
        {
            let _ = self.on_wrote(ReceiveId::from_word(receive), len, written);
        }
    }

    fn cut_link(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        self.pace.links -=
            usize::from(matches!(std::mem::take(&mut peer.link), Link::Shm(_) | Link::Tcp(_)));
        if std::mem::take(&mut peer.hot) {
            self.pace.hot_sockets -= usize::from(peer.path == Path::Tcp);
            self.work.hot.retain(|&other| other != id);
        }
        if let Some(name) =
            peer.listed_as.take().filter(|name| self.directory.get(name) == Some(&id))
        {
            self.directory.remove(&name);
        }
        (peer.inbound, peer.unacknowledged, peer.rma.table) = (None, false, None);
        peer.unanswered = Default::default();
        peer.bulk.clear();
        self.work.unfenced.retain(|&other| other != id);
        self.work.throttled.retain(|&other| other != id);
        self.lanes.retire(peer.worker, None);
        self.exports.forget_peer(id);
        self.bounce.take_back(id, None, self.pace.now);
    }

    fn fail_operations(&mut self, id: PeerId, error: Error) {
        let peer = &mut self.peers[id];
        let unwritten = std::mem::take(&mut peer.unwritten).into_iter().map(|(_, after)| after);
        let waiting: Vec<_> = unwritten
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
        let needs_peer = |receive: &crate::state::Receive| {
            let shared = receive.transfer.as_ref().is_some_and(|transfer| transfer.shared);
            receive.peer == id && (shared || !receive.life.is_over())
        };
        let receives: Vec<_> = self
            .receives
            .iter()
            .filter(|(_, receive)| needs_peer(receive))
            .map(|(id, _)| id)
            .collect();
        receives.into_iter().for_each(|receive| self.abort_receive(receive, error));
        self.fail_accesses(id, None, error);
        for held in self.store.iter_mut().filter(|held| held.peer == id && held.whole().is_none()) {
            held.body = Body::Lost(error);
        }
        for endpoint in self.peers[id].endpoints.values().copied().collect::<Vec<_>>() {
            self.fail_endpoint(endpoint, error);
        }
        self.peers.get_mut(id).into_iter().for_each(|peer| peer.reaped = true);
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
        if self.peers.get(id).is_some_and(|peer| peer.reaped && peer.endpoints.is_empty()) {
            self.peers.remove(id);
        }
    }
}
