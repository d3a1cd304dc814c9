//! Drives RDMA links: acts on the NICs' completions, and gives them what the links have queued.
//!
//! A read or write is only ever a shortcut. When one cannot be made or fails, its transfer or access goes through the
//! link as it would over TCP, and whatever error there is to report comes from there.

mod access;
mod transfer;

use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Path;
use crate::memory::Lease;
use crate::policy::tuning::{FRAGMENT, WORTH_A_DOORBELL};
use crate::state::{Engine, Id, PeerId, RdmaOp};
use crate::transport::Link;
use crate::transport::verbs::{Job, LONGEST_TAGGED, take_frame};
use crate::verbs::Completion;
use crate::wire::frame::Frame;
use crate::wire::verbs::Notice;

const _: () = assert!(FRAGMENT <= LONGEST_TAGGED);

impl Engine {
    /// One turn for the NICs. True if anything had completed.
    pub(crate) fn advance_nics(&mut self) -> bool {
        let moved = self.poll_nics();
        let mut index = 0;
        while let Some(&id) = self.nics.pairing.get(index) {
            if matches!(&self.peers[id].link, Link::Pairing(pairing) if pairing.is_probing()) {
                self.pair(id, !moved);
            }
            index += 1;
        }
        moved
    }

    pub(crate) fn poll_nics(&mut self) -> bool {
        let (mut completions, mut moved) = (std::mem::take(&mut self.nics.completions), false);
        for index in 0..self.nics.port_queues.len() {
            let queues = &mut self.nics.port_queues[index];
            let mut result = queues.completions.poll(&mut completions);
            if completions.is_empty() {
                queues.bury(self.pace.now);
            }
            for completion in completions.drain(..) {
                result = result.and(self.on_completion(index, completion));
                moved = true;
            }
            if let Err(error) = result {
                let linked = self.peers.iter().filter(|(_, peer)| peer.link.uses_nics());
                let linked: Vec<_> = linked.map(|(id, _)| id).collect();
                linked.into_iter().for_each(|id| self.doom(id, error, String::new()));
            }
        }
        self.nics.completions = completions;
        moved
    }

    /// An error is the whole NIC's.
    fn on_completion(&mut self, index: usize, completion: Completion) -> Result<()> {
        let (Completion::Received { queue, .. } | Completion::Sent { queue, .. }) = completion;
        let queues = &self.nics.port_queues[index];
        let id = queues.owner(queue).map(PeerId::from_word).unwrap_or_default();
        let (handled, recycled) = match completion {
            Completion::Sent { serial, count, result, .. } => {
                (self.on_sent(id, serial, count, result), Ok(()))
            }
            Completion::Received { buffer, len, immediate, result, .. } => {
                let Some(pool) = &queues.pool else { return Ok(()) };
                let segment = pool.span(buffer).part(0, len);
                let handled = result.and_then(|()| self.on_segment(id, segment.bytes(), immediate));
                let pool = self.nics.port_queues[index].pool.as_mut();
                (handled, pool.map_or(Ok(()), |pool| pool.recycle(buffer)))
            }
        };
        handled.unwrap_or_else(|error| self.doom(id, error, String::new()));
        recycled
    }

    fn on_segment(&mut self, id: PeerId, mut bytes: &[u8], credits: u32) -> Result<()> {
        let trusted = |error: Error| error.kind() != ErrorKind::Protocol;
        let peer = self.peers.get_mut(id).filter(|peer| peer.failure.is_none_or(trusted));
        match peer.filter(|_| !self.nics.ending).map(|peer| &mut peer.link) {
            Some(Link::Verbs(link)) => {
                link.on_segment(bytes.len(), credits);
                if link.owes_credits() {
                    self.mark_busy(id);
                }
            }
            Some(Link::Pairing(pairing)) => return pairing.on_early_segment(bytes, credits),
            _ => return Ok(()),
        }
        while !bytes.is_empty() {
            let (kind, frame) = take_frame(&mut bytes)?;
            self.on_frame(id, kind, frame)?;
        }
        Ok(())
    }

    fn on_sent(&mut self, id: PeerId, serial: u32, count: u32, result: Result<()>) -> Result<()> {
        let port_queues = &mut self.nics.port_queues;
        match self.peers.get_mut(id).map(|peer| &mut peer.link) {
            Some(Link::Verbs(link)) if link.sends_on(serial) => {
                result?;
                link.on_sent(port_queues, count);
            }
            Some(Link::Verbs(link)) if !self.nics.ending => {
                link.rails.on_ended(port_queues, serial, count, result);
                self.follow_rails(id);
            }
            Some(Link::Pairing(pairing)) if result.is_ok() => {
                pairing.on_probe_answered(serial, count)
            }
            _ => {}
        }
        Ok(())
    }

    /// The socket of an RDMA link, or of one that is being paired, can be read.
    pub(crate) fn on_nic_socket(&mut self, id: PeerId) {
        match &self.peers[id].link {
            Link::Verbs(link) => {
                link.check_socket().unwrap_or_else(|error| self.doom(id, error, String::new()));
            }
            _ => self.pair(id, false),
        }
    }

    fn pair(&mut self, id: PeerId, idle: bool) {
        let replayed = self.advance_pairing(id, idle).and_then(|early| {
            early.iter().try_for_each(|(bytes, credits)| self.on_segment(id, bytes, *credits))
        });
        replayed.unwrap_or_else(|error| self.doom(id, error, String::new()));
    }

