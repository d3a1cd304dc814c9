//! Datatypes that the application packs and unpacks itself.
//!
//! The engine packs and unpacks piece by piece, in order, and only inside the application's own calls.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use ferrywire_engine::{Buffer, Error, ErrorKind, Result};

use super::{Data, Datatype, Lent};
use crate::abi::*;
use crate::status::{Outcome, Status, invalid};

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

    pub fn of(datatype: Datatype) -> Outcome<Self> {
        let generic = Self::pointer(datatype)
            .ok_or_else(|| invalid!("the datatype {:#x} is not valid here", datatype.0))?;
        // SAFETY: by UCP's contract a datatype in use is alive.
        Ok(unsafe { *generic })
    }

    pub(super) fn packed_size(self, data: Data, count: usize) -> usize {
        self.start(self.ops.start_pack, data, count).size
    }

    #[inline]
    pub fn start_pack(self, data: Data, count: usize) -> Outcome<Session> {
        self.ops.pack.ok_or_else(|| invalid!("the datatype has no pack function"))?;
        Ok(self.start(self.ops.start_pack, data, count))
    }

    #[inline]
    pub fn start_unpack(self, data: Data, count: usize) -> Outcome<Session> {
        self.ops.unpack.ok_or_else(|| invalid!("the datatype cannot unpack"))?;
        Ok(self.start(self.ops.start_unpack, data, count))
    }

    #[inline(always)]
    fn start(self, start: Option<Start>, data: Data, count: usize) -> Session {
        let state = start.map_or(ptr::null_mut(), |start| start(self.context, data.0, count));
        let size = self.ops.packed_size.map_or(0, |packed_size| packed_size(state));
        Session { ops: self.ops, state, size, progress: RefCell::default() }
    }

    fn pointer(datatype: Datatype) -> Option<*mut Self> {
        let bits = datatype.0 & !UCP_DATATYPE_CLASS_MASK;
        let address = (bits >> 1) & !LOW_BITS | bits & LOW_BITS;
        (datatype.class() == UCP_DATATYPE_GENERIC && address != 0)
            .then(|| ptr::with_exposed_provenance_mut(address as usize))
    }
}

type Start = extern "C" fn(Pointer, Pointer, usize) -> Pointer;

/// The application's state, from a start function until dropping this runs `finish`. The request holds it for longer than the
/// engine does, so that happens on the application's thread.
pub struct Session {
    ops: ucp_generic_dt_ops_t,
    state: Pointer,
    size: usize,
    progress: RefCell<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The bytes that the application has packed or unpacked, and those that have arrived since.
    done: usize,
    kept: Vec<u8>,
    /// Whether it has turned a piece down. MPICH does that with one that ends inside an element, and takes the rest whole.
    is_refusing: bool,
}

// SAFETY: the state only goes to the application's functions, which the service thread does not call.
unsafe impl Send for Session {}
// SAFETY: the engine uses it under its lock, and the request only once the engine has ended the operation.
unsafe impl Sync for Session {}

impl Session {
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline(always)]
    pub fn lend(self) -> Lent {
        let session = Arc::new(self);
        (Buffer::packed(session.size, session.clone()), Some(session))
    }

    /// Unpacks what has been kept, once the operation has ended.
    pub fn unpack_rest(&self) -> Status {
        let Progress { done, kept, .. } = &*self.progress.borrow();
        self.call_unpack(*done, kept)
    }

    fn call_unpack(&self, offset: usize, bytes: &[u8]) -> Status {
        let unpack = self.ops.unpack.filter(|_| !bytes.is_empty());
        unpack.map_or(Status::OK, |unpack| unpack(self.state, offset, bytes.as_ptr(), bytes.len()))
    }
}

impl ferrywire_engine::Generic for Session {
    fn pack(&self, room: &mut [MaybeUninit<u8>]) -> Result<usize> {
        let done = &mut self.progress.borrow_mut().done;
        let most = room.len().min(self.size - *done);
        let written =
            self.ops.pack.map_or(0, |pack| pack(self.state, *done, room.as_mut_ptr().cast(), most));
        if written > most {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "the datatype packs more bytes than there is room for",
            ));
        }
        *done += written;
        Ok(written)
    }

    fn unpack(&self, bytes: &[u8], keep: bool) -> Result<usize> {
        let Progress { done, kept, is_refusing } = &mut *self.progress.borrow_mut();
        let mut try_now = |bytes: &[u8]| {
            let is_taken = !(keep || *is_refusing) && self.call_unpack(*done, bytes).0 >= UCS_OK;
            (*done, *is_refusing) = if is_taken {
                (*done + bytes.len(), false)
            } else {
                (*done, *is_refusing || !keep)
            };
            is_taken
        };
        if !(kept.is_empty() && try_now(bytes)) {
            kept.try_reserve(bytes.len()).or(Err(NO_MEMORY))?;
            kept.extend_from_slice(bytes);
            if try_now(kept) {
                kept.clear();
            }
        }
        Ok(kept.len())
    }
}

const NO_MEMORY: Error = Error::new(ErrorKind::Exhausted, "no memory for packed data");

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(finish) = self.ops.finish {
            finish(self.state);
        }
    }
}
