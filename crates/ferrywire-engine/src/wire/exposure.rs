//! What a worker tells a local peer about a buffer, so that the peer can copy to or from it directly.

use super::words::{wire_enum, wire_struct};

/// A GPU's UUID. Ordinals differ between processes.
pub(crate) type DeviceId = [u64; 2];

wire_enum! {
    /// An address of 0 stands for a buffer in several pieces, which only its owner can walk.
    enum Exposure {
        /// Nothing is on offer: the bytes come through the link.
        1 Hidden,
        2 Host { address: u64, pinned: bool },
        3 Gpu { address: u64, device: DeviceId, export: Option<Export> },
    }
}

/// An inter-process handle for the whole allocation that holds a GPU buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Export {
    /// The driver's buffer id. Unlike the address, it is never used twice in one process.
    pub(crate) id: u64,
    pub(crate) base: u64,
    pub(crate) handle: [u64; 8],
}

wire_struct!(Export { id, base, handle });
