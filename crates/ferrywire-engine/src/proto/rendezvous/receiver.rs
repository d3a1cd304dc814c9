//! The receiver's side: it plans the transfer, copies its share, and counts what the sender has done.

use super::direct::{Crossing, Shown};
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Direction;
use crate::kinds::Path;
use crate::os::clock;
use crate::policy::plan::{Load, Memory, Plan, Side, Situation, choose, chunk_of};
use crate::policy::tuning::{BYTES_PER_TURN, RETRY_AFTER, TAKEOVER};
use crate::proto::copy::copy_buffer;
use crate::state::{Direct, Engine, Id, PeerId, ReceiveId, SendId, Sink, Transfer, Waiter};
use crate::transport::End;
use crate::wire::Exposure;
use crate::wire::frame::{Frame, Method};

impl Engine {
    /// Starts to fetch the offer that a receive has met.
    pub(in crate::proto) fn begin_transfer(&mut self, id: ReceiveId, source: Exposure) {
        let receive = &mut self.receives[id];
        // No driver can copy between two vendors' GPUs, so those bytes are streamed even within one worker.
        let own = || self.sends.get(SendId::from_word(receive.send));
        let foreign = receive.buffer.gpu().is_some()
            && own().is_some_and(|send| send.buffer.is_foreign_to(&receive.buffer));
        let usable = self
            .peers
            .get(receive.peer)
            .map_or(Err(Error::PEER_GONE), |peer| peer.failure.map_or(Ok(peer.path), Err));
        match usable.and_then(|path| receive.buffer.check(receive.base, receive.len).map(|()| path))
        {
            Err(error) => self.end_receive(id, Err(error)),
            Ok(_) if receive.len == 0 => self.end_receive(id, Ok(())),
            Ok(Path::Loopback) if !foreign => self.loop_back(id),
            Ok(_) => {
                let (peer, seen) = (receive.peer, source.usable_by(receive.buffer.vendor()));
                receive.transfer = Some(Box::new(Transfer::of(seen)));
                if matches!(source, Exposure::Gpu { .. }) {
                    self.peers[peer].gpu_traffic.received();
                }
                if matches!((source, seen), (Exposure::Gpu { .. }, Exposure::Hidden))
                    && !std::mem::replace(&mut self.peers[peer].refusals.exports, true)
                {
                    self.answer(peer, Frame::Foreign);
                }
                self.attempt(id);
            }
        }
    }

    /// Both buffers are this worker's.
    fn loop_back(&mut self, id: ReceiveId) {
        let receive = &mut self.receives[id];
        let from = SendId::from_word(receive.send);
        let copied = self.sends.get_mut(from).ok_or(Error::CANCELED).and_then(|send| {
            if let Some(lane) = copy_buffer(
                &mut self.lanes,
                &receive.buffer,
                receive.base,
                &send.buffer,
                receive.len,
            )? {
                (send.life.holds, receive.life.holds) =
                    (send.life.holds + 1, receive.life.holds + 1);
                lane.then(Waiter::Looped(from, id), self.pace.in_progress);
            }
            Ok(())
        });
        self.end_receive(id, copied);
    }

