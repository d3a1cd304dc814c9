//! Hands what completes on a worker's libfabric endpoint to the links and jobs that it concerns.

use super::fabric::{Ended, Fabric, FabricJob, FabricLink, Purpose};
use super::link::Link;
use super::links::Links;
use super::segment::take_frame;
use crate::error::{Error, ErrorKind};
use crate::fabric::Endpoint;
use crate::ids::{Id, PeerId};
use crate::span::Span;
use crate::wire::Kind;
use crate::wire::fabric::Header;
use crate::wire::words::Reader;

fn link(links: &mut Links, id: PeerId) -> Option<&mut FabricLink> {
    if let Link::Fabric(link) = &mut links.peers.get_mut(id)?.link { Some(link) } else { None }
}

/// Collects completions for [`next_frame`]. True if there are any.
pub(super) fn poll(links: &mut Links) -> bool {
    let Some(fabric) = &mut links.fabric else { return false };
    let is_ripe = !fabric.ripe.is_empty();
    let polled = fabric.station.poll().inspect_err(|&error| {
        let linked = links.peers.iter().filter(|(_, peer)| matches!(peer.link, Link::Fabric(_)));
        let linked: Vec<_> = linked.map(|(id, _)| id).collect();
        linked.into_iter().for_each(|id| links.doom_on(id, Err(error)));
    });
    is_ripe || polled == Ok(true)
}

/// Acts on completions up to the next frame. Its bytes stay valid until the next call.
pub(super) fn next_frame(links: &mut Links) -> Option<(PeerId, Kind, Span)> {
    loop {
        let Fabric { station, ripe, reading, .. } = &mut **links.fabric.as_mut()?;
        let is_sane = |id| {
            let peer = links.peers.get(id);
            peer.is_some_and(|at| at.failure.is_none_or(|why| why.kind() != ErrorKind::Protocol))
        };
        if let Some((id, rest, _)) = reading.as_mut().filter(|at| at.1.len() != 0 && is_sane(at.0))
        {
            match (*id, take_frame(rest)) {
                (id, Ok((kind, frame))) => return Some((id, kind, frame)),
                (id, Err(error)) => {
                    *rest = Span::EMPTY;
                    links.doom_on(id, Err(error));
                }
            }
        } else if let Some((.., home)) = reading.take() {
            home.into_iter().for_each(|buffer| station.receive_into(buffer));
        } else if let Some(id) = ripe.pop() {
            if let Some(mut bytes) = link(links, id).and_then(FabricLink::next_early) {
                links.fabric.as_mut()?.reading = Some((id, Span::of_vec(&mut bytes), Err(bytes)));
                note_segment(links, id);
            }
        } else {
            let is_linked =
                |id| links.peers.get(id).is_some_and(|at| matches!(at.link, Link::Fabric(_)));
            let ended = station.next_ended(is_linked)?;
            on_ended(links, ended);
        }
    }
}

fn on_ended(links: &mut Links, Ended { peer, purpose, buffer, result }: Ended) -> Option<()> {
    let Fabric { station, jobs, .. } = &mut **links.fabric.as_mut()?;
    match purpose {
        Purpose::Piece(job, local) => {
            jobs.on_ended(station, (job, local), buffer, result.map(drop))
        }
        Purpose::Datagram(number) => {
            station.give_back(buffer);
            let sent = link(links, peer)?.on_sent(number, result.map(drop));
            // As a reset, the loss would not be worth a warning.
            let cause = "the fabric no longer reaches the peer";
            let lost = |why: Error| {
                links.doom(peer, Error::new(ErrorKind::TimedOut, cause), why.to_string())
            };
            sent.unwrap_or_else(lost);
        }
        Purpose::Receive => {
            let buffer = buffer?;
            let datagram = buffer.span.get(0, result.unwrap_or(0)).unwrap_or_default();
            let (id, segment) = admit(links, datagram).unwrap_or_default();
            links.fabric.as_mut()?.reading = Some((id, segment, Ok(buffer)));
        }
    }
    Some(())
}

/// The datagram's segment, if that is its link's next.
fn admit(links: &mut Links, datagram: Span) -> Option<(PeerId, Span)> {
    let header: Header = Reader(datagram.bytes()).take().ok()?;
    let id = PeerId::from_word(header.to.peer);
    let segment = datagram.part(Header::LEN, datagram.len() - Header::LEN);
    let is_next = link(links, id)?.on_datagram(header, segment.bytes());
    links.doom_on(id, is_next.map(drop));
    note_segment(links, id);
    is_next.ok()?.then_some((id, segment))
}

/// A peer's datagram has come, its next segment is about to be read, or its link has come up.
pub(super) fn note_segment(links: &mut Links, id: PeerId) {
    let Some(link) = link(links, id) else { return };
    let (has_early, owes_count, has_ended) =
        (link.has_early(), link.owes_count(), link.has_ended());
    if has_ended {
        links.doom_on(id, Err(Error::PEER_GONE));
    }
    links.fabric.iter_mut().for_each(|fabric| fabric.ripe.extend(has_early.then_some(id)));
    if owes_count {
        links.mark_busy(id);
    }
}

/// The endpoint that can read and write a peer's memory, if any can.
pub(crate) fn endpoint_to(links: &Links, id: PeerId) -> Option<&Endpoint> {
    let Link::Fabric(link) = &links.peers.get(id)?.link else { return None };
    links.fabric.as_ref().filter(|_| link.has_rma()).map(|fabric| &fabric.station.endpoint)
}

/// Starts a job for a peer that [`endpoint_to`] has just found.
pub(crate) fn start_job(links: &mut Links, id: PeerId, job: FabricJob) {
    if let (Link::Fabric(link), Some(fabric)) = (&links.peers[id].link, &mut links.fabric) {
        link.start(&mut fabric.jobs, &mut fabric.station, job);
    }
}
