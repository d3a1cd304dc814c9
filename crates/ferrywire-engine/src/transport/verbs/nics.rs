//! What a worker keeps for its RDMA links, beyond the links themselves.

use std::collections::VecDeque;

use super::link::VerbsLink;
use super::port_queues::PortQueues;
use crate::error::Result;
use crate::ids::PeerId;
use crate::span::Span;
use crate::verbs::Completion;

#[derive(Default)]
pub(crate) struct Nics {
    pub(crate) queues: Vec<PortQueues>,
    /// Peers that are being paired.
    pub(crate) pairing: Vec<PeerId>,
    /// Completions that have yet to be acted on, each with its place in `queues`.
    pub(crate) completions: VecDeque<(usize, Completion)>,
    /// Segments that came before their links were up, with their credits.
    pub(crate) early: VecDeque<(PeerId, Vec<u8>, u32)>,
    pub(crate) reading: Option<Segment>,
    /// Peers whose rails may have notices or finished jobs.
    pub(crate) stirred: Vec<PeerId>,
}

/// A segment whose frames are being handed out.
pub(crate) struct Segment {
    pub(crate) peer: PeerId,
    pub(crate) rest: Span,
    /// The place in `queues` and the buffer to give back there, or else the bytes themselves.
    pub(crate) home: std::result::Result<(usize, u32), Vec<u8>>,
}

impl Nics {
    /// Gives the NIC a link's frames, reads and writes. Also answers whether it needs another turn for the latter or for
    /// credits.
    pub(crate) fn transmit(&mut self, id: PeerId, link: &mut VerbsLink) -> (Result<()>, bool) {
        let result = link.post(&mut self.queues);
        if link.rails.is_waiting() {
            link.rails.issue(&mut self.queues);
            self.stirred.extend(link.rails.has_news().then_some(id));
        }
        (result, link.rails.is_waiting() || link.owes_credits())
    }

    /// Has the next completion on any port end a sleep.
    pub(crate) fn arm(&self) {
        self.queues.iter().for_each(|queues| queues.completions.arm());
    }

    /// Whether time alone will give the worker something to do.
    pub(crate) fn needs_time(&self) -> bool {
        !self.pairing.is_empty() || self.queues.iter().any(PortQueues::has_resting)
    }
}