    /// Starts the best plan that has not failed.
    pub(in crate::proto) fn attempt(&mut self, id: ReceiveId) {
        if self.nics.in_use && self.attempt_by_nic(id) {
            return;
        }
        let Some((sink, situation)) = self.situation(id) else { return };
        self.retire_exports();
        let receive = &mut self.receives[id];
        let (peer, len) = (receive.peer, receive.len);
        let (Some(transfer), mut plan) = (&mut receive.transfer, choose(&situation).plan) else {
            return;
        };
        let mut share = None;
        if let (Plan::Split | Plan::Delegate, Some(link)) = (plan, self.peers[peer].link.shm_mut())
        {
            let chunk =
                if plan == Plan::Split { chunk_of(len, self.work.pulling.is_empty()) } else { len };
            share = link.open_claim(len, chunk, false);
            plan = if share.is_some() { plan } else { Plan::Pull };
        }
        let claim = share.as_ref().map(|share| share.claim);
        let pulls = matches!(plan, Plan::Pull | Plan::Split | Plan::Delegate);
        let delegated = plan == Plan::Delegate;
        if delegated {
            self.peers[peer].takeover_at = Some(clock::precise() + TAKEOVER);
        }
        transfer.direct =
            pulls.then_some(Direct { remote: transfer.source, share, cursor: 0, delegated });
        transfer.shared = matches!(plan, Plan::Push | Plan::Split | Plan::Delegate);
        transfer.failed = false;
        receive.life.holds += u32::from(transfer.shared);
        receive.cursor = 0;
        let on_host =
            situation.source.memory != Memory::Gpu && situation.sink.memory != Memory::Gpu;
        let direct_path = if on_host { Path::Cma } else { Path::GpuIpc };
        let send = receive.send;
        let method = match plan {
            Plan::Stream => {
                // The sender completes when it has written the last byte, and needs no `Done`.
                (receive.path, receive.send) = (None, 0);
                Some(Method::Stream)
            }
            Plan::Bounce => {
                receive.path = Some(Path::GpuBounce);
                Some(Method::Bounce)
            }
            _ => {
                receive.path = Some(direct_path);
                transfer.shared.then_some(Method::Write { sink, claim })
            }
        };
        method.into_iter().for_each(|method| {
            self.answer(peer, Frame::Accept { send, receive: id.word(), len, method })
        });
        // A split waits until the frames behind this one are answered too, so that the sender is never short of work.
        if pulls && (plan == Plan::Split || (on_host && self.expects_sends(peer)) || self.pull(id))
        {
            self.work.pulling.push(id);
        }
    }

    fn situation(&mut self, id: ReceiveId) -> Option<(Exposure, Situation)> {
        let (receive, config, now) = (&self.receives[id], self.context.config(), self.pace.now);
        let (transfer, peer) = (receive.transfer.as_ref()?, &self.peers[receive.peer]);
        let shown = Shown { buffer: &receive.buffer, offset: receive.base, len: receive.len };
        let sink = match transfer.source {
            // Such a sender cannot copy into a GPU, and an export that is not used can still pin memory.
            Exposure::Hidden | Exposure::Nic { .. } => Exposure::Hidden,
            Exposure::Host { pinned: None, .. } if receive.buffer.gpu().is_some() => {
                Exposure::Hidden
            }
            _ => shown.expose(&mut self.lanes, &mut self.exports, receive.peer, peer, config),
        };
        let side = |exposure: Exposure| match exposure {
            Exposure::Hidden | Exposure::Nic { .. } => {
                Side { memory: Memory::Pageable, visible: false }
            }
            Exposure::Host { address, pinned } => Side {
                memory: if pinned.is_some() { Memory::Pinned } else { Memory::Pageable },
                visible: address != 0,
            },
            Exposure::Gpu { address, export, .. } => Side {
                memory: Memory::Gpu,
                visible: export.is_some() || (address != 0 && peer.is_in_this_process()),
            },
        };
        let on_host =
            matches!((transfer.source, sink), (Exposure::Host { .. }, Exposure::Host { .. }));
        let (shown, refusals, tried) = (sink != Exposure::Hidden, &peer.refusals, transfer.tried);
        let same_gpu = matches!((transfer.source, sink), (Exposure::Gpu { device: a, .. }, Exposure::Gpu { device: b, .. }) if a == b);
        let situation = Situation {
            source: side(transfer.source),
            sink: side(sink),
            len: receive.len,
            scheme: config.rendezvous_scheme,
            may_read: shown
                && !tried.read
                && if on_host { !refusals.cma } else { now >= refusals.gpu_read },
            may_write: shown
                && !tried.write
                && if on_host { !refusals.cma } else { now >= refusals.gpu_write },
            may_bounce: !tried.bounce && now >= refusals.bounce,
            bounces_any_length: receive
                .buffer
                .gpu()
                .is_some_and(|at| at.driver.exports_are_scarce()),
            sender_leads: same_gpu
                && !peer.is_in_this_process()
                && (peer.gpu_traffic.is_one_way(now) || peer.worker < self.address.worker_id()),
            load: if self.expects_sends(receive.peer) { Load::Sending } else { self.load(0) },
        };
        Some((sink, situation))
    }

