//! Opens and closes endpoints.

use std::net::SocketAddr;

use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Path;
use crate::report::Traffic;
use crate::state::{
    Barrier, Completion, Ending, Endpoint, EndpointId, Engine, Op, Outgoing, Owner, PeerId, Phase,
    Started, Token,
};
use crate::transport::Link;
use crate::wire::address::Address;
use crate::wire::frame::Frame;

/// Endpoints that a peer can make this worker create, ahead of the application.
const MAX_AHEAD: usize = 1 << 16;
/// So many of a peer's later endpoints are closed before a reply endpoint serves another.
const KEPT_RETIRED: usize = 1024;
const CLOSED: Error = Error::new(ErrorKind::ConnectionReset, "the peer closed its endpoint");

/// How an endpoint stands.
#[derive(Clone, Debug)]
pub struct EndpointInfo {
    /// The link in use, or the one expected before the first operation.
    pub link: Path,
    /// The peer's worker id.
    pub peer: u64,
    /// The local and remote socket, for an endpoint that was made through a listener.
    pub sockets: Option<(SocketAddr, SocketAddr)>,
    /// Why it has failed, in short and at length.
    pub failure: Option<(Error, String)>,
    /// What this worker has sent to that peer.
    pub traffic: Vec<Traffic>,
}

impl Engine {
    /// An endpoint to the worker at `address`. The link is made at the first operation, or at once if `watch` asks for
    /// the peer's death to be noticed from now on.
    pub fn connect(&mut self, address: &Address, watch: bool) -> Result<EndpointId> {
        let endpoint = self.open_endpoint(address, false)?;
        if watch {
            let id = self.endpoints[endpoint].peer;
            self.try_to_link(id);
            if matches!(self.peers[id].link, Link::Down) {
                self.expect_link(id);
            }
            self.wake_sleeper();
        }
        Ok(endpoint)
    }

    /// An endpoint to this worker that is paired with another such endpoint, and not with itself.
    pub fn connect_twin(&mut self) -> Result<EndpointId> {
        self.open_endpoint(&self.address.clone(), true)
    }

    fn open_endpoint(&mut self, address: &Address, twin: bool) -> Result<EndpointId> {
        const SPENT: Error =
            Error::new(ErrorKind::Exhausted, "too many endpoints were made to one peer");
        let id = self.peer_named(address.worker_id(), self.path_to(address)?);
        self.peers[id].address.get_or_insert_with(|| address.clone());
        loop {
            let ordinal = self.peers[id].ordinals.take(twin).ok_or(SPENT)?;
            let endpoint = self.counterpart(id, ordinal)?;
            // The application may have met this one as a reply endpoint, and closed it. Its ordinal is then spent.
            if self.endpoints[endpoint].owner == Owner::Engine {
                self.endpoints[endpoint].owner = Owner::Application;
                self.advance_stream(endpoint);
                return Ok(endpoint);
            }
        }
    }

    /// This worker's endpoint with `ordinal` to a peer, which is made if there is none.
    pub(crate) fn counterpart(&mut self, id: PeerId, ordinal: u32) -> Result<EndpointId> {
        let peer = &self.peers[id];
        if let Some(&known) = peer.endpoints.get(&ordinal) {
            return Ok(known);
        }
        if !peer.ordinals.is_taken(ordinal) && peer.endpoints.len() > MAX_AHEAD {
            return Err(Error::protocol(
                "the peer uses too many endpoints that have no counterpart here",
            ));
        }
        let fresh = Endpoint { failure: peer.failure, ..Endpoint::new(id, ordinal, Owner::Engine) };
        self.peers[id].failed_endpoints += u32::from(fresh.failure.is_some());
        let endpoint = match self.take_retired(id) {
            Some(retired) => {
                self.endpoints[retired] = fresh;
                retired
            }
            None => self.endpoints.insert(fresh),
        };
        self.peers[id].endpoints.insert(ordinal, endpoint);
        Ok(endpoint)
    }

