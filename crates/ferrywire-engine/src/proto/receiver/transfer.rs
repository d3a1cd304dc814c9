//! The receiver's side of a rendezvous: it plans the transfer, copies its share, and counts what the sender has done.
//!
//! A plan that fails, even half way, costs only time: when both sides have stopped, the receiver starts again with the
//! next. The last is to stream through the link, which works for any memory.

use std::borrow::Cow;

use super::receives::{Pull, Receive, Receiver, Sink, Transfer};
use crate::error::{Error, Result};
use crate::gpu::Home;
use crate::ids::{Id, PeerId, ReceiveId, SendId};
use crate::kinds::{Access, Direction, Path};
use crate::mover::{Copying, Crossing, Tried, Waiter};
use crate::policy::tuning::EXCHANGING;
use crate::policy::{Plan, Reach, Situation, choose, chunk_of};
use crate::proto::io::{Io, Step};
use crate::proto::sender::Sender;
use crate::transport::End;
use crate::wire::{Exposure, Frame, Method};

impl Receiver {
    /// Starts the best plan that has not failed.
    pub(crate) fn plan(&mut self, io: &mut Io, id: ReceiveId, sender: &mut Sender) {
        if !self.redeem(io, id) {
            return;
        }
        let Some(receive) = self.open(id) else { return };
        let (peer, part) = (receive.peer, receive.buffer.part(receive.base, receive.len));
        let usable = io.links.sound(peer).and_then(|_| part.buffer.check(part.offset, part.len));
        if usable.is_err() || part.len == 0 {
            return self.end(io, id, usable);
        }
        if io.links[peer].capabilities.reach == Reach::Worker {
            let from = (SendId::from_word(receive.send), id);
            if let Some(copied) = sender.loop_back(io, from, part, &mut receive.life) {
                return self.end(io, id, copied);
            }
        }
        // The application is probably posting an exchange, and has not got to its sends. Copying at once would keep those
        // from the peer, and the two cores would take turns.
        let expects_sends = self.exchanging != 0 && !io.links.pace.in_progress;
        let (plan, path) = match self.pull_again(io, id) {
            Some(path) => (Plan::Pull, Some(path)),
            None => self.attempt(io, id, self.exchanging != 0 || sender.len() != 0),
        };
        // A split waits until the frames behind this one are answered too, so that the sender is never short of work.
        let waits = plan == Plan::Split
            || (path == Some(Path::Cma) && (expects_sends || io.links.pace.unattended));
        if waits || self.pull(io, id, sender.len() != 0, &mut 0) {
            self.pulling.push(id);
        }
    }

    /// Keeps the sender from recalling an offer. False if it has, and the payload is on its way.
    fn redeem(&mut self, io: &mut Io, id: ReceiveId) -> bool {
        let Some(Receive { peer, send, buffer, transfer: Some(transfer), .. }) =
            self.receives.get_mut(id)
        else {
            return true;
        };
        if let Exposure::Gpu { at } = &mut transfer.source {
            if io.links.ticket(*peer, at.ticket).is_some_and(|ticket| !ticket.redeem(*send)) {
                self.inboxes[*peer].recalled.insert(std::mem::take(send), id);
                return false;
            }
            at.ticket = 0;
        }
        if let Cow::Owned(rest) = transfer.source.usable_by(buffer.vendor()) {
            transfer.source = rest;
        }
        true
    }

    /// Between two GPUs that take no turns, the plan does not depend on the message, and choosing it takes a fifth of the
    /// time before the copy starts (mps_halo_2k). Answers with its path, if the last one still holds.
    fn pull_again(&mut self, io: &Io, id: ReceiveId) -> Option<Path> {
        let Receive { peer, buffer, transfer, path, .. } = &mut self.receives[id];
        let transfer = transfer.as_mut()?;
        let gpus = transfer.gpus(buffer).filter(|_| transfer.tried == Tried::default())?;
        let holds = io.movers.gpu.pairs[*peer].pulled == Some(gpus)
            && io.movers.allows(&io.links, *peer, Path::GpuIpc);
        holds.then_some(())?;
        transfer.pull = Some(Pull { share: None, cursor: 0, delegated: false });
        *path = Some(if transfer.source.is_stand_in() { Path::GpuBounce } else { Path::GpuIpc });
        *path
    }

