//! Memory that the library allocates. The ranges of one allocation's `Memory` values never overlap.

use std::{fmt, sync::Arc};

use ferrywire_engine::{
    self as engine, Access, Allocation, Context, ErrorKind, MemoryKind, Registration, Vendor,
};

use super::buffer::{Contiguous, ContiguousMut, Number};
use crate::error::{Error, Result};

/// Sole ownership of a range of an allocation, on the host or on a GPU.
///
/// Split it to have several ranges in flight at once. The allocation is freed with its last range.
///
/// ```
#[doc = example_setup!()]
/// let mut front = Memory::new(MemoryKind::Host, 0, 16)?;
/// front.write(0, &[1u32, 2])?;
/// let back = front.split_off(8)?;
///
/// let receive = worker.receive(1, u64::MAX, back);
/// let mut whole = endpoint.send(1, front).wait()?.buffer;
/// whole.join(receive.wait()?.buffer).expect("neighbours");
/// assert_eq!(whole.to_vec::<u32>()?, [1, 2, 1, 2]);
/// # Ok::<(), Error>(())
/// ```
pub struct Memory {
    allocation: Arc<Allocation>,
    start: usize,
    len: usize,
}

impl Memory {
    /// Allocates `len` zeroed bytes.
    ///
    /// Host memory ignores `device`. It holds one file descriptor, by which peers on this machine
    /// map it once it is registered; for messages a `Vec` does as well. The other kinds
    /// initialise the GPU driver and use the primary context of that [`Gpu`](crate::Gpu). On a
    /// machine with GPUs of both vendors that is NVIDIA's; [`Self::of_vendor`] chooses.
    ///
    /// ```no_run
    #[doc = example_setup!()]
    /// let mut source = Memory::new(MemoryKind::Device, 0, 12)?;
    /// source.write(0, &[1.0f32, 2.0, 3.0])?;
    /// let receive = worker.receive(1, u64::MAX, Memory::new(MemoryKind::Pool, 0, 12)?);
    /// endpoint.send(1, source).wait()?;
    /// assert_eq!(receive.wait()?.buffer.to_vec::<f32>()?, [1.0, 2.0, 3.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(kind: MemoryKind, device: u32, len: usize) -> Result<Self> {
        Self::allocate(None, kind, device, len)
    }

    /// As [`Self::new`], on a GPU of `vendor`. ROCm has no [`MemoryKind::Virtual`] to allocate.
    pub fn of_vendor(vendor: Vendor, kind: MemoryKind, device: u32, len: usize) -> Result<Self> {
        Self::allocate(Some(vendor), kind, device, len)
    }

    fn allocate(vendor: Option<Vendor>, kind: MemoryKind, device: u32, len: usize) -> Result<Self> {
        let device = (kind != MemoryKind::Host).then_some(device);
        let allocation = Allocation::of_vendor(vendor, kind, device, len).map_err(Error::engine)?;
        Ok(Self { allocation: Arc::new(allocation), start: 0, len })
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The kind of the allocation.
    pub fn kind(&self) -> MemoryKind {
        self.allocation.kind()
    }

    /// The first byte's address, for the application's own kernels. They must have finished
    /// before the memory goes to an operation.
    pub fn as_ptr(&self) -> *mut u8 {
        self.allocation.address().wrapping_add(self.start)
    }

    /// Copies out from `offset` bytes in, and returns when the copy is done.
    ///
    /// ```
    /// use ferrywire::{ErrorKind, Memory, MemoryKind};
    ///
    /// let mut memory = Memory::new(MemoryKind::Host, 0, 8)?;
    /// memory.write(4, &[7u32])?;
    /// let mut words = [9u32; 2];
    /// memory.read(0, &mut words)?;
    /// assert_eq!(words, [0, 7]);
    /// assert_eq!(memory.read(4, &mut words).unwrap_err().kind(), ErrorKind::OutOfRange);
    /// # Ok::<(), ferrywire::Error>(())
    /// ```
    pub fn read<T: Number>(&self, offset: usize, into: &mut [T]) -> Result<()> {
        let at = self.locate(offset, size_of_val(into))?;
        self.allocation.read(at, bytemuck::cast_slice_mut(into)).map_err(Error::engine)
    }

    /// Copies in at `offset` bytes, and returns when the copy is done.
    pub fn write<T: Number>(&mut self, offset: usize, from: &[T]) -> Result<()> {
        let at = self.locate(offset, size_of_val(from))?;
        self.allocation.write(at, bytemuck::cast_slice(from)).map_err(Error::engine)
    }

    /// Copies out as many whole numbers as it holds.
    pub fn to_vec<T: Number>(&self) -> Result<Vec<T>> {
        let mut numbers = vec![T::zeroed(); self.len / size_of::<T>()];
        self.read(0, &mut numbers)?;
        Ok(numbers)
    }

    /// Keeps the first `at` bytes and returns the rest. Nothing is copied.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        let start = self.locate(at, 0)?;
        let rest = Self { allocation: self.allocation.clone(), start, len: self.len - at };
        self.len = at;
        Ok(rest)
    }

    /// Undoes a split. It hands `next` back unless that begins where this range ends.
    pub fn join(&mut self, next: Self) -> Result<(), Self> {
        if !Arc::ptr_eq(&self.allocation, &next.allocation) || self.start + self.len != next.start {
            return Err(next);
        }
        self.len += next.len;
        Ok(())
    }

    /// The allocation then outlives any transfer that is under way when the key is revoked.
    pub(super) fn register(
        &self,
        context: &Context,
        access: Access,
    ) -> engine::Result<Registration> {
        context.register_part(self.allocation.clone(), self.start, self.len, access)
    }

    /// Where in the allocation a part of this range begins.
    fn locate(&self, offset: usize, len: usize) -> Result<usize> {
        if offset.checked_add(len).is_some_and(|end| end <= self.len) {
            return Ok(self.start + offset);
        }
        let cause =
            format!("{len} bytes at offset {offset} lie outside memory of {} bytes", self.len);
        Err(Error::new(ErrorKind::OutOfRange, cause))
    }
}

impl Contiguous for Memory {
    fn is_host(&self) -> bool {
        self.kind() == MemoryKind::Host
    }

    fn span(&self) -> (*const u8, usize) {
        (self.as_ptr(), self.len)
    }
}

impl ContiguousMut for Memory {
    fn span_mut(&mut self) -> (*mut u8, usize) {
        (self.as_ptr(), self.len)
    }
}

impl Contiguous for Arc<Memory> {
    fn is_host(&self) -> bool {
        Memory::is_host(self)
    }

    fn span(&self) -> (*const u8, usize) {
        Memory::span(self)
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Memory({} bytes of {} at {:p})", self.len, self.kind().name(), self.as_ptr())
    }
}
