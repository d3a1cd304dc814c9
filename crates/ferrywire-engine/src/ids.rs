//! Names for a worker's objects. Each carries a generation, so a stale one finds nothing.

use std::ops::{Index, IndexMut};

use slotmap::{Key, KeyData, new_key_type};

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
    pub(crate) struct ListId;
    pub(crate) struct TableId;
    pub(crate) struct OrderedId;
    pub(crate) struct ChannelId;
}

/// The front end's name for an operation. It comes back in exactly one event if, and only if, the call answered that the
/// operation is pending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub usize);

/// Whom an access is made for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Asker {
    One(Token),
    /// Several calls, which were gathered into it.
    List(ListId),
    /// A table of blocks, of which it is a part.
    Table(TableId),
}

/// An id as one word, which is never 0. Any word can be turned back.
pub(crate) trait Id: Key {
    fn word(self) -> u64 {
        self.data().as_ffi()
    }

    fn slot(self) -> usize {
        self.word() as u32 as usize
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
    /// By slot. The short path looks here, and a `SecondaryMap` takes three times the instructions.
    records: Vec<(K, T)>,
    blank: T,
    /// Takes the changes for an object whose slot has gone to another.
    stale: T,
}

pub(crate) type PerPeer<T> = Records<PeerId, T>;

impl<K: Key, T: Default> Records<K, T> {
    /// `None` in place of a blank one.
    #[inline(always)]
    pub(crate) fn get_mut(&mut self, id: K) -> Option<&mut T> {
        self.records.get_mut(id.slot()).and_then(|(key, record)| (*key == id).then_some(record))
    }

    pub(crate) fn take(&mut self, id: K) -> T {
        self.get_mut(id).map(std::mem::take).unwrap_or_default()
    }

    #[cold]
    fn make(&mut self, id: K) -> &mut T {
        if !id.is_null() && self.records.len() <= id.slot() {
            self.records.resize_with(id.slot() + 1, Default::default);
        }
        // The generation is the word's high half.
        match self.records.get_mut(id.slot()) {
            Some(entry) if entry.0.is_null() || entry.0.word() < id.word() => {
                *entry = (id, T::default());
                &mut entry.1
            }
            _ => {
                self.stale = T::default();
                &mut self.stale
            }
        }
    }
}

impl<K: Key, T> Index<K> for Records<K, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: K) -> &T {
        match self.records.get(id.slot()) {
            Some((key, record)) if *key == id => record,
            _ => &self.blank,
        }
    }
}

impl<K: Key, T: Default> IndexMut<K> for Records<K, T> {
    #[inline(always)]
    fn index_mut(&mut self, id: K) -> &mut T {
        if self.get_mut(id).is_some() { &mut self.records[id.slot()].1 } else { self.make(id) }
    }
}
