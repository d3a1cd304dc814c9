//! Endpoints. All those to one worker share its link. The nth from A to B is paired with the nth from B to A.
//!
//! So an endpoint from a worker to itself is its own counterpart, unless it is one of two twins.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use slotmap::SlotMap;

use super::io::{Io, Step};
use super::stream::Streams;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{EndpointId, PeerId, PerPeer};

/// The ordinals from here on are twins': each even one is paired with the next.
const TWINS: u32 = 1 << 31;
/// Endpoints that a peer can make this worker create, ahead of the application.
const MAX_AHEAD: usize = 1 << 16;
/// So many of a peer's later endpoints are closed before a reply endpoint serves another.
const KEPT_RETIRED: usize = 1024;

#[derive(Default)]
pub(crate) struct Endpoints {
    pub(crate) all: SlotMap<EndpointId, Endpoint>,
    pub(super) of_peer: PerPeer<Family>,
    /// Those that the application has closed, and whose operations have yet to end.
    pub(crate) closing: Vec<EndpointId>,
}

pub(crate) struct Endpoint {
    pub(crate) peer: PeerId,
    ordinal: u32,
    pub(crate) owner: Owner,
    pub(crate) failure: Option<Error>,
    /// Local and remote, if it was made through a listener.
    pub(crate) sockets: Option<Box<(SocketAddr, SocketAddr)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Application,
    /// Made because the peer used its counterpart first. The application gets it if it connects.
    Engine,
    /// Closed, and kept only until its operations have ended. The peer has yet to be told.
    Nobody {
        forced: bool,
    },
}

/// The endpoints to one peer.
#[derive(Default)]
pub(super) struct Family {
    pub(super) by_ordinal: BTreeMap<u32, EndpointId>,
    /// How many the application has made: ordinary ones, and twins.
    made: [u32; 2],
    /// The ordinals of those that the engine made and whose counterparts have been closed, oldest first.
    pub(super) retired: VecDeque<u32>,
    /// Whether the peer has closed its end of a link that was made through a listener.
    pub(super) has_closed: bool,
}

impl Endpoint {
    /// The ordinal of the endpoint that this one is paired with.
    #[inline]
    pub(crate) fn counterpart(&self) -> u32 {
        self.ordinal ^ (self.ordinal / TWINS)
    }
}

impl Family {
    fn is_taken(&self, ordinal: u32) -> bool {
        ordinal % TWINS < self.made[(ordinal / TWINS) as usize]
    }
}

impl Endpoints {
    /// An endpoint that can be used.
    #[inline(always)]
    pub(crate) fn usable(&self, id: EndpointId) -> Result<&Endpoint> {
        let endpoint = self.all.get(id).ok_or(Error::CLOSED)?;
        endpoint.failure.map_or(Ok(endpoint), Err)
    }

    /// The application's next endpoint to a peer.
    pub(crate) fn open(
        &mut self,
        io: &mut Io,
        streams: &mut Streams,
        peer: PeerId,
        twin: bool,
    ) -> Result<EndpointId> {
        loop {
            let made =
                Some(&mut self.of_peer[peer].made[usize::from(twin)]).filter(|made| **made < TWINS);
            let made = made.ok_or(Error::new(
                ErrorKind::Exhausted,
                "too many endpoints were made to one peer",
            ))?;
            let ordinal = std::mem::replace(made, *made + 1) + u32::from(twin) * TWINS;
            let id = self.with_ordinal(io, streams, peer, ordinal)?;
            // The application may have met this one as a reply endpoint, and closed it. Its ordinal is then spent.
            if self.all[id].owner == Owner::Engine {
                (self.all[id].owner, streams.streams[id].is_open) = (Owner::Application, true);
                io.steps.push_back(Step::Stream(id));
                return Ok(id);
            }
        }
    }

    /// This worker's endpoint with `ordinal` to a peer, which is made if there is none.
    pub(super) fn with_ordinal(
        &mut self,
        io: &Io,
        streams: &mut Streams,
        peer: PeerId,
        ordinal: u32,
    ) -> Result<EndpointId> {
        let family = &self.of_peer[peer];
        if let Some(&known) = family.by_ordinal.get(&ordinal) {
            return Ok(known);
        }
        if !family.is_taken(ordinal) && family.by_ordinal.len() > MAX_AHEAD {
            return Err(Error::protocol(
                "the peer uses too many endpoints that have no counterpart here",
            ));
        }
        let fresh = Endpoint {
            peer,
            ordinal,
            owner: Owner::Engine,
            failure: io.links[peer].failure,
            sockets: None,
        };
        let id = match self.take_retired(streams, peer) {
            Some(retired) => {
                streams.remove(retired);
                self.all[retired] = fresh;
                retired
            }
            None => self.all.insert(fresh),
        };
        self.of_peer[peer].by_ordinal.insert(ordinal, id);
        Ok(id)
    }

    /// A reply endpoint that can serve another of the peer's. The application may hold on to one for any time and never
    /// says when it is done, so none can be freed. One that is used again still leads to the same worker.
    fn take_retired(&mut self, streams: &Streams, peer: PeerId) -> Option<EndpointId> {
        let family = &mut self.of_peer[peer];
        while family.retired.len() > KEPT_RETIRED {
            let ordinal = family.retired.pop_front()?;
            let Some(&id) = family.by_ordinal.get(&ordinal) else { continue };
            let (endpoint, stream) = (&self.all[id], &streams.streams[id]);
            if (endpoint.owner, endpoint.failure) == (Owner::Engine, None)
                && stream.arrivals.is_empty()
                && !stream.is_awaited()
            {
                return family.by_ordinal.remove(&ordinal);
            }
        }
        None
    }

    /// Whether the application has had the endpoint with `ordinal`, and let it go. An active message can have made a reply
    /// endpoint in its place.
    pub(super) fn was_closed(&self, peer: PeerId, ordinal: u32) -> bool {
        let family = &self.of_peer[peer];
        family.is_taken(ordinal)
            && family.by_ordinal.get(&ordinal).is_none_or(|&id| self.all[id].owner == Owner::Engine)
    }

    pub(super) fn has_any(&self, peer: PeerId, wanted: impl Fn(Owner) -> bool) -> bool {
        self.of_peer[peer].by_ordinal.values().any(|&id| wanted(self.all[id].owner))
    }

    /// Returns its peer.
    pub(super) fn remove(&mut self, id: EndpointId) -> Option<PeerId> {
        let Endpoint { peer, ordinal, .. } = self.all.remove(id)?;
        self.of_peer[peer].by_ordinal.remove(&ordinal).and(Some(peer))
    }
}
