//! A worker's channels, what each does in a turn, and how it ends.

use std::sync::Arc;

use slotmap::SlotMap;

use super::carrier::{Carrier, Route};
use crate::error::{Error, Result};
use crate::gpu::{ChannelEnd, Direct, Mailbox};
use crate::ids::{ChannelId, EndpointId, PeerId, PerPeer, Token};
use crate::kinds::Direction;
use crate::proto::event::Completion;
use crate::proto::io::{Io, Step};
use crate::proto::receiver::Receiver;
use crate::proto::sender::Sender;
use crate::snapshot::{Bits, Pending, Queue};
use crate::wire::{ChannelStep, GpuExposure};

/// What carries a channel's frames and messages.
pub(super) type Below<'a> = (&'a mut Io, &'a mut Sender, &'a mut Receiver);

#[derive(Default)]
pub(crate) struct Channels {
    pub(super) all: SlotMap<ChannelId, Channel>,
    pub(super) unmatched: PerPeer<Unmatched>,
    /// Those that every turn looks at, since no event tells of a stream's progress.
    pub(crate) polled: Vec<ChannelId>,
}

/// Oldest first, each with its tag.
#[derive(Default)]
pub(super) struct Unmatched {
    pub(super) receivers: Vec<(u64, ChannelId)>,
    pub(super) offers: Vec<(u64, Offer)>,
}

pub(super) struct Offer {
    pub(super) theirs: u64,
    pub(super) len: usize,
    pub(super) mailbox: Option<GpuExposure>,
}

pub(super) struct Channel {
    pub(super) end: Arc<ChannelEnd>,
    pub(super) route: Route,
    pub(super) tag: u64,
    pub(super) phase: Phase,
    /// Who waits for its match, and who for its close.
    pub(super) opener: Option<Token>,
    pub(super) closer: Option<Token>,
    /// Whether the peer's end may still expect something of this one.
    pub(super) is_open: bool,
}

pub(super) enum Phase {
    /// A receiver's, until an offer has come.
    Unmatched,
    Offered(Option<Mailbox>),
    /// With the length of the messages.
    Accepted(usize, Option<Direct>),
    Direct,
    Relayed(Carrier),
    Abandoned,
}

impl Channel {
    pub(super) fn carrier(&mut self) -> Option<&mut Carrier> {
        if let Phase::Relayed(carrier) = &mut self.phase { Some(carrier) } else { None }
    }

    /// Takes the steps that are due. True if there were any.
    pub(super) fn advance(&mut self, (io, sender, receiver): Below) -> bool {
        let (end, route) = (&*self.end, &self.route);
        let (mut moved, mut is_sending) = (false, false);
        end.failure().into_iter().for_each(|cause| end.stop(cause));
        if let Phase::Relayed(carrier) = &mut self.phase {
            moved = carrier.advance((io, sender, receiver), end, (route, self.is_open));
            match end.direction {
                Direction::Write => is_sending = carrier.is_moving() && !carrier.is_released,
                Direction::Read if end.stopped().is_some() => {
                    carrier.stop_asking(io, receiver, route.peer)
                }
                Direction::Read => {}
            }
        }
        let Some(cause) = end.stopped() else { return moved };
        if self.is_open && !is_sending {
            self.is_open = false;
            if !matches!(self.phase, Phase::Unmatched) {
                route.tell(io, sender, ChannelStep::Closed);
            }
        }
        if !matches!(self.phase, Phase::Direct | Phase::Relayed(_)) {
            self.phase = Phase::Abandoned;
        }
        if let Some(token) = self.opener.take() {
            io.events.complete(token, Completion::of(Err(cause)));
        }
        moved
    }

    /// Whether its stream can give the worker something to do.
    fn needs_polling(&self) -> bool {
        self.closer.is_some() || matches!(&self.phase, Phase::Relayed(at) if !at.is_released)
    }
}

impl Channels {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    /// Looks at the streams. True if anything has moved.
    pub(crate) fn poll(&mut self, (io, sender, receiver): Below) -> bool {
        let (mut moved, all) = (false, &mut self.all);
        self.polled.retain(|&id| {
            let channel = &mut all[id];
            moved |= channel.advance((io, sender, receiver));
            let is_moving = channel.carrier().is_some_and(|carrier| carrier.is_moving());
            // The driver could hold the service thread up behind a thread that waits for another channel.
            let has_ended = || !(is_moving || io.links.pace.unattended || channel.end.is_queued());
            let Some(token) = channel.closer.filter(|_| has_ended()) else {
                return channel.needs_polling();
            };
            let has_sent = channel.end.direction == Direction::Write && channel.end.is_relayed();
            io.steps.push_back(Step::ChannelClosed(has_sent.then_some(channel.route.peer), token));
            all.remove(id);
            false
        });
        moved
    }

