//! The sending side.

use crate::kinds::Path;
use crate::memory::{Buffer, HostBytes};
use crate::policy::tuning::FRAGMENT;
use crate::span::Span;
use crate::state::{EndpointId, Engine, Peer, PeerId};
use crate::transport::{Link, Outbound, Payload};
use crate::wire::frame::{Frame, Kind, ShortActive};
use crate::wire::words::Writer;
use crate::wire::{Envelope, MAX_AM_HEADER};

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

/// Spares the tiny sends of one endpoint the search for its peer. It must not be used once that is closed.
#[derive(Clone, Copy, Debug)]
pub struct Shortcut(PeerId);

impl Peer {
    /// Whether a message may be written now.
    #[inline(always)]
    fn is_clear(&self, needs_credit: bool) -> bool {
        self.backlog.len() | self.rma.fenced == 0
            && (!needs_credit || (!self.wants_offers && self.has_credit()))
    }
}

impl Engine {
    /// True if the message has been sent, so that no request is needed. If not, call [`Self::send_tag`].
    #[inline(always)]
    pub fn try_send_tag(&mut self, endpoint: EndpointId, tag: u64, bytes: HostBytes) -> bool {
        let Some(endpoint) = self.endpoints.get(endpoint).filter(|at| at.failure.is_none()) else {
            return false;
        };
        self.write_now(
            endpoint.peer,
            bytes,
            true,
            #[inline(always)]
            |peer| {
                peer.link.shm_mut().is_some_and(
                    #[inline(always)]
                    |link| link.write_short(Kind::Tag, tag, &[], bytes.span()),
                )
            },
        )
    }

    /// An endpoint's shortcut.
    pub fn shortcut(&self, endpoint: EndpointId) -> Shortcut {
        Shortcut(self.endpoints.get(endpoint).map(|at| at.peer).unwrap_or_default())
    }

    /// Sends a tagged message of up to 64 bytes, if that takes no call.
    ///
    /// A store to the ring that misses holds up all later ones, and a core has room for about 50. So the rate of such
    /// messages depends on how few stores each makes, saved registers included (shm_rate_8).
    #[inline(always)]
    pub fn send_tiny_tag(&mut self, to: Shortcut, tag: u64, bytes: HostBytes) -> Tiny {
        self.send_tiny(to, Kind::Tag, tag, bytes)
    }

    /// The same for an active message that has no header and wants no reply endpoint.
    #[inline(always)]
    pub fn send_tiny_am(&mut self, to: Shortcut, id: u16, bytes: HostBytes) -> Tiny {
        self.send_tiny(
            to,
            Kind::Active,
            ShortActive { id, header_len: 0, reply: None }.pack(),
            bytes,
        )
    }

    #[inline(always)]
    fn send_tiny(&mut self, to: Shortcut, kind: Kind, word: u64, bytes: HostBytes) -> Tiny {
        let (len, needs_credit) = (bytes.span().len(), kind == Kind::Tag);
        let Some(peer) = self.peers.get_mut(to.0).filter(|peer| peer.failed_endpoints == 0) else {
            return Tiny::NotSent;
        };
        if len > Span::TINY
            || len >= self.inline_limit
            || peer.path != Path::Shm
            || !peer.is_clear(needs_credit)
        {
            return Tiny::NotSent;
        }
        let written = peer.link.shm_mut().and_then(
            #[inline(always)]
            |link| link.write_tiny(kind, word, bytes.span()),
        );
        let Some(unannounced) = written else { return Tiny::NotSent };
        if needs_credit {
            peer.spend_credit(len);
        }
        peer.ledger.count(Path::Shm, bytes.kind(), len);
        if unannounced { Tiny::Unannounced } else { Tiny::Sent }
    }

