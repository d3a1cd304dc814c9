//! RDMA reads and writes, on the rails of a link.
//!
//! A packed key holds the keys of the NICs nearest to its memory, so an access needs nothing of the target's application. Other
//! keys are asked for only where those NICs cannot be reached, and until they come, accesses travel as messages. Atomics always
//! do: a NIC's are not atomic with those of the target's CPU, which serves the other paths.

use hashbrown::HashMap;
use slotmap::{DefaultKey, SlotMap};

use super::contract::{AccessOp, Copying, Crossing, Later, Mover, Output, Outputs, Pins, Waiter};
use crate::config::Scheme;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{Id, PeerId, PerPeer};
use crate::kinds::{Access, Direction, Path};
use crate::memory::{Buffer, Part, Pinned, Pinner, Wanted};
use crate::policy::Reach;
use crate::policy::tuning::{WORTH_A_DOORBELL, WORTH_A_LOOK};
use crate::transport::{Job, Lane, Links};
use crate::verbs::{Ranking, Rights};
use crate::wire::Frame;
use crate::wire::verbs::{Notice, PortKeys, PortPair, RAILS};
use crate::wire::{Exposure, Target};

const NO_KEYS: Error = Error::new(ErrorKind::InvalidKey, "no rail has keys to both buffers");

#[derive(Default)]
pub(super) struct Rdma {
    /// Reads and writes under way, with the registrations made for them.
    pub(super) jobs: SlotMap<DefaultKey, (Pinned, Purpose)>,
    pub(super) pinner: Pinner,
    /// The registrations of a peer whose packed keys will not do: by slot, the secret and, once it has been asked, the keys.
    /// Those are empty until it has answered.
    asked: PerPeer<HashMap<u32, (u64, Option<PortKeys>)>>,
    /// Accesses that wait for their peer's link to come up.
    early: Vec<(PeerId, Vec<AccessOp>)>,
}

pub(super) enum Purpose {
    Copy(Waiter),
    Access(AccessOp),
}

