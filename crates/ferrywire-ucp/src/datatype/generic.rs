//! Datatypes that the application packs and unpacks itself.
//!
//! A message is packed whole before the engine sees it, and unpacked whole after the engine is done
//! with it. So the application's functions run once, in order, and outside the engine.

use std::ptr;

use ferrywire_engine::Buffer;

use super::{Data, Datatype};
use crate::abi::*;
use crate::status::{Outcome, Status, fail, invalid};

/// The application's functions. Operations keep a copy, so the datatype may be destroyed under
/// them. Functions for a direction that is never used may be null.
#[derive(Clone, Copy)]
pub struct Generic {
    ops: ucp_generic_dt_ops_t,
    context: Pointer,
}

/// MPICH destroys a datatype only if bit 31 of its handle is clear, so the handle holds an address
/// with that bit and those above it moved up by one.
const LOW_BITS: u64 = (1 << 31) - 1;

impl Generic {
    pub fn create(ops: ucp_generic_dt_ops_t, context: Pointer) -> Datatype {
        let address = Box::into_raw(Box::new(Self { ops, context })).expose_provenance() as u64;
        Datatype((address & !LOW_BITS) << 1 | address & LOW_BITS | UCP_DATATYPE_GENERIC)
    }

    /// # Safety
    /// Nobody uses the datatype again.
    pub unsafe fn destroy(datatype: Datatype) {
        if let Some(generic) = Self::pointer(datatype) {
            // SAFETY: `create` made the pointer from a box, and the caller gives it up.
            drop(unsafe { Box::from_raw(generic) });
        }
    }

    pub(super) fn of(datatype: Datatype) -> Outcome<Self> {
        let generic = Self::pointer(datatype)
            .ok_or_else(|| invalid!("the datatype {:#x} is not valid here", datatype.0))?;
        // SAFETY: by UCP's contract a datatype in use is alive.
        Ok(unsafe { *generic })
    }

    pub(super) fn packed_size(self, data: Data, count: usize) -> usize {
        self.start(self.ops.start_pack, data, count).packed_size()
    }

    pub(super) fn pack(self, data: Data, count: usize) -> Outcome<Vec<u8>> {
        let pack = self.ops.pack.ok_or_else(|| invalid!("the datatype has no pack function"))?;
        let session = self.start(self.ops.start_pack, data, count);
        let size = session.packed_size();
        let mut packed = reserve(size)?;
        while packed.len() < size {
            let (offset, room) = (packed.len(), size - packed.len());
            let end = packed.spare_capacity_mut().as_mut_ptr().cast();
            let written = pack(session.state, offset, end, room);
            if written == 0 || written > room {
                return Err(invalid!("the datatype packed {written} bytes of the last {room}"));
            }
            // SAFETY: the application has initialised this much more, within the capacity.
            unsafe { packed.set_len(offset + written) };
        }
        Ok(packed)
    }

    pub(super) fn start_unpack(self, data: Data, count: usize) -> Outcome<Unpacker> {
        let unpack = self.ops.unpack.ok_or_else(|| invalid!("the datatype cannot unpack"))?;
        let session = self.start(self.ops.start_unpack, data, count);
        let size = session.packed_size();
        Ok(Unpacker { staging: reserve(size)?, size, unpack, session })
    }

    fn start(self, start: Option<Start>, data: Data, count: usize) -> Session {
        let state = start.map_or(ptr::null_mut(), |start| start(self.context, data.0, count));
        Session { ops: self.ops, state }
    }

    fn pointer(datatype: Datatype) -> Option<*mut Self> {
        let bits = datatype.0 & !UCP_DATATYPE_CLASS_MASK;
        let address = (bits >> 1) & !LOW_BITS | bits & LOW_BITS;
        (datatype.class() == UCP_DATATYPE_GENERIC && address != 0)
            .then(|| ptr::with_exposed_provenance_mut(address as usize))
    }
}

/// A receive into a generic datatype. Dropping it runs the application's `finish`.
pub struct Unpacker {
    /// Its spare capacity receives the packed bytes.
    staging: Vec<u8>,
    size: usize,
    unpack: extern "C" fn(Pointer, usize, *const u8, usize) -> Status,
    session: Session,
}

impl Unpacker {
    /// # Safety
    /// The unpacker outlives the operation that gets the buffer.
    pub(super) unsafe fn buffer(&mut self) -> ferrywire_engine::Result<Buffer> {
        // SAFETY: the caller's promise; the block stays put when the unpacker moves.
        unsafe { Buffer::host(self.staging.as_mut_ptr(), self.size) }
    }

    /// Hands the application the part of a message of `len` bytes that fitted.
    pub fn unpack(self, len: usize) -> Status {
        match len.min(self.size) {
            0 => Status::OK,
            len => (self.unpack)(self.session.state, 0, self.staging.as_ptr(), len),
        }
    }
}

type Start = extern "C" fn(Pointer, Pointer, usize) -> Pointer;

/// The application's state between a start function and `finish`.
struct Session {
    ops: ucp_generic_dt_ops_t,
    state: Pointer,
}

impl Session {
    fn packed_size(&self) -> usize {
        self.ops.packed_size.map_or(0, |packed_size| packed_size(self.state))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(finish) = self.ops.finish {
            finish(self.state);
        }
    }
}

fn reserve(size: usize) -> Outcome<Vec<u8>> {
    let mut bytes = Vec::new();
    match bytes.try_reserve_exact(size) {
        Ok(()) => Ok(bytes),
        Err(_) => Err(fail!(UCS_ERR_NO_MEMORY, "cannot allocate {size} bytes for packed data")),
    }
}
