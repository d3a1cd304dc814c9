//! Scatter-gather lists: one put whose elements each have their own remote address and key.

use ferrywire_engine::{Buffer, RemoteKey};

use super::{Data, registered_as_host, said_to_be_host};
use crate::abi::*;
use crate::pointer::{Handle, Masked, Param, array, get};
use crate::status::{Outcome, invalid};

pub struct Element<'a> {
    pub buffer: Buffer,
    pub remote: u64,
    pub key: &'a RemoteKey,
}

/// The elements that are not empty. All are checked first, so that a bad list changes nothing.
pub fn elements<'a>(local: Data, count: usize, param: Param) -> Outcome<Vec<Element<'a>>> {
    if get!(param, remote_datatype if UCP_OP_ATTR_FIELD_REMOTE_DATATYPE) != Some(UCP_DATATYPE_SGL)
        || get!(param, remote_count if UCP_OP_ATTR_FIELD_REMOTE_COUNT) != Some(count)
    {
        return Err(invalid!("an SGL put needs a remote SGL with the same number of elements"));
    }
    let remote = get!(param, remote if UCP_OP_ATTR_FIELD_REMOTE).unwrap_or_default();
    // SAFETY: with the SGL datatype, the buffer argument and `remote` are these descriptors.
    let (local, remote): (Masked<ucp_dt_local_sgl_t>, Masked<ucp_dt_remote_sgl_t>) =
        unsafe { (Masked::from_raw(local.0.cast()), Masked::from_raw(remote.cast())) };

    let column = Column(count);
    let buffers = column.required(get!(local, buffers if UCP_DT_LOCAL_SGL_FIELD_BUFFERS))?;
    let lengths = column.required(get!(local, lengths if UCP_DT_LOCAL_SGL_FIELD_LENGTHS))?;
    let memhs = column.optional(get!(local, memhs if UCP_DT_LOCAL_SGL_FIELD_MEMHS))?;
    let counts = column.optional(get!(local, counts if UCP_DT_LOCAL_SGL_FIELD_COUNTS))?;
    let strides = column.optional(get!(local, strides if UCP_DT_LOCAL_SGL_FIELD_STRIDES))?;
    let addresses = get!(remote, remote_addrs if UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS);
    let addresses = column.required(addresses)?;
    let totals = column.optional(get!(remote, lengths if UCP_DT_REMOTE_SGL_FIELD_LENGTHS))?;
    let keys = column.required(get!(remote, rkeys if UCP_DT_REMOTE_SGL_FIELD_RKEYS))?;

    let mut elements = Vec::with_capacity(count);
    for index in 0..count {
        let (start, len) = (buffers[index], lengths[index]);
        let blocks = counts.get(index).copied().unwrap_or(1);
        let total = len.checked_mul(blocks);
        if total.is_none() || totals.get(index).is_some_and(|&theirs| Some(theirs) != total) {
            return Err(invalid!("the local and remote lengths of SGL element {index} differ"));
        }
        if total == Some(0) {
            continue;
        }
        // SAFETY: UCP's contract.
        let host = unsafe { registered_as_host(memhs.get(index).copied().unwrap_or_default()) }?;
        let buffer = if blocks == 1 {
            Data(start).bytes(len, host || said_to_be_host(param))?
        } else {
            let stride = strides.get(index).copied().unwrap_or(0);
            let block = |n: usize| (start.cast::<u8>().wrapping_add(n.wrapping_mul(stride)), len);
            // SAFETY: UCP's contract.
            unsafe { Buffer::pieces((0..blocks).map(block)) }?
        };
        // SAFETY: UCP's contract.
        let key = unsafe { Handle::<RemoteKey>::from_raw(keys[index]) }.get()?;
        elements.push(Element { buffer, remote: addresses[index], key });
    }
    Ok(elements)
}

/// Reads the arrays of a descriptor with this many elements.
struct Column(usize);

impl Column {
    fn required<'a, T>(&self, items: Option<*const T>) -> Outcome<&'a [T]> {
        // SAFETY: by UCP's contract each array of a descriptor has an item for each element.
        unsafe { array(items.unwrap_or_default(), self.0, "array of an SGL descriptor") }
    }

    fn optional<'a, T>(&self, items: Option<*const T>) -> Outcome<&'a [T]> {
        if items.is_some() { self.required(items) } else { Ok(&[]) }
    }
}
