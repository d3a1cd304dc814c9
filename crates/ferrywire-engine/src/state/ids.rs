//! Names for a worker's objects. Each carries a generation, so a stale one finds nothing.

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
    pub(crate) struct GroupId;
    pub(crate) struct OrderedId;
}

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