    /// What else this worker has in hand, if `matched` of its posted receives are the message's own.
    pub(super) fn load(&self, matched: usize) -> Load {
        match self.posted.len() - matched + self.work.pulling.len() {
            _ if !self.sends.is_empty() => Load::Sending,
            0 => Load::Alone,
            _ => Load::Receiving,
        }
    }

    /// Whether the application is probably posting an exchange, and has not got to its sends. Copying at once would keep
    /// those from the peer, and the two cores would take turns.
    fn expects_sends(&self, peer: PeerId) -> bool {
        self.peers[peer].exchanging && !self.pace.in_progress
    }

    /// Gives each transfer in which this side has copying to do one turn.
    pub(crate) fn advance_pulls(&mut self) {
        let mut pulling = std::mem::take(&mut self.work.pulling);
        pulling.retain(|&id| self.pull(id));
        // Those that failed just now, and have started again.
        pulling.append(&mut self.work.pulling);
        self.work.pulling = pulling;
    }

    /// Copies for one turn. True if more may be left.
    pub(super) fn pull(&mut self, id: ReceiveId) -> bool {
        let mut copied = 0;
        while copied < BYTES_PER_TURN {
            let Some(receive) = self.receives.get_mut(id).filter(|receive| !receive.life.is_over())
            else {
                return false;
            };
            let Some(direct) =
                receive.transfer.as_mut().and_then(|transfer| transfer.direct.as_mut())
            else {
                return false;
            };
            let peer = &self.peers[receive.peer];
            if direct.delegated && peer.takeover_at.is_some_and(|time| clock::precise() < time) {
                return true;
            }
            let Some(range) = direct.next(peer, receive.len, End::Front) else { return false };
            let (len, remote) = (range.len(), &direct.remote);
            copied += len;
            let crossing = Crossing {
                local: &receive.buffer,
                base: receive.base,
                remote,
                range,
                direction: Direction::Read,
            };
            match crossing.start(&mut self.lanes, peer, self.pace.now) {
                Ok(Some(lane)) => {
                    receive.life.holds += 1;
                    lane.then(Waiter::Pulled(id, len), self.pace.in_progress);
                }
                done => {
                    let result = done.map(drop);
                    // The sender's notice has probably come, and that miss can overlap with the next look at the claim.
                    peer.link.shm().into_iter().for_each(|link| link.read_ahead());
                    self.peers[receive.peer].exchanging = !self.sends.is_empty();
                    self.on_pulled(id, len, result);
                }
            }
        }
        true
    }

    pub(in crate::proto) fn on_pulled(&mut self, id: ReceiveId, len: usize, result: Result<()>) {
        let result = result.and(self.check_source(id));
        let receive = &mut self.receives[id];
        if let (Err(error), Some(transfer)) = (result, &mut receive.transfer) {
            (transfer.tried.read, transfer.failed) = (true, true);
            match receive.buffer.check(receive.base, receive.len) {
                Ok(()) => self
                    .peers
                    .get_mut(receive.peer)
                    .into_iter()
                    .for_each(|peer| peer.copy_failed(&transfer.source, error, self.pace.now)),
                Err(own) => receive.life.end(Err(own)),
            }
        }
        self.count(id, len);
    }