    /// Chooses a plan, and asks the sender for its part.
    fn attempt(&mut self, io: &mut Io, id: ReceiveId, is_sending: bool) -> (Plan, Option<Path>) {
        let receive = &mut self.receives[id];
        let transfer = receive.transfer.as_mut().expect("only an offer is planned");
        let (peer, len, part) =
            (receive.peer, receive.len, receive.buffer.part(receive.base, receive.len));
        let access =
            io.movers.access_for(&io.links, peer, &transfer.source, part.buffer, transfer.tried);
        let sink = match access {
            Some(access) => io.expose(peer, part, (access, &mut transfer.pins)),
            None => Exposure::Hidden,
        };
        let at =
            io.movers.situation(&io.links, peer, (&transfer.source, &sink), part, transfer.tried);
        let choice = choose(&Situation { is_sending, ..at });
        if let Some(gpus) = transfer.gpus(part.buffer) {
            let is_plain = choice.plan == Plan::Pull && access == Some(Access::NONE);
            io.movers.gpu.pairs[peer].pulled = is_plain.then_some(gpus);
        }
        let (mut plan, mut share) = (choice.plan, None);
        if let (Plan::Split | Plan::Delegate, Some(rings)) = (plan, io.links[peer].link.rings_mut())
        {
            let chunk =
                if plan == Plan::Split { chunk_of(len, self.pulling.is_empty()) } else { len };
            share = rings.open_claim(len, chunk);
            plan = if share.is_some() { plan } else { Plan::Pull };
        }
        if plan == Plan::Delegate {
            io.movers.gpu.pairs[peer].delegate();
        }
        let mut ask = |method| {
            io.answer(peer, Frame::Accept { send: receive.send, receive: id.word(), len, method })
        };
        match plan {
            Plan::Pull => {}
            Plan::Stream => ask(Method::Stream),
            Plan::Bounce => ask(Method::Bounce),
            Plan::Stage => ask(Method::Stage),
            Plan::Push | Plan::Split | Plan::Delegate => {
                ask(Method::Write { sink, claim: share.as_ref().map(|share| share.claim) })
            }
        }
        let pull = Pull { share, cursor: 0, delegated: plan == Plan::Delegate };
        transfer.pull = matches!(plan, Plan::Pull | Plan::Split | Plan::Delegate).then_some(pull);
        transfer.shared =
            matches!(plan, Plan::Push | Plan::Split | Plan::Delegate).then(|| receive.life.lend());
        transfer.ring = match plan {
            Plan::Bounce => Some(Home::Device),
            Plan::Stage => Some(Home::Host),
            _ => None,
        };
        (transfer.failed, receive.cursor, receive.path) = (false, 0, choice.path);
        if plan == Plan::Stream {
            if let (Exposure::Host { pinned: None, .. }, Some(_)) =
                (&transfer.source, receive.buffer.gpu())
            {
                let cause = "the peer's buffer is pageable host memory, which no GPU can reach";
                io.links[peer].ledger.pass_over(Path::GpuIpc, cause, receive.buffer.operations());
            }
            // The sender completes when it has written the last byte, and needs no `Done`.
            receive.send = 0;
        }
        (plan, choice.path)
    }

    /// Gives each transfer in which this side has copying to do one turn.
    pub(crate) fn advance_pulls(&mut self, io: &mut Io, is_sending: bool) {
        let (mut pulling, mut copied) = (std::mem::take(&mut self.pulling), 0);
        pulling.retain(|&id| {
            // The service thread gives way after each chunk.
            copied *= usize::from(io.links.pace.unattended);
            self.pull(io, id, is_sending, &mut copied)
        });
        self.pulling = pulling;
    }

