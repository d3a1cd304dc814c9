//! Memory of any kind that the application asks the library for.
#![allow(unsafe_code)]

use super::arena::Extent;
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::{GpuMemory, Piece};
use crate::kinds::{MemoryKind, Vendor};
use crate::os::mapping::Mapping;
use crate::span::Span;
use crate::wire::key::Place;

/// Zeroed memory that is freed on drop.
pub struct Allocation {
    backing: Backing,
    kind: MemoryKind,
    len: usize,
}

enum Backing {
    /// The extent is absent if descriptors ran out. The memory is then private, and peers reach it more slowly.
    Host(Mapping, Option<Extent>),
    Gpu(GpuMemory),
}

impl Allocation {
    /// Host memory can be mapped by local peers. For the other kinds, `device` initialises
    /// the driver and uses that device's primary context, and `None` uses the thread's current context.
    pub fn new(kind: MemoryKind, device: Option<u32>, len: usize) -> Result<Self> {
        Self::of_vendor(None, kind, device, len)
    }

    /// As [`Self::new`], from the driver of `vendor`. `None` takes the first that has a GPU, and CUDA before ROCm.
    pub fn of_vendor(
        vendor: Option<Vendor>,
        kind: MemoryKind,
        device: Option<u32>,
        len: usize,
    ) -> Result<Self> {
        let backing = match kind {
            MemoryKind::Host => match Extent::new(len.max(1)) {
                Ok(at) => Backing::Host(at.file().map(at.offset, len.max(1), true)?, Some(at)),
                Err(_) => Backing::Host(Mapping::private(len.max(1))?, None),
            },
            _ => Backing::Gpu(GpuMemory::requested(vendor, kind, device, len)?),
        };
        Ok(Self { backing, kind, len })
    }

    /// Host memory at exactly `address`.
    ///
    /// # Safety
    /// It replaces whatever is mapped there.
    pub unsafe fn host_at(address: *mut u8, len: usize) -> Result<Self> {
        let extent = Extent::new(len.max(1))?;
        // SAFETY: the caller's promise.
        let mapping = unsafe {
            extent.file().map_at(Some(address as usize), extent.offset, len.max(1), true)
        }?;
        Ok(Self { backing: Backing::Host(mapping, Some(extent)), kind: MemoryKind::Host, len })
    }

    /// The first byte.
    pub fn address(&self) -> *mut u8 {
        self.span().address() as *mut u8
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where the memory lives.
    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// Copies bytes out, and waits for them.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        // SAFETY: the slice is borrowed for the whole copy.
        self.copy(
            unsafe { Span::new(into.as_mut_ptr() as usize, into.len()) },
            self.part(offset, into.len())?,
        )
    }

    /// Copies bytes in, and waits until they have landed.
    pub fn write(&self, offset: usize, from: &[u8]) -> Result<()> {
        // SAFETY: the slice is borrowed for the whole copy, and only read.
        self.copy(self.part(offset, from.len())?, unsafe {
            Span::new(from.as_ptr() as usize, from.len())
        })
    }

    fn copy(&self, to: Span, from: Span) -> Result<()> {
        match &self.backing {
            Backing::Gpu(memory) if self.kind.on_gpu() && to.len() != 0 => {
                return memory.copy(Piece::new(to, from));
            }
            _ => to.write(from.bytes()),
        }
        Ok(())
    }

    fn part(&self, offset: usize, len: usize) -> Result<Span> {
        self.span()
            .get(offset, len)
            .ok_or(Error::new(ErrorKind::OutOfRange, "the range lies outside the allocation"))
    }

    pub(crate) fn span(&self) -> Span {
        match &self.backing {
            Backing::Host(mapping, _) => mapping.span(),
            Backing::Gpu(memory) => memory.span(),
        }
        .part(0, self.len)
    }

    pub(super) fn place(&self) -> Option<Place> {
        match &self.backing {
            Backing::Host(_, extent) => extent.as_ref()?.place(),
            Backing::Gpu(_) => None,
        }
    }
}
