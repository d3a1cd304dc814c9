//! Hands each frame to its protocol. An error fails that peer and no other.

use super::event::{ActiveMessage, Event};
use super::protocols::Protocols;
use super::receiver::{Arrival, Sink};
use super::tag::ticket;
use crate::error::{Error, Result};
use crate::ids::PeerId;
use crate::wire::frame::{Frame, Kind, ShortActive};
use crate::wire::words::Reader;
use crate::wire::{Envelope, MAX_AM_HEADER};

impl Protocols {
    #[inline(always)]
    pub(crate) fn on_frame(&mut self, id: PeerId, kind: Kind, bytes: &[u8]) -> Result<()> {
        let (Self { io, receiver, tags, .. }, mut reader) = (&mut *self, Reader(bytes));
        let handled = match kind {
            Kind::Tag => reader.take().map(|tag| tags.on_whole(io, receiver, id, (tag, reader.0))),
            Kind::Active => reader.take().and_then(|word| self.on_active(id, word, reader.0)),
            Kind::More => receiver.on_payload(io, id, bytes),
            Kind::Void => receiver.on_void(io, id, bytes),
            Kind::Frame => self.on_header(id, reader),
        };
        self.route();
        handled
    }

    #[inline(never)]
    fn on_header(&mut self, id: PeerId, mut reader: Reader<'_>) -> Result<()> {
        let (Self { io, sender, receiver, initiator, target, .. }, frame) =
            (&mut *self, reader.take()?);
        match frame {
            Frame::Message { envelope, len, send } => {
                self.on_message(&Arrival { peer: id, len, send, source: None }, envelope, reader.0)?
            }
            Frame::Offer { envelope, len, send, source } => self.on_message(
                &Arrival { peer: id, len, send, source: Some(&source) },
                envelope,
                reader.0,
            )?,
            Frame::Accept { send, receive, len, method } => {
                sender.on_accept(io, id, (send, receive), len, method)?
            }
            Frame::Data { receive, len } => receiver.on_data(io, id, (receive, len), reader.0)?,
            Frame::Wrote { receive, len, written } => {
                receiver.on_wrote(io, id, receive, (len, written))?
            }
            Frame::Bounced { receive, len, slot, buffer } => {
                receiver.on_bounced(io, id, (receive, len), (slot, &buffer))?
            }
            Frame::Returned { slot } => io.movers.gpu.bounce.take_back(id, Some(slot)),
            Frame::Done { send, result, path } => sender.on_done(io, id, send, (result, path)),
            Frame::Abort { receive, result } => {
                let receive = receiver.named(id, receive).unwrap_or_default();
                receiver.abort(io, receive, result.and(Err(Error::CANCELED)));
            }
            Frame::Withdraw { send, ticket: number } => {
                ticket(io, id, number).into_iter().for_each(|ticket| ticket.clear(send));
                receiver.on_withdraw(io, id, send);
            }
            Frame::Credit { bytes, full } => sender.outboxes[id].credit.take(bytes, full),
            Frame::Ping => receiver.give_credit(io, id),
            Frame::Paired { ring }
                if io.links[id].link.rings().is_some_and(|at| at.name == ring) => {}
            Frame::Paired { .. } => io.links.mispair(id),
            Frame::Foreign => io.movers.gpu.pairs[id].is_foreign = true,
            Frame::Retire { export } => {
                io.movers.gpu.lanes.retire(io.links[id].worker, Some(export))
            }
            Frame::Get { target: at, len, receive } => {
                target.on_get(io, sender, (id, receive), at, len)
            }
            Frame::Atomic { target: at, atomic, receive } => {
                target.on_atomic(io, sender, (id, receive), at, atomic)
            }
            Frame::Flush => target.on_flush(io, id),
            Frame::Flushed { .. } if io.links[id].failure == Some(Error::MISPAIRED) => {}
            Frame::Flushed { result } => initiator.on_flushed(io, sender, id, result)?,
            Frame::Closed { ordinal, forced } => self.on_closed(id, ordinal, forced),
            Frame::Rdma { notice } => io.movers.on_notice(&mut io.links, id, notice)?,
        }
        Ok(())
    }