    pub(crate) fn on_wrote(&mut self, id: ReceiveId, len: usize, written: bool) -> Result<()> {
        let receive = &mut self.receives[id];
        let Some(transfer) = receive.transfer.as_mut() else {
            return Err(Error::protocol("the peer wrote unasked"));
        };
        let refusals = &mut self.peers[receive.peer].refusals;
        if !transfer.shared {
            if receive.path == Some(Path::GpuBounce) && !written && !receive.life.is_over() {
                (transfer.tried.bounce, refusals.bounce) = (true, self.pace.now + RETRY_AFTER);
                self.attempt(id);
            }
            return Ok(());
        }
        if len > receive.len - receive.cursor {
            return Err(Error::protocol(
                "the peer claims to have written more than it was asked to",
            ));
        }
        if !written {
            (transfer.tried.write, transfer.failed) = (true, true);
            if receive.path == Some(Path::GpuIpc) {
                refusals.gpu_write = self.pace.now + RETRY_AFTER;
            }
        }
        self.count(id, len);
        Ok(())
    }

    /// Fails if the bytes that a receive has copied may have changed under it.
    pub(super) fn check_source(&self, id: ReceiveId) -> Result<()> {
        self.peers.get(self.receives[id].peer).map_or(Ok(()), |peer| peer.check_buffers())
    }

    /// One side has dealt with `len` more bytes. When all are accounted for, the attempt is over.
    fn count(&mut self, id: ReceiveId, len: usize) {
        let receive = &mut self.receives[id];
        receive.cursor = receive.len.min(receive.cursor + len);
        let failed = receive.transfer.as_ref().is_some_and(|transfer| transfer.failed);
        if failed || receive.life.is_over() {
            self.stop_sharing(id);
        }
        let receive = &mut self.receives[id];
        if receive.cursor < receive.len {
            return;
        }
        self.end_attempt(id);
        let receive = &self.receives[id];
        if failed && !receive.life.is_over() {
            self.attempt(id)
        } else {
            self.end_receive(id, Ok(()))
        }
    }

    /// Takes the bytes that nobody has begun to copy, so that the attempt ends as soon as those under way have.
    pub(crate) fn stop_sharing(&mut self, id: ReceiveId) {
        let receive = &mut self.receives[id];
        let direct = receive.transfer.as_mut().and_then(|transfer| transfer.direct.as_mut());
        let Some((direct, peer)) = direct.zip(self.peers.get(receive.peer)) else { return };
        let rest = direct.next(peer, receive.len, End::All).map_or(0, |range| range.len());
        receive.cursor = receive.len.min(receive.cursor + rest);
        if receive.cursor == receive.len {
            self.end_attempt(id);
        }
    }

    /// The sender will write no more.
    pub(crate) fn end_attempt(&mut self, id: ReceiveId) {
        let receive = &mut self.receives[id];
        let Some(transfer) = &mut receive.transfer else { return };
        receive.life.holds -= u32::from(std::mem::take(&mut transfer.shared));
        let link = self.peers.get_mut(receive.peer).and_then(|peer| peer.link.shm_mut());
        if let Some((share, link)) =
            transfer.direct.take().and_then(|direct| direct.share).zip(link)
        {
            link.close_claim(share.claim);
        }
    }

    pub(in crate::proto) fn on_data(
        &mut self,
        peer: PeerId,
        id: Option<ReceiveId>,
        len: usize,
        first: &[u8],
    ) -> Result<()> {
        let receive = id.map(|id| &self.receives[id]).filter(|receive| !receive.life.is_over());
        if receive.is_some_and(|at| {
            at.transfer.is_none() || at.path.is_some() || len > at.len - at.cursor
        }) {
            return Err(Error::new(
                ErrorKind::Protocol,
                "the peer sent data that was not asked for",
            ));
        }
        self.begin_payload(peer, id.map_or(Sink::Nowhere, Sink::Receive), len, first)
    }
}
