//! The end of endpoints and of peers. Every operation that depended on one completes once, and the others carry on.

use super::endpoints::Owner;
use super::event::Event;
use super::io::Step;
use super::protocols::Protocols;
use super::sender::Outgoing;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{Asker, EndpointId, PeerId, Token};
use crate::transport::Ending;
use crate::wire::Frame;

const CLOSED: Error = Error::new(ErrorKind::ConnectionReset, "the peer closed its endpoint");
/// Offers, puts and answers that one peer can have this worker keep. Each stands for a request that the peer holds.
const MAX_KEPT: usize = 1 << 23;

impl Protocols {
    /// Takes an endpoint from the application. Answers the result of the close if the endpoint has failed, and so needs no more.
    pub(crate) fn begin_close(&mut self, id: EndpointId, forced: bool) -> Option<Result<()>> {
        let endpoint = &mut self.endpoints.all[id];
        let (peer, failure) = (endpoint.peer, endpoint.failure.replace(Error::CLOSED));
        endpoint.owner = Owner::Nobody { forced };
        let stream = &mut self.streams.streams[id];
        (stream.ended, stream.is_open) = (Some(Error::CANCELED), false);
        self.endpoints.closing.push(id);
        self.streams.drop_data(&mut self.io, &mut self.receiver, id);
        self.end_receives(id, Error::CANCELED);
        self.submit();
        // A peer that has gone needs no flush, but it may have gone without some of what it was sent.
        (failure.is_some() || self.io.links[peer].ending != Ending::NotBegun)
            .then(|| self.sender.outboxes[peer].lost.take().filter(|_| !forced).map_or(Ok(()), Err))
    }

    pub(crate) fn close_in_order(&mut self, id: EndpointId, token: Token) {
        let peer = self.endpoints.all[id].peer;
        if self.io.links[peer].private {
            self.initiator.expect_close(peer);
        }
        self.initiator.flush(&mut self.io, &mut self.sender, Some(peer), Asker::One(token));
    }

    /// Ends a forcibly closed endpoint's operations. Those that the peer has a part in end at once only if the link is
    /// cut, which is done unless another endpoint needs it.
    pub(crate) fn abandon(&mut self, id: EndpointId) {
        let peer = self.endpoints.all[id].peer;
        let peer_has_part = self.cancel_operations(id, peer)
            || self.io.awaits_writing(peer)
            || !self.initiator.is_clear(peer)
            || self.initiator.has_outstanding(peer);
        let is_shared = || self.endpoints.has_any(peer, |owner| owner == Owner::Application);
        if self.io.links[peer].private || (peer_has_part && !is_shared()) {
            self.io.links.cut(peer, Error::CANCELED);
        }
    }

    /// True if the peer still has a part in some of the endpoint's sends.
    fn cancel_operations(&mut self, id: EndpointId, peer: PeerId) -> bool {
        self.initiator.fail(&mut self.io, peer, Some(id), Error::CANCELED);
        let any_left = self.sender.withdraw_all(&mut self.io, id);
        if self.initiator.has_outstanding(peer) {
            self.receiver.cancel_asked(&mut self.io, peer, id);
        }
        self.route();
        any_left
    }

    /// Goes on with the closes from the `first` in their list on.
    pub(crate) fn finish_closing(&mut self, first: usize) {
        for id in self.endpoints.closing.split_off(first) {
            if !self.finish_close(id) {
                self.endpoints.closing.push(id);
            }
        }
    }

    /// Forgets a closed endpoint and tells the peer, once nothing refers to it. The peer's end of a private link then
    /// cuts the link, so that everything sent before has been read.
    fn finish_close(&mut self, id: EndpointId) -> bool {
        let endpoint = &self.endpoints.all[id];
        let (at, is_clear) = (endpoint.peer, self.initiator.is_clear(endpoint.peer));
        if self.endpoints.of_peer[at].has_closed && is_clear {
            self.io.links.cut(at, CLOSED);
        }
        let (peer, is_sound) = (&self.io.links[at], self.io.links[at].failure.is_none());
        let is_in_use =
            || !is_clear || self.sender.has_any_to(at) || self.receiver.has_any_from(at);
        if self.streams.streams[id].is_awaited() || (peer.private && is_sound && is_in_use()) {
            return false;
        }
        if is_sound && (peer.private || !peer.link.is_down() || self.sender.has_frames(at)) {
            let (ordinal, forced) =
                (endpoint.counterpart(), endpoint.owner == Owner::Nobody { forced: true });
            let closed = Outgoing::frame(Frame::Closed { ordinal, forced });
            self.sender.enqueue_fenced(&mut self.io, at, closed);
        }
        self.remove_endpoint(id);
        true
    }

