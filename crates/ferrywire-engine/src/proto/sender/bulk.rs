//! The sender's side of a rendezvous: it does what the receiver asks.

use super::sends::{Ahead, Phase, Send, SendMode, Sender};
use crate::error::{Error, Result};
use crate::gpu::Home;
use crate::ids::{Id, PeerId, ReceiveId, SendId};
use crate::kinds::{Direction, Path};
use crate::memory::{Life, Part};
use crate::mover::{Copying, Crossing, Waiter};
use crate::policy::tuning::{BYTES_PER_TURN, LONGEST_DATA, SENDS_AHEAD, STAGE, STAGES_AHEAD};
use crate::proto::io::{After, Io};
use crate::transport::{End, Outbound, Share};
use crate::wire::{Exposure, Frame, Kind, Method};

impl Sender {
    /// The send that an answer of `peer`'s names, unless it has ended or is another peer's.
    #[inline(always)]
    fn named(&mut self, peer: PeerId, word: u64) -> Option<(SendId, &mut Send)> {
        let id = SendId::from_word(word);
        Some((id, self.open(id).filter(|send| send.message.peer == peer)?))
    }

    #[inline(always)]
    pub(crate) fn on_done(
        &mut self,
        io: &mut Io,
        peer: PeerId,
        word: u64,
        result: Result<()>,
        path: Path,
    ) {
        let Some((id, send)) = self.named(peer, word) else { return };
        if let Phase::Queued = send.phase {
            // A receive that fails answers before the last fragment is written, and will not answer again.
            if send.cursor != 0 {
                send.message.mode = SendMode::Standard;
            }
            return;
        }
        send.path = Some(path);
        let reason = send.withdrawn.filter(|_| result == Err(Error::CANCELED));
        self.end(io, id, reason.map_or(result, Err));
    }

    pub(crate) fn on_accept(
        &mut self,
        io: &mut Io,
        peer: PeerId,
        (word, receive): (u64, u64),
        len: usize,
        method: Method,
    ) -> Result<()> {
        let offered = self.named(peer, word).filter(|(_, at)| !matches!(at.phase, Phase::Queued));
        let Some((id, send)) = offered else {
            io.answer(peer, Frame::Abort { receive, result: Err(Error::CANCELED) });
            return Ok(());
        };
        send.receive = receive;
        // Nothing would tell such a peer that our writes have stopped.
        let is_unsafe = matches!(method, Method::Write { sink, .. } if sink.path() != Path::VerbsRdma)
            && io.links[peer].capabilities.is_remote();
        let is_wild = matches!(method, Method::Write { sink, claim: Some(claim) } if claim.chunk > 1 << 30 && sink.path() != Path::GpuIpc);
        if len == 0
            || len > send.message.buffer.len()
            || is_wild
            || is_unsafe
            || matches!(send.phase, Phase::Streaming | Phase::Recalled)
        {
            return Err(Error::protocol("the peer asked for bytes that were not on offer"));
        }
        (send.len, send.cursor) = (len, 0);
        let phase = match method {
            Method::Stream => Phase::Streaming,
            Method::Bounce => Phase::Bouncing(Home::Device),
            Method::Stage => Phase::Bouncing(Home::Host),
            Method::Write { sink, claim } => {
                Phase::Writing(Box::new(sink), claim.map(|claim| Share::in_claim(claim, len)))
            }
        };
        if let Phase::Bouncing(_) = std::mem::replace(&mut send.phase, phase) {
            self.outboxes[peer].bulk.retain(|&other| other != id);
        }
        if let Some(offer) = &mut self.sends[id].gpu {
            io.movers.gpu.pairs[peer].stages = method == Method::Stage;
            let ahead = offer.ahead.take();
            if let Some(Ahead::Filled { slot }) = ahead {
                self.on_bounced_in(io, id, (slot, len), Ok(()));
            }
            if ahead.is_some() && method == Method::Stage {
                return Ok(());
            }
        }
        if let Method::Write { .. } = method {
            // A share of a host copy waits for the frames behind this one, and for this side's own receives.
            if self.is_helping(id) || self.push(io, id) {
                self.pushing.push(id);
            }
            return Ok(());
        }
        self.outboxes[peer].bulk.push_back(id);
        io.links.mark_busy(peer);
        if method == Method::Stream && self.outboxes[peer].bulk.len() <= SENDS_AHEAD {
            self.stage_ahead(io, id, 1).unwrap_or_else(|error| self.abort(io, id, error));
        }
        Ok(())
    }

