//! Links whose frames arrive through queues that all peers share, and the rails beside them for reads and writes.

use super::datagrams;
use super::link::Link;
use super::links::Links;
use super::segment::take_frame;
use super::verbs::{Rails, Segment, Site};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{Id, PeerId};
use crate::os::clock;
use crate::span::Span;
use crate::verbs::{Completion, Ranking};
use crate::wire::Kind;
use crate::wire::verbs::{Notice, PortKey, PortKeys, RAILS};

impl Links {
    #[inline(always)]
    pub(crate) fn has_shared_queues(&self) -> bool {
        !self.nics.queues.is_empty() | self.fabric.is_some()
    }

    pub(crate) fn uses_shared_queues(&self, id: PeerId) -> bool {
        matches!(self[id].link, Link::Pairing(_) | Link::Verbs(_) | Link::Fabric(_))
    }

    /// Collects completions for [`Self::next_shared_frame`]. True if there are any.
    pub(crate) fn poll_shared_queues(&mut self) -> bool {
        for index in 0..self.nics.queues.len() {
            let (queues, found) = (&mut self.nics.queues[index], &mut self.nics.completions);
            let before = found.len();
            let mut each = |completion| found.push_back((index, completion));
            let result = queues.completions.iter().try_for_each(|queue| queue.poll(&mut each));
            if found.len() == before {
                queues.bury(self.pace.now);
            }
            result.unwrap_or_else(|error| self.lose_nics(error));
        }
        datagrams::poll(self) || !(self.nics.completions.is_empty() && self.nics.early.is_empty())
    }

    #[cold]
    fn lose_nics(&mut self, error: Error) {
        let linked: Vec<_> = self.peers.keys().filter(|&id| self.uses_shared_queues(id)).collect();
        linked.into_iter().for_each(|id| self.doom_on(id, Err(error)));
    }

    /// Acts on completions up to the next frame. Its bytes stay valid until the next call.
    pub(crate) fn next_shared_frame(&mut self) -> Option<(PeerId, Kind, Span)> {
        loop {
            if let Some(Segment { peer: id, rest, .. }) = &mut self.nics.reading
                && rest.len() != 0
                && (self.peers.get(*id)).is_some_and(|at| {
                    at.failure.is_none_or(|why| why.kind() != ErrorKind::Protocol)
                })
            {
                match (*id, take_frame(rest)) {
                    (id, Ok((kind, frame))) => return Some((id, kind, frame)),
                    (id, Err(error)) => self.doom_on(id, Err(error)),
                }
            }
            if let Some(Segment { home: Ok((index, buffer)), .. }) = self.nics.reading.take()
                && let Some(incoming) = &mut self.nics.queues[index].incoming
            {
                incoming.recycle(buffer).unwrap_or_else(|error| self.lose_nics(error));
            }
            if let Some((peer, mut bytes, credits)) = self.nics.early.pop_front() {
                let rest = Span::of_vec(&mut bytes);
                self.on_segment(Segment { peer, rest, home: Err(bytes) }, Ok(credits));
            } else if let Some((index, completion)) = self.nics.completions.pop_front() {
                self.on_completion(index, completion);
            } else {
                return datagrams::next_frame(self);
            }
        }
    }

    fn on_completion(&mut self, index: usize, completion: Completion) {
        let (Completion::Received { queue, .. } | Completion::Sent { queue, .. }) = completion;
        let queues = &mut self.nics.queues;
        let peer = queues[index].owner(queue).map(PeerId::from_word).unwrap_or_default();
        match (completion, self.peers.get_mut(peer).map(|peer| &mut peer.link)) {
            (Completion::Received { buffer, len, immediate, result, .. }, _) => {
                let Some(incoming) = &queues[index].incoming else { return };
                let (rest, home) = (incoming.buffer(buffer).0.part(0, len), Ok((index, buffer)));
                self.on_segment(Segment { peer, rest, home }, result.map(|()| immediate));
            }
            (Completion::Sent { serial, count, result, .. }, Some(Link::Verbs(link))) => {
                if link.sends_on(serial) {
                    let result = result.map(|()| link.on_sent(queues, count));
                    return self.doom_on(peer, result);
                }
                let (ports, poller) = (&self.context.ports, &self.poller);
                link.rails.on_ended(
                    &mut Site { port_queues: queues, ports, poller },
                    serial,
                    count,
                    result,
                );
                self.nics.stirred.push(peer);
            }
            (Completion::Sent { serial, count, result: Ok(()), .. }, Some(Link::Pairing(at))) => {
                at.on_probe_answered(serial, count)
            }
            _ => {}
        }
    }

