//! Feeds a peer's link: answers first, then the backlog, then bulk data.

use super::sends::{Message, Outgoing, Phase, Protocol, Send, Sender};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{Id, PeerId, SendId};
use crate::kinds::Access;
use crate::memory::Region;
use crate::policy::tuning::{BYTES_WRITTEN, FRAGMENT, FRAMES_WRITTEN};
use crate::proto::credit::MAX_EAGER;
use crate::proto::io::{After, Io, Step};
use crate::transport::{Links, Outbound, Peer, Rings};
use crate::wire::{Envelope, Exposure, Frame, Kind};

/// What came of an attempt to write an offer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Offered {
    Written,
    NoRoom,
    /// A brief offer has no chance, so the message goes eagerly after all.
    Eager,
}

impl Message {
    /// Writes the frame that begins an eager message, with its first `len` bytes. `send` awaits a `Done`, unless it is 0.
    pub(super) fn write_first(&self, peer: &mut Peer, extra: &[u8], len: usize, send: u64) -> bool {
        let (payload, whole) = (Some(self.buffer.part(0, len)), self.buffer.len());
        match self.envelope {
            Envelope::Tag { tag, .. } if len == whole && len <= FRAGMENT && send == 0 => peer
                .link
                .write(&Outbound { kind: Kind::Tag, head: &tag.to_le_bytes(), extra, payload }),
            envelope => peer.write(&Frame::Message { envelope, len: whole, send }, extra, payload),
        }
    }

    /// Lets a tagged message that will await its match be taken back without the peer's help.
    fn take_ticket(&mut self, peer: &mut Peer) {
        if let (Envelope::Tag { ticket: ticket @ 0, .. }, Some(rings)) =
            (&mut self.envelope, peer.link.rings_mut())
        {
            *ticket = rings.take_ticket();
        }
    }
}

impl Send {
    /// Writes the next bytes of an eager message, and answers how many. `None` if the link has no room.
    fn write_fragment(
        &mut self,
        peer: &mut Peer,
        id: SendId,
        is_alone: bool,
    ) -> Result<Option<usize>> {
        let (is_first, whole, message) = (self.cursor == 0, self.len, &mut self.message);
        let send = if message.is_synchronous() { id.word() } else { 0 };
        if is_first && message.is_synchronous() {
            message.take_ticket(peer);
        }
        const MORE: Outbound<'_> =
            Outbound { kind: Kind::More, head: &[], extra: &[], payload: None };
        if message.buffer.generic().is_some() && whole != 0 {
            if !is_first {
                return self.write_packed(peer, &MORE);
            }
            let frame = Frame::Message { envelope: message.envelope, len: whole, send };
            let extra = &self.extra.clone();
            return frame.with_header(|head| {
                self.write_packed(peer, &Outbound { kind: Kind::Frame, head, extra, payload: None })
            });
        }
        let len = (whole - self.cursor).min(match is_alone {
            _ if message.endpoint.is_none() => peer.capabilities.max_payload,
            true if !peer.capabilities.is_remote() => {
                (whole / 4).clamp(FRAGMENT, peer.longest_payload())
            }
            // On a ring the reader is then behind, so the copies overlap anyway.
            _ => peer.longest_payload(),
        });
        let is_written = if is_first {
            message.write_first(peer, &self.extra, len, send)
        } else {
            peer.link
                .write(&Outbound { payload: Some(message.buffer.part(self.cursor, len)), ..MORE })
        };
        Ok(is_written.then_some(len))
    }
}

impl Sender {
    /// Whether a message whose header has `extra` bytes of the application's goes without an offer.
    pub(crate) fn is_eager(&self, links: &Links, message: &Message, extra: usize) -> bool {
        let (&Message { peer, .. }, len) = (message, message.buffer.len());
        match message.protocol {
            Protocol::Eager => true,
            Protocol::Rendezvous => false,
            _ if message.envelope.needs_credit() && self.outboxes[peer].credit.wants_offers => {
                false
            }
            // Registered memory can be revoked between two fragments, and only an offer can be given up half way.
            _ if message.endpoint.is_none() && len > links[peer].capabilities.max_payload => false,
            _ => len <= MAX_EAGER && extra + len < Self::eager_limit(links, message),
        }
    }

