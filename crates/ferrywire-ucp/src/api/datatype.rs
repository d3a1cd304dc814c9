//! `ucp_dt_*`.

use crate::abi::*;
use crate::datatype::{Data, Datatype, Generic};
use crate::pointer::{Masked, Out, get, null, set};
use crate::status::Status;

#[unsafe(no_mangle)]
extern "C" fn ucp_dt_create_generic(
    ops: Option<&ucp_generic_dt_ops_t>,
    context: Pointer,
    datatype: Out<Datatype>,
) -> Status {
    Status::of(|| {
        let ops = *ops.ok_or_else(|| null("table of datatype functions"))?;
        datatype.required()?.write(Generic::create(ops, context));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_dt_destroy(datatype: Datatype) {
    // SAFETY: UCP's contract.
    unsafe { Generic::destroy(datatype) };
}

#[unsafe(no_mangle)]
extern "C" fn ucp_dt_query(datatype: Datatype, attr: Masked<ucp_datatype_attr_t>) -> Status {
    Status::of(|| {
        let data = get!(attr, buffer if UCP_DATATYPE_ATTR_FIELD_BUFFER).unwrap_or_default();
        // SAFETY: UCP's contract.
        let data = unsafe { Data::from_raw(data) };
        let count = get!(attr, count if UCP_DATATYPE_ATTR_FIELD_COUNT).unwrap_or(1);
        let size = || datatype.packed_size(data, count);
        set!(attr, packed_size if UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE => size()?);
        attr.require()
    })
}