    /// Copies for one turn, in which the processor has `copied` so many bytes. True if more may be left.
    fn pull(&mut self, io: &mut Io, id: ReceiveId, is_sending: bool, copied: &mut usize) -> bool {
        while *copied < io.links.pace.most_copied(Path::Cma) {
            let Some(receive) = self.open(id) else { return false };
            let Some(transfer) = receive.transfer.as_deref_mut() else { return false };
            let (peer, remote, Some(pull)) = (receive.peer, &transfer.source, &mut transfer.pull)
            else {
                return false;
            };
            if pull.delegated && io.movers.gpu.pairs[peer].is_left_to_peer() {
                return true;
            }
            let whole = (receive.len, io.links.pace.most_copied(remote.path()));
            let Some(range) =
                io.links[peer].next_chunk(&mut pull.share, &mut pull.cursor, whole, End::Front)
            else {
                return false;
            };
            let local = receive.buffer.part(receive.base + range.start, range.len());
            let crossing =
                Crossing { peer, local, remote, offset: range.start, direction: Direction::Read };
            let waiter = &mut || Waiter::Pulled(id, range.len(), receive.life.lend());
            let copying = io.movers.copy(&mut io.links, &crossing, waiter);
            if copying != Ok(Copying::Started) {
                self.exchanging =
                    if is_sending { EXCHANGING } else { self.exchanging.saturating_sub(1) };
                self.on_pulled(io, id, range.len(), copying.map(drop));
            }
            *copied += if copying == Ok(Copying::Started) { 0 } else { range.len() };
        }
        true
    }

    /// Fails if the bytes that a receive has copied may have changed under it.
    fn check_source(&self, io: &Io, id: ReceiveId) -> Result<()> {
        io.links.peers.get(self.receives[id].peer).map_or(Ok(()), |peer| peer.check_buffers())
    }

    pub(crate) fn on_pulled(&mut self, io: &mut Io, id: ReceiveId, len: usize, result: Result<()>) {
        let result = result.and(self.check_source(io, id));
        let receive = &mut self.receives[id];
        match (receive.buffer.check(receive.base, receive.len), result, &mut receive.transfer) {
            (Err(own), ..) => receive.life.end(Err(own)),
            (_, Err(error), Some(transfer)) => {
                (transfer.tried.read, transfer.failed) = (true, true);
                io.movers.note_failure(&io.links, receive.peer, transfer.source.path(), error);
            }
            _ => {}
        }
        self.count(io, id, len);
    }

