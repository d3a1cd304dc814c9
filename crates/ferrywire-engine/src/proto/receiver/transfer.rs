//! The receiver's side of a rendezvous: it plans the transfer, copies its share, and counts what the sender has done.
//!
//! A plan that fails, even half way, costs only time: when both sides have stopped, the receiver starts again with the
//! next. The last is to stream through the link, which works for any memory.

use super::receives::{Pull, Receive, Receiver, Sink};
use crate::error::{Error, Result};
use crate::ids::{Id, PeerId, ReceiveId, SendId};
use crate::kinds::{Access, Direction, Path};
use crate::mover::{Copying, Crossing, Waiter};
use crate::policy::tuning::BYTES_PER_TURN;
use crate::policy::{Plan, Reach, Situation, choose, chunk_of};
use crate::proto::io::{Io, Step};
use crate::proto::sender::Sender;
use crate::transport::End;
use crate::wire::{Exposure, Frame, Method};

impl Receiver {
    /// Starts the best plan that has not failed.
    pub(crate) fn plan(&mut self, io: &mut Io, id: ReceiveId, sender: &mut Sender) {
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
        let expects_sends = self.inboxes[peer].exchanging && !io.links.pace.in_progress;
        let (plan, path) = self.attempt(io, id, expects_sends || sender.len() != 0);
        // A split waits until the frames behind this one are answered too, so that the sender is never short of work.
        let waits = plan == Plan::Split || (path == Some(Path::Cma) && expects_sends);
        if waits || self.pull(io, id, sender.len() != 0) {
            self.pulling.push(id);
        }
    }

    /// Chooses a plan, and asks the sender for its part.
    fn attempt(&mut self, io: &mut Io, id: ReceiveId, is_sending: bool) -> (Plan, Option<Path>) {
        let receive = &mut self.receives[id];
        let transfer = receive.transfer.as_mut().expect("only an offer is planned");
        let (peer, len, part) =
            (receive.peer, receive.len, receive.buffer.part(receive.base, receive.len));
        let sink = match transfer.source {
            // Such a sender cannot copy into a GPU, and an export that is not used can still pin memory.
            Exposure::Host { pinned: None, .. } if part.buffer.gpu().is_some() => Exposure::Hidden,
            Exposure::Nic { .. } if transfer.tried.write => Exposure::Hidden,
            Exposure::Hidden => Exposure::Hidden,
            _ => io.expose(peer, part, (Access::WRITE, &mut transfer.pins)),
        };
        let at =
            io.movers.situation(&io.links, peer, (transfer.source, sink), part, transfer.tried);
        let choice = choose(&Situation { is_sending, ..at });
        let (mut plan, mut share) = (choice.plan, None);
        if let (Plan::Split | Plan::Delegate, Some(rings)) = (plan, io.links[peer].link.rings_mut())
        {
            let chunk =
                if plan == Plan::Split { chunk_of(len, self.pulling.is_empty()) } else { len };
            share = rings.open_claim(len, chunk);
            plan = if share.is_some() { plan } else { Plan::Pull };
        }
        if plan == Plan::Delegate {
            io.movers.gpu.delegate(peer);
        }
        let method = match plan {
            Plan::Pull => None,
            Plan::Stream => Some(Method::Stream),
            Plan::Bounce => Some(Method::Bounce),
            _ => Some(Method::Write { sink, claim: share.as_ref().map(|share| share.claim) }),
        };
        if let Some(method) = method {
            io.answer(peer, Frame::Accept { send: receive.send, receive: id.word(), len, method });
        }
        let pull = Pull { share, cursor: 0, delegated: plan == Plan::Delegate };
        transfer.pull = matches!(plan, Plan::Pull | Plan::Split | Plan::Delegate).then_some(pull);
        transfer.shared = matches!(method, Some(Method::Write { .. })).then(|| receive.life.lend());
        (transfer.failed, receive.cursor, receive.path) = (false, 0, choice.path);
        if plan == Plan::Stream {
            // The sender completes when it has written the last byte, and needs no `Done`.
            receive.send = 0;
        }
        (plan, choice.path)
    }

