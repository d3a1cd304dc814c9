//! Hands each frame to its protocol. An error fails that peer and no other.

use super::event::Event;
use super::protocols::Protocols;
use super::receiver::{Arrival, Sink};
use super::rma::Target;
use crate::error::{Error, Result};
use crate::ids::PeerId;
use crate::wire::words::{MALFORMED, Reader, Wire};
use crate::wire::{Envelope, Frame, Kind, MAX_AM_HEADER, ShortActive, split_tagged};

impl Protocols {
    #[inline(always)]
    pub(crate) fn on_frame(&mut self, peer: PeerId, kind: Kind, bytes: &[u8]) -> Result<()> {
        let (Self { io, receiver, .. }, mut reader) = (&mut *self, Reader(bytes));
        let handled = match kind {
            Kind::Tag | Kind::AlignedTag => split_tagged(kind as u8, bytes)
                .map(|(tag, payload)| receiver.on_tag(io, peer, tag, payload))
                .ok_or(MALFORMED),
            Kind::Active => reader.take().and_then(|word| {
                let ShortActive { id, header_len, reply } = ShortActive::unpack(word);
                let len = reader.0.len().saturating_sub(header_len);
                let envelope = Envelope::Active { id: id.into(), header_len, reply };
                self.on_message(&Arrival { peer, len, send: 0, source: None }, envelope, reader.0)
            }),
            Kind::More => receiver.on_payload(io, peer, bytes),
            Kind::Void => receiver.on_void(io, peer, bytes),
            Kind::Frame => self.on_header(peer, bytes),
        };
        self.route();
        handled
    }

    /// Decodes where it dispatches, so that the fields go straight to their handler.
    #[inline(never)]
    fn on_header(&mut self, peer: PeerId, bytes: &[u8]) -> Result<()> {
        let mut reader = Reader(bytes);
        let Some(frame) = &Frame::take(&mut reader) else { return Err(MALFORMED) };
        let rest = frame.rest(bytes, &reader);
        let Self { io, sender, receiver, initiator, target, .. } = self;
        match *frame {
            Frame::Message { envelope: Envelope::Tag { tag, ticket }, len, send: send @ 1.. }
                if len == rest.len()
                    && !receiver.is_amid_payload(peer)
                    && receiver.try_synchronous(io, (peer, send), (tag, ticket), rest) => {}
            Frame::Message { envelope, len, send } => {
                self.on_message(&Arrival { peer, len, send, source: None }, envelope, rest)?
            }
            Frame::Offer { envelope, len, send, ref source } => {
                self.on_message(&Arrival { peer, len, send, source: Some(source) }, envelope, rest)?
            }
            Frame::Accept { send, receive, len, method } => {
                sender.on_accept(io, peer, (send, receive), len, method)?
            }
            Frame::Done { send, result, path } => sender.on_done(io, peer, send, result, path),
            Frame::Credit { bytes, full } => sender.outboxes[peer].credit.take(bytes, full),
            Frame::Data { receive, .. }
            | Frame::Wrote { receive, .. }
            | Frame::Bounced { receive, .. }
            | Frame::Abort { receive, .. } => receiver.on_step(io, peer, receive, frame, rest)?,
            Frame::Piece { receive } => receiver.on_piece(io, peer, receive, rest)?,
            Frame::Fetched { receive, old } => receiver.on_fetched(io, peer, receive, old)?,
            Frame::Withdraw { send, ticket } => receiver.on_withdraw(io, peer, send, ticket),
            Frame::Channel { from, to, step } => {
                self.channels.on_step((io, sender, receiver), peer, (from, to), step)?
            }
            Frame::Ping => receiver.give_credit(io, peer),
            Frame::Get { .. } | Frame::Atomic { .. } => target.serve(io, sender, peer, frame, rest),
            Frame::Flush => target.on_flush(io, peer),
            Frame::Flushed { .. } if io.links[peer].failure == Some(Error::MISPAIRED) => {}
            Frame::Flushed { result } => initiator.on_flushed(io, sender, peer, result)?,
            Frame::Closed { ordinal, forced } => self.on_closed(peer, ordinal, forced),
            Frame::Paired { ring }
                if io.links[peer].link.rings().is_some_and(|at| at.name == ring) => {}
            Frame::Paired { .. } => io.links.mispair(peer),
            Frame::Returned { slot } => io.movers.gpu.ring.take_back(Some(peer), slot),
            Frame::Gpu { device } => io.movers.gpu.pairs[peer].on_introduction(device),
            Frame::Neighbour { introduction } => io.links.on_introduction(peer, introduction),
            Frame::Recalled { send, ticket, result } => {
                receiver.on_recalled(io, peer, (send, ticket), result.map(|()| rest))?
            }
            Frame::Retire { export } => {
                io.movers.gpu.lanes.retire(io.links[peer].worker, Some(export))
            }
            Frame::Fabric { notice } => io.movers.on_fabric_notice(&mut io.links, peer, notice),
            Frame::Rdma { notice } => io.movers.on_notice(&mut io.links, peer, notice)?,
        }
        Ok(())
    }

    /// Finds a message its place. `rest` holds an active message's header or a put's list, and the first bytes of an eager payload.
    fn on_message(&mut self, arrival: &Arrival, envelope: Envelope, rest: &[u8]) -> Result<()> {
        let Self { io, receiver, streams, endpoints, target, .. } = self;
        let (peer, is_eager) = (arrival.peer, arrival.source.is_none());
        let extra = match envelope {
            Envelope::Active { header_len, .. } => header_len,
            Envelope::Put { list_len, .. } => list_len as usize,
            _ => 0,
        };
        let (header, payload) =
            (rest.split_at_checked(extra).filter(|_| extra <= MAX_AM_HEADER))
                .ok_or(Error::protocol("the peer sent a message whose header is too long"))?;
        receiver.admit(arrival, payload.len())?;
        if is_eager && envelope.needs_credit() {
            receiver.owe(io, peer, 1, arrival.len);
        }
        let sink = match envelope {
            Envelope::Tag { tag, ticket } => receiver.route_tag(io, arrival, tag, ticket),
            Envelope::Active { id, reply, .. } => {
                const NO_HANDLER: Error = Error::protocol("the peer named an impossible handler");
                let mut message = io.events.new_message(id.try_into().or(Err(NO_HANDLER))?, header);
                let reply = reply.map(|ordinal| endpoints.with_ordinal(io, streams, peer, ordinal));
                message.reply = reply.transpose()?;
                if !is_eager {
                    message.rendezvous = Some((receiver.hold(arrival, None), arrival.len));
                    io.events.push(Event::ActiveMessage(message));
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
            Envelope::Put { target: at, list_len: 0 }
                if Target::put_whole(io, arrival, at, payload) =>
            {
                return Ok(());
            }
            Envelope::Put { target: at, .. } => {
                target.route_put(io, receiver, arrival, (at, header))
            }
            Envelope::Reply { receive } => receiver.on_reply(io, arrival, receive)?,
        };
        if is_eager { receiver.begin_payload(io, peer, sink, arrival.len, payload) } else { Ok(()) }
    }
}
