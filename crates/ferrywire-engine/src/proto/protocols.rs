//! A worker's protocols, and the steps that lead from one to another.

use super::channels::Channels;
use super::endpoints::Endpoints;
use super::event::{Completion, Event, Op};
use super::io::{After, Io, Notify, Step};
use super::ordered::{Call, Ordered};
use super::receiver::{Receive, Receiver};
use super::rma::{Initiator, Tables, Target};
use super::sender::{Message, Sender};
use super::stream::Streams;
use crate::error::{Error, Result};
use crate::ids::{Asker, EndpointId, Id, MessageId, OrderedId, PeerId, Token};
use crate::memory::Buffer;
use crate::mover::{Output, Waiter};
use crate::transport::News;
use crate::wire::{Envelope, Frame};

pub(crate) struct Protocols {
    /// First, so that nothing touches the buffers below once they are dropped.
    pub(crate) io: Io,
    pub(crate) sender: Sender,
    pub(crate) receiver: Receiver,
    pub(crate) streams: Streams,
    pub(crate) endpoints: Endpoints,
    pub(crate) initiator: Initiator,
    pub(crate) tables: Tables,
    pub(super) target: Target,
    pub(crate) ordered: Ordered,
    pub(crate) channels: Channels,
}

impl Protocols {
    pub(crate) fn new(io: Io) -> Self {
        let context = &io.links.context;
        let sender = Sender::new(context.config().rendezvous_threshold);
        let receiver = Receiver::new(context.max_unexpected);
        let (streams, endpoints, initiator, tables, target, ordered, channels) = Default::default();
        Self {
            io,
            sender,
            receiver,
            streams,
            endpoints,
            initiator,
            tables,
            target,
            ordered,
            channels,
        }
    }

    /// Takes the steps that are due, and those that follow from them. It comes after every frame and every call, so none is
    /// ever left over. True if there were any.
    #[inline(always)]
    pub(crate) fn route(&mut self) -> bool {
        let io = &self.io;
        let any = io.steps.len()
            | io.movers.outputs.len()
            | io.wireup.news.len()
            | io.events.passed.len()
            != 0;
        if any {
            self.take_steps();
        }
        any
    }

    /// Whether a turn has more to do than to read links.
    #[inline(always)]
    pub(crate) fn has_work(&self) -> bool {
        let Self { io, sender, receiver, ordered, initiator, channels, .. } = self;
        let listed = io.links.busy.len() | io.links.doomed.len() | ordered.calls.len();
        let timed = sender.brief.len() | initiator.lists.len() | channels.polled.len();
        listed | timed | receiver.pulling.len() | sender.pushing.len() != 0
            || io.movers.gpu.lanes.is_busy() | io.links.has_shared_queues()
    }

    fn take_steps(&mut self) {
        loop {
            if let Some(step) = self.io.steps.pop_front() {
                self.on_step(step);
            } else if let Some(output) = self.io.movers.outputs.pop_front() {
                self.on_output(output);
            } else if let Some(id) = self.io.events.passed.pop() {
                self.ordered.end(&mut self.io, id);
            } else {
                match self.io.wireup.news.pop_front() {
                    Some(News::Knock(at, request)) => {
                        self.io.events.push(Event::ConnectionRequest(at, request))
                    }
                    Some(News::Paired(peer, ring)) => self.io.answer(peer, Frame::Paired { ring }),
                    Some(News::Starved(peer, error)) => {
                        self.sender.fail_backlog(&mut self.io, peer, error)
                    }
                    None => return,
                }
            }
        }
    }

