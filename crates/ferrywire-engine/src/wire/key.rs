//! A packed key: what a peer needs to use registered memory.

use super::envelope::Target;
use super::exposure::Exposure;
use super::sealed::{PREFIX_LEN, Seal};
use super::verbs::PortKeys;
use super::words::{Reader, Writer, wire_struct};
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Access;
use crate::os::mapping::FileName;

pub(crate) const SEAL: Seal = Seal {
    magic: *b"FWK",
    // NVSHMEM has room for no more.
    max_len: 256,
    kind: ErrorKind::InvalidKey,
    foreign: "not a Ferrywire key: every rank of a job must run Ferrywire, not UCX",
    other_version: "the key comes from another version of Ferrywire",
    damaged: "the key is damaged or cut short",
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    /// The first byte.
    pub(crate) start: Target,
    pub(crate) len: usize,
    pub(crate) access: Access,
    /// The owner's table of live secrets, and where this key's entry lies in the owner's address space.
    pub(crate) table: Option<FileName>,
    pub(crate) entry: u64,
    pub(crate) exposure: Exposure,
    /// The owner's service port, or 0.
    pub(crate) port: u64,
    /// Where the registration begins, if it is host memory that the library allocated.
    pub(crate) place: Option<Place>,
    /// The keys of the owner's RDMA cards.
    pub(crate) cards: PortKeys,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) file: FileName,
    pub(crate) offset: usize,
}

wire_struct!(Access { read, write });
wire_struct!(Key { start, len, access, table, entry, exposure, port, place, cards });
wire_struct!(Place { file, offset });

impl Key {
    pub(crate) const PREFIX_LEN: usize = PREFIX_LEN;

    pub(crate) fn packed_len(prefix: &[u8; PREFIX_LEN]) -> Result<usize> {
        SEAL.whole_len(prefix)
    }

    pub(crate) fn pack(&self) -> Vec<u8> {
        SEAL.wrap(Writer::of(self).bytes())
    }

    pub(crate) fn unpack(bytes: &[u8]) -> Result<Self> {
        let key: Option<Self> = Reader(SEAL.open(bytes)?).take().ok();
        key.filter(|key| key.start.address.checked_add(key.len as u64).is_some())
            .ok_or(SEAL.damage())
    }

    /// Where `address` lies in the registration, if the key allows `wanted` on `len` bytes there.
    pub(crate) fn offset_of(&self, address: u64, len: usize, wanted: Access) -> Result<usize> {
        if !self.access.covers(wanted) {
            return Err(Error::new(
                ErrorKind::InvalidKey,
                "the registration does not allow this access",
            ));
        }
        let offset = address.wrapping_sub(self.start.address) as usize;
        if offset > self.len || len > self.len - offset {
            return Err(Error::new(
                ErrorKind::OutOfRange,
                "the access lies outside the registered range",
            ));
        }
        Ok(offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::Vendor;
    use crate::wire::verbs::PortKey;
    use crate::wire::{DeviceId, Export, ExportHandle, GpuExposure};

    fn gpu_key() -> Key {
        let export =
            Some(Export { id: 1, base: 4096, handle: ExportHandle::Ipc { words: [9; 8] } });
        Key {
            start: Target { slot: 1, secret: 2, address: 4096 },
            len: 100,
            access: Access::READ,
            table: Some(FileName { descriptor: 3, inode: 4 }),
            entry: 5,
            exposure: Exposure::Gpu {
                at: GpuExposure::new(4096, DeviceId { vendor: Vendor::Rocm, uuid: [6, 7] }, export),
            },
            port: 8,
            place: None,
            cards: PortKeys([Some(PortKey { port: 1, key: 2 }); 2]),
        }
    }

    #[test]
    fn the_longest_key_fits() {
        assert_eq!(Key::unpack(&gpu_key().pack()), Ok(gpu_key()));
    }

    #[test]
    fn only_the_registered_range_and_access_pass() {
        let kind = |address, len, wanted| {
            gpu_key().offset_of(address, len, wanted).map_err(|error| error.kind())
        };
        assert_eq!(kind(4100, 96, Access::READ), Ok(4));
        assert_eq!(kind(4100, 97, Access::READ), Err(ErrorKind::OutOfRange));
        assert_eq!(kind(4095, 1, Access::READ), Err(ErrorKind::OutOfRange));
        assert_eq!(kind(u64::MAX, 2, Access::READ), Err(ErrorKind::OutOfRange));
        assert_eq!(kind(4100, 1, Access::WRITE), Err(ErrorKind::InvalidKey));
    }
}
