//! What stands behind a `ucp_mem_h`, and UCX's memory types.

use std::ffi::c_uint;

use ferrywire_engine::{MemoryKind, Registration, RemoteKey, Vendor};

use crate::abi::*;
use crate::pointer::Named;

pub enum Memory {
    Own(Registration),
    /// From an exported handle, whose bytes are the owner's packed key.
    Imported {
        key: RemoteKey,
        packed: Vec<u8>,
    },
}

impl Named for Memory {
    const NAME: &str = "memory handle";
}

impl Named for RemoteKey {
    const NAME: &str = "remote key";
}

impl Memory {
    /// An address in the process that owns the memory.
    pub fn address(&self) -> Pointer {
        match self {
            Self::Own(registration) => registration.address().cast(),
            Self::Imported { key, .. } => std::ptr::without_provenance_mut(key.address() as usize),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Own(registration) => registration.len(),
            Self::Imported { key, .. } => key.len(),
        }
    }

    pub fn memory_type(&self) -> c_uint {
        match self {
            Self::Own(registration) => memory_type(registration.kind(), registration.vendor()),
            Self::Imported { .. } => UCS_MEMORY_TYPE_UNKNOWN,
        }
    }

    pub fn pack(&self) -> Vec<u8> {
        match self {
            Self::Own(registration) => registration.pack(),
            Self::Imported { packed, .. } => packed.clone(),
        }
    }
}

pub fn memory_type(kind: MemoryKind, vendor: Option<Vendor>) -> c_uint {
    match (kind, vendor) {
        (MemoryKind::Host | MemoryKind::Pinned, _) => UCS_MEMORY_TYPE_HOST,
        (MemoryKind::Managed, Some(Vendor::Rocm)) => UCS_MEMORY_TYPE_ROCM_MANAGED,
        (_, Some(Vendor::Rocm)) => UCS_MEMORY_TYPE_ROCM,
        (MemoryKind::Managed, _) => UCS_MEMORY_TYPE_CUDA_MANAGED,
        _ => UCS_MEMORY_TYPE_CUDA,
    }
}
