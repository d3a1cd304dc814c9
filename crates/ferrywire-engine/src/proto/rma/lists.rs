//! Gathers the puts and gets of a transfer in many pieces into lists, each of which is then one access.
//!
//! A piece costs the GPU a few nanoseconds, so what counts is the host's time: a call that joins a list allocates nothing and
//! asks the driver nothing. No call can complete before the next turn, so until then the allocations that they have named
//! are as the driver described them.

use crate::gpu::Location;
use crate::ids::{EndpointId, PeerId, Token};
use crate::kinds::{MemoryKind, Vendor};
use crate::memory::RemoteKey;
use crate::mover::AccessKind;
use crate::policy::tuning::{FULL_LIST, FULL_LIST_BYTES, FULL_PIECES, LONG_COPY};
use crate::span::Span;
use crate::wire::MAX_PLACES;

const _: () = assert!(FULL_LIST <= MAX_PLACES);
/// So many lists are open at a time, and so many allocations are remembered.
const MOST_OPEN: usize = 8;
const MOST_KNOWN: usize = 64;

#[derive(Default)]
pub(crate) struct Lists {
    pub(super) open: Vec<List>,
    /// The one that was last joined.
    last: usize,
    /// The newest comes first.
    known: Vec<Location>,
}

/// Accesses of one kind, through one endpoint and key, with local memory that one context's kernels can reach.
pub(super) struct List {
    pub(super) kind: AccessKind,
    pub(super) peer: PeerId,
    pub(super) endpoint: EndpointId,
    pub(super) key: RemoteKey,
    pub(super) location: Location,
    vendor: Vendor,
    /// The memory that its last piece lies in.
    reached: Location,
    /// For each: its local memory with the offset of that in the list, and its offset in the key's memory.
    pub(super) pieces: Vec<(usize, Span)>,
    pub(super) offsets: Vec<usize>,
    /// Those that complete with it.
    pub(super) tokens: Vec<Token>,
    len: usize,
}

/// One call.
#[derive(Clone, Copy)]
pub(crate) struct Listed<'a> {
    pub(crate) kind: AccessKind,
    pub(crate) endpoint: EndpointId,
    pub(crate) key: &'a RemoteKey,
    pub(crate) local: Span,
    pub(crate) address: u64,
}

/// The token of an access that joins a list.
pub enum Joining {
    /// Its own.
    New(Token),
    /// One that the list has already. It completes once.
    Shared(Token),
}

impl List {
    #[inline(always)]
    fn is_for(&self, kind: AccessKind, endpoint: EndpointId, key: &RemoteKey) -> bool {
        self.endpoint == endpoint && self.key.is(key) && self.kind.direction() == kind.direction()
    }

    fn is_full(&self) -> bool {
        self.pieces.len() == FULL_LIST || self.len >= FULL_LIST_BYTES
    }
}

impl Lists {
    /// Of the allocations that are known.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.known.len()
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    /// Adds a call to an open list, if there is one for it and its memory is known. Answers with its token, which `name`
    /// chooses from what the list has so far, and with what the memory is.
    #[inline(always)]
    pub(crate) fn join(
        &mut self,
        call: Listed,
        name: impl FnOnce(&[Token]) -> Option<Joining>,
    ) -> Option<(Token, MemoryKind, Vendor)> {
        let Listed { kind, endpoint, key, local, address } = call;
        let suits = |list: &List| list.is_for(kind, endpoint, key) && list.reached.covers(local);
        if !self.open.get(self.last).is_some_and(suits) {
            self.turn_to(kind, endpoint, key, local)?;
        }
        let list = self.open.get_mut(self.last)?;
        let offset = address.wrapping_sub(key.address()) as usize;
        let is_inside = offset < key.len() && local.len() <= key.len() - offset;
        (is_inside && (1..=LONG_COPY).contains(&local.len()) && !list.is_full()).then_some(())?;
        let token = match name(&list.tokens)? {
            Joining::New(token) => {
                list.tokens.push(token);
                token
            }
            Joining::Shared(token) => token,
        };
        list.pieces.push((list.len, local));
        list.offsets.push(offset);
        list.len += local.len();
        Some((token, list.location.kind, list.vendor))
    }

    /// Finds the list for a call that is not like the last.
    #[inline(never)]
    fn turn_to(
        &mut self,
        kind: AccessKind,
        to: EndpointId,
        key: &RemoteKey,
        local: Span,
    ) -> Option<()> {
        let known = self.known.iter().find(|known| known.covers(local))?;
        self.last = self.open.iter().position(|list| {
            list.is_for(kind, to, key)
                && list.location.kind == known.kind
                && list.location.shares_context(known)
        })?;
        self.open[self.last].reached = *known;
        Some(())
    }

    /// The same for a call that has been checked, and whose memory is at `location`. It opens a list if need be. Once the open
    /// ones are worth a launch, or leave no room, it answers with them all.
    pub(super) fn add(
        &mut self,
        (call, token): (Listed, Token),
        peer: PeerId,
        location: &Location,
    ) -> Vec<List> {
        let name = |_: &[Token]| Some(Joining::New(token));
        if !self.known.iter().any(|known| known.covers(call.local)) {
            let mut grown = *location;
            self.known.retain(|known| !grown.absorb(known));
            self.known.truncate(MOST_KNOWN - 1);
            self.known.insert(0, grown);
        }
        if self.join(call, name).is_some() {
            return Vec::new();
        }
        let Listed { kind, endpoint, key, .. } = call;
        // A list will probably grow as long as the one before it: the layers of a cache are alike.
        let before = self.open.last();
        let (room, calls) = before.map_or((0, 0), |list| (list.pieces.len(), list.tokens.len()));
        let are_due = self.open.len() == MOST_OPEN
            || self.open.iter().any(List::is_full)
            || self.open.iter().map(|list| list.pieces.len()).sum::<usize>() >= FULL_PIECES;
        let due = if are_due { self.open.drain(..).collect() } else { Vec::new() };
        let (pieces, offsets, tokens) =
            (Vec::with_capacity(room), Vec::with_capacity(room), Vec::with_capacity(calls));
        self.open.push(List {
            kind,
            peer,
            endpoint,
            key: key.clone(),
            location: *location,
            vendor: location.driver.vendor(),
            reached: *location,
            pieces,
            offsets,
            tokens,
            len: 0,
        });
        self.join(call, name).expect("the call has been checked");
        due
    }

    pub(super) fn take(&mut self) -> Vec<List> {
        self.known.clear();
        std::mem::take(&mut self.open)
    }
}
