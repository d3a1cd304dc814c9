//! The word before each frame: a kind in the top byte, then the number of a flow, and a length.

use crate::wire::Kind;

/// A `More` frame whose bytes are next on another flow.
pub(super) const STRIPE: u8 = 0x80;
/// The address at which further flows can join the link.
pub(super) const INVITATION: u8 = 0x81;
/// The dialler reads this flow from now on.
pub(super) const READY: u8 = 0x82;

const LEN_BITS: u32 = 48;

pub(super) struct Header {
    pub(super) kind: u8,
    pub(super) flow: u8,
    pub(super) len: usize,
}

impl Header {
    pub(super) fn of(kind: Kind, len: usize) -> [u8; 8] {
        Self { kind: kind as u8, flow: 0, len }.encode()
    }

    pub(super) fn encode(self) -> [u8; 8] {
        (u64::from(u16::from_be_bytes([self.kind, self.flow])) << LEN_BITS | self.len as u64)
            .to_le_bytes()
    }

    pub(super) fn decode(bytes: [u8; 8]) -> Self {
        let len = (u64::from_le_bytes(bytes) % (1 << LEN_BITS)) as usize;
        Self { kind: bytes[7], flow: bytes[6], len }
    }
}