    /// Whether both sides take chunks of a copy between host buffers.
    fn is_helping(&self, id: SendId) -> bool {
        let phase = self.sends.get(id).map(|send| &send.phase);
        matches!(phase, Some(Phase::Writing(sink, Some(_))) if sink.path() == Path::Cma)
    }

    /// Whether [`Self::advance_pushes`] has copying to do in this turn.
    pub(crate) fn has_pushes(&self, io: &Io) -> bool {
        let is_shared = |&id: &_| {
            matches!(self.sends.get(id), Some(Send { phase: Phase::Writing(_, Some(_)), .. }))
        };
        self.pushing.iter().any(|id| !(Self::leaves_shares(io) && is_shared(id)))
    }

    /// The service thread would take its share of a copy from the time that the application computes in, so that waits for the
    /// application. One whose stream is held may be waiting for just this copy.
    fn leaves_shares(io: &Io) -> bool {
        io.links.pace.unattended && !io.movers.gpu.gates.is_holding()
    }

    /// Gives each transfer in which this side has copying to do one turn. The receiver starts with the oldest and this
    /// side with the newest, so that a run of messages is divided the same way each time, and each cache keeps its part.
    /// For that, the turn ends when newer ones may have been accepted (shm_bw_64k).
    pub(crate) fn advance_pushes(&mut self, io: &mut Io) {
        for index in (0..self.pushing.len()).rev() {
            let id = self.pushing[index];
            if !self.push(io, id) {
                self.pushing.remove(index);
            }
            let rings = || io.links[self.sends[id].message.peer].link.rings();
            if self.is_helping(id) && rings().is_some_and(|rings| rings.is_ready()) {
                break;
            }
        }
    }

    /// Copies for one turn. True if more may be left.
    fn push(&mut self, io: &mut Io, id: SendId) -> bool {
        let mut copied = 0;
        while copied < BYTES_PER_TURN {
            let Some(Send {
                message, phase: Phase::Writing(remote, share), life, cursor, len, ..
            }) = self.open(id)
            else {
                return false;
            };
            let peer = message.peer;
            // Chunks that this side leaves are the receiver's.
            if share.is_some()
                && (Self::leaves_shares(io) || !io.movers.allows(&io.links, peer, remote.path()))
            {
                return Self::leaves_shares(io);
            }
            let next = io.links[peer].next_chunk(
                share,
                cursor,
                (*len, io.links.pace.most_copied(remote.path())),
                End::Back,
            );
            let Some(range) = next else { return false };
            let (local, direction) =
                (message.buffer.part(range.start, range.len()), Direction::Write);
            let crossing = Crossing { peer, local, remote, offset: range.start, direction };
            let waiter = &mut || Waiter::Pushed(id, range.len(), life.lend());
            match io.movers.copy(&mut io.links, &crossing, waiter) {
                Ok(Copying::Started) => {}
                Ok(Copying::Done) => self.on_pushed(io, id, range.len(), Ok(())),
                Err(error) => {
                    // Without a claim, the rest is given up too.
                    let end = if share.is_none() { *len } else { range.end };
                    self.on_pushed(io, id, end - range.start, Err(error));
                    return false;
                }
            }
            copied += range.len();
        }
        true
    }

