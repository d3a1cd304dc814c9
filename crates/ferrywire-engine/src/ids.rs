//! Names for a worker's objects. Each carries a generation, so a stale one finds nothing.

use std::ops::{Index, IndexMut};

use slotmap::{Key, KeyData, SecondaryMap, new_key_type};

new_key_type! {
    /// An endpoint of one worker.
    pub struct EndpointId;
    /// A listening socket of one worker.
    pub struct ListenerId;
    /// A message that was claimed, or the rendezvous payload of an active message.
    pub struct MessageId;

    pub(crate) struct PeerId;
    pub(crate) struct SendId;
    pub(crate) struct ReceiveId;
    pub(crate) struct PendingId;
    pub(crate) struct FlushId;
    pub(crate) struct OrderedId;
}

/// The front end's name for an operation. It comes back in exactly one event if, and only if, the call answered that the
/// operation is pending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub usize);

/// An id as one word, which is never 0. Any word can be turned back.
pub(crate) trait Id: Key {
    fn word(self) -> u64 {
        self.data().as_ffi()
    }

    fn from_word(word: u64) -> Self {
        KeyData::from_ffi(word).into()
    }
}

impl<K: Key> Id for K {}

impl MessageId {
    /// The id as a word that is never 0.
    pub fn to_bits(self) -> u64 {
        self.word()
    }

    /// The id that [`Self::to_bits`] gave.
    pub fn from_bits(bits: u64) -> Self {
        Self::from_word(bits)
    }
}

/// What one part of a worker keeps for each object of another part's. A record is blank until it is first changed.
#[derive(Default)]
pub(crate) struct Records<K: Key, T> {
    records: SecondaryMap<K, T>,
    blank: T,
    /// Takes the changes for an object whose slot has gone to another.
    stale: T,
}

pub(crate) type PerPeer<T> = Records<PeerId, T>;

impl<K: Key, T: Default> Records<K, T> {
    /// `None` in place of a blank one.
    #[inline(always)]
    pub(crate) fn get_mut(&mut self, id: K) -> Option<&mut T> {
        self.records.get_mut(id)
    }

    pub(crate) fn take(&mut self, id: K) -> T {
        self.records.remove(id).unwrap_or_default()
    }

    #[cold]
    fn make(&mut self, id: K) -> &mut T {
        self.stale = T::default();
        self.records.entry(id).map_or(&mut self.stale, |entry| entry.or_default())
    }
}

impl<K: Key, T> Index<K> for Records<K, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: K) -> &T {
        self.records.get(id).unwrap_or(&self.blank)
    }
}

impl<K: Key, T: Default> IndexMut<K> for Records<K, T> {
    #[inline(always)]
    fn index_mut(&mut self, id: K) -> &mut T {
        if self.records.contains_key(id) { &mut self.records[id] } else { self.make(id) }
    }
}