    /// A reply endpoint that can serve another of the peer's. The application may hold on to one for any time and never
    /// says when it is done, so none can be freed. One that is used again still leads to the same worker.
    fn take_retired(&mut self, id: PeerId) -> Option<EndpointId> {
        let peer = &mut self.peers[id];
        while peer.retired.len() > KEPT_RETIRED {
            let ordinal = peer.retired.pop_front()?;
            let Some(&retired) = peer.endpoints.get(&ordinal) else { continue };
            let Endpoint { owner, failure, stream, .. } = &self.endpoints[retired];
            if *owner == Owner::Engine
                && failure.is_none()
                && stream.arrivals.is_empty()
                && stream.receives.is_empty()
            {
                return peer.endpoints.remove(&ordinal);
            }
        }
        None
    }

    /// How an endpoint stands.
    pub fn endpoint_info(&self, endpoint: EndpointId) -> Result<EndpointInfo> {
        let endpoint = self.endpoints.get(endpoint).ok_or(Error::CLOSED)?;
        let peer = &self.peers[endpoint.peer];
        let explain = |error: Error| match &*peer.failure_detail {
            "" => (error, error.to_string()),
            detail => (error, format!("{error} ({detail})")),
        };
        Ok(EndpointInfo {
            link: peer.path,
            peer: peer.worker,
            sockets: endpoint.sockets,
            failure: endpoint.failure.map(explain),
            traffic: peer.ledger.traffic(),
        })
    }

    /// Closes an endpoint. Unless `force`, it completes as a flush does, and sends that await a receive carry on.
    /// With `force` it waits for nothing. Either way, the operations that it ends at once complete before it does.
    pub fn close(&mut self, id: EndpointId, force: bool, token: Token) -> Started {
        self.notice_fork();
        let open = self
            .endpoints
            .get_mut(id)
            .filter(|endpoint| !matches!(endpoint.owner, Owner::Nobody { .. }));
        let Some(endpoint) = open else { return Started::OK };
        let peer = endpoint.peer;
        let was_sound = endpoint.failure.replace(Error::CLOSED).is_none();
        self.peers[peer].failed_endpoints += u32::from(was_sound);
        let failed = !was_sound || self.peers[peer].ending != Ending::NotBegun;
        endpoint.owner = Owner::Nobody { forced: force };
        endpoint.stream.ended = Some(Error::CANCELED);
        let events = self.events.len();
        self.work.closing.push(id);
        self.fail_ordered_receives(id, Error::CANCELED);
        self.drop_stream_data(id);
        self.advance_stream(id);
        let started = if failed {
            // A peer that has gone needs no flush, but it may have gone without some of what it was sent.
            let lost = self.peers[peer].lost.take().filter(|_| !force);
            Started::Done(Completion::of(lost.map_or(Ok(()), Err)))
        } else if force {
            self.abandon(id, peer);
            Started::OK
        } else {
            self.flushes = self.flushes.wrapping_add(1);
            self.started(token, |engine| {
                engine.add_barrier(peer, Barrier::Flush(token));
                Ok(Op::Other)
            })
        };
        if self.finish_close(id) {
            self.work.closing.pop();
        }
        self.wake_sleeper();
        // Event loops count on one more turn after a forced close.
        let is_late = self.events.len() != events || (force && !failed);
        if is_late { self.postpone(token, started) } else { started }
    }

    /// Ends a forcibly closed endpoint's operations. Those that the peer has a part in end at once only if the link is
    /// cut, which is done unless another endpoint needs it.
    fn abandon(&mut self, id: EndpointId, peer: PeerId) {
        self.cancel_operations(id, peer);
        let at = &self.peers[peer];
        let is_shared = || {
            at.endpoints.values().any(|&other| self.endpoints[other].owner == Owner::Application)
        };
        let mut sends = self.endpoints[id].sends.iter().filter_map(|&send| self.sends.get(send));
        let peer_has_part = sends
            .any(|send| !(matches!(send.phase, Phase::Queued) && send.life.is_over()))
            || !at.unwritten.is_empty()
            || !at.rma.queue.is_empty()
            || at.rma.outstanding != 0;
        if at.private || (peer_has_part && !is_shared()) {
            self.cut(peer, Error::CANCELED);
            self.reap();
        }
    }