    pub(crate) fn on_pushed(&mut self, io: &mut Io, id: SendId, len: usize, result: Result<()>) {
        let Send { message, phase, receive, .. } = &self.sends[id];
        if let (Err(error), Phase::Writing(remote, _)) = (result, phase)
            && message.buffer.check(0, self.sends[id].len).is_ok()
        {
            io.movers.note_failure(&io.links, message.peer, remote.path(), error);
        }
        io.answer(message.peer, Frame::Wrote { receive: *receive, len, written: result.is_ok() });
    }

    /// Copies a send of this worker's own into `part` of its receive, or starts to. `None` between two vendors' GPUs, which no
    /// driver can copy between, and for a generic datatype.
    pub(crate) fn loop_back(
        &mut self,
        io: &mut Io,
        (id, receive): (SendId, ReceiveId),
        part: Part<'_>,
        life: &mut Life,
    ) -> Option<Result<()>> {
        let Some(send) = self.sends.get_mut(id) else { return Some(Err(Error::CANCELED)) };
        let from = Some(&send.message.buffer).filter(|from| {
            !from.is_foreign_to(part.buffer) && from.generic().or(part.buffer.generic()).is_none()
        })?;
        Some(io.movers.gpu.copy_here(part, from).map(|batch| {
            if let Some(batch) = batch {
                batch.then(
                    Waiter::Looped(id, send.life.lend(), receive, life.lend()),
                    io.links.pace.in_progress,
                );
            }
        }))
    }

    /// Whether a mover is copying into one of `peer`'s receives.
    pub(crate) fn is_writing_to(&self, peer: PeerId) -> bool {
        self.sends.values().any(|send| {
            send.message.peer == peer
                && matches!(send.phase, Phase::Writing(..))
                && send.life.is_lent()
        })
    }

    /// Moves the oldest bulk transfer on by one frame or one chunk of the ring. False if it is stuck.
    pub(super) fn write_bulk(&mut self, io: &mut Io, peer: PeerId) -> bool {
        if io.links.pace.unattended && !self.pass_over_packing(io, peer) {
            return false;
        }
        let Some(&id) = self.outboxes[peer].bulk.front() else { return false };
        let Some(send) = self.open(id).filter(|send| send.cursor < send.len) else {
            self.outboxes[peer].bulk.pop_front();
            return true;
        };
        if let Send { phase: Phase::Bouncing(home), message, life, cursor, len, .. } = send {
            let rest = message.buffer.part(*cursor, *len - *cursor);
            let waiter = |place| Waiter::BouncedIn(id, place, life.lend());
            match io.movers.gpu.bounce_in(&io.links, (peer, *home), rest, waiter) {
                Ok(Some(taken)) => *cursor += taken,
                Ok(None) => return false,
                Err(error) => self.give_up_bouncing(io, id, error),
            }
            return true;
        }
        let written = self.stage_ahead(io, id, STAGES_AHEAD).and_then(|()| self.write_data(io, id));
        written.inspect_err(|&error| self.abort(io, id, error)).unwrap_or(true)
    }

    fn give_up_bouncing(&mut self, io: &mut Io, id: SendId, error: Error) {
        let Send { message, phase, receive, .. } = &mut self.sends[id];
        self.outboxes[message.peer].bulk.retain(|&other| other != id);
        match std::mem::replace(phase, Phase::Sent) {
            _ if error == Error::REVOKED => {}
            Phase::Bouncing(Home::Host) => {
                io.movers.note_ring_failure(&io.links, message.peer, Home::Host, error)
            }
            _ => io.links[message.peer].ledger.fall_back(Path::GpuBounce, error),
        }
        io.answer(message.peer, Frame::Wrote { receive: *receive, len: 0, written: false });
    }

