//! Feeds a peer's link from its three queues: answers first, then the backlog, then bulk data.

use crate::error::{Error, ErrorKind};
use crate::kinds::MemoryKind;
use crate::policy::tuning::{FRAMES_WRITTEN, FULL_BURST};
use crate::state::{After, Engine, Id, Outgoing, Peer, PeerId};
use crate::transport::{Link, Outbound, Payload};
use crate::wire::frame::{Frame, Kind};
use crate::wire::words::Writer;

/// What came of trying to write the front of a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Moved,
    Stuck,
}

impl Peer {
    #[inline]
    pub(super) fn write(
        &mut self,
        frame: &Frame,
        extra: &[u8],
        payload: Option<Payload<'_>>,
    ) -> bool {
        self.link.write(&Outbound {
            kind: Kind::Frame,
            head: Writer::of(frame).bytes(),
            extra,
            payload,
        })
    }

    /// Puts a frame in one line of a ring, if it fits and no answer is ahead of it. Where the caller names the variant,
    /// this takes a few stores, and [`Self::write`] some hundred instructions (shm_lat_64k).
    #[inline(always)]
    pub(super) fn write_line(&mut self, frame: Frame) -> bool {
        let (link, head) = (self.link.shm_mut(), Writer::of(&frame));
        let is_clear = self.control.is_empty() && self.failure.is_none();
        is_clear
            && link.is_some_and(
                #[inline(always)]
                |link| link.write_line(head.padded(), head.bytes().len()),
            )
    }

    pub(super) fn has_frames(&self) -> bool {
        !(self.control.is_empty() && self.backlog.is_empty() && self.bulk.is_empty())
    }

    /// Whether something is still to be written, or awaits its delivery.
    pub(crate) fn has_work(&self) -> bool {
        self.has_frames() || !self.is_written() || !self.undelivered.is_empty()
    }
}

impl Engine {
    /// Sends a frame that need not wait its turn behind messages.
    pub(crate) fn answer(&mut self, id: PeerId, frame: Frame) {
        self.answer_then(id, frame, None);
    }

    /// The same for the frames of a host rendezvous, whose latency they are part of.
    #[inline(always)]
    pub(super) fn answer_quickly(&mut self, id: PeerId, frame: impl Fn() -> Frame) {
        if !self.peers.get_mut(id).is_some_and(
            #[inline(always)]
            |peer| peer.write_line(frame()),
        ) {
            self.answer(id, frame());
        }
    }

    pub(super) fn answer_then(&mut self, id: PeerId, frame: Frame, after: Option<After>) {
        let Some(peer) = self.peers.get_mut(id).filter(|peer| peer.failure.is_none()) else {
            return after.into_iter().for_each(|after| self.after(id, after, Ok(())));
        };
        peer.control.push_back((frame, after));
        if self.ensure_link(id).is_ok() {
            while self.write_control(id) == Step::Moved {}
        }
        self.send_off(id);
    }

    /// Sends something in the order of the application's calls.
    pub(crate) fn enqueue(&mut self, id: PeerId, outgoing: Outgoing) {
        let backlog = &mut self.peers[id].backlog;
        backlog.push_back(outgoing);
        if backlog.len() == 1 {
            self.fill_link(id);
        }
        self.send_off(id);
    }

    /// A lone frame goes to a socket at once. Those that follow it before the next progress are gathered, and stay
    /// incomplete until they are written.
    pub(super) fn send_off(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        let waiting = peer.link.queued() - peer.link.written();
        if waiting != 0 && !self.pace.in_progress && (!peer.burst || waiting >= FULL_BURST) {
            peer.burst = true;
            self.drain_link(id);
        }
        let peer = &self.peers[id];
        if !self.pace.in_progress && peer.has_work() {
            self.summons.call();
        }
        if peer.has_frames() || waiting != 0 {
            self.mark_busy(id);
        }
    }

    /// One turn for a busy peer. True if anything moved.
    pub(crate) fn serve(&mut self, id: PeerId) -> bool {
        let Some(peer) = self.peers.get_mut(id) else { return false };
        (peer.busy, peer.burst) = (false, false);
        if peer.failure.is_some() {
            return false;
        }
        let moved = self.advance_accesses(id)
            | self.fill_link(id)
            | self.drain_link(id)
            | self.release_delivered(id);
        let peer = &self.peers[id];
        if peer.has_work() {
            self.mark_busy(id);
        }
        moved
    }

    pub(super) fn fill_link(&mut self, id: PeerId) -> bool {
        if !self.peers[id].has_frames() {
            return false;
        }
        match self.ensure_link(id) {
            Ok(()) => {}
            // Descriptors or memory may come back, so the peer stays usable.
            Err(error) if error.kind() == ErrorKind::Exhausted => self.fail_backlog(id, error),
            Err(error) => self.doom(id, error, String::new()),
        }
        let mut frames = 0;
        while frames < FRAMES_WRITTEN
            && self.peers[id].link.can_write()
            && self.write_next(id) == Step::Moved
        {
            frames += 1;
        }
        frames != 0
    }