    /// Acts on what the sender says of the receive that it names with `word`.
    pub(crate) fn on_step(
        &mut self,
        io: &mut Io,
        peer: PeerId,
        word: u64,
        frame: &Frame,
        rest: &[u8],
    ) -> Result<()> {
        let id = self.named(peer, word).unwrap_or_default();
        match (*frame, self.receives.get(id).map(|at| (at, at.life.is_over()))) {
            (Frame::Data { len, .. }, _) => {
                self.check_data(id, len)?;
                self.begin_payload(io, peer, Sink::Receive(id), len, rest)?
            }
            (Frame::Wrote { len, written, .. }, Some(_)) => self.on_wrote(io, id, len, written)?,
            (Frame::Bounced { len, slot, buffer, .. }, Some((at, false)))
                if buffer
                    .gpu()
                    .and_then(|ring| ring.export)
                    .is_some_and(|ring| at.ring() == Some(Home::of(&ring))) =>
            {
                if len > at.len - at.cursor {
                    return Err(Error::protocol("the peer bounced bytes that were not asked for"));
                }
                self.bounce_out(io, id, len, slot, &buffer);
            }
            (Frame::Bounced { slot, .. }, _) => io.answer(peer, Frame::Returned { slot }),
            (Frame::Abort { result, .. }, _) => {
                self.abort(io, id, result.and(Err(Error::CANCELED)))
            }
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn on_piece(
        &mut self,
        io: &mut Io,
        peer: PeerId,
        word: u64,
        bytes: &[u8],
    ) -> Result<()> {
        let id = self.named(peer, word).unwrap_or_default();
        self.check_data(id, bytes.len()).map(|()| self.land(io, id, bytes))
    }

    fn check_data(&mut self, id: ReceiveId, len: usize) -> Result<()> {
        let is_streamed =
            |at: &Receive| at.transfer.is_some() && at.path.is_none() && at.ring().is_none();
        let is_asked_for =
            self.open(id).is_none_or(|at| is_streamed(at) && len <= at.len - at.cursor);
        is_asked_for
            .then_some(())
            .ok_or(Error::protocol("the peer sent data that was not asked for"))
    }

    fn on_wrote(&mut self, io: &mut Io, id: ReceiveId, len: usize, written: bool) -> Result<()> {
        let receive = &mut self.receives[id];
        let transfer =
            receive.transfer.as_mut().ok_or(Error::protocol("the peer wrote unasked"))?;
        if !written {
            io.movers.note_peer_failure(&io.links, receive.peer, receive.path);
        }
        if transfer.shared.is_none() {
            if let (Some(ring), false) = (transfer.ring, written) {
                transfer.tried.note_ring(ring);
                io.steps.push_back(Step::Plan(id));
            }
            return Ok(());
        }
        if len > receive.len - receive.cursor {
            return Err(Error::protocol(
                "the peer claims to have written more than it was asked to",
            ));
        }
        transfer.tried.write |= !written;
        transfer.failed |= !written;
        self.count(io, id, len);
        Ok(())
    }

    /// One side has dealt with `len` more bytes. When all are accounted for, the attempt is over.
    fn count(&mut self, io: &mut Io, id: ReceiveId, len: usize) {
        let receive = &mut self.receives[id];
        receive.cursor = receive.len.min(receive.cursor + len);
        let is_over = receive.life.is_over();
        let has_failed = receive.transfer.as_ref().is_some_and(|transfer| transfer.failed);
        if has_failed || is_over {
            self.stop_sharing(io, id);
        }
        if self.receives[id].cursor == self.receives[id].len {
            self.end_attempt(io, id);
            if has_failed && !is_over {
                io.steps.push_back(Step::Plan(id))
            } else {
                self.end(io, id, Ok(()))
            }
        }
    }

    /// The next `len` bytes wait in the sender's ring.
    fn bounce_out(&mut self, io: &mut Io, id: ReceiveId, len: usize, slot: u32, remote: &Exposure) {
        let Receive { peer, buffer, life, base, cursor, transfer, .. } = &mut self.receives[id];
        let (peer, local) = (*peer, buffer.part(*base + *cursor, len));
        let crossing = Crossing { peer, local, remote, offset: 0, direction: Direction::Read };
        let waiter = &mut || Waiter::BouncedOut(id, slot, life.lend());
        let Err(error) = io.movers.copy(&mut io.links, &crossing, waiter) else {
            self.release_sender(io, id, len);
            return self.landed(io, id, len);
        };
        if let Some(Transfer { tried, ring: Some(ring), .. }) = transfer.as_deref_mut() {
            tried.note_ring(*ring);
            io.movers.note_ring_failure(&io.links, peer, *ring, error);
        }
        io.answer(peer, Frame::Returned { slot });
        io.steps.push_back(Step::Plan(id));
    }

    /// Lets the send complete if the host ring has its last `len` bytes, as it would if they had come through the link.
    fn release_sender(&mut self, io: &mut Io, id: ReceiveId, len: usize) {
        let receive = &mut self.receives[id];
        let is_last = receive.ring() == Some(Home::Host) && receive.cursor + len == receive.len;
        let done =
            Frame::Done { send: receive.send, result: Ok(()), path: io.links[receive.peer].path() };
        if is_last && io.answer_in_ring(receive.peer, &done) {
            receive.send = 0;
        }
    }

    /// Gives a slot of the ring back, and answers whether its bytes were still good.
    pub(crate) fn on_bounced_out(&mut self, io: &mut Io, id: ReceiveId, slot: u32) -> Result<()> {
        let is_kept = self.receives[id].ring() == Some(Home::Host);
        let result = if is_kept { Ok(()) } else { self.check_source(io, id) };
        io.answer(self.receives[id].peer, Frame::Returned { slot });
        result
    }
}