    /// Sends something in the order of the application's calls.
    #[inline]
    pub(crate) fn enqueue(&mut self, io: &mut Io, id: PeerId, outgoing: Outgoing) {
        let backlog = &mut self.outboxes[id].backlog;
        backlog.push_back(outgoing);
        if backlog.len() == 1 {
            self.feed(io, id);
        }
        io.send_off(id);
        if self.has_frames(id) {
            io.links.mark_busy(id);
        }
    }

    /// The same for a frame with the bytes that follow its header.
    pub(crate) fn send_frame(&mut self, io: &mut Io, id: PeerId, frame: Frame, rest: Vec<u8>) {
        let is_next = self.outboxes[id].backlog.len() | self.outboxes[id].brief == 0;
        if is_next && io.write_answers(id) && io.links[id].write(&frame, &rest, None) {
            return io.send_off(id);
        }
        self.enqueue(io, id, Outgoing::Frame(Box::new((frame, rest))));
    }

    pub(crate) fn has_frames(&self, id: PeerId) -> bool {
        let outbox = &self.outboxes[id];
        outbox.backlog.len() | outbox.bulk.len() | outbox.recalled.len() != 0
    }

    /// True if the link took anything.
    pub(crate) fn feed(&mut self, io: &mut Io, id: PeerId) -> bool {
        let answers = io.answers(id);
        if answers == 0 && !self.has_frames(id) {
            return false;
        }
        io.links.mark_unflushed(id);
        match io.open(id) {
            // Descriptors or memory may come back, so the peer stays usable.
            Err(error) if error.kind() == ErrorKind::Exhausted => self.fail_backlog(io, id, error),
            opened => io.links.doom_on(id, opened),
        }
        let position = |io: &Io| io.links[id].link.rings().map_or(0, Rings::position);
        let (mut frames, end) = (0, position(io) + BYTES_WRITTEN);
        while frames < FRAMES_WRITTEN
            // The call that starts a lone message may be the last for a while.
            && (position(io) < end || self.outboxes[id].backlog.len() == 1)
            && (self.has_frames(id) || io.answers(id) != 0)
            && io.links[id].link.can_write()
            && io.write_answers(id)
            && self.write_next(io, id)
        {
            frames += 1;
        }
        frames != 0 || io.answers(id) < answers
    }

    /// False if nothing can be written.
    fn write_next(&mut self, io: &mut Io, peer: PeerId) -> bool {
        let is_brief = self.outboxes[peer].brief != 0;
        if self.write_recalled(io, peer) {
            return true;
        }
        let is_written = match self.outboxes[peer].backlog.front() {
            None => return self.write_bulk(io, peer),
            Some(&Outgoing::Send(id))
                if self.sends.get(id).is_some_and(|at| !at.life.is_over()) =>
            {
                let moved = self.write_message(io, id);
                // No other payload may come between the fragments of one.
                return moved.inspect_err(|&error| self.abort(io, id, error)).unwrap_or(true)
                    || (self.sends[id].cursor == 0 && self.write_bulk(io, peer));
            }
            // A flush or a close vouches for the short messages before it.
            Some(Outgoing::Frame(_) | Outgoing::Mark(_)) if is_brief => {
                return self.write_bulk(io, peer);
            }
            Some(Outgoing::Frame(frame)) => io.links[peer].write(&frame.0, &frame.1, None),
            Some(_) => true,
        };
        let outbox = &mut self.outboxes[peer];
        match outbox.backlog.pop_front_if(|_| is_written) {
            Some(Outgoing::Mark(after)) if matches!(*after, After::Barrier) => {
                io.once_delivered(peer, outbox.last_payload, *after)
            }
            Some(Outgoing::Mark(after)) => io.once_written(peer, *after),
            _ => {}
        }
        is_written
    }

