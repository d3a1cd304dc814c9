//! Turns a pointer, a count and a UCP datatype into one of the engine's buffers.

mod generic;
pub mod sgl;

use std::sync::Arc;

use ferrywire_engine::{Buffer, HostBytes, MemoryKind, Unlocated};
pub use generic::{Generic, Session};

use crate::abi::*;
use crate::memory::Memory;
use crate::pointer::{Handle, Param, array, get};
use crate::status::{Outcome, fail, invalid};

/// A buffer, and for a generic datatype what must last until its operation has ended.
pub type Lent = (Buffer, Option<Arc<Session>>);

/// The application's memory for one operation, valid until that completes by UCP's contract.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Data(Pointer);

/// `ucp_datatype_t`: a class in the low bits, and above them a size or a pointer.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Datatype(u64);

impl Datatype {
    pub const fn contiguous(element: usize) -> Self {
        Self((element as u64) << UCP_DATATYPE_SHIFT | UCP_DATATYPE_CONTIG)
    }

    #[inline(always)]
    pub fn of(param: Param) -> Self {
        get!(param, datatype if UCP_OP_ATTR_FIELD_DATATYPE).map_or(Self::contiguous(1), Self)
    }

    pub fn bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub fn class(self) -> u64 {
        self.0 & UCP_DATATYPE_CLASS_MASK
    }

    /// The size of an element, if the datatype is contiguous.
    #[inline(always)]
    pub fn element(self) -> Option<usize> {
        (self.class() == UCP_DATATYPE_CONTIG).then_some((self.0 >> UCP_DATATYPE_SHIFT) as usize)
    }

    /// The size of `count` elements, if the datatype is contiguous and the size can be counted.
    #[inline(always)]
    pub fn contiguous_len(self, count: usize) -> Option<usize> {
        self.element()?.checked_mul(count)
    }

    pub fn packed_size(self, data: Data, count: usize) -> Outcome<usize> {
        let size = match self.class() {
            UCP_DATATYPE_CONTIG => self.contiguous_len(count),
            UCP_DATATYPE_IOV => {
                data.iov(count)?.iter().try_fold(0, |sum, piece| piece.length.checked_add(sum))
            }
            _ => Some(Generic::of(self)?.packed_size(data, count)),
        };
        size.ok_or_else(|| invalid!("the size of {count} elements overflows"))
    }
}

impl Data {
    /// # Safety
    /// As for the buffer argument of a UCP operation.
    pub unsafe fn from_raw(pointer: Pointer) -> Self {
        Self(pointer)
    }

    pub fn raw(self) -> Pointer {
        self.0
    }

    /// The common case: contiguous memory that the caller says nothing about, or calls host memory.
    /// `None` leaves the rest, errors included, to [`source`](Self::source) and
    /// [`target`](Self::target).
    #[inline(always)]
    pub fn plain(self, count: usize, param: Param) -> Option<Buffer> {
        if param.has(UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) {
            return None;
        }
        self.bytes(Datatype::of(param).contiguous_len(count)?, said_to_be_host(param)).ok()
    }

    /// The same for the short path, which takes host memory that no driver need be asked about.
    #[inline(always)]
    pub fn short(self, count: usize, param: Param) -> Option<HostBytes> {
        if param.has(UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) {
            return None;
        }
        let len = Datatype::of(param).contiguous_len(count)?;
        // SAFETY: UCP's contract.
        unsafe { HostBytes::new(self.0.cast(), len, said_to_be_host(param)) }
    }

    /// The same for the sends that make no call, and so complete at once. A buffer that is longer than `most` is turned down
    /// here, which spares it a futile attempt (shm_lat_256).
    #[inline(always)]
    pub fn evident(self, count: usize, param: Param, most: usize) -> Option<HostBytes> {
        if param.has(
            UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        ) {
            return None;
        }
        let len = Datatype::of(param).contiguous_len(count).filter(|&len| len <= most)?;
        // SAFETY: UCP's contract.
        unsafe { HostBytes::new(self.0.cast(), len, said_to_be_host(param)) }
    }