    /// What must follow [`Tiny::Unannounced`].
    pub fn announce(&mut self, endpoint: EndpointId) {
        let peer = self.endpoints.get(endpoint).and_then(|at| self.peers.get(at.peer));
        peer.and_then(|peer| peer.link.shm()).into_iter().for_each(|link| link.alert());
    }

    /// True if the message has been sent. If not, call [`Self::send_am`].
    #[inline(always)]
    pub fn try_send_am(
        &mut self,
        endpoint: EndpointId,
        id: u16,
        header: &[u8],
        bytes: HostBytes,
        reply: bool,
    ) -> bool {
        let usable = self.endpoints.get(endpoint).filter(|at| at.failure.is_none());
        let is_short =
            header.len() <= MAX_AM_HEADER && header.len() + bytes.span().len() < self.inline_limit;
        let Some(endpoint) = usable.filter(|_| is_short) else { return false };
        let word = ShortActive {
            id,
            header_len: header.len(),
            reply: reply.then_some(endpoint.counterpart()),
        }
        .pack();
        self.write_now(
            endpoint.peer,
            bytes,
            false,
            #[inline(always)]
            |peer| {
                peer.link.shm_mut().is_some_and(
                    #[inline(always)]
                    |link| link.write_short(Kind::Active, word, header, bytes.span()),
                )
            },
        )
    }

    /// The shortest payload that the short path leaves alone.
    pub(crate) fn inline_limit(threshold: Option<usize>) -> usize {
        threshold.unwrap_or(usize::MAX).min(FRAGMENT + 1)
    }

    /// The short path for a message under any envelope.
    pub(in crate::proto) fn send_inline(
        &mut self,
        id: PeerId,
        envelope: Envelope,
        buffer: &Buffer,
    ) -> bool {
        let Some(bytes) = buffer.host_bytes() else { return false };
        self.write_now(id, bytes, envelope.needs_credit(), |peer| {
            let head = Writer::of(&Frame::Message { envelope, len: buffer.len(), send: 0 });
            let payload = Some(Payload { buffer, offset: 0, len: buffer.len() });
            let frame = Outbound { kind: Kind::Frame, head: head.bytes(), extra: &[], payload };
            peer.link.shm_mut().is_some_and(|link| link.write(&frame))
        })
    }

    /// Gives a short tagged message to a TCP link, if nothing is ahead of it. It may yet have to be written.
    pub(in crate::proto) fn queue_on_socket(
        &mut self,
        endpoint: EndpointId,
        tag: u64,
        buffer: &Buffer,
    ) -> Option<PeerId> {
        let (id, len) = (self.peer_of(endpoint).ok()?, buffer.simple()?.len());
        let (peer, payload) = (&mut self.peers[id], Some(Payload { buffer, offset: 0, len }));
        let frame = Outbound { kind: Kind::Tag, head: &tag.to_le_bytes(), extra: &[], payload };
        let suits =
            matches!(peer.link, Link::Tcp(_)) && len < self.inline_limit && peer.failure.is_none();
        if !(suits && peer.is_clear(true) && peer.control.is_empty() && peer.link.write(&frame)) {
            return None;
        }
        peer.spend_credit(len);
        peer.last_payload = peer.link.queued();
        self.send_off(id);
        Some(id)
    }

    /// Lets `write` put a message on the peer's link, if nothing is ahead of it.
    #[inline(always)]
    fn write_now(
        &mut self,
        id: PeerId,
        bytes: HostBytes,
        needs_credit: bool,
        write: impl FnOnce(&mut Peer) -> bool,
    ) -> bool {
        let len = bytes.span().len();
        let Some(peer) = self.peers.get_mut(id) else { return false };
        if len >= self.inline_limit || !peer.is_clear(needs_credit) || !write(peer) {
            return false;
        }
        if needs_credit {
            peer.spend_credit(len);
        }
        peer.ledger.count(peer.path, bytes.kind(), len);
        if peer.path == Path::Loopback {
            self.wake_sleeper();
        }
        true
    }
}
