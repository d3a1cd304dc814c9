//! Starts sends, holds them behind fences, and takes them back.

use super::feed::Offered;
use super::sends::{GpuOffer, Message, Outgoing, Phase, Protocol, Send, SendMode, Sender};
use crate::error::{Error, Result};
use crate::ids::{EndpointId, Id, PeerId, SendId, Token};
use crate::memory::Buffer;
use crate::policy::tuning::{FRAGMENT, STAGED_AHEAD};
use crate::proto::credit::MAX_EAGER;
use crate::proto::event::Op;
use crate::proto::io::{After, Io, Notify};
use crate::span::Span;
use crate::wire::{Envelope, Frame, Kind, MAX_AM_HEADER};

impl Sender {
    /// `extra` is an active message's header or a put's list, which is copied before this returns.
    #[inline(always)]
    pub(crate) fn start(&mut self, io: &mut Io, mut message: Message, extra: &[u8]) -> Result<Op> {
        let (peer, memory, len) = (message.peer, message.buffer.kind(), message.buffer.len());
        if extra.len() > MAX_AM_HEADER {
            return Err(Error::argument("an active message's header holds at most 8,100 bytes"));
        }
        if message.protocol == Protocol::Eager && len > MAX_EAGER {
            return Err(Error::argument("an eager active message holds at most 1 GiB"));
        }
        io.links.sound(peer)?;
        if let Some(generic) =
            message.buffer.generic().filter(|_| len <= FRAGMENT && !io.links.pace.unattended)
        {
            // One piece gains nothing from a pipeline, and then needs no record.
            let mut packed = vec![0; len];
            generic.fill(Span::of_vec(&mut packed))?;
            message.buffer = Buffer::owned(packed);
        }
        if self.write_whole(io, &message, extra) {
            let Message { notify, buffer, .. } = message;
            io.send_off(peer);
            io.once_written(peer, After::Whole { notify, memory, len, _buffer: buffer });
            return Ok(Op::Other);
        }
        self.start_with_record(io, message, extra)
    }

    fn start_with_record(&mut self, io: &mut Io, mut message: Message, extra: &[u8]) -> Result<Op> {
        let (peer, len) = (message.peer, message.buffer.len());
        message.buffer.check(0, len)?;
        io.name_gpu(peer, &message.buffer);
        let is_eager = self.is_eager(&io.links, &message, extra.len());
        let is_short = message.buffer.gpu().is_some() && is_eager;
        if message.buffer.gpu().is_some() && !is_short {
            message.protocol = Protocol::Rendezvous;
        }
        let is_brief = is_short && Self::offers_briefly(io, &message);
        if is_short && !is_brief {
            io.movers.gpu.pairs[peer].note_staged();
        }
        let stages = is_short && !is_brief && self.outboxes[peer].backlog.len() < STAGED_AHEAD;
        let Message { endpoint, notify, .. } = message;
        let is_offer = is_brief || !is_eager;
        let is_packed = message.buffer.generic().is_some();
        let id = self.sends.insert(Send {
            extra: extra.to_vec(),
            gpu: is_brief.then(|| GpuOffer { brief: Some(0), ..GpuOffer::default() }),
            ..Send::new(message, self.flushes)
        });
        match endpoint {
            Some(endpoint) => self.list(endpoint, id),
            None => self.outboxes[peer].replies += 1,
        }
        if stages && let Err(error) = self.download(io, id, 0, len) {
            self.abort(io, id, error);
        }
        match notify {
            _ if is_offer && self.offer_at_once(io, peer, id) => {}
            Notify::Application(_) => self.enqueue_fenced(io, peer, Outgoing::Send(id)),
            // An access has passed its barriers already, and the answer to a get has none.
            _ => self.enqueue(io, peer, Outgoing::Send(id)),
        }
        if is_packed {
            self.pack_ahead(io, id);
        }
        Ok(Op::Send(id))
    }

    /// Puts a short synchronous message in a ring, if nothing is ahead of it. Its record takes the buffer, and only awaits the match.
    #[inline(always)]
    pub(crate) fn try_synchronous(
        &mut self,
        io: &mut Io,
        (peer, endpoint): (PeerId, EndpointId),
        tag: u64,
        buffer: &mut Buffer,
        token: Token,
    ) -> Option<Op> {
        let (payload, len) = (buffer.simple()?, buffer.len());
        let (to, outbox) = (&mut io.links[peer], &mut self.outboxes[peer]);
        let may_go = len < self.whole_limit && to.failure.is_none() && outbox.is_clear(to, true);
        let rings = to.link.rings_mut().filter(|_| may_go)?;
        let ticket = rings.take_ticket();
        let envelope = Envelope::Tag { tag, ticket };
        let inserted = self.sends.try_insert_with_key(|id| {
            let frame = Frame::Message { envelope, len, send: id.word() };
            if !frame.with_header(|head| rings.write_short(Kind::Frame, head, &[], payload)) {
                return Err(());
            }
            let (buffer, notify) = (std::mem::take(buffer), Notify::Application(token));
            let message = Message::new(peer, Some(endpoint), envelope, buffer, notify);
            let send = Send::new(Message { mode: SendMode::Synchronous, ..message }, self.flushes);
            Ok(Send { phase: Phase::Sent, cursor: len, awaits_match: true, ..send })
        });
        let Ok(id) = inserted else {
            rings.give_ticket_back(ticket);
            return None;
        };
        outbox.credit.spend(len);
        self.unmatched += 1;
        self.list(endpoint, id);
        Some(Op::Send(id))
    }

