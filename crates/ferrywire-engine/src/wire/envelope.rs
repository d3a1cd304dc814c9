//! Whom a message is for. Tags, active messages, streams, puts and the answers to gets differ only in this.

use super::words::{wire_enum, wire_struct};

/// The longest header of an active message.
pub const MAX_AM_HEADER: usize = 8100;

wire_enum! {
    enum Envelope {
        /// For the first receive that matches. Unless `ticket` is 0, that must be redeemed at the match.
        1 Tag { tag: u64, ticket: u32 },
        /// For handler `id`. The application's header follows the frame's. `reply` is the sending endpoint's ordinal.
        2 Active { id: u32, header_len: usize, reply: Option<u32> },
        /// For the stream of the endpoint with this ordinal.
        3 Stream { ordinal: u32 },
        /// For registered memory. A list of so many bytes follows the frame's header if the payload goes to several places.
        4 Put { target: Target, list_len: u32 },
        /// For the get or atomic that asked.
        5 Reply { receive: u64 },
    }
}

impl Envelope {
    /// Whether the receiver may have to keep the payload until the application asks for it.
    pub(crate) fn needs_credit(&self) -> bool {
        matches!(self, Self::Tag { .. } | Self::Stream { .. })
    }

    /// Whether it carries a put, or answers a get or atomic.
    pub(crate) fn is_access(&self) -> bool {
        matches!(self, Self::Put { .. } | Self::Reply { .. })
    }

    /// The ticket of a tagged message, or 0.
    pub(crate) fn ticket(&self) -> u32 {
        if let Self::Tag { ticket, .. } = *self { ticket } else { 0 }
    }
}

/// A place in the receiver's registered memory, with the secret that opens it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) slot: u32,
    pub(crate) secret: u64,
    pub(crate) address: u64,
}

wire_struct!(Target { slot, secret, address });

/// A place in a list: an offset from the target's address, and a length.
const PLACE_LEN: usize = 12;
/// The most places in one list.
pub(crate) const MAX_PLACES: usize = MAX_AM_HEADER / PLACE_LEN;

pub(crate) fn encode_places(places: impl Iterator<Item = (usize, usize)>) -> Vec<u8> {
    let mut list = Vec::with_capacity(places.size_hint().0 * PLACE_LEN);
    for (offset, len) in places {
        list.extend_from_slice(&(offset as u64).to_le_bytes());
        list.extend_from_slice(&(len as u32).to_le_bytes());
    }
    list
}

pub(crate) fn decode_places(list: &[u8]) -> impl Iterator<Item = (u64, usize)> {
    list.as_chunks::<PLACE_LEN>().0.iter().map(|&[offset @ .., a, b, c, d]| {
        (u64::from_le_bytes(offset), u32::from_le_bytes([a, b, c, d]) as usize)
    })
}
