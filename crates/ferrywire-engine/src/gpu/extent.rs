//! What a peer maps to reach a GPU buffer: its whole allocation, or for virtual memory the physical blocks that it lies in.

use super::context::GpuContext;
use super::driver::{HandleType, Location};
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::MemoryKind;
use crate::os::port::Port;
use crate::wire::greeting::{Purpose, prove};
use crate::wire::{Export, ExportHandle};

#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub(super) first: Location,
    pub(super) size: usize,
    /// Changes when any of its blocks does.
    pub(super) id: u64,
    pub(super) blocks: usize,
}

impl Extent {
    /// The one for `len` bytes at `address`, in the buffer that begins at `location`. Fails with the reason why it has none.
    #[inline]
    pub(crate) fn of(location: &Location, address: usize, len: usize) -> Result<Self> {
        let is_elsewhere = address.wrapping_sub(location.base) >= location.size;
        let first = if is_elsewhere { location.driver.locate(address) } else { Some(*location) };
        let first = exportable(first)?;
        let mut extent = Self { first, size: first.size, id: first.id, blocks: 1 };
        while first.base + extent.size < address.saturating_add(len) {
            if first.kind != MemoryKind::Virtual {
                return Err(unsupported("this driver exports no range of several allocations"));
            }
            let next = exportable(first.driver.locate(first.base + extent.size))?;
            let id = extent.id.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29) ^ next.id;
            extent = Self { first, size: extent.size + next.size, id, blocks: extent.blocks + 1 };
        }
        Ok(extent)
    }

    /// The blocks from the one at `offset` on.
    pub(super) fn blocks_from(&self, offset: usize) -> impl Iterator<Item = Location> {
        let block = |offset| {
            (offset < self.size).then(|| self.first.driver.locate(self.first.base + offset))?
        };
        std::iter::successors(block(offset), move |at| block(at.base + at.size - self.first.base))
    }

    pub(super) fn still_exists(&self) -> bool {
        let again = || Self::of(&self.first, self.first.base, self.size);
        self.first.still_exists()
            && (self.blocks == 1 || again().is_ok_and(|now| now.id == self.id))
    }

    /// Whether a peer needs the owner's help to map it, which takes several times as long.
    pub(super) fn is_handed_out(&self) -> bool {
        self.first.handle_type != Some(HandleType::Ipc)
    }

    pub(crate) fn export(&self, context: &GpuContext) -> Result<Export> {
        let handle = match self.is_handed_out() {
            true => self.port_handle()?,
            false => ExportHandle::Ipc { words: context.enter()?.export(self.first.base)? },
        };
        Ok(Export { id: self.id, base: self.first.base as u64, handle })
    }

    fn port_handle(&self) -> Result<ExportHandle> {
        let port = Port::current().ok_or(unsupported("this process has no service port"))?;
        let proof = prove(port.secret, Purpose::Export, self.id, self.first.base as u64);
        Ok(ExportHandle::Port { port: port.name, size: self.size, proof })
    }
}

fn exportable(location: Option<Location>) -> Result<Location> {
    let at = location.ok_or(unsupported("the range of virtual memory has a gap"))?;
    Err(unsupported(match (at.handle_type, at.kind) {
        (Some(_), _) if at.size != 0 => return Ok(at),
        (_, MemoryKind::Pool) => {
            "the driver cannot export this pool memory to another process: its pool has no shareable handle type"
        }
        (_, MemoryKind::Virtual) => {
            "the driver cannot export this virtual memory to another process: it was made with no shareable handle type"
        }
        (_, MemoryKind::Managed) => {
            "the driver cannot export this managed memory to another process"
        }
        _ => "the driver cannot export this device memory to another process",
    }))
}

const fn unsupported(cause: &'static str) -> Error {
    Error::new(ErrorKind::Unsupported, cause)
}