    fn on_segment(&mut self, mut segment: Segment, credits: Result<u32>) {
        let (id, bytes) = (segment.peer, std::mem::replace(&mut segment.rest, Span::EMPTY));
        match (credits, self.peers.get_mut(id).map(|peer| &mut peer.link)) {
            (Err(error), _) => self.doom_on(id, Err(error)),
            (Ok(credits), Some(Link::Verbs(link))) => {
                let goes_on = link.on_segment(bytes.len(), credits);
                segment.rest = bytes;
                if link.owes_credits() {
                    self.mark_busy(id);
                }
                self.doom_on(id, goes_on);
            }
            (Ok(credits), Some(Link::Pairing(pairing))) => {
                let kept = pairing.on_early_segment(bytes.bytes(), credits);
                self.doom_on(id, kept);
            }
            _ => {}
        }
        self.nics.reading = Some(segment);
    }

    pub(crate) fn rails(&mut self, id: PeerId) -> Option<&mut Rails> {
        let Link::Verbs(link) = &mut self.peers.get_mut(id)?.link else { return None };
        Some(&mut link.rails)
    }

    /// The best ports of `ranking` through which a peer can reach some memory.
    pub(crate) fn reachable_ports(&self, id: PeerId, ranking: &Ranking) -> [Option<u8>; RAILS] {
        let Link::Verbs(link) = &self[id].link else { return [None; RAILS] };
        ranking.best(|port| self.is_up(port) && link.rails.wiring.leads_on(port))
    }

    /// The ports of `ranking` from which to use a peer's `keys`, best first.
    pub(crate) fn pair_ports(
        &self,
        id: PeerId,
        ranking: &Ranking,
        keys: PortKeys,
    ) -> [Option<(u8, PortKey)>; RAILS] {
        match &self[id].link {
            Link::Verbs(link) if self[id].failure.is_none() => {
                link.rails.wiring.pair(ranking, keys, |port| self.is_up(port))
            }
            _ => [None; RAILS],
        }
    }

    fn is_up(&self, port: u8) -> bool {
        self.context.ports[usize::from(port)].is_up()
    }

    /// A peer whose rails may have notices or finished jobs.
    #[inline]
    pub(crate) fn next_stirred(&mut self) -> Option<PeerId> {
        self.nics.stirred.pop()
    }

    /// Acts on what a peer says of its rails, or with an error, closes ours and so ends their jobs.
    pub(crate) fn tell_rails(&mut self, id: PeerId, notice: Result<Notice>) {
        let Link::Verbs(link) = &mut self.peers[id].link else { return };
        let (port_queues, ports, poller) =
            (&mut self.nics.queues, &self.context.ports, &self.poller);
        match notice {
            Ok(notice) => link.rails.on_notice(&mut Site { port_queues, ports, poller }, notice),
            Err(error) => link.rails.close(port_queues, error),
        }
        if link.is_in_doubt() {
            self.nics.check_soon();
        }
        self.nics.stirred.push(id);
    }

    /// The peers whose frames may have been read since the last tidying.
    pub(crate) fn lately_read(&self) -> impl Iterator<Item = PeerId> {
        let shared = self
            .has_shared_queues()
            .then(|| self.peers.keys().filter(|&id| self.uses_shared_queues(id)));
        self.hot.iter().copied().chain(shared.into_iter().flatten())
    }

    /// Acts on the socket that an RDMA link has kept.
    pub(super) fn check_lifeline(&mut self, id: PeerId) {
        let Link::Verbs(link) = &mut self.peers[id].link else { return };
        let result = link.check_socket();
        if link.is_in_doubt() {
            self.nics.check_soon();
        }
        self.doom_on(id, result);
    }

    /// See [`super::verbs::Nics::check`], which is called when it is due.
    #[inline]
    pub(super) fn check_cards(&mut self, idle: bool) {
        if self.pace.now >= self.nics.check_at {
            let links = self.peers.iter_mut().filter_map(|(id, peer)| match &mut peer.link {
                Link::Verbs(link) if !peer.broken => Some((id, &mut **link)),
                _ => None,
            });
            let settings = (&**self.context.ports, self.context.config().keepalive);
            for (id, error) in self.nics.check(links, settings, (self.pace.now, idle)) {
                self.doom_on(id, Err(error));
            }
        }
    }

    /// For a worker that is ending, and so takes no turns: whether an RDMA link is still telling its peer so.
    pub(super) fn lingers_on_card(&mut self, id: PeerId) -> bool {
        self.check_lifeline(id);
        self.pace.now = clock::now();
        let idle = !self.poll_shared_queues();
        self.check_cards(idle);
        matches!(&self[id].link, Link::Verbs(link) if link.is_hanging_up())
    }
}
