//! A worker's endpoint, and the requests under way on it. libfabric can cancel none, so they may outlive their links.

use std::collections::VecDeque;
use std::sync::Arc;

use hashbrown::HashMap;
use slotmap::{DefaultKey, SlotMap};

use super::pool::{Buffer, DATAGRAM, Pool};
use crate::error::{Error, ErrorKind, Result};
use crate::fabric::{Completion, Endpoint, Operation, Pin, Provider, Request, Waker};
use crate::ids::{Id, PeerId};
use crate::kinds::Access;
use crate::os::clock::{self, Millis};
use crate::os::mapping::Mapping;
use crate::os::poller::{OWN, Poller, Watched};
use crate::policy::tuning::{TICK, TIDY};
use crate::span::Span;
use crate::verbs::Rights;
use crate::wire::fabric::{Name, Remote};

/// Posted for all peers. The provider keeps or holds back what comes beyond them.
const RECEIVES: usize = 256;
/// A send is tried so often, with a pause that grows by a tick each time. A provider that has connections drops one at a
/// refused key, with all that was under way on it.
const TRIES: u8 = 8;
/// Peers in later slots have no guard, and so are shown no buffers.
const GUARDS: usize = 16 << 10;
/// Addresses that nothing uses are removed when there are so many, since removing one also drops its connection.
const IDLE_ADDRESSES: usize = 256;
/// A provider may take a poll for each step between a datagram's arrival and its completion.
const LAST_POLLS: u32 = 1024;

/// A peer's number at the endpoint, which is good while a clone lives.
pub(super) type Address = Arc<u64>;

/// The fields are dropped in order, so the provider has let go of the buffers before they are unmapped.
pub(crate) struct Station {
    waker: Option<Watched<Waker>>,
    pub(crate) endpoint: Endpoint,
    pool: Pool,
    guards: Option<(Pin, Mapping)>,
    addresses: HashMap<Name, Address>,
    purge_at: usize,
    requests: SlotMap<DefaultKey, Posted>,
    /// Those that the provider does not have, each with the time before which it is not tried.
    waiting: Vec<(DefaultKey, Millis)>,
    /// How many are not receives.
    outgoing: usize,
    completions: VecDeque<Completion>,
    /// How many empty polls it takes before nothing is thought to have come.
    patience: u32,
}

struct Posted {
    request: Request,
    peer: PeerId,
    purpose: Purpose,
    buffer: Option<Buffer>,
    address: Option<Address>,
    tries: u8,
}

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Receive,
    /// With the segment's number, if it has one.
    Datagram(Option<u32>),
    /// A job's read or write of these bytes of its own, which are none for the read of a guard.
    Piece(DefaultKey, Span),
}

/// A request that has ended. Its buffer is to be given back.
pub(crate) struct Ended {
    pub(crate) peer: PeerId,
    pub(crate) purpose: Purpose,
    pub(crate) buffer: Option<Buffer>,
    pub(crate) result: Result<usize>,
}

