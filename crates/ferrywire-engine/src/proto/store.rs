//! Messages that have arrived before the application has a place for them.

use slotmap::SlotMap;

use crate::error::Error;
use crate::ids::{MessageId, PeerId};
use crate::matching::{Position, Unexpected};
use crate::span::Span;
use crate::wire::Exposure;

/// Payload buffers come in powers of two from the smallest to the largest class, and are reused.
const SMALLEST: usize = 32;
const CLASSES: usize = 14;
const LARGEST: usize = SMALLEST << (CLASSES - 1);
const SPARE_BYTES: usize = 8 << 20;

pub(crate) struct Held {
    pub(crate) peer: PeerId,
    pub(crate) tag: u64,
    pub(crate) len: usize,
    /// The peer's name for a send that awaits `Done`, or 0.
    pub(crate) send: u64,
    /// What a match must redeem, or 0.
    pub(crate) ticket: u32,
    /// Its place among the messages that tags can match.
    pub(crate) position: Option<Position>,
    pub(crate) body: Body,
}

pub(crate) enum Body {
    /// As much of the payload as has arrived.
    Eager(Vec<u8>),
    Offer(Box<Exposure>),
    /// An offer whose payload is being brought into the store.
    Fetching,
    /// The payload will never come. The receive that matches gets this.
    Lost(Error),
}

impl Held {
    /// The payload, if all of it is here.
    pub(crate) fn whole(&self) -> Option<&[u8]> {
        match &self.body {
            Body::Eager(bytes) if bytes.len() == self.len => Some(bytes),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Store {
    /// Bytes of waiting messages, beyond which peers are asked to keep their payloads.
    budget: usize,
    /// With what each counts against the budget.
    messages: SlotMap<MessageId, (Held, usize)>,
    /// Those that tags can match.
    unexpected: Unexpected<MessageId>,
    bytes: usize,
    spare: [Vec<Vec<u8>>; CLASSES],
    spare_bytes: usize,
}

impl Store {
    pub(crate) fn new(budget: usize) -> Self {
        Self { budget, ..Self::default() }
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, held: Held, is_tagged: bool) -> MessageId {
        let payload = if let Body::Eager(bytes) = &held.body {
            held.len.max(bytes.capacity())
        } else {
            size_of::<Exposure>()
        };
        let charge = size_of::<Held>() + payload;
        self.bytes += charge;
        self.messages.insert_with_key(|id| {
            let position = is_tagged.then(|| self.unexpected.push(held.tag, id));
            (Held { position, ..held }, charge)
        })
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, id: MessageId) -> Option<Held> {
        let (held, charge) = self.messages.remove(id)?;
        self.bytes -= charge;
        if let Some(position) = held.position {
            self.unexpected.remove(position);
        }
        Some(held)
    }

    /// False if [`Self::find`] would find nothing, for a caller that has no registers to spare. A long queue is not worth
    /// searching twice.
    #[inline(always)]
    pub(crate) fn may_match(&mut self, tag: u64, mask: u64) -> bool {
        #[inline(never)]
        fn search(store: &mut Store, tag: u64, mask: u64) -> bool {
            store.unexpected.is_long() || store.find(tag, mask).is_some()
        }
        !self.unexpected.is_empty() && search(self, tag, mask)
    }

    /// The oldest message whose tag equals `tag` in the bits of `mask`.
    #[inline(always)]
    pub(crate) fn find(&mut self, tag: u64, mask: u64) -> Option<MessageId> {
        self.unexpected.find(tag, mask)
    }

    /// Keeps a message from being found again.
    pub(crate) fn claim(&mut self, id: MessageId) {
        let position = self.get_mut(id).and_then(|held| held.position.take());
        position.into_iter().for_each(|position| self.unexpected.remove(position));
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: MessageId) -> Option<&mut Held> {
        self.messages.get_mut(id).map(|(held, _)| held)
    }

    /// Counts the payload of an offer that is being fetched.
    pub(crate) fn charge(&mut self, id: MessageId, len: usize) {
        if let Some((_, charge)) = self.messages.get_mut(id) {
            *charge += len;
            self.bytes += len;
        }
    }

    pub(crate) fn has_room_for(&self, len: usize) -> bool {
        len <= self.budget.saturating_sub(self.bytes)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Those that tags can match, oldest first, and then the others.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Held> {
        let others = self.messages.values().filter(|(held, _)| held.position.is_none());
        self.unexpected.iter().map(|id| &self.messages[id]).chain(others).map(|(held, _)| held)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Held> {
        self.messages.values_mut().map(|(held, _)| held)
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.bytes > self.budget
    }

    /// Whether so much has been taken that peers may send eagerly again.
    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.bytes <= self.budget / 2
    }

    /// An empty buffer for a payload that a peer says is `len` long. A long one grows only as its bytes arrive.
    #[inline]
    pub(crate) fn buffer(&mut self, len: usize) -> Vec<u8> {
        let size = len.clamp(SMALLEST, LARGEST).next_power_of_two();
        let spare = self.spare[class(size)].pop().inspect(|_| self.spare_bytes -= size);
        spare.unwrap_or_else(|| Vec::with_capacity(size))
    }

    /// A tagged message that has come whole, and awaits no answer.
    #[inline(always)]
    pub(crate) fn copy_of(&mut self, peer: PeerId, tag: u64, payload: &[u8]) -> Held {
        let (len, mut bytes) = (payload.len(), self.buffer(payload.len()));
        Span::refill(&mut bytes, payload);
        Held { peer, tag, len, send: 0, ticket: 0, position: None, body: Body::Eager(bytes) }
    }

    #[inline]
    pub(crate) fn recycle(&mut self, mut bytes: Vec<u8>) {
        let size = bytes.capacity();
        if size.is_power_of_two()
            && (SMALLEST..=LARGEST).contains(&size)
            && self.spare_bytes < SPARE_BYTES
        {
            bytes.clear();
            self.spare_bytes += size;
            self.spare[class(size)].push(bytes);
        }
    }
}

#[inline]
fn class(size: usize) -> usize {
    (size / SMALLEST).trailing_zeros() as usize
}
