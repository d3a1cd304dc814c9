//! Reads and writes through libfabric.
//!
//! A provider may go on with an access after its registration has closed. So a rendezvous is always the receiver's read,
//! which the link makes sure of, and memory that can be revoked is never shown in one. Puts and gets go straight to the
//! peer's memory only if it hands out a key, which it does where its provider can revoke that. Atomics go as messages.

use std::mem::replace;
use std::sync::Arc;

use hashbrown::HashMap;
use slotmap::{DefaultKey, SlotMap};

use super::contract::{AccessOp, Copying, Crossing, Later, Mover, Output, Outputs, Pins, Waiter};
use crate::config::Scheme;
use crate::error::{Error, ErrorKind, Result};
use crate::fabric::Pin;
use crate::ids::{Id, PeerId, PerPeer};
use crate::kinds::{Access, Direction, Path};
use crate::memory::{Buffer, FabricPinner, Part, Wanted};
use crate::policy::tuning::WORTH_A_LOOK;
use crate::transport::{FabricJob, Links, endpoint_to, start_job};
use crate::verbs::Rights;
use crate::wire::fabric::{Notice, Remote};
use crate::wire::{Exposure, Frame, Target};

const OUT_OF_REACH: Error =
    Error::new(ErrorKind::InvalidKey, "the fabric cannot reach both buffers");

#[derive(Default)]
pub(super) struct Fabric {
    /// What waits for each read and write under way.
    pub(super) jobs: SlotMap<DefaultKey, std::result::Result<Waiter, AccessOp>>,
    pub(super) pinner: FabricPinner,
    /// The provider's keys to a peer's registrations, by slot, each with the registration's secret.
    keys: PerPeer<HashMap<u32, (u64, Key)>>,
}

pub(super) enum Key {
    /// With the accesses that wait for the answer.
    Asked(Vec<AccessOp>),
    /// Of the first byte. With none, accesses go as messages.
    Known(Option<Remote>),
}

impl Key {
    fn decline(self, outputs: &mut Outputs) {
        if let Self::Asked(ops) = self {
            outputs.extend(ops.into_iter().map(|op| Output::Declined(op, None)));
        }
    }
}

impl Mover for Fabric {
    fn expose(
        &mut self,
        links: &Links,
        peer: PeerId,
        part: Part<'_>,
        access: Access,
        pins: &mut Pins,
    ) -> Exposure {
        let scheme = links.context.config().rendezvous_scheme;
        let shown = || {
            let wanted = wanted(part, Rights::of(Access::READ), scheme != Scheme::Auto)?;
            if pins.is_none() {
                pins.get_or_insert_default().shown = Some(self.pin(links, peer, &wanted)?);
            }
            let pin = pins.as_ref()?.shown.as_ref()?.downcast_ref::<Pin>()?;
            Some(Exposure::Fabric { start: pin.remote(wanted.span) })
        };
        let is_useful = access == Access::READ && scheme != Scheme::Stream;
        is_useful.then(shown).flatten().unwrap_or(Exposure::Hidden)
    }

    fn obstacle(&self, links: &Links, peer: PeerId, buffer: &Buffer) -> Option<String> {
        let reason =
            self.pinner.obstacle(&links.fabric.as_ref()?.station.endpoint, buffer.kind())?;
        let cause = links[peer].ledger.cause_against(Path::FabricRma);
        Some(cause.map_or(reason.into(), |cause| format!("{reason} ({cause})")))
    }

    fn copy(&mut self, links: &mut Links, crossing: &Crossing, waiter: Later) -> Result<Copying> {
        let &Crossing {
            peer,
            local,
            remote: &Exposure::Fabric { start },
            offset,
            direction: Direction::Read,
        } = crossing
        else {
            return Err(OUT_OF_REACH);
        };
        let job = self.prepare(links, peer, (Direction::Read, local), start.add(offset as u64));
        let job = job.ok_or(OUT_OF_REACH)?;
        let ticket = self.jobs.insert(Ok(waiter())).word();
        start_job(links, peer, FabricJob { ticket, is_offer: true, ..job });
        Ok(Copying::Started)
    }

    /// A write ends when the peer would see it, so a flush or a fence needs no order from the provider.
    fn access(&mut self, links: &mut Links, op: AccessOp, outputs: &mut Outputs) {
        let start = match self.key_to(links, op.peer, op.key.key().start, outputs) {
            Some(Key::Asked(waiting)) => return waiting.push(op),
            Some(Key::Known(start)) => *start,
            None => None,
        };
        let (peer, local) = (op.peer, (op.kind.direction(), op.buffer.part(0, op.buffer.len())));
        let remote = start.map(|start| start.add(op.address - op.key.address()));
        match remote.and_then(|remote| self.prepare(links, peer, local, remote)) {
            Some(job) => {
                let ticket = self.jobs.insert(Err(op)).word();
                start_job(links, peer, FabricJob { ticket, ..job });
            }
            None => outputs.push_back(Output::Declined(op, None)),
        }
    }

    fn poll(&mut self, links: &mut Links, outputs: &mut Outputs) {
        for (ticket, result) in links.fabric.iter_mut().flat_map(|at| at.jobs.finished.drain(..)) {
            let Some(purpose) = self.jobs.remove(Id::from_word(ticket)) else { continue };
            let output = match (purpose, result.map_err(excuse)) {
                (Ok(waiter), result) => Output::Ended(waiter, result),
                (Err(op), Ok(())) => Output::Ended(op.into_waiter(Path::FabricRma, None), Ok(())),
                (Err(op), Err(error)) => {
                    let keys = self.keys.get_mut(op.peer);
                    let key = keys.and_then(|keys| keys.remove(&op.key.key().start.slot));
                    key.into_iter().for_each(|(_, key)| key.decline(outputs));
                    Output::Declined(op, Some((Path::FabricRma, error)))
                }
            };
            outputs.push_back(output);
        }
    }

