//! Serves the accesses that peers send. Each is checked against its registration before any byte is touched.

use std::sync::{Arc, Weak};

use hashbrown::HashMap;

use crate::error::{Error, Result};
use crate::ids::{PeerId, PerPeer};
use crate::kinds::{Access, Atomic};
use crate::memory::{Buffer, Region};
use crate::proto::io::{Io, Notify};
use crate::proto::receiver::{Arrival, Receive, Receiver, Sink};
use crate::proto::sender::{Message, Protocol, Sender};
use crate::span::Span;
use crate::wire::frame::Frame;
use crate::wire::{self, Envelope};

#[derive(Default)]
pub(crate) struct Target {
    /// Registrations that peers have used, by slot, so that serving them takes no lock shared with other workers.
    regions: HashMap<u32, Weak<Region>>,
    peers: PerPeer<Served>,
}

#[derive(Default)]
struct Served {
    /// The peer's puts that are landing here.
    landing: usize,
    flush_asked: bool,
    /// The first that was refused since its last `Flush`.
    refused: Option<Error>,
}

impl Target {
    fn open(
        &mut self,
        io: &Io,
        at: wire::Target,
        len: usize,
        wanted: Access,
    ) -> Result<(Span, Arc<Region>)> {
        let known = self
            .regions
            .get(&at.slot)
            .and_then(Weak::upgrade)
            .filter(|region| !region.is_revoked());
        let found = || {
            let region = io.links.context.registry.find(at.slot)?;
            self.regions.insert(at.slot, Arc::downgrade(&region));
            Some(region)
        };
        let region = known.or_else(found).ok_or(Error::REVOKED)?;
        Ok((region.open(at, len, wanted)?, region))
    }

    pub(in crate::proto) fn landing(&self, peer: PeerId) -> usize {
        self.peers[peer].landing
    }

    /// `None` if the put has come whole in `payload` and has landed in host memory, which needs no receive.
    pub(in crate::proto) fn route_put(
        &mut self,
        io: &mut Io,
        receiver: &mut Receiver,
        arrival: &Arrival,
        (at, payload): (wire::Target, &[u8]),
    ) -> Option<Sink> {
        let opened = self.open(io, at, arrival.len, Access::WRITE);
        if let Ok((span, region)) = &opened
            && (arrival.source, arrival.send, arrival.len) == (None, 0, payload.len())
            && region.gpu().is_none()
            && region.enter().map(|_entered| span.write(payload)).is_ok()
        {
            return None;
        }
        let served = &mut self.peers[arrival.peer];
        served.refused = served.refused.or(opened.as_ref().err().copied());
        Some(match opened {
            Ok((span, region)) => {
                served.landing += 1;
                let receive = Receive::new(Buffer::registered(span, region), 0, Notify::Put);
                Sink::Receive(receiver.begin(io, receive, arrival, 0))
            }
            Err(error) => arrival.turn_away(io, Err(error)),
        })
    }

    pub(in crate::proto) fn on_landed(&mut self, io: &mut Io, peer: PeerId, result: Result<()>) {
        let Some(served) = self.peers.get_mut(peer) else { return };
        (served.landing, served.refused) = (served.landing - 1, served.refused.or(result.err()));
        if served.flush_asked {
            self.on_flush(io, peer);
        }
    }

    pub(in crate::proto) fn on_flush(&mut self, io: &mut Io, peer: PeerId) {
        let served = &mut self.peers[peer];
        served.flush_asked = served.landing != 0;
        if !served.flush_asked {
            io.answer(peer, Frame::Flushed { result: served.refused.take().map_or(Ok(()), Err) });
        }
    }

    pub(in crate::proto) fn on_get(
        &mut self,
        io: &mut Io,
        sender: &mut Sender,
        to: (PeerId, u64),
        at: wire::Target,
        len: usize,
    ) {
        let opened = self.open(io, at, len, Access::READ);
        reply(
            io,
            sender,
            to,
            opened.map(|(span, region)| Buffer::registered(span, region)),
            Protocol::Auto,
        );
    }

    /// The peer's name for the receive in `to` is 0 if the old value is not wanted.
    pub(in crate::proto) fn on_atomic(
        &mut self,
        io: &mut Io,
        sender: &mut Sender,
        to: (PeerId, u64),
        at: wire::Target,
        atomic: Atomic,
    ) {
        let fits = atomic
            .fits(at.address)
            .then_some(())
            .ok_or(Error::argument("the atomic's word is not aligned"));
        let opened = fits.and_then(|()| self.open(io, at, atomic.width, Access::BOTH));
        let old = opened.and_then(|(word, region)| match (region.enter()?, region.gpu()) {
            (_entered, Some(location)) => io.movers.gpu.update(location, word, atomic),
            (_entered, None) => Ok(word.update(|old| atomic.apply(old))),
        });
        if let (peer, 0) = to {
            return self.peers[peer].refused = self.peers[peer].refused.or(old.err());
        }
        let old = old.map(|old| Buffer::owned(old.to_le_bytes()[..atomic.width].to_vec()));
        reply(io, sender, to, old, Protocol::Eager);
    }
}

fn reply(
    io: &mut Io,
    sender: &mut Sender,
    (peer, receive): (PeerId, u64),
    buffer: Result<Buffer>,
    protocol: Protocol,
) {
    let message =
        |buffer| Message::new((peer, None), Envelope::Reply { receive }, buffer, Notify::Nobody);
    if let Err(error) =
        buffer.and_then(|at| sender.start(io, Message { protocol, ..message(at) }, &[]))
    {
        io.answer(peer, Frame::Abort { receive, result: Err(error) });
    }
}