    /// Those that have ended are swept out whenever an endpoint's list is full.
    #[inline(always)]
    fn list(&mut self, endpoint: EndpointId, id: SendId) {
        let list = &mut self.by_endpoint[endpoint];
        if list.len() == list.capacity() {
            list.retain(|&send| self.sends.contains_key(send));
            list.reserve(list.len());
        }
        list.push(id);
    }

    /// Writes an offer into a ring, if nothing is ahead of it. False if it must take its turn in the backlog.
    fn offer_at_once(&mut self, io: &mut Io, peer: PeerId, id: SendId) -> bool {
        let to = &io.links[peer];
        to.link.rings().is_some()
            && to.link.can_write()
            && self.outboxes[peer].is_clear(to, false)
            && io.answers(peer) == 0
            && self.write_offer(io, id) == Offered::Written
    }

    /// Gives the link a short host message that nothing is ahead of. It then needs no record (tcp_rate_8).
    #[inline(always)]
    fn write_whole(&mut self, io: &mut Io, message: &Message, extra: &[u8]) -> bool {
        let (id, len, needs_credit) =
            (message.peer, message.buffer.len(), message.envelope.needs_credit());
        let outbox = &mut self.outboxes[id];
        let is_written = extra.len() + len < self.whole_limit
            && message.endpoint.is_some()
            && message.buffer.gpu().is_none()
            && message.buffer.generic().is_none()
            && !(message.is_synchronous() || message.protocol == Protocol::Rendezvous)
            && outbox.is_clear(&io.links[id], needs_credit)
            && io.write_answers(id)
            && message.write_first(&mut io.links[id], extra, len, 0);
        if is_written {
            outbox.last_payload = io.links[id].link.marks().1;
            needs_credit.then(|| outbox.credit.spend(len));
        }
        is_written
    }

    /// Sends something of the application's, once the fences before it have passed.
    pub(crate) fn enqueue_fenced(&mut self, io: &mut Io, id: PeerId, outgoing: Outgoing) {
        match self.outboxes[id].fenced.back_mut() {
            Some(behind) => behind.push(outgoing),
            None => self.enqueue(io, id, outgoing),
        }
    }

    pub(crate) fn raise_fence(&mut self, id: PeerId) {
        self.outboxes[id].fenced.push_back(Vec::new());
    }

    /// The oldest fence has passed.
    pub(crate) fn lift_fence(&mut self, io: &mut Io, id: PeerId) {
        let behind = self.outboxes[id].fenced.pop_front().into_iter().flatten();
        behind.for_each(|outgoing| self.enqueue(io, id, outgoing));
    }

    /// Takes back a send that has not matched.
    pub(crate) fn withdraw(&mut self, io: &mut Io, id: SendId, reason: Error) {
        let Some(send) = self.open(id) else { return };
        match send.phase {
            Phase::Queued if send.cursor == 0 => self.end(io, id, Err(reason)),
            // A brief offer is as good as sent.
            Phase::Sent if send.withdrawn.is_none() && !send.is_brief() => {
                send.withdrawn = Some(reason);
                let (peer, ticket) = (send.message.peer, send.message.envelope.ticket());
                let own = io.links[peer].link.rings().and_then(|rings| rings.own_ticket(ticket));
                let is_revoked = own.is_some_and(|ticket| ticket.revoke(id.word()));
                io.answer(peer, Frame::Withdraw { send: id.word(), ticket });
                if is_revoked {
                    self.end(io, id, Err(reason));
                }
            }
            _ => {}
        }
    }

    /// The same for all of an endpoint's. True if the peer still has a part in any.
    pub(crate) fn withdraw_all(&mut self, io: &mut Io, endpoint: EndpointId) -> bool {
        let ids = self.by_endpoint[endpoint].clone();
        ids.iter().for_each(|&id| self.withdraw(io, id, Error::CANCELED));
        let mut left = ids.into_iter().filter_map(|id| self.sends.get(id));
        left.any(|send| !(matches!(send.phase, Phase::Queued) && send.life.is_over()))
    }

    /// Ends an offer that its peer has not answered, if the payload cannot leave without this side. A receive that the
    /// peer matches with it after all is told that it was cancelled.
    pub(crate) fn give_up(&mut self, io: &mut Io, id: SendId, reason: Error) {
        let is_out_of_reach = |send: &mut Send| {
            matches!(send.phase, Phase::Sent)
                && (send.cursor, send.receive) == (0, 0)
                && send.len != 0
                && !send.shown
                && io.links[send.message.peer].capabilities.is_remote()
        };
        if self.open(id).is_some_and(is_out_of_reach) {
            self.end(io, id, Err(reason));
        }
    }

    pub(crate) fn has_any_to(&self, peer: PeerId) -> bool {
        self.sends.values().any(|send| send.message.peer == peer)
    }

    /// Fails all that was to go to a peer.
    pub(crate) fn fail(&mut self, io: &mut Io, peer: PeerId, error: Error) {
        self.fail_backlog(io, peer, error);
        self.outboxes[peer].fenced.clear();
        self.outboxes[peer].bulk.clear();
        self.outboxes[peer].recalled.clear();
        let open =
            self.sends.iter().filter(|(_, at)| at.message.peer == peer && !at.life.is_over());
        for id in open.map(|(id, _)| id).collect::<Vec<_>>() {
            self.end(io, id, Err(error));
        }
    }
}
