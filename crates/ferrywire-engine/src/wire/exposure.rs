//! What a worker tells a peer about a buffer, so that the peer can copy to or from it directly.

use super::verbs::PerRail;
use super::words::{wire_enum, wire_struct};
use crate::kinds::{Path, Vendor};

/// Names a GPU to other processes, in which its ordinal differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DeviceId {
    pub(crate) vendor: Vendor,
    pub(crate) uuid: [u64; 2],
}

wire_struct!(DeviceId { vendor, uuid });

wire_enum! {
    /// An address of 0 stands for a buffer in several pieces, which only its owner can walk.
    enum Exposure {
        /// Nothing is on offer: the bytes come through the link.
        1 Hidden,
        /// `pinned` names the driver that has locked the memory.
        2 Host { address: u64, pinned: Option<Vendor> },
        3 Gpu { address: u64, device: DeviceId, export: Option<Export> },
        /// Memory of any kind that is registered with the NICs of an RDMA link.
        4 Nic { address: u64, keys: PerRail },
    }
}

impl Exposure {
    /// The path of a copy to or from it.
    pub(crate) fn path(&self) -> Path {
        match self {
            Self::Hidden | Self::Host { .. } => Path::Cma,
            Self::Gpu { .. } => Path::GpuIpc,
            Self::Nic { .. } => Path::VerbsRdma,
        }
    }

    /// Whether another process is told enough to copy from it.
    pub(crate) fn is_reachable(&self) -> bool {
        matches!(
            self,
            Self::Host { address: 1.., .. } | Self::Gpu { export: Some(_), .. } | Self::Nic { .. }
        )
    }

    /// What is left of it for a buffer that `own` serves. One driver can use nothing of another's.
    pub(crate) fn usable_by(self, own: Option<Vendor>) -> Self {
        match self {
            Self::Gpu { device, .. } if own.is_some_and(|own| own != device.vendor) => Self::Hidden,
            Self::Host { address, pinned } if pinned != own && own.is_some() => {
                Self::Host { address, pinned: None }
            }
            usable => usable,
        }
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
