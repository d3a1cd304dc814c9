//! The verbs interface of rdma-core 32 and later.
//!
//! Names are those of `infiniband/verbs.h`, whose manual pages apply. Posting and polling are not in the table: the
//! header makes those calls through [`ibv_context::ops`], and so do we.

mod types;

use std::ffi::{c_int, c_uint, c_void};

use crate::{LoadError, table};
pub use types::*;

impl Verbs {
    /// Loads the installed library.
    pub fn open() -> Result<Self, LoadError> {
        Self::load("libibverbs.so.1")
    }
}

table! {
    /// The library's entry points.
    pub struct Verbs {
        required {
            fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device;
            fn ibv_free_device_list(list: *mut *mut ibv_device);
            fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context;
            fn ibv_close_device(context: *mut ibv_context) -> c_int;
            fn ibv_query_device(context: *mut ibv_context, attributes: *mut ibv_device_attr) -> c_int;
            fn ibv_query_port(context: *mut ibv_context, port: u8, attributes: *mut ibv_port_attr) -> c_int;
            fn _ibv_query_gid_table(
                context: *mut ibv_context,
                entries: *mut ibv_gid_entry,
                max_entries: usize,
                flags: u32,
                entry_size: usize,
            ) -> isize;
            fn ibv_query_pkey(context: *mut ibv_context, port: u8, index: c_int, key: *mut u16) -> c_int;
            fn ibv_get_async_event(context: *mut ibv_context, event: *mut ibv_async_event) -> c_int;
            fn ibv_ack_async_event(event: *mut ibv_async_event);

            fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd;
            fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int;
            /// Unlike `ibv_reg_mr`, it passes optional flags on.
            fn ibv_reg_mr_iova2(pd: *mut ibv_pd, address: *mut c_void, len: usize, iova: u64, access: c_uint) -> *mut ibv_mr;
            fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int;

            fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel;
            fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int;
            fn ibv_create_cq(
                context: *mut ibv_context,
                entries: c_int,
                cq_context: *mut c_void,
                channel: *mut ibv_comp_channel,
                vector: c_int,
            ) -> *mut ibv_cq;
            fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int;
            fn ibv_get_cq_event(channel: *mut ibv_comp_channel, cq: *mut *mut ibv_cq, cq_context: *mut *mut c_void) -> c_int;
            fn ibv_ack_cq_events(cq: *mut ibv_cq, count: c_uint);

            fn ibv_create_srq(pd: *mut ibv_pd, attributes: *mut ibv_srq_init_attr) -> *mut ibv_srq;
            fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int;
            fn ibv_create_qp(pd: *mut ibv_pd, attributes: *mut ibv_qp_init_attr) -> *mut ibv_qp;
            fn ibv_modify_qp(qp: *mut ibv_qp, attributes: *mut ibv_qp_attr, mask: c_int) -> c_int;
            fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int;
        }
        optional {
            /// Since rdma-core 34.
            fn ibv_reg_dmabuf_mr(pd: *mut ibv_pd, offset: u64, len: usize, iova: u64, fd: c_int, access: c_int) -> *mut ibv_mr;
        }
    }
}
