//! Active messages. The front end owns the handlers; the engine announces every message.

use super::credit::MAX_EAGER;
use super::receive::Arrival;
use crate::error::{Error, Result};
use crate::memory::Buffer;
use crate::state::{
    ActiveMessage, EndpointId, Engine, Event, Notify, PeerId, Protocol, Send, Sink, Started, Token,
};
use crate::wire::{Envelope, MAX_AM_HEADER};

const SPARE_MESSAGES: usize = 64;
/// A message's memory is kept for reuse up to this size, and reserved ahead of its bytes up to this size.
const SPARE_BYTES: usize = 256 << 10;

/// How to send an active message.
#[derive(Clone, Copy, Debug, Default)]
pub struct AmOptions {
    /// Whether the receiver gets an endpoint to answer on.
    pub reply: bool,
    /// How the payload travels.
    pub protocol: Protocol,
}

impl Engine {
    /// Sends `header` and `buffer` to the peer's handler `id`. The header is copied before this returns.
    pub fn send_am(
        &mut self,
        endpoint: EndpointId,
        id: u16,
        header: &[u8],
        buffer: Buffer,
        options: AmOptions,
        token: Token,
    ) -> Started {
        let short = buffer.host_bytes().filter(|_| options.protocol != Protocol::Rendezvous);
        if short.is_some_and(|bytes| self.try_send_am(endpoint, id, header, bytes, options.reply)) {
            return Started::OK;
        }
        self.started(token, |engine| {
            let peer = engine.peer_of(endpoint)?;
            if header.len() > MAX_AM_HEADER {
                return Err(Error::argument(
                    "an active message's header holds at most 8,100 bytes",
                ));
            }
            if options.protocol == Protocol::Eager && buffer.len() > MAX_EAGER {
                return Err(Error::argument("an eager active message holds at most 1 GiB"));
            }
            let reply = options.reply.then(|| engine.endpoints[endpoint].counterpart());
            let envelope = Envelope::Active { id: id.into(), header_len: header.len(), reply };
            let send =
                Send::new(peer, Some(endpoint), envelope, buffer, Notify::Application(token));
            let mut extra = engine.store.buffer(header.len());
            extra.extend_from_slice(header);
            engine.start_send(Send { extra, protocol: options.protocol, ..send })
        })
    }

    /// Takes a delivered message back, so that the next needs no allocation.
    #[inline(always)]
    pub fn recycle(&mut self, message: Box<ActiveMessage>) {
        if self.spare_messages.len() < SPARE_MESSAGES && message.data.capacity() <= SPARE_BYTES {
            self.spare_messages.push(message);
        }
    }

    pub(super) fn route_active(
        &mut self,
        arrival: &Arrival,
        id: u32,
        reply: Option<u32>,
        header: &[u8],
    ) -> Result<Sink> {
        let id =
            id.try_into().map_err(|_| Error::protocol("the peer named an impossible handler"))?;
        if arrival.source.is_none() {
            return self
                .begin_active(arrival.peer, id, reply, header, arrival.len)
                .map(Sink::Active);
        }
        let mut message = self.begin_active(arrival.peer, id, reply, header, 0)?;
        message.rendezvous = Some((self.hold(arrival, 0), arrival.len));
        self.events.push_back(Event::ActiveMessage(message));
        Ok(Sink::Nowhere)
    }

    /// A message that is ready for `len` bytes of eager payload.
    #[inline(always)]
    pub(super) fn begin_active(
        &mut self,
        peer: PeerId,
        id: u16,
        reply: Option<u32>,
        header: &[u8],
        len: usize,
    ) -> Result<Box<ActiveMessage>> {
        let mut message = self.spare_messages.pop().unwrap_or_default();
        message.reply = reply.map(|ordinal| self.counterpart(peer, ordinal)).transpose()?;
        (message.id, message.rendezvous) = (id, None);
        message.header.clear();
        message.header.extend_from_slice(header);
        message.data.clear();
        message.data.reserve(len.clamp(1, SPARE_BYTES));
        Ok(message)
    }
}
