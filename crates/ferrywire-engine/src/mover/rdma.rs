//! RDMA reads and writes, on the rails of a link.
//!
//! A registration meets a NIC only when a peer on such a link asks for its keys, so a job on one machine locks no
//! memory. Until the answer is back, accesses travel as messages. Atomics always do: a NIC's are not atomic with those
//! of the target's CPU, which serves the other paths.

use hashbrown::HashMap;
use slotmap::{DefaultKey, SlotMap};

use super::contract::{AccessOp, Copying, Crossing, Later, Mover, Output, Outputs, Pins, Waiter};
use crate::config::Scheme;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{Id, PeerId, PerPeer};
use crate::kinds::{Access, Direction, Path};
use crate::memory::{Buffer, Part, Pinned, Pinner, Wanted};
use crate::policy::tuning::{WORTH_A_DOORBELL, WORTH_A_LOOK};
use crate::transport::{Job, Links};
use crate::verbs::Rights;
use crate::wire::verbs::{Notice, PerRail};
use crate::wire::{Exposure, Target};

const NO_KEYS: Error = Error::new(ErrorKind::InvalidKey, "no rail has keys to both buffers");

#[derive(Default)]
pub(super) struct Rdma {
    /// Reads and writes under way, with the registrations made for them.
    pub(super) jobs: SlotMap<DefaultKey, (Pinned, Purpose)>,
    pub(super) pinner: Pinner,
    /// The NIC's keys to a peer's registrations: by slot, the secret and the keys. There are none until it has answered.
    keys: PerPeer<HashMap<u32, (u64, PerRail)>>,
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
        let wanted = wanted(part, Rights::of(access), scheme != Scheme::Auto);
        let Some(wanted) = wanted.filter(|_| is_useful && part.len != 0) else {
            return Exposure::Hidden;
        };
        let pinned = pins.get_or_insert_with(|| Box::new(self.pin(links, peer, &wanted)));
        let exposure = Exposure::Nic { address: wanted.span.address() as u64, keys: pinned.remote };
        if pinned.is_empty() { Exposure::Hidden } else { exposure }
    }

    fn obstacle(&self, links: &Links, peer: PeerId, buffer: &Buffer) -> Option<String> {
        let reason = self.pinner.obstacle(buffer.kind(), buffer.len())?;
        let cause = links[peer].ledger.cause_against(Path::VerbsRdma);
        Some(cause.map_or(reason.into(), |cause| format!("{reason} ({cause})")))
    }

    fn copy(&mut self, links: &mut Links, crossing: &Crossing, waiter: Later) -> Result<Copying> {
        let &Exposure::Nic { address, keys } = crossing.remote else { return Err(NO_KEYS) };
        let forced = links.context.config().rendezvous_scheme != Scheme::Auto;
        let (job, pinned) =
            self.prepare(links, crossing, (address, keys), forced).ok_or(NO_KEYS)?;
        self.start(links, crossing.peer, job, (pinned, Purpose::Copy(waiter())));
        Ok(Copying::Started)
    }

    /// A write ends when the peer's NIC has acknowledged it, so a flush has nothing more to ask.
    fn access(&mut self, links: &mut Links, op: AccessOp, outputs: &mut Outputs) {
        let (peer, local) = (op.peer, op.buffer.part(0, op.buffer.len()));
        let keys = self.keys_to(links, peer, op.key.target(op.address), outputs);
        let (remote, direction) = (&Exposure::Hidden, op.kind.direction());
        let crossing = Crossing { peer, local, remote, offset: 0, direction };
        match self.prepare(links, &crossing, (op.address, keys), false) {
            Some((job, pinned)) => self.start(links, peer, job, (pinned, Purpose::Access(op))),
            None => outputs.push_back(Output::Declined(op, None)),
        }
    }

    /// The peer hears of a broken queue pair before anything is tried again another way, so that it has shut out stray
    /// writes by then.
    fn poll(&mut self, links: &mut Links, outputs: &mut Outputs) {
        while let Some(peer) = links.next_stirred() {
            let Some(rails) = links.rails(peer) else { continue };
            outputs.extend(rails.notices.drain(..).map(|notice| Output::Notice(peer, notice)));
            for (ticket, result) in rails.finished.drain(..) {
                let Some((_, purpose)) = self.jobs.remove(Id::from_word(ticket)) else { continue };
                outputs.push_back(match (purpose, result) {
                    (Purpose::Copy(waiter), _) => Output::Ended(waiter, result),
                    (Purpose::Access(op), Ok(())) => {
                        Output::Ended(op.into_waiter(Path::VerbsRdma, None), result)
                    }
                    (Purpose::Access(op), Err(error)) => {
                        self.keys[peer].remove(&op.key.target(op.address).slot);
                        Output::Declined(op, Some((Path::VerbsRdma, error)))
                    }
                });
            }
        }
    }

    fn forget(&mut self, links: &mut Links, peer: PeerId, outputs: &mut Outputs) {
        links.tell_rails(peer, Err(links[peer].failure.unwrap_or(Error::CANCELED)));
        self.poll(links, outputs);
        self.keys.take(peer);
    }
}

