//! Reads a peer's link and hands each frame to its protocol. An error fails that peer and no other.

use std::sync::Arc;

use super::receive::Arrival;
use super::rendezvous::HostOffer;
use crate::error::{Error, Result};
use crate::memory::Region;
use crate::os::cma::Remote;
use crate::policy::tuning::{FRAMES_READ, SOCKET_READS, WORTH_PLACING};
use crate::span::Span;
use crate::state::{Engine, Id, PeerId, Phase, ReceiveId, Received, SendId, Sink};
use crate::transport::{Awaited, Link};
use crate::wire::frame::{Frame, Kind};
use crate::wire::words::Reader;
use crate::wire::{Envelope, Exposure, MAX_AM_HEADER};

impl Engine {
    /// One turn of reading. True if anything had arrived.
    #[inline(never)]
    pub(crate) fn read_link(&mut self, id: PeerId) -> bool {
        match &self.peers[id].link {
            Link::Shm(link) => link.poll().is_some_and(|next| self.read_ring(id, next, |_| false)),
            Link::Tcp(_) => self.read_frames(id, Self::read_socket),
            _ => false,
        }
    }

    /// Reads all that has arrived on a link that is ending.
    pub(crate) fn read_out(&mut self, id: PeerId) {
        // Enough turns to empty a ring or a socket's buffer, and few enough that a live peer cannot keep us reading.
        const LAST_READS: usize = 8192;
        (0..LAST_READS).take_while(|_| self.read_link(id)).count();
    }

    #[inline(never)]
    fn read_frames(
        &mut self,
        id: PeerId,
        read: impl FnOnce(&mut Self, PeerId) -> Result<bool>,
    ) -> bool {
        let read = read(self, id).inspect_err(|&error| self.stop_reading(id, error)) == Ok(true);
        self.peers[id].active |= read;
        read
    }

    #[cold]
    fn stop_reading(&mut self, id: PeerId, error: Error) {
        self.doom(id, error, String::new());
        // Part of a payload may be missing, so nothing may be added to it.
        self.peers[id].inbound.iter_mut().for_each(|inbound| inbound.sink = Sink::Nowhere);
    }

    /// Most frames take the short path, and the rest are dispatched.
    #[inline(always)]
    pub(crate) fn read_ring(
        &mut self,
        id: PeerId,
        next: Awaited,
        take: impl Fn(Received) -> bool,
    ) -> bool {
        let (peer, is_tagged) = (&mut self.peers[id], next.kind == Kind::Tag as u8);
        let previous = std::mem::replace(&mut peer.read_in_turn, self.pace.turn);
        let was_waiting = previous + 1 != self.pace.turn;
        peer.active = true;
        // Looking at the record behind an awaited one would cost a cache miss before the application hears of that.
        let most = if was_waiting { 1 } else { FRAMES_READ };
        (is_tagged && self.receive_run(id, most, take))
            || self.read_frames(id, |engine, id| engine.dispatch_ring(id, was_waiting))
    }

    /// Handles the one frame that a worker with a single operation has been waiting for. Another is unlikely to be behind
    /// it, and looking would cost a cache miss.
    #[inline(always)]
    pub(crate) fn read_awaited(&mut self, id: PeerId, frame: Span) {
        self.peers[id].link.shm_mut().into_iter().for_each(|link| link.skip(frame));
        if let Err(error) = self.on_header(id, Reader(frame.bytes())) {
            self.stop_reading(id, error);
        }
        self.peers[id].link.shm_mut().into_iter().for_each(|link| link.release());
    }

