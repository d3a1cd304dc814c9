//! The sender's side: it does what the receiver asks.

use super::direct::Crossing;
use crate::error::{Error, Result};
use crate::kinds::Direction;
use crate::policy::tuning::{BYTES_PER_TURN, LONGEST_DATA, SENDS_AHEAD, STAGE, STAGES_AHEAD};
use crate::proto::transmit::Step;
use crate::state::{After, Direct, Engine, PeerId, Phase, SendId, Waiter};
use crate::transport::{End, Payload, Share, ShmLink};
use crate::wire::Exposure;
use crate::wire::frame::{Frame, Method};

impl Engine {
    pub(in crate::proto) fn on_accept(
        &mut self,
        id: SendId,
        receive: u64,
        len: usize,
        method: Method,
    ) -> Result<()> {
        let send = &mut self.sends[id];
        let chunk_is_sane = |chunk| {
            chunk <= 1 << 30 || matches!(method, Method::Write { sink: Exposure::Gpu { .. }, .. })
        };
        let sane = !matches!(method, Method::Write { claim: Some(claim), .. } if !chunk_is_sane(claim.chunk));
        if len == 0 || len > send.buffer.len() || !sane || matches!(send.phase, Phase::Streaming) {
            return Err(Error::protocol("the peer asked for bytes that were not on offer"));
        }
        let (peer, was_bulk) = (send.peer, matches!(send.phase, Phase::Bouncing));
        (send.receive, send.len, send.cursor) = (receive, len, 0);
        if was_bulk {
            self.peers[peer].bulk.retain(|&other| other != id);
        }
        send.phase = match method {
            Method::Stream => Phase::Streaming,
            Method::Bounce => Phase::Bouncing,
            Method::Write { sink: Exposure::Nic { address, keys }, .. } => {
                self.write_by_nic(id, address, keys);
                return Ok(());
            }
            Method::Write { sink, claim } => {
                let share = claim.map(|claim| Share::in_claim(claim, len));
                let direct = Direct { remote: sink, share, cursor: 0, delegated: false };
                let shared = direct.shares_host_copy();
                send.phase = Phase::Writing(Box::new(direct));
                // A share of a host copy waits for the frames behind this one, if other sends may have any.
                if (shared && self.sends.len() > 1) || self.push(id) {
                    self.work.pushing.push(id);
                }
                return Ok(());
            }
        };
        self.peers[peer].bulk.push_back(id);
        self.mark_busy(peer);
        if method == Method::Stream && self.peers[peer].bulk.len() <= SENDS_AHEAD {
            self.stage_ahead(id, 1).unwrap_or_else(|error| self.abort_send(id, error));
        }
        Ok(())
    }

    /// Gives each transfer in which this side has copying to do one turn. The receiver starts with the oldest and this
    /// side with the newest, so that a run of messages is divided the same way each time, and each cache keeps its part.
    /// For that, the turn ends when newer ones may have been accepted (shm_bw_64k).
    pub(crate) fn advance_pushes(&mut self) {
        let mut pushing = std::mem::take(&mut self.work.pushing);
        pushing.reverse();
        let mut yields = false;
        pushing.retain(|&id| {
            yields || {
                let more = self.push(id);
                yields = self.has_newer_work(id);
                more
            }
        });
        pushing.reverse();
        self.work.pushing = pushing;
    }

    /// Whether this side is only helping with `id`, and the receiver may have asked for help with newer messages.
    fn has_newer_work(&self, id: SendId) -> bool {
        self.sends.get(id).is_some_and(|send| {
            matches!(&send.phase, Phase::Writing(direct) if direct.shares_host_copy())
                && self.peers[send.peer].link.shm().is_some_and(ShmLink::is_ready)
        })
    }

