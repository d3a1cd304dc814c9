//! Serves the accesses that peers send. Each is checked against its registration before any byte is touched.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::error::{Error, Result};
use crate::gpu::{Location, Piece, Route};
use crate::kinds::{Access, Atomic};
use crate::memory::{Buffer, Region};
use crate::proto::receive::Arrival;
use crate::span::Span;
use crate::state::{Engine, Notify, PeerId, Protocol, Receive, Send, Sink};
use crate::wire::frame::Frame;
use crate::wire::{Envelope, Target};

/// An atomic on GPU memory is a read and a write by the process that owns it, for every initiator alike. This keeps
/// that process's workers from interleaving them.
static GPU_ATOMICS: Mutex<()> = Mutex::new(());

impl Engine {
    pub(in crate::proto) fn open_target(
        &mut self,
        target: Target,
        len: usize,
        wanted: Access,
    ) -> Result<(Span, Arc<Region>)> {
        let known = self
            .regions
            .get(&target.slot)
            .and_then(Weak::upgrade)
            .filter(|region| !region.is_revoked());
        let region = match known {
            Some(region) => region,
            None => {
                let region = self.context.registry.find(target.slot).ok_or(Error::REVOKED)?;
                self.regions.insert(target.slot, Arc::downgrade(&region));
                region
            }
        };
        Ok((region.open(target, len, wanted)?, region))
    }

    pub(in crate::proto) fn route_put(&mut self, arrival: &Arrival, target: Target) -> Sink {
        self.peers[arrival.peer].rma.landing += 1;
        match self.open_target(target, arrival.len, Access::WRITE) {
            Ok((span, region)) => {
                let id = self
                    .receives
                    .insert(Receive::new(Buffer::registered(span, region), Notify::Put));
                self.begin_receive(id, arrival)
            }
            Err(error) => {
                self.put_landed(arrival.peer, Err(error));
                self.turn_away(arrival, Err(error))
            }
        }
    }

    /// Lands a put that has come whole, if it is for host memory and in order. It needs no operation.
    pub(in crate::proto) fn put_whole(&mut self, target: Target, payload: &[u8]) -> bool {
        let opened = self.open_target(target, payload.len(), Access::WRITE).ok();
        opened.filter(|(_, region)| region.gpu().is_none()).is_some_and(|(span, region)| {
            region.enter().map(|_entered| span.write(payload)).is_ok()
        })
    }

    pub(in crate::proto) fn put_landed(&mut self, id: PeerId, result: Result<()>) {
        let Some(peer) = self.peers.get_mut(id) else { return };
        peer.rma.landing -= 1;
        peer.rma.refused = peer.rma.refused.or(result.err());
        if peer.rma.flush_asked {
            self.on_flush(id);
        }
    }

    pub(in crate::proto) fn on_flush(&mut self, id: PeerId) {
        let rma = &mut self.peers[id].rma;
        rma.flush_asked = rma.landing != 0;
        if !rma.flush_asked {
            let result = rma.refused.take().map_or(Ok(()), Err);
            self.answer(id, Frame::Flushed { result });
        }
    }

    pub(in crate::proto) fn on_get(
        &mut self,
        peer: PeerId,
        target: Target,
        len: usize,
        receive: u64,
    ) {
        let opened = self.open_target(target, len, Access::READ);
        self.reply(
            peer,
            receive,
            opened.map(|(span, region)| Buffer::registered(span, region)),
            Protocol::Auto,
        );
    }

    pub(in crate::proto) fn on_atomic(
        &mut self,
        peer: PeerId,
        target: Target,
        atomic: Atomic,
        receive: u64,
    ) {
        let fits = if atomic.fits(target.address) {
            Ok(())
        } else {
            Err(Error::argument("the atomic's word is not aligned"))
        };
        let old = fits
            .and_then(|()| self.open_target(target, atomic.width, Access::BOTH))
            .and_then(|(word, region)| {
                let _entered = region.enter()?;
                match region.gpu() {
                    Some(location) => self.update_on_gpu(location, word, atomic),
                    None => Ok(word.update(|old| atomic.apply(old))),
                }
            });
        if receive != 0 {
            self.reply(
                peer,
                receive,
                old.map(|old| Buffer::owned(old.to_le_bytes()[..atomic.width].to_vec())),
                Protocol::Eager,
            );
        } else {
            let rma = &mut self.peers[peer].rma;
            rma.refused = rma.refused.or(old.err());
        }
    }

    fn update_on_gpu(&mut self, location: &Location, word: Span, atomic: Atomic) -> Result<u64> {
        let _alone = GPU_ATOMICS.lock().unwrap_or_else(PoisonError::into_inner);
        let lane = self.lanes.owning(location)?;
        // Puts that arrived earlier must not share a batch with this, for a batch has no order.
        lane.finish()?;
        let (chunk, route) = lane.stage(word.len(), Route::Download)?;
        lane.copy(Piece::new(chunk.span(), word), route, None);
        lane.finish()?;
        let mut old = [0; 8];
        old[..word.len()].copy_from_slice(chunk.span().bytes());
        let old = u64::from_le_bytes(old);
        let (chunk, route) = lane.stage(word.len(), Route::Upload)?;
        chunk.span().write(&atomic.apply(old).to_le_bytes()[..word.len()]);
        lane.copy(Piece::new(word, chunk.span()), route, None);
        lane.finish().map(|()| old)
    }

    fn reply(&mut self, peer: PeerId, receive: u64, buffer: Result<Buffer>, protocol: Protocol) {
        let send = |buffer| Send {
            protocol,
            ..Send::new(peer, None, Envelope::Reply { receive }, buffer, Notify::Nobody)
        };
        if let Err(error) = buffer.and_then(|buffer| self.start_send(send(buffer))) {
            self.answer(peer, Frame::Abort { receive, result: Err(error) });
        }
    }
}