    /// Gives each transfer in which this side has copying to do one turn.
    pub(crate) fn advance_pulls(&mut self, io: &mut Io, is_sending: bool) {
        let mut pulling = std::mem::take(&mut self.pulling);
        pulling.retain(|&id| self.pull(io, id, is_sending));
        self.pulling = pulling;
    }

    /// Copies for one turn. True if more may be left.
    fn pull(&mut self, io: &mut Io, id: ReceiveId, is_sending: bool) -> bool {
        let mut copied = 0;
        while copied < BYTES_PER_TURN {
            let Some(receive) = self.open(id) else { return false };
            let Some(transfer) = receive.transfer.as_deref_mut() else { return false };
            let (peer, remote, Some(pull)) = (receive.peer, &transfer.source, &mut transfer.pull)
            else {
                return false;
            };
            if pull.delegated && io.movers.gpu.is_left_to(peer) {
                return true;
            }
            let whole = (receive.len, remote.path());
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
                self.inboxes[peer].exchanging = is_sending;
                self.on_pulled(io, id, range.len(), copying.map(drop));
            }
            copied += range.len();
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
            (Frame::Data { len, .. }, Some((at, false)))
                if at.transfer.is_none() || at.path.is_some() || len > at.len - at.cursor =>
            {
                return Err(Error::protocol("the peer sent data that was not asked for"));
            }
            (Frame::Data { len, .. }, _) => {
                self.begin_payload(io, peer, Sink::Receive(id), len, rest)?
            }
            (Frame::Wrote { len, written, .. }, Some(_)) => self.on_wrote(io, id, len, written)?,
            (Frame::Bounced { len, slot, buffer, .. }, Some((at, false)))
                if at.path == Some(Path::GpuBounce) =>
            {
                if len > at.len - at.cursor || buffer.path() != Path::GpuIpc {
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

    fn on_wrote(&mut self, io: &mut Io, id: ReceiveId, len: usize, written: bool) -> Result<()> {
        let receive = &mut self.receives[id];
        let transfer =
            receive.transfer.as_mut().ok_or(Error::protocol("the peer wrote unasked"))?;
        if !written {
            io.movers.note_peer_failure(&io.links, receive.peer, receive.path);
        }
        if transfer.shared.is_none() {
            if receive.path == Some(Path::GpuBounce) && !written {
                transfer.tried.bounce = true;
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

    /// The next `len` bytes wait in the sender's device buffer, because neither side's own can be exported.
    fn bounce_out(&mut self, io: &mut Io, id: ReceiveId, len: usize, slot: u32, remote: &Exposure) {
        let Receive { peer, buffer, life, base, cursor, transfer, .. } = &mut self.receives[id];
        let (peer, local) = (*peer, buffer.part(*base + *cursor, len));
        let crossing = Crossing { peer, local, remote, offset: 0, direction: Direction::Read };
        let waiter = &mut || Waiter::BouncedOut(id, slot, life.lend());
        let Err(error) = io.movers.copy(&mut io.links, &crossing, waiter) else {
            return self.landed(io, id, len);
        };
        transfer.iter_mut().for_each(|transfer| transfer.tried.bounce = true);
        io.movers.note_failure(&io.links, peer, Path::GpuBounce, error);
        io.answer(peer, Frame::Returned { slot });
        io.steps.push_back(Step::Plan(id));
    }

    /// Gives a bounce buffer back, and answers whether its bytes were still good.
    pub(crate) fn on_bounced_out(&mut self, io: &mut Io, id: ReceiveId, slot: u32) -> Result<()> {
        let result = self.check_source(io, id);
        io.answer(self.receives[id].peer, Frame::Returned { slot });
        result
    }
}