    /// Finds a message its place. `rest` holds an active message's header, and the first bytes of an eager payload.
    fn on_message(&mut self, arrival: &Arrival, envelope: Envelope, rest: &[u8]) -> Result<()> {
        let (Self { io, receiver, tags, streams, endpoints, target, .. }, peer) =
            (&mut *self, arrival.peer);
        let header_len =
            if let Envelope::Active { header_len, .. } = envelope { header_len } else { 0 };
        let ((header, payload), is_eager) =
            (split_header(rest, header_len)?, arrival.source.is_none());
        receiver.admit(arrival, payload.len())?;
        if is_eager && envelope.needs_credit() {
            receiver.owe(io, peer, 1, arrival.len);
        }
        let sink = match envelope {
            Envelope::Tag { tag, ticket } => tags.route(io, receiver, arrival, (tag, ticket)),
            Envelope::Active { id, reply, .. } => {
                let id = id
                    .try_into()
                    .map_err(|_| Error::protocol("the peer named an impossible handler"))?;
                let mut message = self.begin_active(
                    peer,
                    (id, reply),
                    header,
                    if is_eager { arrival.len } else { 0 },
                )?;
                if !is_eager {
                    message.rendezvous = Some((self.receiver.hold(arrival, None), arrival.len));
                    self.io.events.push(Event::ActiveMessage(message));
                    return Ok(());
                }
                Sink::Active(message)
            }
            Envelope::Stream { ordinal } => {
                let is_stray = io.links[peer].failure == Some(Error::MISPAIRED);
                if arrival.len == 0 || is_stray || endpoints.was_closed(peer, ordinal) {
                    arrival.turn_away(io, Ok(()))
                } else {
                    let endpoint = endpoints.with_ordinal(io, streams, peer, ordinal)?;
                    streams.route(io, receiver, arrival, endpoint)
                }
            }
            Envelope::Put { target: at } => {
                match target.route_put(io, receiver, arrival, (at, payload)) {
                    Some(sink) => sink,
                    None => return Ok(()),
                }
            }
            Envelope::Reply { receive } => receiver.on_reply(io, arrival, receive)?,
        };
        match is_eager {
            true => self.receiver.begin_payload(&mut self.io, peer, (sink, arrival.len), payload),
            false => Ok(()),
        }
    }

    /// A whole active message in one frame.
    fn on_active(&mut self, peer: PeerId, word: u64, bytes: &[u8]) -> Result<()> {
        let ShortActive { id, header_len, reply } = ShortActive::unpack(word);
        let (header, payload) = split_header(bytes, header_len)?;
        let mut message = self.begin_active(peer, (id, reply), header, payload.len())?;
        message.data.extend_from_slice(payload);
        self.io.events.push(Event::ActiveMessage(message));
        Ok(())
    }

    /// A message for handler `id` that is ready for `len` bytes of eager payload.
    #[inline(always)]
    fn begin_active(
        &mut self,
        peer: PeerId,
        (id, reply): (u16, Option<u32>),
        header: &[u8],
        len: usize,
    ) -> Result<Box<ActiveMessage>> {
        let reply = reply
            .map(|ordinal| self.endpoints.with_ordinal(&self.io, &mut self.streams, peer, ordinal));
        Ok(self.io.events.new_message(id, reply.transpose()?, header, len))
    }
}

/// Parts an active message's header from the payload.
fn split_header(bytes: &[u8], len: usize) -> Result<(&[u8], &[u8])> {
    let parts = bytes.split_at_checked(len).filter(|_| len <= MAX_AM_HEADER);
    parts.ok_or(Error::protocol("the peer sent an active message whose header is too long"))
}
