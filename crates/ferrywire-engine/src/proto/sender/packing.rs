//! Sends whose bytes the application's code packs.
//!
//! They are packed straight into the link, a piece at a time, so that the receiver unpacks one piece while the next is made. Each
//! piece is a frame, and so is unpacked with the bounds with which it was packed.

use super::sends::{Protocol, Send, Sender};
use crate::error::{Error, Result};
use crate::ids::{PeerId, SendId};
use crate::policy::tuning::{FRAGMENT, MOST_PACKED_AHEAD};
use crate::proto::io::Io;
use crate::transport::{Outbound, Peer};
use crate::wire::MAX_PAYLOAD;

impl Send {
    /// Whether its next bytes have to wait for the application's own turn.
    pub(super) fn is_put_off(&self, io: &mut Io) -> bool {
        let is_put_off = io.links.pace.unattended
            && self.packed.is_empty()
            && self.message.buffer.generic().is_some();
        io.put_off = io.put_off.max(is_put_off.into());
        is_put_off
    }

    /// Writes `frame` with the next piece, and answers that one's length. `None` if the link has no room.
    pub(super) fn write_packed(
        &mut self,
        peer: &mut Peer,
        frame: &Outbound<'_>,
    ) -> Result<Option<usize>> {
        let Self { message, packed, len, cursor, .. } = self;
        let generic = message.buffer.generic().ok_or(Error::CLOSED)?;
        let most = peer.longest_payload().min(MAX_PAYLOAD).min(message.buffer.len() - *cursor);
        let mut written = Ok(None);
        peer.link.write_in_place(frame, most, &mut |room| {
            let mut made =
                if packed.is_empty() { room.fill(|room| generic.pack(room)) } else { Ok(0) };
            if made == Ok(0) && packed.is_empty() {
                let mut element = Vec::new();
                made = generic
                    .append_to(&mut element, 2 * most, message.buffer.len() - *cursor)
                    .and(made);
                *packed = element.into();
            }
            if made == Ok(0) {
                let next = &packed.make_contiguous()[..];
                room.write(&next[..next.len().min(room.len())]);
                made = Ok(packed.drain(..room.len().min(packed.len())).len());
            }
            // A receive that is too short has asked for less.
            written = made.map(|made| Some(made.min(*len - *cursor)));
            written.ok()?
        });
        written
    }
}

impl Sender {
    /// Packs what the link has not taken of an eager message, so that it can go on without the application. For an offer, that
    /// is the first piece, while the answer is on its way.
    pub(super) fn pack_ahead(&mut self, io: &Io, id: SendId) {
        let Some(Send { message, extra, .. }) =
            self.sends.get(id).filter(|_| !io.links.pace.unattended)
        else {
            return;
        };
        let is_eager = self.is_eager(&io.links, message, extra.len());
        let Send { message, packed, len, cursor, .. } = &mut self.sends[id];
        if !is_eager {
            // Even if the peer's credit or the eager limit would allow otherwise by its turn.
            message.protocol = Protocol::Rendezvous;
        }
        let (mut bytes, left) = (Vec::from(std::mem::take(packed)), *len - *cursor);
        let wanted = if is_eager { MOST_PACKED_AHEAD } else { 1 };
        while let (Some(generic), done) = (message.buffer.generic(), bytes.len())
            && done < wanted.min(left)
            // A failure comes again when the bytes are due.
            && generic.append_to(&mut bytes, FRAGMENT, left - done).is_ok()
        {}
        *packed = bytes.into();
    }

    /// Puts a transfer that needs no packing first in a peer's queue. False if there is none.
    pub(super) fn pass_over_packing(&mut self, io: &mut Io, peer: PeerId) -> bool {
        let bulk = &mut self.outboxes[peer].bulk;
        let can_go = |&id: &SendId| !self.sends.get(id).is_some_and(|send| send.is_put_off(io));
        bulk.iter().position(can_go).map(|first| bulk.swap(0, first)).is_some()
    }
}
