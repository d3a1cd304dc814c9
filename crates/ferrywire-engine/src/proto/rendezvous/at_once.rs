//! The commonest rendezvous, without an operation: a host offer meets a posted receive, and one call copies it all.
//!
//! Planning costs a third as much as such a copy. Whatever goes wrong here is left to the planned way, which starts
//! afresh and deals with it.

use super::BYTES_PER_TURN;
use crate::config::Scheme;
use crate::kinds::Path;
use crate::os::cma::{self, Direction, Remote};
use crate::state::{Engine, PeerId, Received};
use crate::wire::frame::Frame;
use crate::wire::{Envelope, Exposure};

impl Engine {
    /// `None` if the offer is still to be dealt with.
    pub(in crate::proto) fn pull_at_once(&mut self, id: PeerId, offer: &Frame) -> Option<()> {
        let &Frame::Offer {
            envelope: Envelope::Tag { tag, ticket },
            source: Exposure::Host { address: address @ 1.., .. },
            len: len @ 1..=BYTES_PER_TURN,
            send: send @ 1..,
        } = offer
        else {
            return None;
        };
        let position = self.posted.find(tag)?;
        let (receive, peer) = (self.posted.get(position)?, &self.peers[id]);
        let (config, link) =
            (self.context.config(), peer.link.shm().filter(|link| link.can_write())?);
        let allowed =
            config.transports.cma && !peer.refusals.cma && config.rendezvous_scheme == Scheme::Auto;
        let in_turn = self.events.is_empty() && peer.failure.is_none();
        let into = receive.buffer.simple()?.get(0, len)?;
        if !(allowed && in_turn && len < self.load(1).worth_splitting())
            || link.peer_ticket(ticket).is_some_and(|ticket| !ticket.redeem(send))
        {
            return None;
        }
        let (token, from) = (receive.token, Remote { address: address as usize, len });
        link.verify_peer().ok()?;
        cma::copy(link.pid?, Direction::Read, &[into], &[from])
            .and_then(|()| link.check_buffers())
            .ok()?;
        self.peers[id]
            .write(&Frame::Done { send, result: Ok(()), path: Path::Cma }, &[], None)
            .then_some(())?;
        self.posted.remove(position);
        self.received.push_back(Received { token, tag, len });
        Some(())
    }
}
