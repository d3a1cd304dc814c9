//! The short path: a small host message on a ring, sent and received without an operation.
//!
//! Everything here passes plain words. Building a larger value and then moving it makes the CPU load what it has just
//! stored in narrower pieces. Such a load waits for every earlier store, and so for the previous message's cache line,
//! which alone halves the message rate (shm_rate_8).

use super::engine::Engine;
use crate::error::Result;
use crate::ids::{EndpointId, Token};
use crate::kinds::MemoryKind;
use crate::memory::{Buffer, Generic, HostBytes};
use crate::policy::Reach;
use crate::policy::tuning::WORTH_OVERLAPPING;
use crate::proto::{Completion, OpId, Protocols, Sender};
use crate::span::Span;
use crate::transport::Rings;
use crate::wire::{Kind, MAX_AM_HEADER, MAX_PAYLOAD, ShortActive};

/// What came of [`Engine::send_tiny_tag`].
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tiny {
    /// Nothing happened: try the other calls.
    NotSent,
    /// The message is on its way.
    Sent,
    /// The same, but the peer may be asleep: call [`Engine::announce`].
    Unannounced,
}

impl Engine {
    /// Sends a tagged message of up to 64 bytes, if that takes no call.
    ///
    /// A store to the ring that misses holds up all later ones, and a core has room for about 50. So the rate of such
    /// messages depends on how few stores each makes, saved registers included (shm_rate_8).
    #[inline(always)]
    pub fn send_tiny_tag(&mut self, to: EndpointId, tag: u64, bytes: HostBytes) -> Tiny {
        self.send_tiny(to, Kind::Tag, tag, bytes)
    }

    /// The same for an active message that has no header and wants no reply endpoint.
    #[inline(always)]
    pub fn send_tiny_am(&mut self, to: EndpointId, id: u16, bytes: HostBytes) -> Tiny {
        self.send_tiny(
            to,
            Kind::Active,
            ShortActive { id, header_len: 0, reply: None }.pack(),
            bytes,
        )
    }

    #[inline(always)]
    fn send_tiny(&mut self, to: EndpointId, kind: Kind, word: u64, bytes: HostBytes) -> Tiny {
        let payload = bytes.span;
        let sent = self.send_short(
            to,
            kind,
            (bytes.span.len(), bytes.kind),
            false,
            #[inline(always)]
            |rings, _, reach| {
                (payload.len() <= Span::TINY && reach == Reach::Host).then(
                    #[inline(always)]
                    || rings.write_tiny(kind, word, payload),
                )?
            },
        );
        sent.map_or(Tiny::NotSent, |is_owed| if is_owed { Tiny::Unannounced } else { Tiny::Sent })
    }

    /// What must follow [`Tiny::Unannounced`].
    pub fn announce(&mut self, to: EndpointId) {
        let rings = self
            .proto
            .endpoints
            .all
            .get(to)
            .and_then(|at| self.proto.io.links[at.peer].link.rings());
        rings.into_iter().for_each(Rings::alert);
    }

    /// True if the message has been sent, so that no request is needed. If not, call [`Self::send_tag`].
    #[inline(always)]
    pub fn try_send_tag(&mut self, to: EndpointId, tag: u64, bytes: HostBytes) -> bool {
        let Protocols { io, endpoints, .. } = &self.proto;
        let reach = endpoints.all.get(to).map(|at| io.links[at.peer].capabilities.reach);
        if reach == Some(Reach::Worker) && self.try_send_to_self(to, tag, bytes) {
            return true;
        }
        // No frame holds it, so a rendezvous is spared the lookups below.
        if bytes.span.len() > MAX_PAYLOAD {
            return false;
        }
        let sent = self.send_short(
            to,
            Kind::Tag,
            (bytes.span.len(), bytes.kind),
            true,
            #[inline(always)]
            |rings, _, reach| {
                rings.write_short(Kind::Tag, &tag.to_le_bytes(), &[], bytes.span).then_some(reach)
            },
        );
        self.after_short(sent)
    }

    /// Starts a send that completes when a receive has matched it, if its message can go at once. It then takes the buffer.
    #[inline(always)]
    pub(super) fn try_send_synchronous(
        &mut self,
        to: EndpointId,
        tag: u64,
        buffer: &mut Buffer,
        token: Token,
    ) -> Option<OpId> {
        let Protocols { io, endpoints, sender, .. } = &mut self.proto;
        let peer = endpoints.usable(to).ok()?.peer;
        let op = sender.try_synchronous(io, (peer, to), tag, buffer, token)?;
        self.wake_sleeper();
        Some(OpId(op))
    }

