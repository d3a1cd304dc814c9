//! Matches the two ends of a channel, and settles who carries its messages. Only the receiver matches, so the two sides agree
//! whatever is cancelled meanwhile.

use std::mem;
use std::sync::Arc;

use super::carrier::{Carrier, OUT_OF_TURN, Route};
use super::table::{Below, Channel, Channels, Offer, Phase};
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::{ChannelEnd, Direct};
use crate::ids::{ChannelId, EndpointId, Id, PeerId, Token};
use crate::kinds::Direction;
use crate::mover::Gpu;
use crate::proto::event::Completion;
use crate::proto::io::Io;
use crate::proto::sender::Sender;
use crate::wire::ChannelStep;

const TOO_LONG: Error =
    Error::new(ErrorKind::Truncated, "the channel's send buffer is longer than its receive buffer");
const CLOSED: Error = Error::new(
    ErrorKind::ConnectionReset,
    "the peer has closed the channel, or one of its starts has failed",
);
/// Offers that one peer can have this worker keep.
const MOST_OFFERS: usize = 1 << 16;

impl Channels {
    /// `token` completes when it has been matched.
    pub(crate) fn open(
        &mut self,
        (io, sender, receiver): Below,
        (endpoint, peer): (EndpointId, PeerId),
        (tag, end): (u64, Arc<ChannelEnd>),
        token: Token,
    ) -> ChannelId {
        io.wireup.watch(&mut io.links, peer);
        let id = self.all.insert_with_key(|id| Channel {
            end,
            route: Route { id, endpoint, peer, theirs: 0 },
            tag,
            phase: Phase::Unmatched,
            opener: Some(token),
            closer: None,
            is_open: true,
        });
        let (channel, unmatched) = (&mut self.all[id], &mut self.unmatched[peer]);
        if channel.end.direction == Direction::Write {
            let len = channel.end.buffer.len();
            let (own, mailbox) =
                io.movers.gpu.open_mailbox(&io.links, peer, &channel.end, len).unzip();
            channel.phase = Phase::Offered(own);
            channel.route.tell(io, sender, ChannelStep::Offer { tag, len, mailbox });
        } else if let Some(offer) = take_oldest(&mut unmatched.offers, tag) {
            channel.accept(io, sender, offer);
        } else {
            unmatched.receivers.push((tag, id));
        }
        channel.advance((io, sender, receiver));
        id
    }

    /// A step of the peer's end `from`, for this worker's end `to` if the peer knows that.
    pub(crate) fn on_step(
        &mut self,
        (io, sender, receiver): Below,
        peer: PeerId,
        (from, to): (u64, u64),
        step: ChannelStep,
    ) -> Result<()> {
        let unmatched = &mut self.unmatched[peer];
        let id = match step {
            ChannelStep::Offer { tag, len, mailbox } => {
                let offer = Offer { theirs: from, len, mailbox };
                let Some(id) = take_oldest(&mut unmatched.receivers, tag) else {
                    unmatched.offers.push((tag, offer));
                    let many = Error::protocol("the peer has over 65,536 channels waiting here");
                    return if unmatched.offers.len() > MOST_OFFERS { Err(many) } else { Ok(()) };
                };
                self.all[id].accept(io, sender, offer);
                Some(id)
            }
            ChannelStep::Closed if to == 0 => {
                unmatched.offers.retain(|(_, offer)| offer.theirs != from);
                let mut routes = self.all.values().map(|channel| channel.route);
                routes.find(|at| (at.peer, at.theirs) == (peer, from)).map(|at| at.id)
            }
            _ => Some(Id::from_word(to))
                .filter(|&id| self.all.get(id).is_some_and(|at| at.route.peer == peer)),
        };
        let Some(id) = id else { return Ok(()) };
        match step {
            ChannelStep::Offer { .. } => {}
            ChannelStep::TooLong | ChannelStep::Closed => {
                self.all[id].is_open = false;
                let cause = if step == ChannelStep::TooLong { TOO_LONG } else { CLOSED };
                self.stop((io, sender, receiver), id, cause);
            }
            _ => self.all[id].on_step(io, sender, from, step)?,
        }
        if matches!(step, ChannelStep::Accept { .. } | ChannelStep::Confirm { is_direct: false }) {
            self.watch(id);
        }
        self.all[id].advance((io, sender, receiver));
        Ok(())
    }
}

fn take_oldest<T>(waiting: &mut Vec<(u64, T)>, tag: u64) -> Option<T> {
    waiting.iter().position(|&(its, _)| its == tag).map(|at| waiting.remove(at).1)
}

impl Channel {
    fn accept(&mut self, io: &mut Io, sender: &mut Sender, Offer { theirs, len, mailbox }: Offer) {
        self.route.theirs = theirs;
        if len > self.end.buffer.len() {
            self.end.stop(TOO_LONG);
            return self.route.tell(io, sender, ChannelStep::TooLong);
        }
        let (gpu, id, peer) = (&mut io.movers.gpu, self.route.peer, &io.links[self.route.peer]);
        let joined =
            mailbox.filter(|theirs| Gpu::can_join(peer, &self.end, theirs)).and_then(|theirs| {
                let (own, exposure) = gpu.open_mailbox(&io.links, id, &self.end, len)?;
                Some((gpu.join(peer, own, theirs)?, exposure))
            });
        let (direct, mailbox) = joined.unzip();
        self.phase = Phase::Accepted(len, direct);
        self.route.tell(io, sender, ChannelStep::Accept { mailbox });
    }

    fn on_step(
        &mut self,
        io: &mut Io,
        sender: &mut Sender,
        from: u64,
        step: ChannelStep,
    ) -> Result<()> {
        match (&mut self.phase, step) {
            (Phase::Offered(own), ChannelStep::Accept { mailbox }) => {
                let peer = &io.links[self.route.peer];
                let theirs = mailbox.filter(|theirs| Gpu::can_join(peer, &self.end, theirs));
                let pair = own.take().zip(theirs);
                let direct = pair.and_then(|(own, theirs)| io.movers.gpu.join(peer, own, theirs));
                let is_direct = direct.is_some();
                self.route.theirs = from;
                if self.settle(io, self.end.buffer.len(), direct) {
                    self.route.tell(io, sender, ChannelStep::Confirm { is_direct });
                }
            }
            (Phase::Accepted(len, direct), ChannelStep::Confirm { is_direct })
                if direct.is_some() || !is_direct =>
            {
                let (len, direct) = (*len, mem::take(direct).filter(|_| is_direct));
                self.settle(io, len, direct);
            }
            (Phase::Relayed(carrier), _) => carrier.on_step(&self.end, step)?,
            (Phase::Abandoned, _) => {}
            _ => return Err(OUT_OF_TURN),
        }
        Ok(())
    }

    /// Lets it be started. False if it has stopped instead.
    fn settle(&mut self, io: &mut Io, len: usize, direct: Option<Direct>) -> bool {
        let (arena, path) = (&mut io.movers.gpu.arena, io.links[self.route.peer].path());
        self.phase = match direct.map(|direct| self.end.go_direct(direct)) {
            Some(()) => Phase::Direct,
            None => match self.end.go_relayed(arena, len, path) {
                Ok(relay) => Phase::Relayed(Carrier::new(relay)),
                Err(error) => {
                    self.end.stop(error);
                    return false;
                }
            },
        };
        let matched = Completion::whole(self.tag, len);
        self.opener.take().into_iter().for_each(|token| io.events.complete(token, matched));
        true
    }
}