    /// Tells the peers of the starts that kernels have given up.
    pub(crate) fn tidy(&mut self, (io, sender, receiver): Below) {
        self.all.values_mut().for_each(|channel| _ = channel.advance((io, sender, receiver)));
    }

    pub(crate) fn needs_tidying(&self) -> bool {
        self.all.values().any(|channel| channel.is_open && channel.end.timeout.is_some())
    }

    /// Whether some stream's next step is expected at any moment.
    pub(crate) fn is_lively(&self) -> bool {
        let mut phases = self.polled.iter().map(|&id| &self.all[id].phase);
        phases.any(|phase| matches!(phase, Phase::Relayed(at) if at.relay.is_lively()))
    }

    pub(super) fn watch(&mut self, id: ChannelId) {
        if !self.polled.contains(&id) {
            self.polled.push(id);
        }
    }

    /// The send or receive of a channel's stage has ended.
    pub(crate) fn on_moved(
        &mut self,
        (io, sender, receiver): Below,
        id: ChannelId,
        result: Result<()>,
    ) {
        let channel = &mut self.all[id];
        if let Phase::Relayed(carrier) = &mut channel.phase
            && carrier.on_moved(&channel.end, result)
        {
            channel.route.tell(io, sender, ChannelStep::Sent);
        }
        channel.advance((io, sender, receiver));
    }

    pub(super) fn stop(&mut self, below: Below, id: ChannelId, cause: Error) {
        let channel = &mut self.all[id];
        if matches!(channel.phase, Phase::Unmatched) {
            self.unmatched[channel.route.peer].receivers.retain(|&(_, other)| other != id);
        }
        channel.end.stop(cause);
        channel.advance(below);
    }

    pub(crate) fn stop_all_of(
        &mut self,
        (io, sender, receiver): Below,
        of: EndpointId,
        cause: Error,
    ) {
        let its = self.all.iter().filter(|(_, channel)| channel.route.endpoint == of);
        for id in its.map(|(id, _)| id).collect::<Vec<_>>() {
            self.stop((io, sender, receiver), id, cause);
        }
    }

    pub(crate) fn forget_peer(&mut self, peer: PeerId) {
        self.unmatched.take(peer);
    }

    pub(crate) fn is_opening(&self, id: ChannelId) -> bool {
        self.all.get(id).is_some_and(|channel| channel.opener.is_some())
    }

    /// Gives up on a match, with no event. True if it was still awaited.
    pub(crate) fn cancel(&mut self, below: Below, id: ChannelId) -> bool {
        let was_opening = self.all.get_mut(id).and_then(|at| at.opener.take()).is_some();
        if was_opening {
            self.stop(below, id, Error::CANCELED);
        }
        was_opening
    }

    /// `token` completes when nothing touches the buffer any more, and what has been sent is sure to arrive.
    pub(crate) fn close(&mut self, (io, sender, receiver): Below, id: ChannelId, token: Token) {
        self.all[id].closer = Some(token);
        self.stop((io, sender, receiver), id, Error::CANCELED);
        self.watch(id);
        self.poll((io, sender, receiver));
    }

    /// Lets every stream go on, as the worker ends.
    pub(crate) fn release_all(&mut self) {
        for channel in self.all.values_mut() {
            channel.end.stop(Error::CANCELED);
            channel.carrier().into_iter().for_each(|carrier| carrier.relay.release());
        }
    }

    pub(crate) fn list_pending(&self, io: &Io, pending: &mut Queue<Pending>) {
        for Channel { end, route, tag, phase, opener, closer, .. } in self.all.values() {
            let waits_for = match phase {
                _ if closer.is_some() => "its starts to leave their streams",
                _ if opener.is_some() => "the peer to open the other end",
                _ if end.stopped().is_some() => "the application to close it",
                Phase::Direct => "nothing that the host can see: the GPUs serve it",
                _ => "its next start, here or at the peer",
            };
            let name =
                if end.direction == Direction::Write { "channel_send" } else { "channel_receive" };
            pending.add(|| Pending {
                tag: Some(Bits(*tag)),
                bytes: Some(end.buffer.len()),
                ..io.pending(name, route.peer, waits_for)
            });
        }
    }
}