    /// Takes the message at the front of the backlog one step on. False if it is stuck.
    fn write_message(&mut self, io: &mut Io, id: SendId) -> Result<bool> {
        let send = &mut self.sends[id];
        if send.cursor != 0 {
            return self.write_fragment(io, id);
        }
        send.message.buffer.check(0, send.len)?;
        if !send.staged.is_empty() {
            let staged = send.staged.pop_front_if(|staged| staged.ready);
            return Ok(staged.map(|staged| send.message.buffer = staged.buffer).is_some());
        }
        let send @ Send { message, extra, len, .. } = &self.sends[id];
        if send.is_brief() || !self.is_eager(&io.links, message, extra.len()) {
            let (peer, offered) = (message.peer, self.write_offer(io, id));
            self.outboxes[peer].backlog.pop_front_if(|_| offered == Offered::Written);
            return Ok(offered != Offered::NoRoom);
        }
        if message.buffer.gpu().is_some() {
            return self.download(io, id, 0, *len).map(|()| true);
        }
        let region = message.buffer.region().cloned();
        let _entered = region.as_deref().map(Region::enter).transpose()?;
        self.write_fragment(io, id)
    }

    pub(super) fn write_offer(&mut self, io: &mut Io, id: SendId) -> Offered {
        let Send { message, pins, len, .. } = &mut self.sends[id];
        let mut source =
            io.expose(message.peer, message.buffer.part(0, *len), (Access::READ, pins));
        let stands = match &mut source {
            Exposure::Gpu { at } => self.complete_offer(io, id, at),
            _ => !self.sends[id].is_brief(),
        };
        if !stands {
            self.sends[id].gpu.iter_mut().for_each(|offer| offer.brief = None);
            return Offered::Eager;
        }
        let is_brief = self.sends[id].is_brief();
        let Send { message, extra, shown, phase, len, .. } = &mut self.sends[id];
        let peer = &mut io.links[message.peer];
        if !is_brief {
            message.take_ticket(peer);
        }
        let offer = Frame::Offer { envelope: message.envelope, len: *len, send: id.word(), source };
        if !peer.write(&offer, extra, None) {
            return Offered::NoRoom;
        }
        (*shown, *phase) = (source.is_reachable(), Phase::Sent);
        self.on_offered(io, id);
        Offered::Written
    }

    fn write_fragment(&mut self, io: &mut Io, id: SendId) -> Result<bool> {
        let send = &mut self.sends[id];
        let is_put_off = send.is_put_off(io);
        let (peer, outbox) =
            (&mut io.links[send.message.peer], &mut self.outboxes[send.message.peer]);
        let needs_credit = send.cursor == 0 && send.message.envelope.needs_credit();
        if is_put_off || (needs_credit && !outbox.credit.is_within(peer.capabilities.window)) {
            return Ok(false);
        }
        let Some(len) = send.write_fragment(peer, id, outbox.backlog.len() == 1)? else {
            return Ok(false);
        };
        let Send { message, life, phase, cursor, len: whole, awaits_match, .. } = send;
        if needs_credit {
            outbox.credit.spend(*whole);
        }
        if message.endpoint.is_some() {
            outbox.last_payload = peer.link.marks().1;
        }
        *cursor += len;
        if cursor == whole {
            outbox.backlog.pop_front();
            *phase = Phase::Sent;
            io.once_written(message.peer, After::Send(id, life.lend()));
            if !message.is_synchronous() {
                life.end(Ok(()));
            } else if io.links[message.peer].link.rings().is_some() {
                (*awaits_match, self.unmatched) = (true, self.unmatched + 1);
            }
        }
        Ok(true)
    }

    /// Fails everything that waits its turn.
    pub(crate) fn fail_backlog(&mut self, io: &mut Io, id: PeerId, error: Error) {
        for outgoing in std::mem::take(&mut self.outboxes[id].backlog) {
            match outgoing {
                Outgoing::Send(send) => self.end(io, send, Err(error)),
                Outgoing::Frame(frame) => {
                    io.steps.push_back(Step::Unsent(id, Box::new(frame.0), error))
                }
                Outgoing::Mark(after) => io.steps.push_back(Step::Written(id, *after, Err(error))),
            }
        }
    }
}