    /// Copies for one turn. True if more may be left.
    fn push(&mut self, id: SendId) -> bool {
        let Some(send) = self.sends.get_mut(id).filter(|send| !send.life.is_over()) else {
            return false;
        };
        let (Phase::Writing(direct), peer) = (&mut send.phase, &self.peers[send.peer]) else {
            return false;
        };
        let refused = match direct.remote {
            Exposure::Gpu { .. } => self.pace.now < peer.refusals.gpu_read,
            _ => peer.refusals.cma,
        };
        // Chunks that this side leaves are the receiver's. The service thread would take its share from the time that
        // the application computes in.
        if (refused || self.pace.unattended) && direct.share.is_some() {
            return false;
        }
        let (mut copied, mut result, mut more) = (0, Ok(()), true);
        while more && copied < BYTES_PER_TURN {
            let Some(range) = direct.next(peer, send.len, End::Back) else {
                more = false;
                break;
            };
            let len = range.len();
            let crossing = Crossing {
                local: &send.buffer,
                base: 0,
                remote: &direct.remote,
                range,
                direction: Direction::Write,
            };
            match crossing.start(&mut self.lanes, peer, self.pace.now) {
                Ok(Some(lane)) => {
                    send.life.holds += 1;
                    lane.then(Waiter::Pushed(id, len), self.pace.in_progress);
                }
                Ok(None) => copied += len,
                Err(error) => {
                    // Without a claim, the rest is given up too.
                    let rest = if direct.share.is_none() { send.len - direct.cursor } else { 0 };
                    (copied, result, more) = (copied + len + rest, Err(error), false);
                }
            }
        }
        if copied != 0 {
            self.on_pushed(id, copied, result);
        }
        more
    }

    pub(in crate::proto) fn on_pushed(&mut self, id: SendId, len: usize, result: Result<()>) {
        let send = &self.sends[id];
        if let (Err(error), Phase::Writing(direct), Some(peer)) =
            (result, &send.phase, self.peers.get_mut(send.peer))
            && send.buffer.check(0, send.len).is_ok()
        {
            peer.copy_failed(&direct.remote, error, self.pace.now);
        }
        let (peer, receive) = (send.peer, send.receive);
        self.answer_quickly(peer, || Frame::Wrote { receive, len, written: result.is_ok() });
    }

    /// Moves the oldest bulk transfer on by one frame or one bounce buffer.
    pub(in crate::proto) fn write_bulk(&mut self, peer: PeerId) -> Step {
        let Some(&id) = self.peers[peer].bulk.front() else { return Step::Stuck };
        let step = match self
            .sends
            .get(id)
            .filter(|send| !send.life.is_over() && send.cursor < send.len)
        {
            None => {
                self.peers[peer].bulk.pop_front();
                return Step::Moved;
            }
            Some(send) if matches!(send.phase, Phase::Bouncing) => Ok(self.bounce_in(id)),
            Some(_) => self.stage_ahead(id, STAGES_AHEAD).and_then(|()| self.write_data(peer, id)),
        };
        step.unwrap_or_else(|error| {
            self.abort_send(id, error);
            Step::Moved
        })
    }

    fn stage_ahead(&mut self, id: SendId, stages: usize) -> Result<()> {
        loop {
            let send = &self.sends[id];
            let offset =
                send.staged.back().map_or(send.cursor, |last| last.offset + last.buffer.len());
            if send.buffer.gpu().is_none() || send.staged.len() >= stages || offset == send.len {
                return Ok(());
            }
            self.download(id, offset, STAGE.min(send.len - offset))?;
        }
    }

    fn write_data(&mut self, peer_id: PeerId, id: SendId) -> Result<Step> {
        let (peer, send) = (&mut self.peers[peer_id], &mut self.sends[id]);
        let (buffer, start, end) = match send.staged.front() {
            Some(staged) if !staged.ready => return Ok(Step::Stuck),
            Some(staged) => (&staged.buffer, staged.offset, staged.offset + staged.buffer.len()),
            None => (&send.buffer, 0, send.len),
        };
        let (offset, len) = (
            send.cursor - start,
            (end - send.cursor).min(LONGEST_DATA).min(peer.link.max_payload()),
        );
        buffer.check(offset, len)?;
        let entered = buffer.enter()?;
        if !peer.write(
            &Frame::Data { receive: send.receive, len },
            &[],
            Some(Payload { buffer, offset, len }),
        ) {
            return Ok(Step::Stuck);
        }
        drop(entered);
        send.cursor += len;
        send.life.holds += 1;
        let (is_last, is_own) = (send.cursor == send.len, send.endpoint.is_some());
        if is_last {
            send.life.end(Ok(()));
        }
        if is_own {
            peer.last_payload = peer.link.queued();
        }
        // A flush does not wait for an offer to be accepted, so the send makes good that flush's promise.
        let was_flushed = is_last && is_own && send.flushes != self.flushes;
        if let Some(staged) = send.staged.pop_front_if(|_| send.cursor == end) {
            self.once_written(peer_id, After::Drop { _buffer: staged.buffer });
        }
        let once = if was_flushed { Self::once_delivered } else { Self::once_written };
        once(self, peer_id, After::Send(id));
        Ok(Step::Moved)
    }
}
