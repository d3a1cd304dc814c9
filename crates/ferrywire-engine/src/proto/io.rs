//! All that a protocol can do to the world: write frames, start copies, complete operations, and leave steps for the others.

use std::collections::VecDeque;

use super::event::{Completion, Events};
use crate::error::{Error, Result};
use crate::ids::{
    Asker, ChannelId, EndpointId, MessageId, PeerId, PerPeer, ReceiveId, SendId, TableId, Token,
};
use crate::kinds::{Access, MemoryKind};
use crate::memory::{Buffer, Generic, Lease, Part};
use crate::mover::{Movers, Pins};
use crate::policy::tuning::FULL_BURST;
use crate::snapshot::Pending;
use crate::transport::{Links, Wireup};
use crate::wire::{Exposure, Frame};

/// The fields are dropped in order, so links and movers have let go of the buffers before anything else does.
pub(crate) struct Io {
    pub(crate) links: Links,
    pub(crate) movers: Movers,
    pub(crate) wireup: Wireup,
    pub(crate) events: Events,
    /// Not 0 if the service thread has left packing or unpacking to the application: the most bytes that a receive keeps.
    pub(crate) put_off: usize,
    pub(super) steps: VecDeque<Step>,
    writing: PerPeer<Writing>,
}

#[derive(Default)]
struct Writing {
    /// Frames that answer the peer's. They overtake its messages, which may be waiting for them.
    answers: VecDeque<(Frame, Option<After>)>,
    /// What waits for the link to write up to each mark, and what waits for it to deliver that far.
    unwritten: VecDeque<(u64, After)>,
    undelivered: VecDeque<(u64, After)>,
}

/// Something that has happened in one protocol, and concerns another.
pub(super) enum Step {
    Written(PeerId, After, Result<()>),
    /// A frame that has waited its turn will never go.
    Unsent(PeerId, Box<Frame>, Error),
    /// A receive needs a way to fetch its offer.
    Plan(ReceiveId),
    Accessed(PeerId, Asker, Result<()>),
    /// A part of a table of blocks has ended.
    Table(TableId, Result<()>),
    PutLanded(PeerId, Result<()>),
    /// The send or receive of a channel's stage has ended.
    Carried(ChannelId, Result<()>),
    /// A channel's close has only to see its messages to this peer delivered.
    ChannelClosed(Option<PeerId>, Token),
    /// More has arrived for a stream.
    Stream(EndpointId),
    /// A stream's oldest receive has its buffer back, with so many more bytes in it.
    StreamFilled(EndpointId, Buffer, Result<usize>),
}

/// What waits for a frame to be written, or to be delivered.
pub(crate) enum After {
    Send(SendId, Lease),
    Receive(ReceiveId, Lease),
    /// A message that the link has taken in one frame, and that has no other record.
    Whole {
        notify: Notify,
        memory: MemoryKind,
        len: usize,
        _buffer: Buffer,
    },
    Barrier,
    /// Staging that the link reads from.
    Drop {
        _buffer: Buffer,
    },
}

/// Who hears that a send or receive has ended.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Notify {
    Application(Token),
    /// The application, of a put, get or atomic, which also holds up flushes.
    Access(Asker),
    Channel(ChannelId),
    /// A peer's put has landed.
    Put,
    /// Nobody: this was the answer to a peer's get, or a message that is thrown away.
    #[default]
    Nobody,
    /// Bytes have landed in a stream's oldest receive.
    Stream(EndpointId),
    /// A stream's payload was fetched, to be handed out in parts.
    Fetched(EndpointId, MessageId),
}

impl Io {
    pub(crate) fn new(links: Links, wireup: Wireup) -> Self {
        let (movers, events, steps, writing) = Default::default();
        Self { links, movers, wireup, events, put_off: 0, steps, writing }
    }

    pub(super) fn notify(&mut self, peer: PeerId, notify: Notify, completion: Completion) {
        let step = match notify {
            Notify::Application(token) => return self.events.complete(token, completion),
            Notify::Access(asker) => Step::Accessed(peer, asker, completion.result),
            Notify::Channel(id) => Step::Carried(id, completion.result),
            Notify::Put => Step::PutLanded(peer, completion.result),
            Notify::Stream(endpoint) | Notify::Fetched(endpoint, _) => Step::Stream(endpoint),
            Notify::Nobody => return,
        };
        self.steps.push_back(step);
    }

    /// Starts to make a peer's link writable, if it is not.
    #[inline]
    pub(crate) fn open(&mut self, peer: PeerId) -> Result<()> {
        self.wireup.open(&mut self.links, peer)
    }

