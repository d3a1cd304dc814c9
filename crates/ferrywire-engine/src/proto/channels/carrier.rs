//! Carries the messages of a channel that the GPUs cannot serve by themselves, from one end's stage to the other's.
//!
//! The receiver asks for each message as a get would, so a message always has its place and the sender is at most one ahead.

use crate::error::{Error, Result};
use crate::gpu::{ChannelEnd, Relay};
use crate::ids::{ChannelId, EndpointId, Id, PeerId};
use crate::kinds::Direction;
use crate::memory::Buffer;
use crate::proto::io::{Io, Notify};
use crate::proto::receiver::{Receive, Receiver};
use crate::proto::sender::{Message, Outgoing, Sender};
use crate::wire::{ChannelStep, Envelope, Frame};

pub(super) const OUT_OF_TURN: Error = Error::protocol("the peer took a channel's step out of turn");

/// Where a channel's frames go.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub(super) id: ChannelId,
    pub(super) endpoint: EndpointId,
    pub(super) peer: PeerId,
    /// The peer's name for its end, or 0 until that is known.
    pub(super) theirs: u64,
}

pub(super) struct Carrier {
    pub(super) relay: Relay,
    stage: Stage,
    /// The receiver's name for the message that it has asked for.
    receive: u64,
    /// Whether the sender has vouched for that.
    is_sent: bool,
    /// Whether the starts no longer wait for the stage.
    pub(super) is_released: bool,
}

/// A sender's goes from `Empty` to `Ready`, `Lent` and `Moving`. A receiver's goes to `Moving`, `Landed`, `Ready` and `Lent`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Empty,
    Ready,
    Lent,
    Moving,
    Landed,
}

impl Route {
    fn frame(&self, step: ChannelStep) -> Frame {
        Frame::Channel { from: self.id.word(), to: self.theirs, step }
    }

    /// Sends `step` behind the messages so far.
    pub(super) fn tell(&self, io: &mut Io, sender: &mut Sender, step: ChannelStep) {
        if io.links.sound(self.peer).is_ok() {
            sender.enqueue(io, self.peer, Outgoing::frame(self.frame(step)));
        }
    }
}

impl Carrier {
    pub(super) fn new(relay: Relay) -> Self {
        Self { relay, stage: Stage::Empty, receive: 0, is_sent: false, is_released: false }
    }

    /// Whether a send or receive has the stage.
    pub(super) fn is_moving(&self) -> bool {
        self.stage == Stage::Moving
    }

    /// Takes the steps that the stream allows. True if there were any.
    pub(super) fn advance(
        &mut self,
        (io, sender, receiver): (&mut Io, &mut Sender, &mut Receiver),
        end: &ChannelEnd,
        (route, is_open): (&Route, bool),
    ) -> bool {
        let (mut moved, notify) = (false, Notify::Channel(route.id));
        while !self.is_released {
            let buffer = Buffer::of_stage(self.relay.span());
            self.stage = match (self.stage, end.direction) {
                (Stage::Ready, _) if self.relay.lend() => Stage::Lent,
                (Stage::Lent, _) if !self.relay.is_back() => return moved,
                (Stage::Lent, Direction::Write) if is_open => {
                    let envelope = Envelope::Reply { receive: self.receive };
                    let message =
                        Message::new(route.peer, Some(route.endpoint), envelope, buffer, notify);
                    let started = sender.start(io, message, &[]).inspect_err(|&at| end.fail(at));
                    started.map_or(Stage::Empty, |_| Stage::Moving)
                }
                (Stage::Lent, _) => Stage::Empty,
                (Stage::Empty, Direction::Read) if end.stopped().is_none() => {
                    let receive = Receive::new(buffer, 0, notify);
                    let receive = receiver.await_reply(route.peer, route.endpoint, receive);
                    io.answer(route.peer, route.frame(ChannelStep::Room { receive }));
                    (self.receive, self.is_sent) = (receive, false);
                    Stage::Moving
                }
                (Stage::Landed, _) if self.is_sent => Stage::Ready,
                // The start that waits now will find the stage at the next look.
                (Stage::Ready, _) => return moved,
                _ => return self.give_up(end) || moved,
            };
            moved = true;
        }
        moved
    }

    /// Fails a start that waits in vain. True if there is one.
    fn give_up(&mut self, end: &ChannelEnd) -> bool {
        let Some(waited) = self.relay.waited() else { return false };
        let is_overdue = end.timeout.is_some_and(|timeout| waited >= timeout);
        let Some(cause) = end.stopped().or(is_overdue.then_some(ChannelEnd::EXPIRED)) else {
            return false;
        };
        end.fail(cause);
        self.relay.release();
        self.is_released = true;
        true
    }

    /// Takes back the request for a message that has not begun to arrive.
    pub(super) fn stop_asking(&self, io: &mut Io, receiver: &mut Receiver, peer: PeerId) {
        receiver.cancel_reply(io, peer, self.receive);
    }

    /// The stage's send or receive has ended. True if the receiver is to hear that it can trust the bytes.
    pub(super) fn on_moved(&mut self, end: &ChannelEnd, result: Result<()>) -> bool {
        let is_received = result.is_ok() && end.direction == Direction::Read;
        self.stage = if is_received { Stage::Landed } else { Stage::Empty };
        result.inspect_err(|&error| end.stop(error)).is_ok() && !is_received && !self.is_released
    }

    pub(super) fn on_step(&mut self, end: &ChannelEnd, step: ChannelStep) -> Result<()> {
        match (step, end.direction, self.stage) {
            (ChannelStep::Room { receive }, Direction::Write, Stage::Empty) => {
                (self.stage, self.receive) = (Stage::Ready, receive)
            }
            (ChannelStep::Sent, Direction::Read, _) => self.is_sent = true,
            _ => return Err(OUT_OF_TURN),
        }
        Ok(())
    }
}
