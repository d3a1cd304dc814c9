//! Turns a new TCP connection into a libfabric link, or says why not.

use super::sockets::Source;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::PeerId;
use crate::kinds::Path;
use crate::os::clock;
use crate::transport::datagrams;
use crate::transport::fabric::{Fabric, FabricLink, Station, Verdict};
use crate::transport::link::Link;
use crate::transport::links::Links;
use crate::transport::tcp::Greeter;

/// A worker opens its endpoint for its first peer on the fabric, so a job on one host takes nothing of the card.
pub(super) fn begin(links: &mut Links, id: PeerId, greeter: Greeter) -> Result<()> {
    const ABSENT: Error = Error::new(ErrorKind::Unreachable, "there is no libfabric provider");
    greeter.socket.relabel(Source::Peer(id).label(), false);
    let fabric = match &mut links.fabric {
        Some(fabric) => Ok(fabric),
        none => (links.context.fabric.as_ref().ok_or(ABSENT))
            .and_then(|provider| Station::open(provider, &links.poller))
            .map(|station| none.insert(Fabric::new(station))),
    };
    let link = FabricLink::new(id, greeter, fabric.map(|fabric| &fabric.station))?;
    links.fabric.iter_mut().for_each(|fabric| fabric.pairing.push(id));
    links.replace_link(id, Link::Fabric(link));
    links[id].expect(Path::Fabric);
    links.pace.poll_at = 0;
    Ok(())
}

/// Acts on a link's socket, or on the passing of time while it pairs. Answers the socket and the cause if the fabric does
/// not work with the peer.
pub(super) fn advance(links: &mut Links, id: PeerId) -> Result<Option<(Greeter, Error)>> {
    let Link::Fabric(link) = &mut links.peers[id].link else { return Ok(None) };
    let station = links.fabric.as_mut().map(|fabric| &mut fabric.station);
    if !link.is_pairing() {
        let checked = link.check_socket();
        station.filter(|_| checked.is_err()).into_iter().for_each(Station::read_out);
        return checked.and(Ok(None));
    }
    let Some(verdict) = link.pair(station, clock::now())? else { return Ok(None) };
    match (verdict, links.replace_link(id, Link::Down)) {
        (Verdict::Failed(cause), Link::Fabric(link)) => {
            links.fabric.iter_mut().for_each(|fabric| fabric.forget(id));
            return Ok(Some((link.into_greeter(), cause)));
        }
        (_, link) => links.set_link(id, Path::Fabric, link),
    }
    links.fabric.iter_mut().for_each(|fabric| fabric.pairing.retain(|&other| other != id));
    datagrams::note_segment(links, id);
    Ok(None)
}