    /// Contiguous memory of whatever kind.
    #[inline(always)]
    pub fn unlocated(self, count: usize, param: Param) -> Option<Unlocated> {
        let len = Datatype::of(param).contiguous_len(count)?;
        // SAFETY: UCP's contract.
        Some(unsafe { Unlocated::new(self.0.cast(), len) })
    }

    /// A buffer to send from.
    pub fn source(self, count: usize, param: Param) -> Outcome<Lent> {
        match Datatype::of(param) {
            datatype if datatype.class() == UCP_DATATYPE_GENERIC => {
                Ok(Generic::of(datatype)?.start_pack(self, count)?.lend())
            }
            _ => Ok((self.in_place(count, param)?, None)),
        }
    }

    /// A buffer to receive into.
    pub fn target(self, count: usize, param: Param) -> Outcome<Lent> {
        match Datatype::of(param) {
            datatype if datatype.class() == UCP_DATATYPE_GENERIC => {
                Ok(Generic::of(datatype)?.start_unpack(self, count)?.lend())
            }
            _ => Ok((self.in_place(count, param)?, None)),
        }
    }

    /// `len` contiguous bytes. Knowing that they are host memory saves asking the GPU driver.
    #[inline(always)]
    pub fn bytes(self, len: usize, host: bool) -> ferrywire_engine::Result<Buffer> {
        let address = self.0.cast();
        // SAFETY: the type's invariant.
        unsafe { if host { Buffer::host(address, len) } else { Buffer::new(address, len) } }
    }

    /// A buffer of any datatype but a generic one, whose bytes are not touched now.
    pub fn in_place(self, count: usize, param: Param) -> Outcome<Buffer> {
        let datatype = Datatype::of(param);
        let memh = get!(param, memh if UCP_OP_ATTR_FIELD_MEMH).unwrap_or_default();
        // SAFETY: UCP's contract.
        let host = unsafe { registered_as_host(memh) }? || said_to_be_host(param);
        match datatype.class() {
            UCP_DATATYPE_CONTIG => Ok(self.bytes(datatype.packed_size(self, count)?, host)?),
            UCP_DATATYPE_IOV => {
                datatype.packed_size(self, count)?;
                let pieces = self.iov(count)?.iter().map(|iov| (iov.buffer.cast(), iov.length));
                // SAFETY: the type's invariant.
                Ok(unsafe { Buffer::pieces(pieces) }?)
            }
            _ => Err(invalid!("the datatype {:#x} does not suit this operation", datatype.0)),
        }
    }

    fn iov<'a>(self, count: usize) -> Outcome<&'a [ucp_dt_iov_t]> {
        // SAFETY: with the IOV datatype, the buffer argument is an array of this many pieces.
        unsafe { array(self.0.cast(), count, "IOV array") }
    }
}

#[inline(always)]
pub fn said_to_be_host(param: Param) -> bool {
    get!(param, memory_type if UCP_OP_ATTR_FIELD_MEMORY_TYPE) == Some(UCS_MEMORY_TYPE_HOST)
}

/// What a memory handle that comes with a buffer says about it.
///
/// # Safety
/// `memh` is null or a memory handle.
unsafe fn registered_as_host(memh: Pointer) -> Outcome<bool> {
    if memh.is_null() {
        return Ok(false);
    }
    // SAFETY: the caller's promise.
    match unsafe { Handle::<Memory>::from_raw(memh) }.get()? {
        Memory::Own(registration) => Ok(registration.kind() == MemoryKind::Host),
        Memory::Imported { .. } => Err(fail!(
            UCS_ERR_UNSUPPORTED,
            "an imported memory handle cannot be a local buffer: pack a key from it, and put or get"
        )),
    }
}