    fn write_next(&mut self, id: PeerId) -> Step {
        if !self.peers[id].control.is_empty() {
            return self.write_control(id);
        }
        let peer = &mut self.peers[id];
        let step = match peer.backlog.front() {
            None => Step::Stuck,
            Some(&Outgoing::Send(send)) => match self.write_message(id, send) {
                // No other payload may come between the fragments of one.
                Step::Stuck if self.sends.get(send).is_some_and(|send| send.cursor != 0) => {
                    return Step::Stuck;
                }
                step => step,
            },
            Some(Outgoing::Frame(frame)) => {
                if !peer.write(&{ **frame }, &[], None) {
                    return Step::Stuck;
                }
                peer.backlog.pop_front();
                Step::Moved
            }
            Some(&Outgoing::Posted(token, width)) => {
                // Only now is the path certain: a connection may move to another while it is made.
                peer.ledger.count(peer.path, MemoryKind::Host, width);
                peer.backlog.pop_front();
                self.once_written(id, After::Access(token));
                Step::Moved
            }
            Some(Outgoing::Barrier) => self.write_barrier(id),
        };
        if step == Step::Moved { step } else { self.write_bulk(id) }
    }

    fn write_control(&mut self, id: PeerId) -> Step {
        let peer = &mut self.peers[id];
        let Some(&(frame, _)) = peer.control.front() else { return Step::Stuck };
        if !peer.write(&frame, &[], None) {
            return Step::Stuck;
        }
        if let Some((_, Some(after))) = peer.control.pop_front() {
            self.once_written(id, after);
        }
        Step::Moved
    }

    /// Does `after` when everything that the link has taken is written.
    #[inline]
    pub(super) fn once_written(&mut self, id: PeerId, after: After) {
        let peer = &mut self.peers[id];
        match peer.link.queued() {
            mark if mark > peer.link.written() => peer.unwritten.push_back((mark, after)),
            _ => self.after(id, after, Ok(())),
        }
    }

    /// Does `after` when the application's payloads that the link has taken are delivered, too.
    pub(super) fn once_delivered(&mut self, id: PeerId, after: After) {
        let peer = &mut self.peers[id];
        if peer.has_delivered() {
            return self.once_written(id, after);
        }
        peer.undelivered.push_back((peer.last_payload, after));
        peer.control.push_back((Frame::Ping, None));
        self.mark_busy(id);
    }

    /// Does what waited for the deliveries that have happened. True if there were any.
    pub(crate) fn release_delivered(&mut self, id: PeerId) -> bool {
        let mut any = false;
        while let Peer { undelivered, link, .. } = &mut self.peers[id]
            && let Some((_, after)) =
                undelivered.pop_front_if(|(mark, _)| link.has_delivered(*mark))
        {
            self.after(id, after, Ok(()));
            any = true;
        }
        any
    }

    /// Writes a link's queue to its socket or NIC.
    fn drain_link(&mut self, id: PeerId) -> bool {
        let peer = &mut self.peers[id];
        let before = peer.link.written();
        let Link::Tcp(link) = &mut peer.link else {
            return self.nics.in_use && self.drain_to_nic(id);
        };
        let result = link.transmit();
        let written = peer.link.written();
        if written != before {
            (peer.active, peer.unacknowledged) = (true, true);
            // An answer is likely.
            self.heat(id);
        }
        self.release_written(id, written);
        if let Err(error) = result {
            self.doom(id, error, String::new());
        }
        written != before
    }

    /// Does what waited for the link to reach the mark `written`.
    pub(super) fn release_written(&mut self, id: PeerId, written: u64) {
        while self.peers[id].unwritten.front().is_some_and(|&(mark, _)| mark <= written) {
            if let Some((_, after)) = self.peers[id].unwritten.pop_front() {
                self.after(id, after, Ok(()));
            }
        }
    }

    /// Fails everything that waits its turn.
    pub(crate) fn fail_backlog(&mut self, id: PeerId, error: Error) {
        for outgoing in std::mem::take(&mut self.peers[id].backlog) {
            match outgoing {
                Outgoing::Send(send) => self.end_send(send, Err(error)),
                Outgoing::Frame(frame) => {
                    if let Frame::Get { receive, .. } | Frame::Atomic { receive, .. } = *frame {
                        self.end_receive(Id::from_word(receive), Err(error));
                    }
                }
                Outgoing::Posted(token, _) => self.access_done(id, token, Err(error)),
                Outgoing::Barrier => self.pass_barrier(id, Err(error)),
            }
        }
    }
}