    pub(crate) fn on_bounced_in(
        &mut self,
        io: &mut Io,
        id: SendId,
        (slot, len): (u32, usize),
        result: Result<()>,
    ) {
        let Send { ref message, ref phase, ref life, receive, ref mut gpu, len: wanted, .. } =
            self.sends[id];
        if let Some(offer) = gpu.as_mut().filter(|offer| offer.ahead.is_some()) {
            offer.ahead = result.is_ok().then_some(Ahead::Filled { slot });
            if result.is_ok() {
                return;
            }
        }
        // A copy that was started ahead may be longer than its receive.
        let len = len.min(wanted);
        let (ring, asked_for) =
            (&io.movers.gpu.ring, |home| matches!(*phase, Phase::Bouncing(asked) if asked == home));
        let is_wanted = ring.home_of(slot).is_some_and(asked_for) && !life.is_over();
        if let (true, Ok(()), Some(at)) = (is_wanted, result, ring.exposure(slot)) {
            let buffer = Exposure::Gpu { at };
            return io.answer(message.peer, Frame::Bounced { receive, len, slot, buffer });
        }
        io.movers.gpu.ring.take_back(Some(message.peer), slot);
        if let (true, Err(error)) = (is_wanted, result) {
            self.give_up_bouncing(io, id, error);
        }
    }

    fn stage_ahead(&mut self, io: &mut Io, id: SendId, stages: usize) -> Result<()> {
        loop {
            let send = &self.sends[id];
            let offset =
                send.staged.back().map_or(send.cursor, |last| last.offset + last.buffer.len());
            if send.message.buffer.gpu().is_none()
                || send.staged.len() >= stages
                || offset == send.len
            {
                return Ok(());
            }
            self.download(io, id, offset, STAGE.min(send.len - offset))?;
        }
    }

    /// Gives the link the next bytes of a buffer or of its downloads, and answers how many. `None` if it is stuck.
    fn write_part(&mut self, io: &mut Io, id: SendId) -> Result<Option<usize>> {
        let send = &mut self.sends[id];
        let (buffer, start, end) = match send.staged.front() {
            Some(staged) if !staged.ready => return Ok(None),
            Some(staged) => (&staged.buffer, staged.offset, staged.offset + staged.buffer.len()),
            None => (&send.message.buffer, 0, send.len),
        };
        let (to, peer) = (send.message.peer, &mut io.links[send.message.peer]);
        let len = (end - send.cursor).min(LONGEST_DATA).min(peer.longest_payload());
        let part = buffer.part(send.cursor - start, len);
        let entered = buffer.check(part.offset, len).and_then(|()| buffer.enter())?;
        if !peer.write(&Frame::Data { receive: send.receive, len }, &[], Some(part)) {
            return Ok(None);
        }
        drop(entered);
        if let Some(staged) = send.staged.pop_front_if(|_| send.cursor + len == end) {
            io.once_written(to, After::Drop { _buffer: staged.buffer });
        }
        Ok(Some(len))
    }

    fn write_data(&mut self, io: &mut Io, id: SendId) -> Result<bool> {
        let send = &mut self.sends[id];
        let is_packed = send.message.buffer.generic().is_some();
        let written = if is_packed {
            Frame::Piece { receive: send.receive }.with_header(|head| {
                let frame = Outbound { kind: Kind::Frame, head, extra: &[], payload: None };
                send.write_packed(&mut io.links[send.message.peer], &frame)
            })
        } else {
            self.write_part(io, id)
        };
        let (Some(len), send) = (written?, &mut self.sends[id]) else { return Ok(false) };
        send.cursor += len;
        let (to, is_last, is_own) =
            (send.message.peer, send.cursor == send.len, send.message.endpoint.is_some());
        let (_, mark) = io.links[to].link.marks();
        if is_own {
            self.outboxes[to].last_payload = mark;
        }
        if is_packed && !is_last {
            return Ok(true);
        }
        let after = After::Send(id, send.life.lend());
        if is_last {
            send.life.end(Ok(()));
        }
        // A flush does not wait for an offer to be accepted, so the send makes good that flush's promise.
        if is_last && is_own && send.flushes != self.flushes {
            io.once_delivered(to, mark, after);
        } else {
            io.once_written(to, after);
        }
        Ok(true)
    }
}
