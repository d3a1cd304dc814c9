//! Adds flows to a TCP link once it has carried long payloads.
//!
//! The side that accepted the first connection invites the other, through the link, to an address whose secret opens
//! only that link. So flows are dialled in the direction that is known to work. One that cannot be made is done without.

use std::net::SocketAddr;

use super::sockets::{PendingConnection, Source, Wireup};
use crate::error::{Error, Result};
use crate::ids::{PeerId, PendingId};
use crate::os::tcp_socket::TcpSocket;
use crate::os::{clock, host, process};
use crate::policy::tuning::{ADDED_FLOWS, ADDED_ON_ONE_RAIL};
use crate::transport::link::Link;
use crate::transport::links::Links;
use crate::transport::tcp::{Dial, Dialled, rails};
use crate::wire::greeting::{Greeting, Proof, Purpose, prove, same};
use crate::wire::{Address, Identity, Secret};

const UNINVITED: Error =
    Error::protocol("a connection asks to join a link that has no place for it");

impl Wireup {
    /// Follows each reading and writing of a link.
    #[inline(always)]
    pub(crate) fn tend_flows(&mut self, links: &mut Links, id: PeerId) {
        if matches!(&links[id].link, Link::Tcp(link) if link.has_been_busy()) {
            self.tend_busy_link(links, id);
        }
    }

    #[inline(never)]
    fn tend_busy_link(&mut self, links: &mut Links, id: PeerId) {
        let peer = &mut links[id];
        let Link::Tcp(link) = &mut peer.link else { return };
        link.watch();
        let outcome = match peer.has_dialled {
            true => link.take_invitation().map(|bytes| dial_flows(links, id, &bytes)),
            false => link.has_become_busy().then(|| invite(links, id)),
        };
        if let Some(outcome) = outcome {
            outcome.unwrap_or_else(|error| log::debug!("no more TCP flows: {error}"));
            self.advance_flows(links, id);
        }
    }

    /// Carries on with the flows that are being dialled.
    pub(super) fn advance_flows(&mut self, links: &mut Links, id: PeerId) {
        let peer = &mut links.peers[id];
        let Link::Tcp(link) = &mut peer.link else { return };
        for mut dial in std::mem::take(&mut link.dials) {
            let (Greeting::Join { from, flow, .. }, Some(secret)) = (dial.greeting, link.secret)
            else {
                continue;
            };
            let expected = || prove(secret, Purpose::Joined, from, flow.into());
            let is_peer = |answer: &_| matches!(*answer, Greeting::Joined { proof } if same(proof, expected()));
            match dial.advance(&links.poller, clock::now(), is_peer) {
                Dialled::Pending => link.dials.push(dial),
                Dialled::Answered(greeter, _) => link.add_dialled(flow, greeter.socket),
                Dialled::Failed(_, cause) => {
                    log::info!("no TCP flow to peer {:016x} at {cause}", peer.worker)
                }
            }
        }
        if !link.dials.is_empty() && !self.dialling.contains(&id) {
            self.dialling.push(id);
        }
        if peer.unwritten() != 0 {
            links.mark_busy(id);
        }
    }

    /// A pending connection asks to be flow number `flow` of a link with worker `from`.
    pub(super) fn on_join(
        &mut self,
        links: &mut Links,
        id: PendingId,
        (from, flow, proof): (u64, u8, Proof),
    ) -> Result<()> {
        let Some(PendingConnection::Tcp { greeter, .. }) = self.pending.remove(id) else {
            return Ok(());
        };
        let has_room = added_flows(links) < ADDED_FLOWS;
        for peer in links.peers.values_mut().filter(|at| at.worker == from && !at.has_dialled) {
            if let Link::Tcp(link) = &mut peer.link
                && let Some(secret) = link.secret.filter(|_| has_room && link.admits(flow))
                && same(proof, prove(secret, Purpose::Join, from, flow.into()))
            {
                let proof = prove(secret, Purpose::Joined, from, flow.into());
                greeter.write(&Greeting::Joined { proof })?;
                link.add_accepted(flow, greeter.socket);
                return Ok(());
            }
        }
        Err(UNINVITED)
    }
}

/// How many rails a link may have, if it may have more than one flow.
fn most_rails(links: &Links) -> Option<usize> {
    let most = links.context.config().rdma.rendezvous_rails.unwrap_or(usize::MAX);
    (most > 1 && added_flows(links) < ADDED_FLOWS).then_some(most)
}

fn added_flows(links: &Links) -> usize {
    let added = |link: &Link| if let Link::Tcp(link) = link { link.added_flows() } else { 0 };
    links.peers.values().map(|peer| added(&peer.link)).sum()
}

/// Whoever has only overheard the invitation still lacks the secret that the link was made with.
fn flow_secret(links: &Links, id: PeerId, invitation: Secret) -> Secret {
    let secret = match &links[id] {
        peer if peer.private => links.context.shared_secret,
        peer if peer.has_dialled => peer.address.as_ref().map(|at| at.identity.secret),
        _ => Some(links.address.identity.secret),
    };
    prove(secret.unwrap_or_default(), Purpose::Flows, invitation[0], invitation[1])
}

#[cold]
fn invite(links: &mut Links, id: PeerId) -> Result<()> {
    let nonce = [process::random()?, process::random()?];
    let (secret, may_add) = (flow_secret(links, id, nonce), most_rails(links).is_some());
    let Link::Tcp(link) = &mut links.peers[id].link else { return Ok(()) };
    let Some((home, _)) = link.network_ends().filter(|_| may_add) else { return Ok(()) };
    let sockets = rails::offer(&links.context.interfaces, &links.address.sockets, home);
    let identity = Identity { secret: nonce, ..links.address.identity };
    link.invite(secret, &Address { identity, sockets }.encode());
    Ok(())
}

#[cold]
fn dial_flows(links: &mut Links, id: PeerId, invitation: &[u8]) -> Result<()> {
    let Address { identity, sockets } = Address::decode(invitation)?;
    let secret = flow_secret(links, id, identity.secret);
    let (most, added, from) = (most_rails(links), added_flows(links), links.address.worker_id());
    let Link::Tcp(link) = &mut links.peers[id].link else { return Ok(()) };
    link.secret = Some(secret);
    let Some((ends, most)) = link.network_ends().zip(most) else { return Ok(()) };
    let routes = rails::plan(&links.context.interfaces, &sockets, ends, most, host::source_for);
    for (flow, route) in (1u8..).zip(routes) {
        let limit = if route.repeats { ADDED_ON_ONE_RAIL } else { ADDED_FLOWS };
        if added + usize::from(flow) > limit {
            break;
        }
        let proof = prove(secret, Purpose::Join, from, flow.into());
        let (label, keepalive) = (Source::Peer(id).label(), links.context.config().keepalive);
        let mut dial =
            Dial::new(Vec::new(), Greeting::Join { from, flow, proof }, label, keepalive);
        match TcpSocket::connect(route.to, Some(SocketAddr::new(route.from, 0)))
            .and_then(|socket| dial.add_once(&links.poller, socket, route.to, clock::now()))
        {
            Ok(()) => link.dials.push(dial),
            Err(error) => log::info!("no TCP flow to {}: {error}", route.to),
        }
    }
    Ok(())
}