    fn cancel_operations(&mut self, id: EndpointId, peer: PeerId) {
        self.fail_accesses(peer, Some(id), Error::CANCELED);
        for send in self.endpoints[id].sends.clone() {
            self.withdraw_send(send, Error::CANCELED);
        }
        if self.peers[peer].rma.outstanding != 0 {
            for get in self.receives_from(peer, |receive| receive.asked_by == Some(id)) {
                self.end_receive(get, Err(Error::CANCELED));
            }
        }
    }

    pub(super) fn finish_closing(&mut self) {
        let mut closing = std::mem::take(&mut self.work.closing);
        closing.retain(|&id| !self.finish_close(id));
        self.work.closing = closing;
    }

    /// Forgets a closed endpoint and tells the peer, once nothing refers to it. The peer's end of a private link then
    /// cuts the link, so that everything sent before has been read.
    fn finish_close(&mut self, id: EndpointId) -> bool {
        let peer = self.endpoints[id].peer;
        if self.peers[peer].has_closed && self.peers[peer].rma.queue.is_empty() {
            self.cut(peer, CLOSED);
        }
        let endpoint = &self.endpoints[id];
        let (peer, ordinal) = (&self.peers[endpoint.peer], endpoint.counterpart());
        let in_use = || {
            !peer.rma.queue.is_empty()
                || self.sends.values().any(|send| send.peer == endpoint.peer)
                || self.receives.values().any(|receive| receive.peer == endpoint.peer)
        };
        if !endpoint.stream.receives.is_empty()
            || (peer.private && peer.failure.is_none() && in_use())
        {
            return false;
        }
        let tell = peer.failure.is_none()
            && (peer.private || !matches!(peer.link, Link::Down) || !peer.backlog.is_empty());
        let (peer, forced) = (endpoint.peer, endpoint.owner == Owner::Nobody { forced: true });
        if tell {
            self.enqueue_fenced(peer, Outgoing::Frame(Box::new(Frame::Closed { ordinal, forced })));
        }
        self.remove_endpoint(id);
        true
    }

    pub(super) fn remove_endpoint(&mut self, id: EndpointId) {
        self.drop_stream_data(id);
        let Some(endpoint) = self.endpoints.remove(id) else { return };
        if endpoint.stream.announced {
            self.readable_streams.retain(|&other| other != id);
        }
        let peer = &mut self.peers[endpoint.peer];
        peer.endpoints.remove(&endpoint.ordinal);
        peer.failed_endpoints -= u32::from(endpoint.failure.is_some());
        self.forget_if_unused(endpoint.peer);
    }

    /// The peer has closed its endpoint with `ordinal`.
    pub(crate) fn on_closed(&mut self, peer: PeerId, ordinal: u32, forced: bool) {
        if self.peers[peer].private {
            self.peers[peer].has_closed = true;
            // If this side is closing too, its flush ends first.
            let is_closing = |&id| matches!(self.endpoints[id].owner, Owner::Nobody { .. });
            let at = &self.peers[peer];
            if at.rma.queue.is_empty() || !at.endpoints.values().any(is_closing) {
                self.cut(peer, CLOSED);
            }
            return;
        }
        let Some(&id) = self.peers[peer].endpoints.get(&ordinal) else { return };
        let is_engines = self.endpoints[id].owner == Owner::Engine;
        if forced && !is_engines {
            self.fail_endpoint(id, CLOSED);
        } else {
            // Tags and active messages still reach the peer's worker.
            let ended = &mut self.endpoints[id].stream.ended;
            let is_news = ended.is_none();
            ended.get_or_insert(CLOSED);
            self.peers[peer].retired.extend((is_engines && is_news).then_some(ordinal));
            self.advance_stream(id);
        }
        if forced && is_engines {
            self.drop_stream_data(id);
        }
        if forced {
            self.cancel_operations(id, peer);
        }
    }
}