impl Rdma {
    fn pin(&mut self, links: &Links, peer: PeerId, wanted: &Wanted<'_>) -> Pinned {
        let (registry, ledger) = (&links.context.registry, &links[peer].ledger);
        self.pinner.keys(registry, links.ports(peer), wanted, ledger, links.pace.now)
    }

    /// The job for a copy to or from the peer's memory at `address`, if some rail can carry it.
    fn prepare(
        &mut self,
        links: &mut Links,
        &Crossing { peer, local: part, offset, direction, .. }: &Crossing,
        (address, remote_keys): (u64, PerRail),
        forced: bool,
    ) -> Option<(Job, Pinned)> {
        let rights = if direction == Direction::Read { Rights::SINK } else { Rights::SOURCE };
        let wanted = wanted(part, rights, forced).filter(|_| remote_keys != PerRail::default())?;
        // The CPU must not copy into registered memory later on, for that may have been unmapped by then.
        let needs_keys = part.buffer.gpu().is_some() || part.buffer.region().is_some();
        let looks = needs_keys || forced || part.len >= WORTH_A_LOOK;
        let pinned = if looks { self.pin(links, peer, &wanted) } else { Pinned::default() };
        let (local, local_keys, address) =
            (wanted.span, pinned.local, address.wrapping_add(offset as u64));
        let job = Job { ticket: 0, direction, local, local_keys, address, remote_keys };
        (!(needs_keys && pinned.is_empty()) && links.rails(peer)?.can_carry(&job))
            .then_some((job, pinned))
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

    /// The NIC's keys to a peer's registration, which are asked for the first time.
    pub(super) fn keys_to(
        &mut self,
        links: &mut Links,
        peer: PeerId,
        target: Target,
        outputs: &mut Outputs,
    ) -> PerRail {
        let known =
            self.keys[peer].get(&target.slot).filter(|(secret, _)| *secret == target.secret);
        if let Some(&(_, keys)) = known {
            return keys;
        }
        if links.rails(peer).is_some() {
            self.keys[peer].insert(target.slot, (target.secret, PerRail::default()));
            outputs.push_back(Output::Notice(peer, Notice::AskKeys { target }));
        }
        PerRail::default()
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
                let region = links.context.registry.find(target.slot).filter(|region| {
                    region.open(target, 0, Access { read: false, write: false }).is_ok()
                        && region.is_pinnable()
                });
                let keys = links.ports(peer).map(|port| {
                    let keys = region.as_ref()?.keys(port?);
                    if let Some(error) = keys.err().filter(|&error| error != Error::REVOKED) {
                        links[peer].ledger.fall_back(Path::VerbsRdma, error);
                    }
                    keys.ok().map(|keys| keys.remote)
                });
                return Some(Notice::Keys { target, keys: PerRail(keys) });
            }
            Notice::Keys { target, keys } => {
                let asked = self.keys[peer].get_mut(&target.slot);
                asked.filter(|at| at.0 == target.secret).into_iter().for_each(|at| at.1 = keys);
            }
            _ => links.tell_rails(peer, Ok(notice)),
        }
        None
    }
}