    #[inline(always)]
    fn dispatch_ring(&mut self, id: PeerId, was_waiting: bool) -> Result<bool> {
        for count in 0..FRAMES_READ {
            let Some(link) = self.peers[id].link.shm_mut() else { break };
            let Some((kind, frame)) = link.next()? else { return Ok(true) };
            let posted = self.posted.len();
            if count != 0 || !was_waiting || kind == Kind::More {
                link.read_ahead();
            }
            self.on_frame(id, kind, frame.bytes())?;
            // Looking at the next record costs a cache miss, so an application that was waiting hears of this one
            // first. So does one whose last receive has been filled: the next message is better left in the ring
            // until it has posted another.
            if (was_waiting && self.has_events()) || (posted == 1 && self.posted.len() == 0) {
                break;
            }
        }
        self.peers[id].link.shm_mut().into_iter().for_each(|link| link.release());
        Ok(true)
    }

    fn read_socket(&mut self, id: PeerId) -> Result<bool> {
        for turn in 0..SOCKET_READS {
            let (place, region) = self.place_for_payload(id).unzip();
            let entered = region.as_ref().and_then(Option::as_ref).map(|region| region.enter());
            let place = place.filter(|_| !matches!(entered, Some(Err(_))));
            let Link::Tcp(link) = &mut self.peers[id].link else { return Ok(false) };
            let (placed, read) = link.read(place)?;
            drop(entered);
            if read == 0 {
                return Ok(turn != 0);
            }
            if placed != 0 {
                self.on_placed(id, placed);
            }
            while let Some((kind, frame)) = self.peers[id].link.next()? {
                self.on_frame(id, kind, frame.bytes())?;
            }
            // Unless a payload is under way, another read would most likely find nothing.
            if self.peers[id].inbound.is_none() {
                break;
            }
        }
        Ok(true)
    }

    /// Where the bytes that are next in the socket belong, if they can be read straight there.
    fn place_for_payload(&self, id: PeerId) -> Option<(Span, Option<Arc<Region>>)> {
        let peer = &self.peers[id];
        let (Link::Tcp(link), Some(inbound)) = (&peer.link, &peer.inbound) else { return None };
        let Sink::Receive(receive) = inbound.sink else { return None };
        let receive = self
            .receives
            .get(receive)
            .filter(|receive| !receive.life.is_over() && receive.buffer.gpu().is_none())?;
        let len = link
            .payload_ahead()
            .min(inbound.remaining)
            .min(receive.len.checked_sub(receive.cursor)?);
        let offset = receive.base + receive.cursor;
        receive.buffer.check(offset, len).ok()?;
        let place = receive
            .buffer
            .spans(offset, len)
            .next()
            .filter(|span| span.len() >= WORTH_PLACING.min(len));
        place.map(|span| (span, receive.buffer.region().cloned()))
    }

    #[inline(always)]
    pub(super) fn on_frame(&mut self, id: PeerId, kind: Kind, bytes: &[u8]) -> Result<()> {
        let mut reader = Reader(bytes);
        match kind {
            Kind::Tag => {
                let tag = reader.take()?;
                self.on_tag(id, tag, reader.0);
                Ok(())
            }
            Kind::Active => reader.take().and_then(|word| self.on_active(id, word, reader.0)),
            Kind::More => self.on_payload(id, bytes),
            Kind::Void => self.on_void(id, bytes),
            Kind::Frame => self.on_header(id, reader),
        }
    }