    fn forget(&mut self, links: &mut Links, peer: PeerId, outputs: &mut Outputs) {
        let error = links[peer].failure.unwrap_or(Error::CANCELED);
        links.fabric.iter_mut().for_each(|at| at.jobs.fail(&mut at.station, peer, error));
        self.poll(links, outputs);
        self.keys.take(peer).into_values().for_each(|(_, key)| key.decline(outputs));
    }
}

/// `None` for a buffer that is empty, in pieces, or a peer's to revoke.
fn wanted(part: Part<'_>, rights: Rights, forced: bool) -> Option<Wanted<'_>> {
    let span = part.buffer.contiguous()?.part(part.offset, part.len);
    (part.len != 0 && part.buffer.region().is_none()).then_some(Wanted {
        buffer: part.buffer,
        span,
        rights,
        forced,
    })
}

/// Providers tell of a key that has been revoked in these ways, which deserve no warning.
fn excuse(error: Error) -> Error {
    let codes = [libc::EACCES, libc::EKEYREJECTED, libc::ECANCELED, libc::ENOTCONN];
    if error.errno().is_some_and(|errno| codes.contains(&errno)) { Error::REVOKED } else { error }
}

impl Fabric {
    fn pin(&mut self, links: &Links, peer: PeerId, wanted: &Wanted<'_>) -> Option<Arc<Pin>> {
        let (registry, endpoint) = (&links.context.registry, endpoint_to(links, peer)?);
        let pinned = self.pinner.pin(registry, endpoint, wanted, links.pace.now)?;
        pinned.inspect_err(|&error| links[peer].ledger.fall_back(Path::FabricRma, error)).ok()
    }

    /// The job for a copy, if the link can carry it.
    fn prepare(
        &mut self,
        links: &Links,
        peer: PeerId,
        (direction, part): (Direction, Part<'_>),
        remote: Remote,
    ) -> Option<FabricJob> {
        let rights = if direction == Direction::Read { Rights::SINK } else { Rights::SOURCE };
        let wanted = wanted(part, rights, false).filter(|_| endpoint_to(links, peer).is_some())?;
        let on_gpu = part.buffer.gpu().is_some();
        let pin =
            (on_gpu || part.len >= WORTH_A_LOOK).then(|| self.pin(links, peer, &wanted)).flatten();
        let job =
            FabricJob { ticket: 0, direction, local: wanted.span, pin, remote, is_offer: false };
        (job.pin.is_some() || !on_gpu).then_some(job)
    }

    /// What is known of the key to a peer's registration, which is asked for the first time.
    pub(super) fn key_to(
        &mut self,
        links: &Links,
        peer: PeerId,
        target: Target,
        outputs: &mut Outputs,
    ) -> Option<&mut Key> {
        links
            .context
            .fabric
            .as_ref()
            .filter(|at| at.may_be_one_sided() && links.sound(peer).is_ok())?;
        let keys = &mut self.keys[peer];
        if keys.get(&target.slot).is_none_or(|(secret, _)| *secret != target.secret) {
            let former = keys.insert(target.slot, (target.secret, Key::Asked(Vec::new())));
            former.into_iter().for_each(|(_, key)| key.decline(outputs));
            let ask = Frame::Fabric { notice: Notice::AskKey { target } };
            outputs.push_back(Output::Frame(peer, Box::new(ask)));
        }
        keys.get_mut(&target.slot).map(|(_, key)| key)
    }

    /// These come through any link, since the one that was expected may not have been made.
    pub(super) fn on_notice(
        &mut self,
        links: &mut Links,
        peer: PeerId,
        notice: Notice,
        outputs: &mut Outputs,
    ) {
        match notice {
            Notice::AskKey { target } => {
                let notice = Notice::Key { target, start: open_region(links, peer, target) };
                outputs.push_back(Output::Frame(peer, Box::new(Frame::Fabric { notice })));
            }
            Notice::Key { target, start } => {
                let known = self.keys.get_mut(peer).and_then(|keys| keys.get_mut(&target.slot));
                let known = known.filter(|(secret, _)| *secret == target.secret);
                if let Some(Key::Asked(ops)) = known.map(|(_, key)| replace(key, Key::Known(start)))
                {
                    ops.into_iter().for_each(|op| self.access(links, op, outputs));
                }
            }
        }
    }
}

/// The first byte of a registration of ours, if `peer` may put and get there on its own.
fn open_region(links: &Links, peer: PeerId, target: Target) -> Option<Remote> {
    let endpoint = endpoint_to(links, peer).filter(|at| at.is_one_sided)?;
    let region = links.context.registry.find(target.slot).filter(|region| {
        region.open(target, 0, Access::NONE).is_ok()
            && region.is_pinnable()
            && (region.gpu().is_none() || endpoint.takes_gpu())
    })?;
    let opened = region.open_to(endpoint);
    if let Some(error) = opened.err().filter(|&error| error != Error::REVOKED) {
        links[peer].ledger.fall_back(Path::FabricRma, error);
    }
    opened.ok()
}