impl Station {
    pub(crate) fn open(provider: &Arc<Provider>, poller: &Poller) -> Result<Self> {
        if provider.longest() < DATAGRAM {
            let cause = "the libfabric provider's datagrams are too short";
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        let endpoint = Endpoint::open(provider)?;
        let guards = provider.has_rma().then(|| {
            let words = Mapping::private(8 * GUARDS)?;
            Ok((endpoint.pin(words.span(), None, Rights::of(Access::READ))?, words))
        });
        let mut station = Self {
            guards: guards.transpose()?,
            waker: endpoint.waker().map(|waker| poller.watch(waker, OWN)).transpose()?,
            endpoint,
            pool: Pool::default(),
            addresses: HashMap::new(),
            purge_at: IDLE_ADDRESSES,
            requests: SlotMap::new(),
            waiting: Vec::new(),
            outgoing: 0,
            completions: VecDeque::new(),
            patience: 0,
        };
        for _ in 0..RECEIVES.min(provider.receives()) {
            let buffer = station.buffer()?;
            station.receive_into(buffer);
        }
        Ok(station)
    }

    /// The word that tells a peer whether the buffers that it has read were still on offer, and how the peer names it.
    pub(super) fn guard(&self, peer: PeerId) -> Option<(Span, Remote)> {
        let (pin, words) = self.guards.as_ref()?;
        words.span().get(8 * peer.slot(), 8).map(|word| (word, pin.remote(word)))
    }

    pub(super) fn address(&mut self, name: Name) -> Result<Address> {
        if let Some(known) = self.addresses.get(&name) {
            return Ok(known.clone());
        }
        if self.addresses.len() >= self.purge_at {
            let idle = self.addresses.extract_if(|_, address| Arc::strong_count(address) == 1);
            idle.for_each(|(_, address)| self.endpoint.remove(*address));
            self.purge_at = self.addresses.len() + IDLE_ADDRESSES;
        }
        let address = Arc::new(self.endpoint.insert(name)?);
        self.addresses.insert(name, address.clone());
        Ok(address)
    }

    pub(super) fn buffer(&mut self) -> Result<Buffer> {
        self.pool.take(&self.endpoint)
    }

    pub(crate) fn give_back(&mut self, buffer: Option<Buffer>) {
        buffer.into_iter().for_each(|buffer| self.pool.give_back(buffer));
    }

    pub(crate) fn receive_into(&mut self, buffer: Buffer) {
        let Buffer { span: local, descriptor } = buffer;
        let request = Request { operation: Operation::Receive, local, descriptor };
        self.start(request, PeerId::default(), Purpose::Receive, Some(buffer), None);
    }

    /// Gives the provider a request, now or when it has room. An [`Ended`] follows, unless the peer is forgotten first.
    pub(super) fn start(
        &mut self,
        request: Request,
        peer: PeerId,
        purpose: Purpose,
        buffer: Option<Buffer>,
        address: Option<&Address>,
    ) {
        self.outgoing += usize::from(address.is_some());
        let posted = Posted { request, peer, purpose, buffer, address: address.cloned(), tries: 1 };
        let id = self.requests.insert(posted);
        let is_behind =
            self.waiting.last().is_some_and(|&(last, _)| self.requests[last].peer == peer);
        if is_behind || !self.post(id) {
            self.waiting.push((id, 0));
        }
    }

    /// False if the provider has no room.
    fn post(&mut self, id: DefaultKey) -> bool {
        let posted = self.endpoint.post(id, &self.requests[id].request);
        posted.inspect_err(|&error| self.completions.push_back((id, Err(error)))).unwrap_or(true)
    }

    /// Lets the provider work, and collects completions for [`Self::next_ended`]. True if there are any.
    pub(crate) fn poll(&mut self) -> Result<bool> {
        if !self.endpoint.provider.is_ours() {
            return Ok(self.disown());
        }
        loop {
            let found = &mut self.completions;
            let has_more = self.endpoint.poll(|completion| found.push_back(completion))?;
            if found.is_empty() && self.patience != 0 {
                self.patience -= 1;
            } else if !has_more || found.len() >= RECEIVES {
                break;
            }
        }
        if !self.waiting.is_empty() {
            self.post_waiting();
        }
        Ok(!self.completions.is_empty())
    }

    /// In a forked child, whose copies of the buffers the provider never touches. True if any request is left to end.
    #[cold]
    fn disown(&mut self) -> bool {
        self.waiting.clear();
        self.requests.retain(|_, posted| posted.address.is_some());
        self.completions = self.requests.keys().map(|id| (id, Err(Error::CANCELED))).collect();
        !self.completions.is_empty()
    }

    /// Has the next polls find all that a peer sent before it went.
    pub(crate) fn read_out(&mut self) {
        self.patience = LAST_POLLS;
    }

    fn post_waiting(&mut self) {
        let (mut waiting, now, mut refused) =
            (std::mem::take(&mut self.waiting), clock::now(), None);
        waiting.retain(|&(id, from)| {
            let peer = Some(self.requests[id].peer);
            let stays = now < from || refused == peer || !self.post(id);
            refused = if stays && now >= from { peer } else { refused };
            stays
        });
        self.waiting = waiting;
    }

    /// A send that has failed is tried again if its peer `is_linked`.
    pub(crate) fn next_ended(&mut self, is_linked: impl Fn(PeerId) -> bool) -> Option<Ended> {
        loop {
            let (id, result) = self.completions.pop_front()?;
            let Some(posted) = self.requests.get_mut(id) else { continue };
            let tries = match posted.purpose {
                // A stranger's datagram was too long, or a peer's was cut off and will come again.
                Purpose::Receive => Some(1),
                Purpose::Datagram(_) if posted.tries < TRIES && is_linked(posted.peer) => {
                    Some(posted.tries + 1)
                }
                _ => None,
            };
            if let (Err(_), Some(tries)) = (result, tries) {
                self.waiting.push((id, clock::now() + TICK * Millis::from(posted.tries)));
                posted.tries = tries;
                continue;
            }
            let Posted { peer, purpose, buffer, address, .. } = self.requests.remove(id)?;
            self.outgoing -= usize::from(address.is_some());
            return Some(Ended { peer, purpose, buffer, result });
        }
    }

    /// Fails a peer's requests that the provider does not have, and that are `unwanted`.
    pub(crate) fn withdraw(&mut self, peer: PeerId, unwanted: impl Fn(Purpose) -> bool) {
        let taken = self.waiting.extract_if(.., |&mut (id, _)| {
            self.requests[id].peer == peer && unwanted(self.requests[id].purpose)
        });
        self.completions.extend(taken.map(|(id, _)| (id, Err(Error::CANCELED))));
    }

    /// Has the next arrival or completion end a sleep. False if there is work already.
    pub(crate) fn arm(&self) -> bool {
        !self.endpoint.provider.is_ours() || (self.completions.is_empty() && self.endpoint.arm())
    }

    /// How long the provider may go unpolled. Some send again, or connect, only when they are, and some can miss a wake-up.
    pub(crate) fn next_duty(&self) -> Millis {
        match self.waker.is_some() && self.waiting.is_empty() {
            true if self.outgoing == 0 => TIDY,
            true => TICK,
            false => 1,
        }
    }
}
