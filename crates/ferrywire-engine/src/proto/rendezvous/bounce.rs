//! Between two GPU buffers that cannot be exported: the sender copies into a device buffer of its own that can be,
//! and the receiver copies out of it.

use super::direct::Crossing;
use crate::error::{Error, Result};
use crate::gpu::Route;
use crate::kinds::Direction;
use crate::kinds::Path;
use crate::policy::tuning::RETRY_AFTER;
use crate::proto::copy::queue_pieces;
use crate::proto::transmit::Step;
use crate::state::{Engine, PeerId, Phase, ReceiveId, SendId, Waiter};
use crate::wire::Exposure;
use crate::wire::frame::Frame;

impl Engine {
    /// Starts to copy a send's next bytes into a bounce buffer.
    pub(super) fn bounce_in(&mut self, id: SendId) -> Step {
        let send = &mut self.sends[id];
        let started = send.buffer.check(0, send.len).and_then(|()| {
            let lane = self.lanes.owning(
                send.buffer.gpu().ok_or(Error::protocol("the peer asked to bounce host memory"))?,
            )?;
            let Some((lease, span)) = self.bounce.lend(
                lane.context(),
                send.len - send.cursor,
                send.peer,
                &mut self.exports,
            )?
            else {
                return Ok(Step::Stuck);
            };
            queue_pieces(lane, &send.buffer, send.cursor, span, Direction::Write, Route::Device);
            send.cursor += span.len();
            send.life.holds += 1;
            lane.then(
                Waiter::BouncedIn { send: id, lease, len: span.len() },
                self.pace.in_progress,
            );
            Ok(Step::Moved)
        });
        started.unwrap_or_else(|error| {
            self.give_up_bouncing(id, error);
            Step::Moved
        })
    }

    fn give_up_bouncing(&mut self, id: SendId, error: Error) {
        let send = &mut self.sends[id];
        let (peer, receive) = (send.peer, send.receive);
        send.phase = Phase::Sent;
        self.peers[peer].bulk.retain(|&other| other != id);
        self.peers[peer].ledger.fall_back(Path::GpuBounce, error);
        self.answer(peer, Frame::Wrote { receive, len: 0, written: false });
    }

    pub(in crate::proto) fn on_bounced_in(
        &mut self,
        id: SendId,
        lease: u32,
        len: usize,
        result: Result<()>,
    ) {
        let send = &self.sends[id];
        let (peer, wanted) =
            (send.peer, matches!(send.phase, Phase::Bouncing) && !send.life.is_over());
        if wanted && result.is_ok() {
            self.answer(
                peer,
                Frame::Bounced {
                    receive: send.receive,
                    len,
                    lease,
                    buffer: self.bounce.exposure(lease),
                },
            );
        } else {
            self.bounce.take_back(peer, Some(lease));
        }
        if let (true, Err(error)) = (wanted, result) {
            self.give_up_bouncing(id, error);
        }
        self.release_send(id, Ok(()));
    }

    pub(in crate::proto) fn on_bounced(
        &mut self,
        peer: PeerId,
        id: Option<ReceiveId>,
        len: usize,
        lease: u32,
        buffer: &Exposure,
    ) -> Result<()> {
        let wanted = id.filter(|&id| {
            self.receives[id].path == Some(Path::GpuBounce) && !self.receives[id].life.is_over()
        });
        let Some(id) = wanted else {
            self.answer(peer, Frame::Returned { lease });
            return Ok(());
        };
        let receive = &mut self.receives[id];
        if len > receive.len - receive.cursor || !matches!(buffer, Exposure::Gpu { .. }) {
            return Err(Error::protocol("the peer bounced bytes that were not asked for"));
        }
        let base = receive.base + receive.cursor;
        let crossing = Crossing {
            local: &receive.buffer,
            base,
            remote: buffer,
            range: 0..len,
            direction: Direction::Read,
        };
        match crossing.start(&mut self.lanes, &self.peers[peer], self.pace.now) {
            Ok(lane) => {
                if let Some(lane) = lane {
                    receive.life.holds += 1;
                    lane.then(Waiter::BouncedOut { receive: id, lease }, self.pace.in_progress);
                }
                self.landed(id, len);
            }
            Err(error) => {
                receive.transfer.iter_mut().for_each(|transfer| transfer.tried.bounce = true);
                self.peers[peer].refusals.bounce = self.pace.now + RETRY_AFTER;
                self.peers[peer].ledger.fall_back(Path::GpuBounce, error);
                self.answer(peer, Frame::Returned { lease });
                self.attempt(id);
            }
        }
        Ok(())
    }

    pub(in crate::proto) fn on_bounced_out(
        &mut self,
        id: ReceiveId,
        lease: u32,
        result: Result<()>,
    ) {
        let result = result.and(self.check_source(id));
        self.answer(self.receives[id].peer, Frame::Returned { lease });
        self.release_receive(id, result);
    }
}
