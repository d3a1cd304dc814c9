//! Takes operations back, on request or at their deadlines.
//!
//! The outcome is always definite. An operation that ends as cancelled or expired has delivered nothing, and any other
//! ends as it would have.

use std::time::{Duration, Instant};

use crate::error::{Error, ErrorKind};
use crate::kinds::Path;
use crate::os::clock;
use crate::state::{
    Body, Completion, Deadline, Engine, Id, Op, OpId, PeerId, Phase, Send, SendId, Token,
};
use crate::wire::frame::Frame;

const EXPIRED: Error =
    Error::new(ErrorKind::Expired, "the deadline passed before the operation was matched");
/// How long after its deadline a send waits for a peer on the network to give it back.
const GRACE: Duration = Duration::from_millis(100);

impl Engine {
    /// Ends a receive that has not matched, and returns its completion in place of an event. Anything else is left to
    /// end as usual.
    pub fn cancel(&mut self, op: OpId) -> Option<Completion> {
        match op.0 {
            Op::Posted(position) => {
                self.posted.remove(position).map(|_| Completion::of(Err(Error::CANCELED)))
            }
            Op::StreamReceive(endpoint, serial) => self.cancel_stream_receive(endpoint, serial),
            Op::Ordered(id) => self.cancel_ordered_receive(id),
            Op::Send(_) | Op::Other => None,
        }
    }

    /// Takes back a send that has not matched. Its event says whether it was cancelled or delivered.
    pub fn withdraw(&mut self, op: OpId) {
        self.withdraw_for(op.0, Error::CANCELED);
        self.wake_sleeper();
    }

    /// Has the pending operation `op`, which was started with `token`, taken back at `time`. Of several deadlines the
    /// earliest counts.
    pub fn expire_at(&mut self, op: OpId, token: Token, time: Instant) {
        if self.deadlines.needs_sweep() {
            let mut deadlines = std::mem::take(&mut self.deadlines);
            deadlines.retain(|op| self.may_be_pending(op));
            self.deadlines = deadlines;
        }
        self.deadlines.add(Deadline { time, op: op.0, token, overdue: false });
        self.wake_sleeper();
    }

    /// Acts on the deadlines that have passed.
    pub(crate) fn expire(&mut self) {
        let now = clock::precise();
        while let Some(deadline @ Deadline { op, token, .. }) = self.deadlines.pop_due(now) {
            if self.cancel(OpId(op)).is_some() {
                self.complete(token, Completion::of(Err(EXPIRED)));
            } else if deadline.overdue {
                self.give_up(op);
            } else {
                self.withdraw_for(op, EXPIRED);
                if self.may_be_pending(op) {
                    self.deadlines.add(Deadline { time: now + GRACE, overdue: true, ..deadline });
                }
            }
        }
    }

    fn may_be_pending(&self, op: Op) -> bool {
        match op {
            Op::Posted(position) => self.posted.get(position).is_some(),
            Op::Send(id) => self.sends.contains_key(id),
            Op::StreamReceive(endpoint, serial) => self.endpoints.get(endpoint).is_some_and(|at| {
                at.stream.receives.iter().any(|receive| receive.serial == serial)
            }),
            Op::Ordered(id) => self.ordered.calls.contains_key(id),
            Op::Other => false,
        }
    }

    fn withdraw_for(&mut self, op: Op, reason: Error) {
        match self.running_as(op) {
            Op::Send(id) => self.withdraw_send(id, reason),
            Op::Ordered(id) => self.withdraw_ordered_send(id, reason),
            _ => {}
        }
    }

    pub(crate) fn withdraw_send(&mut self, id: SendId, reason: Error) {
        let Some(send) = self.sends.get_mut(id).filter(|send| !send.life.is_over()) else { return };
        match send.phase {
            Phase::Queued if send.cursor == 0 => self.end_send(id, Err(reason)),
            Phase::Sent if send.withdrawn.is_none() => {
                send.withdrawn = Some(reason);
                let (peer, ticket) = (send.peer, send.envelope.ticket());
                let own = self.peers[peer].link.shm().and_then(|link| link.own_ticket(ticket));
                let revoked = own.is_some_and(|ticket| ticket.revoke(id.word()));
                self.answer(peer, Frame::Withdraw { send: id.word(), ticket });
                if revoked {
                    self.end_send(id, Err(reason));
                }
            }
            _ => {}
        }
    }

    /// Ends an offer that its peer has not answered, if the payload cannot leave without this side. A receive that the
    /// peer matches with it after all is told that it was cancelled.
    fn give_up(&mut self, op: Op) {
        let Op::Send(id) = self.running_as(op) else { return };
        let is_out_of_reach = |send: &Send| {
            matches!(send.phase, Phase::Sent)
                && !send.life.is_over()
                && (send.cursor, send.receive) == (0, 0)
                && send.len != 0
                && send.lease.as_ref().is_none_or(|lease| lease.is_empty())
                && matches!(self.peers[send.peer].path, Path::Tcp | Path::Verbs)
        };
        if self.sends.get(id).is_some_and(is_out_of_reach) {
            self.end_send(id, Err(EXPIRED));
        }
    }

    pub(super) fn on_withdraw(&mut self, peer: PeerId, send: u64, ticket: u32) {
        self.ticket(peer, ticket).into_iter().for_each(|ticket| ticket.clear(send));
        let message = self.peers[peer].unanswered.get(&send).copied();
        let Some((message, held)) = message.and_then(|id| Some((id, self.store.get_mut(id)?)))
        else {
            return;
        };
        if held.position.is_some() {
            self.take_held(message);
        } else {
            // The application, or a stream, knows of it and will ask for it.
            (held.body, held.send) = (Body::Lost(Error::CANCELED), 0);
            self.peers[peer].unanswered.remove(&send);
        }
        let path = self.peers[peer].path;
        self.answer(peer, Frame::Done { send, result: Err(Error::CANCELED), path });
    }
}