    fn on_step(&mut self, step: Step) {
        let Self { io, sender, receiver, streams, initiator, .. } = self;
        match step {
            Step::Written(_, After::Send(id, lease), result) => {
                sender.release(io, id, lease, result)
            }
            // The bytes have arrived, whether or not their sender hears of it.
            Step::Written(_, After::Receive(id, lease), _) => {
                receiver.release(io, id, lease, Ok(()))
            }
            Step::Written(peer, After::Whole { notify, memory, len, .. }, result) => {
                if result.is_ok() {
                    io.links[peer].ledger.count(io.links[peer].path(), memory, len);
                }
                io.notify(peer, notify, Completion::of(result));
            }
            Step::Written(peer, After::Barrier, result) => initiator.pass(io, sender, peer, result),
            Step::Written(_, After::Drop { .. }, _) => {}
            Step::Unsent(peer, frame, error) => match *frame {
                Frame::Get { receive, .. } | Frame::Atomic { receive, .. } => {
                    receiver.end(io, Id::from_word(receive), Err(error))
                }
                Frame::Flush => _ = initiator.on_flushed(io, sender, peer, Err(error)),
                _ => {}
            },
            Step::Plan(id) => receiver.plan(io, id, sender),
            Step::Accessed(peer, asker, result) => initiator.done(io, peer, asker, result),
            Step::Table(id, result) => {
                self.tables.on_ended((io, initiator, sender), &self.endpoints, id, result)
            }
            Step::PutLanded(peer, result) => self.target.on_landed(io, peer, result),
            Step::Carried(id, result) => self.channels.on_moved((io, sender, receiver), id, result),
            Step::ChannelClosed(Some(peer), token) if io.links.sound(peer).is_ok() => {
                initiator.flush(io, sender, Some(peer), Asker::One(token))
            }
            Step::ChannelClosed(_, token) => io.events.complete(token, Completion::of(Ok(()))),
            Step::Stream(id) => streams.advance(io, receiver, id),
            Step::StreamFilled(id, buffer, landed) => {
                streams.on_filled(io, receiver, id, (buffer, landed))
            }
        }
    }

    fn on_output(&mut self, output: Output) {
        let Self { io, sender, receiver, initiator, .. } = self;
        let (waiter, result) = match output {
            Output::Ended(waiter, result) => (waiter, result),
            Output::Frame(peer, frame) => return io.answer(peer, *frame),
            Output::Declined(op, cause) => {
                cause.into_iter().for_each(|(path, error)| {
                    io.movers.note_failure(&io.links, op.peer, path, error)
                });
                return initiator.send(io, sender, receiver, op);
            }
        };
        match waiter {
            Waiter::Downloaded(id, offset, lease) => {
                sender.on_downloaded(io, id, offset, result);
                sender.release(io, id, lease, result);
            }
            Waiter::Pushed(id, len, lease) => {
                sender.on_pushed(io, id, len, result);
                sender.release(io, id, lease, Ok(()));
            }
            // If it has failed, the receiver waits in vain and asks for the payload another way.
            Waiter::StoodIn(id, lease) => sender.release(io, id, lease, Ok(())),
            Waiter::BouncedIn(id, place, lease) => {
                sender.on_bounced_in(io, id, place, result);
                sender.release(io, id, lease, Ok(()));
            }
            Waiter::Uploaded(id, lease) => receiver.release(io, id, lease, result),
            Waiter::Pulled(id, len, lease) => {
                receiver.on_pulled(io, id, len, result);
                receiver.release(io, id, lease, Ok(()));
            }
            Waiter::BouncedOut(id, slot, lease) => {
                let result = result.and(receiver.on_bounced_out(io, id, slot));
                receiver.release(io, id, lease, result);
            }
            Waiter::Looped(send, read, receive, written) => {
                sender.release(io, send, read, result);
                receiver.release(io, receive, written, result);
            }
            Waiter::Accessed { peer, asker, path, moved, buffer, .. } => {
                if let (Ok(()), Some(peer)) = (result, io.links.peers.get(peer)) {
                    peer.ledger.count_many(path, buffer.kind(), moved);
                }
                initiator.done(io, peer, asker, result);
            }
            Waiter::Copied(token, [from, to]) => {
                let copied = Completion::received(0, from.len(), to.len());
                io.events
                    .complete(token, Completion { result: result.and(copied.result), ..copied });
            }
        }
    }

    /// Makes the accesses that have been gathered, as must be done before a barrier.
    pub(crate) fn submit(&mut self) {
        self.initiator.issue_lists(&mut self.io);
        self.io.movers.submit(&mut self.io.links);
        self.route();
    }

    /// One turn for a busy peer. True if anything moved.
    pub(crate) fn serve(&mut self, id: PeerId) -> bool {
        if !self.io.links.begin_serving(id) {
            return false;
        }
        if let Some(frame) = self.io.links[id].introduction() {
            self.io.answer(id, frame);
        }
        let mut moved = self.initiator.advance(&mut self.io, &mut self.sender, id) | self.route();
        moved |= self.sender.feed(&mut self.io, id) | self.io.transmit(id);
        self.io.release_delivered(id);
        moved |= self.route();
        if self.has_work_for(id) {
            self.io.links.mark_busy(id);
        }
        moved
    }

    /// Whether something is still to be written to a peer, or awaits its delivery.
    pub(crate) fn has_work_for(&self, id: PeerId) -> bool {
        self.sender.has_frames(id) || self.io.has_work(id)
    }