    /// What `peer` must know to copy to or from `part`.
    #[inline(always)]
    pub(super) fn expose(
        &mut self,
        peer: PeerId,
        part: Part,
        how: (Access, &mut Pins),
    ) -> Exposure {
        let exposure = self.movers.expose(&self.links, peer, part, how);
        self.retire_exports();
        exposure
    }

    /// Puts a whole message into a receive's buffer, if it fits and no GPU is needed.
    #[inline(always)]
    pub(crate) fn write_whole(&mut self, into: &Buffer, bytes: &[u8]) -> Option<Result<()>> {
        match (into.simple(), into.generic()) {
            _ if bytes.len() > into.len() => None,
            (Some(span), _) => {
                span.write(bytes);
                Some(Ok(()))
            }
            (_, generic) => generic.map(|generic| self.unpack(generic, bytes, false)),
        }
    }

    /// See [`Generic::unpack`]. The bytes are kept if they `are_cut` short, or the service thread has them.
    pub(crate) fn unpack(
        &mut self,
        generic: &dyn Generic,
        bytes: &[u8],
        are_cut: bool,
    ) -> Result<()> {
        let kept = generic.unpack(bytes, are_cut || self.links.pace.unattended)?;
        if self.links.pace.unattended {
            self.put_off = self.put_off.max(kept);
        }
        Ok(())
    }

    /// Tells a peer on this machine which GPU a buffer for it is on, unless it knows.
    #[inline(always)]
    pub(super) fn name_gpu(&mut self, peer: PeerId, buffer: &Buffer) {
        let location = buffer
            .gpu()
            .filter(|_| self.links.sound(peer).is_ok_and(|at| at.capabilities.is_near(true)));
        if let Some(frame) = location.and_then(|at| self.movers.gpu.pairs[peer].introduction(at)) {
            self.answer(peer, frame);
        }
    }

    /// Tells peers of the GPU allocations that have been found freed.
    pub(crate) fn retire_exports(&mut self) {
        while let Some((peer, export)) = self.movers.gpu.exports.next_freed() {
            self.answer(peer, Frame::Retire { export });
        }
    }

    /// Sends a frame that need not wait its turn behind messages.
    #[inline(always)]
    pub(super) fn answer(&mut self, id: PeerId, frame: Frame) {
        if !self.answer_in_ring(id, &frame) {
            self.answer_then(id, &frame, None);
        }
    }

    /// The same if the peer has it at once. False if nothing was done.
    #[inline(always)]
    pub(super) fn answer_in_ring(&mut self, id: PeerId, frame: &Frame) -> bool {
        let is_next = self.answers(id) == 0;
        let peer = self.links.peers.get_mut(id).filter(|peer| is_next && peer.failure.is_none());
        let rings = peer.and_then(|peer| peer.link.rings_mut());
        rings.is_some_and(|rings| frame.with_header(|header| rings.write_header(header)))
    }

    /// The same for telling a synchronous send that its whole message has been received.
    #[inline(always)]
    pub(super) fn confirm_in_ring(&mut self, id: PeerId, send: u64) -> bool {
        let path = self.links.peers.get(id).map(|peer| peer.path());
        path.is_some_and(|path| {
            self.answer_in_ring(id, &Frame::Done { send, result: Ok(()), path })
        })
    }

    pub(super) fn answer_then(&mut self, id: PeerId, frame: &Frame, after: Option<After>) {
        if self.links.sound(id).is_err() {
            return self.steps.extend(after.map(|after| Step::Written(id, after, Ok(()))));
        }
        if self.open(id).is_ok() && self.write_answers(id) && self.links[id].write(frame, &[], None)
        {
            if let Some(after) = after {
                self.once_written(id, after);
            }
        } else {
            if let Some(rings) = self.links[id].link.rings().filter(|_| after.is_some()) {
                let port = rings.peer_port();
                self.movers.calls.expect(&mut self.links, id, port);
            }
            self.writing[id].answers.push_back((*frame, after));
        }
        self.send_off(id);
    }

    /// Calls the peers that leave no room for an answer, and those that `owe` one, if they have been silent.
    pub(crate) fn tend_calls(&mut self, owes: impl Fn(PeerId) -> bool) {
        let is_awaited = |peer| owes(peer) || !self.writing[peer].answers.is_empty();
        self.movers.calls.tend(&self.links, is_awaited);
    }