    /// The peer has closed its endpoint with `ordinal`.
    pub(super) fn on_closed(&mut self, peer: PeerId, ordinal: u32, forced: bool) {
        if self.io.links[peer].private {
            self.endpoints.of_peer[peer].has_closed = true;
            // If this side is closing too, its flush ends first.
            let is_closing = |owner| matches!(owner, Owner::Nobody { .. });
            if self.initiator.is_clear(peer) || !self.endpoints.has_any(peer, is_closing) {
                self.io.links.cut(peer, CLOSED);
            }
            return;
        }
        let Some(&id) = self.endpoints.of_peer[peer].by_ordinal.get(&ordinal) else { return };
        let is_engines = self.endpoints.all[id].owner == Owner::Engine;
        if forced && !is_engines {
            self.fail_endpoint(id, CLOSED);
        } else if self.streams.streams[id].ended.is_none() {
            // Tags and active messages still reach the peer's worker.
            self.streams.streams[id].ended = Some(CLOSED);
            self.endpoints.of_peer[peer].retired.extend(is_engines.then_some(ordinal));
            self.io.steps.push_back(Step::Stream(id));
            self.route();
        }
        if forced && is_engines {
            self.streams.drop_data(&mut self.io, &mut self.receiver, id);
        }
        if forced {
            self.cancel_operations(id, peer);
        }
    }

    /// Ends the receives that wait for an endpoint whose stream has ended. Stream-ordered ones that have yet to be posted
    /// end when their turn comes. Its channels stop.
    fn end_receives(&mut self, id: EndpointId, error: Error) {
        self.channels.stop_all_of((&mut self.io, &mut self.sender, &mut self.receiver), id, error);
        let waiting = self.ordered.calls.iter().filter(|(_, booking)| booking.endpoint == id);
        for call in waiting.map(|(call, _)| call).collect::<Vec<_>>() {
            self.fail_unmatched(call, error);
        }
        self.io.steps.push_back(Step::Stream(id));
        self.route();
    }

    fn fail_endpoint(&mut self, id: EndpointId, error: Error) {
        let endpoint = &mut self.endpoints.all[id];
        let (owner, is_first) = (endpoint.owner, endpoint.failure.is_none());
        endpoint.failure.get_or_insert(error);
        self.streams.streams[id].ended.get_or_insert(error);
        self.end_receives(id, error);
        match owner {
            Owner::Application if is_first => self.io.events.push(Event::EndpointFailed(id, error)),
            Owner::Engine if !self.streams.streams[id].is_awaited() => self.remove_endpoint(id),
            _ => {}
        }
    }

    fn remove_endpoint(&mut self, id: EndpointId) {
        self.streams.drop_data(&mut self.io, &mut self.receiver, id);
        self.route();
        self.streams.remove(id);
        self.endpoints.remove(id).into_iter().for_each(|peer| self.forget_if_unused(peer));
    }

    /// Drops a failed peer's record once no endpoint leads to it.
    fn forget_if_unused(&mut self, id: PeerId) {
        let has_ended =
            self.io.links.peers.get(id).is_some_and(|peer| peer.ending == Ending::Ended);
        if has_ended && self.endpoints.of_peer[id].by_ordinal.is_empty() {
            self.io.links.remove(id);
            self.endpoints.of_peer.take(id);
            self.sender.outboxes.take(id);
            self.channels.forget_peer(id);
        }
    }

    /// Stops all that goes to a failed peer. False if it has no link that could tell it so.
    pub(crate) fn shut_down(&mut self, id: PeerId, error: Error) -> bool {
        self.io.release_delivered(id);
        self.route();
        self.finish_copies(id);
        let peer = &mut self.io.links[id];
        let is_lost = peer.broken && !self.sender.outboxes[id].has_delivered(peer);
        self.sender.outboxes[id].lost = is_lost.then_some(error);
        self.io.links.mark_unflushed(id);
        self.io.movers.forget(&mut self.io.links, id);
        self.route();
        self.io.links.shut_down(id, error)
    }

    /// Waits for our GPU copies into a peer's receives and out of its host ring. It reuses both as soon as it sees the link
    /// shut down.
    pub(crate) fn finish_copies(&mut self, id: PeerId) {
        let is_copying = || self.sender.is_writing_to(id) || self.receiver.is_uploading_from(id);
        if self.io.movers.gpu.lanes.is_busy() && is_copying() {
            self.io.movers.gpu.lanes.finish();
        }
    }

    /// Fails all that depends on a peer whose link has been shut down or dropped.
    pub(crate) fn fail_peer(&mut self, id: PeerId, error: Error) {
        let drains = self.io.links[id].ending == Ending::Draining;
        self.io.fail(id, error);
        self.sender.fail(&mut self.io, id, error);
        self.receiver.fail(&mut self.io, id, error, drains);
        self.route();
        self.initiator.fail(&mut self.io, id, None, error);
        for endpoint in self.endpoints.of_peer[id].by_ordinal.values().copied().collect::<Vec<_>>()
        {
            self.fail_endpoint(endpoint, error);
        }
        self.forget_if_unused(id);
    }

    /// Fails the peers that have this worker keep too much for them.
    pub(crate) fn check_limits(&mut self) {
        let keeps_too_much = |&id: &PeerId| {
            let answers = self.io.answers(id) + self.sender.outboxes[id].replies;
            answers + self.receiver.unanswered(id) + self.target.landing(id) > MAX_KEPT
        };
        for id in self.io.links.lately_read().filter(keeps_too_much).collect::<Vec<_>>() {
            let error = Error::protocol("the peer has over 8,388,608 operations waiting here");
            self.io.links.doom_on(id, Err(error));
        }
    }
}