/// `None` for a buffer in pieces.
fn wanted(part: Part<'_>, rights: Rights, forced: bool) -> Option<Wanted<'_>> {
    let span = part.buffer.contiguous()?.part(part.offset, part.len);
    Some(Wanted { buffer: part.buffer, span, rights, forced })
}

/// Whether a peer could read a buffer through one of the application's registrations.
pub(super) fn is_registered(links: &Links, part: Part<'_>) -> bool {
    wanted(part, Rights::of(Access::READ), false)
        .is_some_and(|wanted| links.context.registry.reusable(&wanted).is_some())
}

/// Whether a peer's link is on its way, and is expected to have rails.
fn is_linking(links: &Links, peer: PeerId) -> bool {
    links.sound(peer).is_ok_and(|at| at.capabilities.reach == Reach::Nic && !at.link.can_write())
}

impl Mover for Rdma {
    fn expose(
        &mut self,
        links: &Links,
        peer: PeerId,
        part: Part<'_>,
        access: Access,
        pins: &mut Pins,
    ) -> Exposure {
        let scheme = links.context.config().rendezvous_scheme;
        // A receiver reads, unless the settings ask for writes.
        let is_useful = scheme == Scheme::Put || (access.read && scheme != Scheme::Stream);
        // A writer reads its last byte back.
        let wanted =
            wanted(part, Rights::of(Access { read: true, ..access }), scheme != Scheme::Auto);
        let Some(wanted) = wanted.filter(|_| is_useful && part.len != 0) else {
            return Exposure::Hidden;
        };
        let ports =
            links.reachable_ports(peer, &links.context.ports.for_message(part.buffer.gpu()));
        let pinned = pins.get_or_insert_with(|| Box::new(self.pin(links, peer, ports, &wanted)));
        let exposure = Exposure::Nic { address: wanted.span.address() as u64, keys: pinned.remote };
        if pinned.is_empty() { Exposure::Hidden } else { exposure }
    }

    fn obstacle(&self, links: &Links, peer: PeerId, buffer: &Buffer) -> Option<String> {
        if links.context.ports.for_message(buffer.gpu()).is_empty() {
            return Some("UCX_IB_GPU_DIRECT_RDMA keeps the cards from GPU memory".into());
        }
        let reason = self.pinner.obstacle(buffer.kind(), buffer.len())?;
        let cause = links[peer].ledger.cause_against(Path::VerbsRdma);
        Some(cause.map_or(reason.into(), |cause| format!("{reason} ({cause})")))
    }

    fn copy(&mut self, links: &mut Links, crossing: &Crossing, waiter: Later) -> Result<Copying> {
        let &Exposure::Nic { address, keys } = crossing.remote else { return Err(NO_KEYS) };
        let forced = links.context.config().rendezvous_scheme != Scheme::Auto;
        let ranking = links.context.ports.for_message(crossing.local.buffer.gpu());
        let (job, pinned) =
            self.prepare(links, crossing, (address, keys), (&ranking, forced)).ok_or(NO_KEYS)?;
        self.start(links, crossing.peer, job, (pinned, Purpose::Copy(waiter())));
        Ok(Copying::Started)
    }

    /// A write ends when it is visible at the peer, so a flush has nothing more to ask.
    fn access(&mut self, links: &mut Links, op: AccessOp, outputs: &mut Outputs) {
        let (peer, local) = (op.peer, op.buffer.part(0, op.buffer.len()));
        if is_linking(links, peer) && !op.key.key().cards.is_empty() {
            return match self.early.iter_mut().find(|(other, _)| *other == peer) {
                Some((_, waiting)) => waiting.push(op),
                None => self.early.push((peer, vec![op])),
            };
        }
        let ranking = links.context.ports.for_access(op.buffer.gpu());
        let keys = self.keys_to(links, &op, &ranking, outputs);
        let (remote, direction) = (&Exposure::Hidden, op.kind.direction());
        let crossing = Crossing { peer, local, remote, offset: 0, direction };
        match self.prepare(links, &crossing, (op.address, keys), (&ranking, false)) {
            Some((job, pinned)) => self.start(links, peer, job, (pinned, Purpose::Access(op))),
            None => outputs.push_back(Output::Declined(op, None)),
        }
    }

    /// The peer hears of a broken queue pair before anything is tried again another way, so that it has shut out stray
    /// writes by then.
    fn poll(&mut self, links: &mut Links, outputs: &mut Outputs) {
        while let Some(index) = self.early.iter().position(|&(peer, _)| !is_linking(links, peer)) {
            self.early
                .swap_remove(index)
                .1
                .into_iter()
                .for_each(|op| self.access(links, op, outputs));
        }
        while let Some(peer) = links.next_stirred() {
            let Some(rails) = links.rails(peer) else { continue };
            outputs.extend(rails.notices.drain(..).map(|notice| tell(peer, notice)));
            for (ticket, result) in rails.finished.drain(..) {
                let Some((_, purpose)) = self.jobs.remove(Id::from_word(ticket)) else { continue };
                outputs.push_back(match (purpose, result) {
                    (Purpose::Copy(waiter), _) => Output::Ended(waiter, result),
                    (Purpose::Access(op), Ok(())) => {
                        Output::Ended(op.into_waiter(Path::VerbsRdma, None), result)
                    }
                    (Purpose::Access(op), Err(error)) => {
                        // The packed keys may have been revoked, so the next access asks.
                        let Target { slot, secret, .. } = op.key.key().start;
                        self.asked[peer].insert(slot, (secret, None));
                        Output::Declined(op, Some((Path::VerbsRdma, error)))
                    }
                });
            }
        }
    }

    fn forget(&mut self, links: &mut Links, peer: PeerId, outputs: &mut Outputs) {
        links.tell_rails(peer, Err(links[peer].failure.unwrap_or(Error::CANCELED)));
        self.poll(links, outputs);
        self.asked.take(peer);
    }
}

impl Rdma {
    fn pin(
        &mut self,
        links: &Links,
        peer: PeerId,
        ports: [Option<u8>; RAILS],
        wanted: &Wanted<'_>,
    ) -> Pinned {
        let (context, ledger) = (&links.context, &links[peer].ledger);
        let ports = ports.map(|port| Some(&*context.ports[usize::from(port?)]));
        self.pinner.keys(&context.registry, ports, wanted, ledger, links.pace.now)
    }

    /// The job for a copy to or from the peer's memory at `address`, if some rail can carry it.
    fn prepare(
        &mut self,
        links: &Links,
        &Crossing { peer, local: part, offset, direction, .. }: &Crossing,
        (address, keys): (u64, PortKeys),
        (ranking, forced): (&Ranking, bool),
    ) -> Option<(Job, Pinned)> {
        let rights = if direction == Direction::Read { Rights::SINK } else { Rights::SOURCE };
        let pairs = links.pair_ports(peer, ranking, keys);
        let wanted = wanted(part, rights, forced).filter(|_| pairs[0].is_some())?;
        // The CPU must not copy into registered memory later on, for that may have been unmapped by then.
        let needs_keys = part.buffer.gpu().is_some() || part.buffer.region().is_some();
        let looks = needs_keys || forced || part.len >= WORTH_A_LOOK;
        let ports = pairs.map(|pair| pair.map(|(own, _)| own));
        let pinned = if looks { self.pin(links, peer, ports, &wanted) } else { Pinned::default() };
        let is_copied = pinned.is_empty() && !needs_keys;
        let lanes = std::array::from_fn(|index| {
            let ((own, theirs), local) = (pairs[index]?, pinned.local[index]);
            let lane =
                Lane { ports: PortPair { own, theirs: theirs.port }, local, remote: theirs.key };
            (local.is_some() || (is_copied && index == 0)).then_some(lane)
        });
        let (local, address) = (wanted.span, address.wrapping_add(offset as u64));
        (is_copied || !pinned.is_empty())
            .then_some((Job { ticket: 0, direction, local, address, lanes }, pinned))
    }

    /// As with frames, a lone job goes to the NIC at once, and those that follow it are chained.
    fn start(&mut self, links: &mut Links, peer: PeerId, job: Job, record: (Pinned, Purpose)) {
        let (is_long, ticket) =
            (job.local.len() >= WORTH_A_DOORBELL, self.jobs.insert(record).word());
        links.rails(peer).expect("the job was prepared for these").start(Job { ticket, ..job });
        links.mark_busy(peer);
        if !links.pace.in_progress && (links.begin_burst(peer) || is_long) {
            links.transmit(peer);
        }
    }

    /// The NIC's keys to the memory of an access. If the packed ones will not do, others are asked for.
    fn keys_to(
        &mut self,
        links: &mut Links,
        op: &AccessOp,
        ranking: &Ranking,
        outputs: &mut Outputs,
    ) -> PortKeys {
        let (peer, target, packed) = (op.peer, op.key.key().start, op.key.key().cards);
        match self.asked[peer].get(&target.slot).filter(|(secret, _)| *secret == target.secret) {
            Some(&(_, Some(keys))) => return keys,
            None if links.pair_ports(peer, ranking, packed)[0].is_some() => return packed,
            _ => {}
        }
        if links.rails(peer).is_some() && !ranking.is_empty() {
            self.asked[peer].insert(target.slot, (target.secret, Some(PortKeys::default())));
            outputs.push_back(tell(peer, Notice::AskKeys { target }));
        }
        PortKeys::default()
    }

    /// Returns the answer, if one is due.
    pub(super) fn on_notice(
        &mut self,
        links: &mut Links,
        peer: PeerId,
        notice: Notice,
    ) -> Option<Notice> {
        match notice {
            Notice::AskKeys { target } => {
                let region = links.context.registry.find(target.slot);
                let keys = region
                    .filter(|region| region.open(target, 0, Access::NONE).is_ok())
                    .map(|region| {
                        let ports = links
                            .reachable_ports(peer, &links.context.ports.for_access(region.gpu()));
                        let refused = |error| links[peer].ledger.fall_back(Path::VerbsRdma, error);
                        region.remote_keys(&links.context.ports, ports, refused)
                    });
                return Some(Notice::Keys { target, keys: keys.unwrap_or_default() });
            }
            Notice::Keys { target, keys } => {
                let asked = self.asked[peer].get_mut(&target.slot);
                asked
                    .filter(|at| at.0 == target.secret)
                    .into_iter()
                    .for_each(|at| at.1 = Some(keys));
            }
            _ => links.tell_rails(peer, Ok(notice)),
        }
        None
    }
}

pub(super) fn tell(peer: PeerId, notice: Notice) -> Output {
    Output::Frame(peer, Box::new(Frame::Rdma { notice }))
}