    /// The same for the `len` bytes of a generic datatype. Unless this fails, all or none of them are packed.
    #[inline]
    pub fn try_send_packed(
        &mut self,
        to: EndpointId,
        tag: u64,
        len: usize,
        generic: &dyn Generic,
    ) -> Result<bool> {
        let mut packed = Ok(());
        let sent = self.send_short(
            to,
            Kind::Tag,
            (len, MemoryKind::Host),
            true,
            #[inline(always)]
            |rings, _, reach| {
                let fill = |room| {
                    packed = generic.fill(room);
                    packed.is_ok()
                };
                rings.write_packed(tag, len, fill).then_some(reach)
            },
        );
        packed.map(|()| self.after_short(sent))
    }

    /// The same for [`Self::send_am`].
    #[inline(always)]
    pub fn try_send_am(
        &mut self,
        to: EndpointId,
        id: u16,
        header: &[u8],
        bytes: HostBytes,
        reply: bool,
    ) -> bool {
        let header_len = header.len();
        if header_len > MAX_AM_HEADER
            || header_len + bytes.span.len() >= self.proto.sender.whole_limit
        {
            return false;
        }
        let sent = self.send_short(
            to,
            Kind::Active,
            (bytes.span.len(), bytes.kind),
            false,
            #[inline(always)]
            |rings, ordinal, reach| {
                let word = ShortActive { id, header_len, reply: reply.then_some(ordinal) }.pack();
                rings
                    .write_short(Kind::Active, &word.to_le_bytes(), header, bytes.span)
                    .then_some(reach)
            },
        );
        self.after_short(sent)
    }

    /// Copies a message to this worker straight into its receive, if that is posted and no message is ahead of it. Periodic
    /// halos send such faces.
    #[inline(never)]
    fn try_send_to_self(&mut self, to: EndpointId, tag: u64, bytes: HostBytes) -> bool {
        let Protocols { io, endpoints, sender, receiver, .. } = &mut self.proto;
        let Ok(id) = endpoints.usable(to).map(|endpoint| endpoint.peer) else { return false };
        let (peer, len) = (&io.links[id], bytes.span.len());
        let is_next =
            peer.link.rings().is_some_and(|rings| rings.is_loopback() && !rings.is_ready())
                && sender.outboxes[id].is_clear(peer, false);
        let found = is_next.then(|| receiver.posted.take_if(tag, |receive| receive.place(len)));
        let Some((into, token)) = found.flatten() else { return false };
        into.write(bytes.span.bytes());
        peer.ledger.count(peer.path(), bytes.kind, len);
        self.call(|proto| proto.io.events.complete(token, Completion::whole(tag, len)));
        true
    }

    /// A worker's ring to itself has no doorbell.
    #[inline(always)]
    fn after_short(&mut self, sent: Option<Reach>) -> bool {
        if sent == Some(Reach::Worker) {
            self.wake_sleeper();
        }
        sent.is_some()
    }

    /// Lets `write` put a message in the peer's ring, if nothing is ahead of it. It is given the counterpart's ordinal.
    /// One that `may_be_long` goes beyond a fragment in an exchange.
    #[inline(always)]
    fn send_short<T>(
        &mut self,
        to: EndpointId,
        kind: Kind,
        (len, memory): (usize, MemoryKind),
        may_be_long: bool,
        write: impl FnOnce(&mut Rings, u32, Reach) -> Option<T>,
    ) -> Option<T> {
        let Protocols { io, endpoints, sender, receiver, .. } = &mut self.proto;
        let endpoint = endpoints.all.get(to).filter(|endpoint| endpoint.failure.is_none())?;
        let is_whole = len < sender.whole_limit
            || (may_be_long
                && receiver.posted.len() != 0
                && Sender::is_whole_in_exchange(&io.links, endpoint.peer, len));
        let peer = Some(&mut io.links[endpoint.peer]).filter(|at| at.link.rings().is_some())?;
        let outbox = sender.outboxes.get_mut(endpoint.peer)?;
        let needs_credit = kind == Kind::Tag;
        if !(is_whole && outbox.is_clear(peer, needs_credit)) {
            return None;
        }
        let written =
            write(peer.link.rings_mut()?, endpoint.counterpart(), peer.capabilities.reach)?;
        if needs_credit {
            outbox.credit.spend(len);
        }
        peer.ledger.count(peer.path(), memory, len);
        Some(written)
    }

    /// Posts a short receive, if it is plain that no message waits for it. If not, call [`Self::receive_tag`].
    #[inline(always)]
    pub fn post_tag(
        &mut self,
        tag: u64,
        mask: u64,
        bytes: HostBytes,
        token: Token,
    ) -> Option<OpId> {
        let receiver = &mut self.proto.receiver;
        if receiver.store.may_match(tag, mask)
            || !receiver.posted.has_room()
            || bytes.span.len() >= WORTH_OVERLAPPING
        {
            return None;
        }
        Some(OpId(receiver.post(tag, mask, bytes.into(), token)))
    }
}