    /// True if none is left.
    #[inline(always)]
    pub(super) fn write_answers(&mut self, id: PeerId) -> bool {
        while let Some(Writing { answers, .. }) = self.writing.get_mut(id)
            && let Some((frame, _)) = answers.front()
        {
            if !self.links[id].write(frame, &[], None) {
                return false;
            }
            let after = answers.pop_front().and_then(|(_, after)| after);
            after.into_iter().for_each(|after| self.once_written(id, after));
        }
        true
    }

    pub(super) fn answers(&self, id: PeerId) -> usize {
        self.writing[id].answers.len()
    }

    /// A lone frame goes to a socket at once. Those that follow it before the next progress are gathered, and stay
    /// incomplete until they are written.
    #[inline(always)]
    pub(super) fn send_off(&mut self, id: PeerId) {
        self.links.mark_unflushed(id);
        let waiting = self.links[id].unwritten();
        if waiting != 0
            && !self.links.pace.in_progress
            && (self.links.begin_burst(id) || waiting >= FULL_BURST)
        {
            self.transmit(id);
        }
        if self.answers(id) != 0 || (waiting != 0 && self.links[id].unwritten() != 0) {
            self.links.mark_busy(id);
        }
    }

    /// Writes a link's queue to its socket or NIC. True if any frames went.
    pub(super) fn transmit(&mut self, id: PeerId) -> bool {
        let moved = self.links.transmit(id);
        self.wireup.tend_flows(&mut self.links, id);
        let (written, _) = self.links[id].link.marks();
        while let Some(Writing { unwritten, .. }) = self.writing.get_mut(id)
            && let Some((_, after)) = unwritten.pop_front_if(|(mark, _)| *mark <= written)
        {
            self.steps.push_back(Step::Written(id, after, Ok(())));
        }
        moved
    }

    /// Does `after` when everything that the link has taken is written.
    #[inline(always)]
    pub(super) fn once_written(&mut self, id: PeerId, after: After) {
        match self.links[id].marks() {
            (written, queued) if queued > written => {
                self.writing[id].unwritten.push_back((queued, after))
            }
            _ => self.steps.push_back(Step::Written(id, after, Ok(()))),
        }
    }

    /// The same, and the frames up to `mark` are delivered.
    pub(super) fn once_delivered(&mut self, id: PeerId, mark: u64, after: After) {
        if self.links[id].link.has_delivered(mark) {
            return self.once_written(id, after);
        }
        self.writing[id].undelivered.push_back((mark, after));
        if !self.links[id].link.acknowledges_at_once() {
            self.writing[id].answers.push_back((Frame::Ping, None));
        }
        self.links.mark_busy(id);
    }

    /// Does what waited for the deliveries that have happened.
    pub(super) fn release_delivered(&mut self, id: PeerId) {
        while let Some(Writing { undelivered, .. }) = self.writing.get_mut(id)
            && let Some((_, after)) =
                undelivered.pop_front_if(|(at, _)| self.links[id].link.has_delivered(*at))
        {
            self.steps.push_back(Step::Written(id, after, Ok(())));
        }
    }

    pub(super) fn awaits_writing(&self, id: PeerId) -> bool {
        !self.writing[id].unwritten.is_empty()
    }

    /// The messages that have no record, and that the link has taken but not written.
    pub(super) fn unwritten_sends(&self, id: PeerId) -> usize {
        self.writing[id]
            .unwritten
            .iter()
            .filter(|(_, at)| matches!(at, After::Whole { .. }))
            .count()
    }

    /// An operation with a peer, for a snapshot.
    pub(super) fn pending(&self, operation: &str, peer: PeerId, waits_for: &str) -> Pending {
        Pending::new(
            operation,
            self.links.peers.get(peer).map(|at| at.name_in_snapshot()),
            waits_for,
        )
    }

    pub(crate) fn awaits_delivery(&self, id: PeerId) -> bool {
        !self.writing[id].undelivered.is_empty()
    }

    /// Whether frames that were given for a peer are still to be written, or await their delivery.
    pub(super) fn has_work(&self, id: PeerId) -> bool {
        self.links.peers.get(id).is_some_and(|peer| peer.unwritten() != 0)
            || self.answers(id) != 0
            || self.awaits_delivery(id)
    }

    /// Fails all that waits for a link that has been shut down.
    pub(super) fn fail(&mut self, id: PeerId, error: Error) {
        let Writing { answers, unwritten, undelivered } = self.writing.take(id);
        let marked = unwritten.into_iter().chain(undelivered).map(|(_, after)| after);
        let waiting = marked.chain(answers.into_iter().filter_map(|(_, after)| after));
        self.steps.extend(waiting.map(|after| Step::Written(id, after, Err(error))));
    }
}