    /// Gives the NIC what a peer's link has queued. True if any frames went.
    pub(super) fn drain_to_nic(&mut self, id: PeerId) -> bool {
        let (peer, port_queues) = (&mut self.peers[id], &mut self.nics.port_queues);
        let before = peer.link.written();
        let Link::Verbs(link) = &mut peer.link else { return false };
        let result = link.transmit(port_queues);
        let (issuing, owing) = (link.rails.is_waiting(), link.owes_credits());
        if issuing {
            link.rails.issue(port_queues);
        }
        let waiting = link.rails.is_waiting();
        let written = peer.link.written();
        self.release_written(id, written);
        if issuing {
            self.follow_rails(id);
        }
        if waiting || owing {
            self.mark_busy(id);
        }
        result.unwrap_or_else(|error| self.doom(id, error, String::new()));
        written != before
    }

    fn can_carry(&self, id: PeerId, job: &Job) -> bool {
        matches!(&self.peers[id].link, Link::Verbs(link) if link.rails.can_carry(job))
    }

    /// As with frames, a lone job goes to the NIC at once, and those that follow it are chained.
    fn start_rdma_op(&mut self, id: PeerId, job: Job, rdma_op: RdmaOp, lease: Lease) {
        let peer = &mut self.peers[id];
        let Link::Verbs(link) = &mut peer.link else { return };
        let long = job.local.len() >= WORTH_A_DOORBELL;
        link.rails.start(Job { ticket: self.nics.rdma_ops.insert((rdma_op, lease)).word(), ..job });
        if !self.pace.in_progress && (!std::mem::replace(&mut peer.burst, true) || long) {
            self.drain_to_nic(id);
        }
        self.mark_busy(id);
    }

    /// Passes on what a peer's rails have to say. The peer hears of a broken queue pair before anything is tried again
    /// another way, so that it has shut out stray writes by then.
    fn follow_rails(&mut self, id: PeerId) {
        while let Link::Verbs(link) = &mut self.peers[id].link {
            if let Some(notice) = link.rails.next_notice() {
                self.answer(id, Frame::Rdma { notice });
            } else if let Some((ticket, result)) = link.rails.next_finished() {
                self.end_rdma_op(id, ticket, result);
            } else {
                break;
            }
        }
    }

    fn end_rdma_op(&mut self, id: PeerId, ticket: u64, result: Result<()>) {
        let Some((rdma_op, _)) = self.nics.rdma_ops.remove(Id::from_word(ticket)) else { return };
        let peer = &self.peers[id];
        // A revoked key, and the jobs that were queued behind it, are no reason to warn.
        let expected = |error: &Error| {
            matches!(error.kind(), ErrorKind::InvalidKey | ErrorKind::ConnectionReset)
        };
        if let Some(error) = result.err().filter(|error| peer.failure.is_none() && !expected(error))
        {
            peer.ledger.fall_back(Path::VerbsRdma, error);
        }
        match rdma_op {
            RdmaOp::Read(receive) => self.on_read(receive, result),
            RdmaOp::Write(send) => self.on_written(send, result),
            RdmaOp::Access(op) => self.on_nic_accessed(id, op, result),
        }
    }

    pub(super) fn on_notice(&mut self, id: PeerId, notice: Notice) -> Result<()> {
        let Link::Verbs(link) = &mut self.peers[id].link else {
            return Err(Error::protocol("the peer spoke of RDMA on a link that has none"));
        };
        match notice {
            // The rails have been closed.
            _ if link.is_shut => {}
            Notice::AskKeys { target } => self.on_ask_keys(id, target),
            Notice::Keys { target, keys } => self.on_keys(id, target, keys),
            Notice::Renew { rail, queue } => {
                link.rails.on_renew(&mut self.nics.port_queues, rail, queue)
            }
            Notice::Renewed { rail } => link.rails.on_renewed(rail),
        }
        self.follow_rails(id);
        Ok(())
    }

    /// Takes a turn for a worker that is ending, and so acts on nothing that arrives.
    pub(crate) fn poll_nics_at_the_end(&mut self) {
        self.nics.ending = true;
        self.poll_nics();
    }

    /// Acts on what a failed peer's NIC had delivered, and ends the reads and writes with that peer.
    pub(crate) fn cut_rails(&mut self, id: PeerId, error: Error) {
        // Each turn takes a few completions, and a live peer must not keep us reading.
        const LAST_POLLS: usize = 1024;
        if !self.peers[id].link.uses_nics() {
            return;
        }
        (0..LAST_POLLS).take_while(|_| self.poll_nics()).count();
        if let Link::Verbs(link) = &mut self.peers[id].link {
            link.rails.close(&mut self.nics.port_queues, error);
            self.follow_rails(id);
        }
    }

    /// Gives up the queue pairs of a link that has ended.
    pub(crate) fn release_queues(&mut self, id: PeerId, link: Link) {
        self.nics.pairing.retain(|&other| other != id);
        match link {
            Link::Pairing(mut pairing) => {
                pairing.release(&mut self.nics.port_queues, self.pace.now)
            }
            Link::Verbs(link) => link.close(&mut self.nics.port_queues, self.pace.now),
            _ => {}
        }
    }
}