    /// A message of the application's.
    #[inline(always)]
    pub(crate) fn message(
        &self,
        to: EndpointId,
        envelope: Envelope,
        buffer: Buffer,
        token: Token,
    ) -> Result<Message> {
        let peer = self.endpoints.usable(to)?.peer;
        Ok(Message::new(peer, Some(to), envelope, buffer, Notify::Application(token)))
    }

    pub(crate) fn receive_held(
        &mut self,
        message: MessageId,
        buffer: Buffer,
        token: Token,
    ) -> Result<Op> {
        let receive = Receive::new(buffer, 0, Notify::Application(token));
        self.receiver.receive_held(&mut self.io, message, receive).and(Ok(Op::Other))
    }

    /// Starts the calls that their GPU streams have reached. True if there were any.
    pub(crate) fn start_ordered(&mut self) -> bool {
        let (mut any, mut gate) = (false, 0);
        while let Some((id, token, call)) = self.ordered.next_reached(&mut self.io, &mut gate) {
            let endpoint = self.ordered.calls[id].endpoint;
            match call.and_then(|call| self.start_call(endpoint, call, token)) {
                Ok(op) => self.ordered.calls[id].running = op,
                Err(error) => self.ordered.fail(&mut self.io, id, error),
            }
            if let Err(error) = self.endpoints.usable(endpoint) {
                self.fail_unmatched(id, error);
            }
            self.route();
            any = true;
        }
        any
    }

    fn start_call(
        &mut self,
        endpoint: EndpointId,
        Call { buffer, tag, mask }: Call,
        token: Token,
    ) -> Result<Op> {
        let Some(mask) = mask else {
            let message =
                self.message(endpoint, Envelope::Tag { tag, ticket: 0 }, buffer, token)?;
            return self.sender.start(&mut self.io, message, &[]);
        };
        if let Some(refused) = self.receiver.too_long(&mut self.io, (tag, mask), buffer.len()) {
            self.io.events.complete(token, refused);
            return Ok(Op::Other);
        }
        match self.receiver.find(&mut self.io, tag, mask, true) {
            Some((message, _)) => self.receive_held(message, buffer, token),
            None => Ok(self.receiver.post(tag, mask, buffer.off_the_short_path(), token)),
        }
    }

    /// Ends a stream-ordered receive that has been posted, unless it has matched.
    pub(super) fn fail_unmatched(&mut self, id: OrderedId, error: Error) {
        if let Op::Posted(position) = self.ordered.running_as(Op::Ordered(id))
            && self.receiver.posted.remove(position).is_some()
        {
            self.ordered.fail(&mut self.io, id, error);
        }
    }

    /// Forgets a receive that has not matched. True if it was one.
    pub(crate) fn cancel(&mut self, op: Op) -> bool {
        let is_canceled = match self.ordered.running_as(op) {
            Op::Posted(position) => self.receiver.posted.remove(position).is_some(),
            Op::StreamReceive(endpoint, serial) => self.streams.cancel(endpoint, serial),
            Op::Ordered(id) => self.is_booked(id, true),
            Op::Channel(id) => {
                self.channels.cancel((&mut self.io, &mut self.sender, &mut self.receiver), id)
            }
            Op::Send(_) | Op::Other => false,
        };
        if let (true, Op::Ordered(id)) = (is_canceled, op) {
            self.ordered.end(&mut self.io, id);
        }
        is_canceled
    }

    /// Asks to take back a send that has not matched.
    pub(crate) fn withdraw(&mut self, op: Op, reason: Error) {
        match self.ordered.running_as(op) {
            Op::Send(id) => self.sender.withdraw(&mut self.io, id, reason),
            Op::Ordered(id) if self.is_booked(id, false) => {
                self.ordered.fail(&mut self.io, id, reason)
            }
            _ => {}
        }
    }

    fn is_booked(&self, id: OrderedId, as_receive: bool) -> bool {
        let call = self.ordered.calls.get(id).and_then(|booking| booking.call.as_ref());
        call.is_some_and(|call| call.mask.is_some() == as_receive)
    }

    pub(crate) fn may_be_pending(&self, op: Op) -> bool {
        match op {
            Op::Posted(position) => self.receiver.posted.get(position).is_some(),
            Op::Send(id) => self.sender.contains(id),
            Op::StreamReceive(endpoint, serial) => {
                self.streams.streams[endpoint].has_receive(serial)
            }
            Op::Ordered(id) => self.ordered.calls.contains_key(id),
            Op::Channel(id) => self.channels.is_opening(id),
            Op::Other => false,
        }
    }
}
