//! Serves the accesses that peers send. Each is checked against its registration before any byte is touched.

use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};
use crate::ids::{PeerId, PerPeer};
use crate::kinds::{Access, Atomic};
use crate::memory::{Buffer, Region};
use crate::proto::io::{Io, Notify};
use crate::proto::receiver::{Arrival, Receive, Receiver, Sink};
use crate::proto::sender::{Message, Sender};
use crate::span::Span;
use crate::wire::{Envelope, Frame, Target as Place, decode_places};

#[derive(Default)]
pub(crate) struct Target {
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
    pub(crate) fn landing(&self, peer: PeerId) -> usize {
        self.peers[peer].landing
    }

    /// Lands a put that has come whole, if it is for host memory and in order. It needs no receive.
    pub(crate) fn put_whole(io: &Io, arrival: &Arrival, at: Place, bytes: &[u8]) -> bool {
        (arrival.send, arrival.len) == (0, bytes.len())
            && open(io, at, arrival.len, Access::WRITE).is_ok_and(|(span, region)| {
                region.gpu().is_none() && region.enter().map(|_entered| span.write(bytes)).is_ok()
            })
    }

    pub(crate) fn route_put(
        &mut self,
        io: &mut Io,
        receiver: &mut Receiver,
        arrival: &Arrival,
        (at, list): (Place, &[u8]),
    ) -> Sink {
        self.peers[arrival.peer].landing += 1;
        match open_buffer(io, (at, list), arrival.len, Access::WRITE) {
            Ok(buffer) => {
                let receive = Receive::new(buffer, 0, Notify::Put);
                Sink::Receive(receiver.begin(io, receive, arrival))
            }
            Err(error) => {
                self.on_landed(io, arrival.peer, Err(error));
                arrival.turn_away(io, Err(error))
            }
        }
    }

    pub(crate) fn on_landed(&mut self, io: &mut Io, peer: PeerId, result: Result<()>) {
        let Some(served) = self.peers.get_mut(peer) else { return };
        (served.landing, served.refused) = (served.landing - 1, served.refused.or(result.err()));
        if served.flush_asked {
            self.on_flush(io, peer);
        }
    }

    pub(crate) fn on_flush(&mut self, io: &mut Io, peer: PeerId) {
        let served = &mut self.peers[peer];
        served.flush_asked = served.landing != 0;
        if !served.flush_asked {
            io.answer(peer, Frame::Flushed { result: served.refused.take().map_or(Ok(()), Err) });
        }
    }

    /// Answers a get, or makes an atomic.
    pub(crate) fn serve(
        &mut self,
        io: &mut Io,
        sender: &mut Sender,
        peer: PeerId,
        frame: &Frame,
        list: &[u8],
    ) {
        let (receive, sent) = match *frame {
            Frame::Get { target, len, receive } => {
                let reply = |buffer| {
                    Message::new(peer, None, Envelope::Reply { receive }, buffer, Notify::Nobody)
                };
                let buffer = open_buffer(io, (target, list), len, Access::READ);
                (receive, buffer.and_then(|buffer| sender.start(io, reply(buffer), &[]).map(drop)))
            }
            Frame::Atomic { target, atomic, receive: 0 } => {
                let refused = update(io, target, atomic).err();
                return self.peers[peer].refused = self.peers[peer].refused.or(refused);
            }
            Frame::Atomic { target, atomic, receive } => (
                receive,
                update(io, target, atomic)
                    .map(|old| io.answer(peer, Frame::Fetched { receive, old })),
            ),
            _ => return,
        };
        if let Err(error) = sent {
            io.answer(peer, Frame::Abort { receive, result: Err(error) });
        }
    }
}

fn open(io: &Io, at: Place, len: usize, wanted: Access) -> Result<(Span, Arc<Region>)> {
    let region = io.links.context.registry.find(at.slot).ok_or(Error::REVOKED)?;
    Ok((region.open(at, len, wanted)?, region))
}

/// The `len` bytes at `at`, or if there is a list, at its places.
fn open_buffer(io: &Io, (at, list): (Place, &[u8]), len: usize, wanted: Access) -> Result<Buffer> {
    if list.is_empty() {
        return open(io, at, len, wanted).map(|(span, region)| Buffer::registered(span, region));
    }
    let ((_, region), mut total) = (open(io, at, 0, wanted)?, 0);
    let pieces = decode_places(list).filter(|&(_, len)| len != 0).map(|(offset, len)| {
        let span =
            region.open(Place { address: at.address.wrapping_add(offset), ..at }, len, wanted)?;
        total += len;
        Ok((total - len, span))
    });
    let pieces = pieces.collect::<Result<_>>()?;
    if total != len {
        return Err(Error::new(
            ErrorKind::OutOfRange,
            "the peer's list does not add up to its length",
        ));
    }
    Ok(Buffer::registered_list(pieces, region))
}

/// Returns the word's old value.
fn update(io: &mut Io, at: Place, atomic: Atomic) -> Result<u64> {
    if !atomic.fits(at.address) {
        return Err(Error::argument("the atomic's word is not aligned"));
    }
    let (word, region) = open(io, at, atomic.width, Access::BOTH)?;
    let _entered = region.enter()?;
    match region.gpu() {
        Some(location) => io.movers.gpu.update(location, word, atomic),
        None => Ok(word.update(|old| atomic.apply(old))),
    }
}