    #[inline(never)]
    fn on_header(&mut self, id: PeerId, mut reader: Reader<'_>) -> Result<()> {
        let (frame, rest) = (reader.take()?, reader.0);
        // A frame may name an operation that has ended since, but never one of another peer's.
        let send = |engine: &Self, word| {
            Some(SendId::from_word(word)).filter(|&send| engine.is_awaiting(id, send))
        };
        let receive = |engine: &Self, word| {
            Some(ReceiveId::from_word(word))
                .filter(|&at| engine.receives.get(at).is_some_and(|receive| receive.peer == id))
        };
        match frame {
            Frame::Message { envelope, len, send } => {
                let (extra, payload) = split_extra(envelope, rest)?;
                self.on_message(
                    Arrival { peer: id, len, send, source: None },
                    envelope,
                    extra,
                    payload,
                )?;
            }
            Frame::Offer {
                envelope: Envelope::Tag { tag, ticket },
                source: Exposure::Host { address, .. },
                len,
                send,
            } if {
                let from = Remote { address: address as usize, len };
                self.fetch_at_once(id, HostOffer { tag, ticket, send, from }).is_some()
            } => {}
            Frame::Offer { envelope, len, send, source } => {
                let (extra, payload) = split_extra(envelope, rest)?;
                self.on_message(
                    Arrival { peer: id, len, send, source: Some(source) },
                    envelope,
                    extra,
                    payload,
                )?;
            }
            Frame::Accept { send: word, receive, len, method } => match send(self, word) {
                Some(send) => self.on_accept(send, receive, len, method)?,
                None => self.answer(id, Frame::Abort { receive, result: Err(Error::CANCELED) }),
            },
            Frame::Data { receive: word, len } => {
                self.on_data(id, receive(self, word), len, rest)?
            }
            Frame::Wrote { receive: word, len, written } => {
                receive(self, word)
                    .map_or(Ok(()), |receive| self.on_wrote(receive, len, written))?;
            }
            Frame::Bounced { receive: word, len, lease, buffer } => {
                self.on_bounced(id, receive(self, word), len, lease, &buffer)?
            }
            Frame::Returned { lease } => self.bounce.take_back(id, Some(lease)),
            Frame::Done { send: word, result, path } => {
                if let Some(send) = send(self, word) {
                    self.sends[send].path = Some(path);
                    let reason =
                        self.sends[send].withdrawn.filter(|_| result == Err(Error::CANCELED));
                    self.end_send(send, reason.map_or(result, Err));
                } else if let Some(send) = self.sends.get_mut(SendId::from_word(word))
                    && send.peer == id
                    && send.cursor != 0
                {
                    // A receive that fails answers before the last fragment is written, and will not answer again.
                    send.synchronous = false;
                }
            }
            Frame::Abort { receive: word, result } => {
                if let Some(receive) = receive(self, word) {
                    self.abort_receive(receive, result.err().unwrap_or(Error::CANCELED));
                }
            }
            Frame::Withdraw { send, ticket } => self.on_withdraw(id, send, ticket),
            Frame::Credit { bytes, full } => self.peers[id].take_credit(bytes, full),
            Frame::Ping => self.give_credit(id),
            Frame::Paired { ring } => self.on_paired(id, ring),
            Frame::Foreign => self.peers[id].refusals.exports = true,
            Frame::Retire { export } => self.lanes.retire(self.peers[id].worker, Some(export)),
            Frame::Get { target, len, receive } => self.on_get(id, target, len, receive),
            Frame::Atomic { target, atomic, receive } => {
                self.on_atomic(id, target, atomic, receive)
            }
            Frame::Flush => self.on_flush(id),
            Frame::Flushed { result } => self.on_flushed(id, result)?,
            Frame::Closed { ordinal, forced } => self.on_closed(id, ordinal, forced),
            Frame::Rdma { notice } => self.on_notice(id, notice)?,
        }
        Ok(())
    }

    /// Whether `send` has been announced to `peer` and awaits its answer.
    fn is_awaiting(&self, peer: PeerId, send: SendId) -> bool {
        self.sends.get(send).is_some_and(|send| {
            send.peer == peer && !matches!(send.phase, Phase::Queued) && !send.life.is_over()
        })
    }
}

/// Parts an active message's header from the payload.
fn split_extra(envelope: Envelope, rest: &[u8]) -> Result<(&[u8], &[u8])> {
    let len = if let Envelope::Active { header_len, .. } = envelope { header_len } else { 0 };
    let parts = rest.split_at_checked(len).filter(|_| len <= MAX_AM_HEADER);
    parts.ok_or(Error::protocol("the peer sent an active message whose header is too long"))
}
