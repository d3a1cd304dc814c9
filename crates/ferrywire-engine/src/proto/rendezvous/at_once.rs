//! The commonest rendezvous, without planning: a tagged message in host memory is offered, and meets a posted receive.
//!
//! Planning costs a third as much as a short copy. Whatever goes wrong here is left to the planned way, which starts
//! afresh and deals with it.

use crate::config::Scheme;
use crate::kinds::Direction;
use crate::kinds::Path;
use crate::matching::Position;
use crate::memory::HostBytes;
use crate::os::cma::{self, Remote};
use crate::policy::plan::{Load, chunk_of};
use crate::policy::tuning::BYTES_PER_TURN;
use crate::proto::send::rendezvous_shm;
use crate::span::Span;
use crate::state::{
    Direct, EndpointId, Engine, Id, Notify, PeerId, Phase, Received, Send, SendId, Token, Transfer,
};
use crate::wire::frame::{Frame, Method};
use crate::wire::{Envelope, Exposure};

/// A tagged message that is on offer in the peer's host memory.
#[derive(Clone, Copy)]
pub(in crate::proto) struct HostOffer {
    pub(in crate::proto) tag: u64,
    pub(in crate::proto) ticket: u32,
    pub(in crate::proto) send: u64,
    pub(in crate::proto) from: Remote,
}

impl Engine {
    /// Offers a long tagged message to a local peer, if nothing is ahead of it. The books are kept while the offer travels.
    #[inline(always)]
    pub(in crate::proto) fn offer_at_once(
        &mut self,
        endpoint: EndpointId,
        tag: u64,
        bytes: HostBytes,
        token: Token,
    ) -> Option<SendId> {
        let (id, span) = (self.peer_of(endpoint).ok()?, bytes.span());
        let (peer, config) = (&mut self.peers[id], self.context.config());
        let is_clear = peer.path == Path::Shm
            && !peer.has_frames()
            && peer.rma.fenced == 0
            && config.transports.cma;
        let link = peer.link.shm_mut().filter(|_| is_clear)?;
        let threshold = config.rendezvous_threshold.unwrap_or_else(|| rendezvous_shm(Some(link)));
        if span.len() < threshold.max(1) {
            return None;
        }
        let ticket = link.take_ticket();
        let offered = self.sends.try_insert_with_key(
            #[inline(always)]
            |send| {
                let envelope = Envelope::Tag { tag, ticket };
                let source = Exposure::Host { address: span.address() as u64, pinned: None };
                let offer = Frame::Offer { envelope, len: span.len(), send: send.word(), source };
                peer.write_line(offer).then_some(()).ok_or(())?;
                let notify = Notify::Application(token);
                let send = Send::new(id, Some(endpoint), envelope, bytes.into(), notify);
                Ok(Send { shown: true, phase: Phase::Sent, ..send })
            },
        );
        if offered == Err(()) && ticket != 0 {
            peer.link.shm_mut()?.return_ticket(ticket);
        }
        self.endpoints[endpoint].add_send(offered.ok()?, |send| self.sends.contains_key(send));
        offered.ok()
    }

    /// `None` if the offer is still to be dealt with.
    #[inline(always)]
    pub(in crate::proto) fn fetch_at_once(&mut self, id: PeerId, offer: HostOffer) -> Option<()> {
        let HostOffer { tag, ticket, send, from: Remote { address, len } } = offer;
        let position = self.posted.find(tag)?;
        let (receive, peer) = (self.posted.get(position)?, &self.peers[id]);
        let (config, link) =
            (self.context.config(), peer.link.shm().filter(|link| link.can_write())?);
        let sane = address != 0 && send != 0 && (1..=BYTES_PER_TURN).contains(&len);
        let allowed =
            config.transports.cma && !peer.refusals.cma && config.rendezvous_scheme == Scheme::Auto;
        let in_turn = self.events.is_empty() && peer.failure.is_none() && peer.control.is_empty();
        let (into, load) = (receive.buffer.simple()?.get(0, len)?, self.load(1));
        let splits = len >= load.worth_splitting();
        // Nothing could stop the sender's copy if a registration were revoked.
        let needs_plan = splits && (load != Load::Alone || receive.buffer.region().is_some());
        if !(sane && allowed && in_turn)
            || needs_plan
            || link.peer_ticket(ticket).is_some_and(|ticket| !ticket.redeem(send))
        {
            return None;
        }
        if splits {
            self.split_at_once(id, offer, position, into)
        } else {
            self.pull_at_once(id, offer, position, into)
        }
    }

    /// One call copies it all, so no operation is made.
    #[inline(always)]
    fn pull_at_once(
        &mut self,
        id: PeerId,
        HostOffer { tag, send, from, .. }: HostOffer,
        position: Position,
        into: Span,
    ) -> Option<()> {
        let peer = &mut self.peers[id];
        let link = peer.link.shm()?;
        link.verify_peer().ok()?;
        cma::copy(link.pid?, Direction::Read, &[into], &[from])
            .and_then(|()| link.check_buffers())
            .ok()?;
        let done = || Frame::Done { send, result: Ok(()), path: Path::Cma };
        (peer.write_line(done()) || peer.write(&done(), &[], None)).then_some(())?;
        peer.exchanging = !self.sends.is_empty();
        let token = self.posted.remove(position)?.token;
        self.received.push_back(Received { token, tag, len: from.len });
        Some(())
    }

    /// Begins what [`crate::policy::plan::Plan::Split`] would. The sender is asked first, and the books are kept meanwhile.
    #[inline(always)]
    fn split_at_once(
        &mut self,
        peer: PeerId,
        HostOffer { tag, send, from: Remote { address, len }, .. }: HostOffer,
        position: Position,
        into: Span,
    ) -> Option<()> {
        let share = self.peers[peer].link.shm_mut()?.open_claim(len, chunk_of(len, true), true)?;
        let posted = self.posted.remove(position)?;
        let (id, claim) = (self.matched(posted, tag), share.claim);
        self.answer_quickly(
            peer,
            #[inline(always)]
            || {
                let sink = Exposure::Host { address: into.address() as u64, pinned: None };
                let method = Method::Write { sink, claim: Some(claim) };
                Frame::Accept { send, receive: id.word(), len, method }
            },
        );
        let source = Exposure::Host { address: address as u64, pinned: None };
        let direct = Direct { remote: source, share: Some(share), cursor: 0, delegated: false };
        let receive = &mut self.receives[id];
        receive.meet(peer, len, send);
        (receive.path, receive.life.holds) = (Some(Path::Cma), 1);
        receive.transfer =
            Some(Box::new(Transfer { shared: true, direct: Some(direct), ..Transfer::of(source) }));
        if self.pull(id) {
            self.work.pulling.push(id);
        }
        Some(())
    }
}
