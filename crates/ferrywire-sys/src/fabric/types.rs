//! Types and constants of libfabric, under the names of its headers.
//!
//! C enums are plain integers, and fields that Ferrywire does not use are padding. A struct that only the library
//! allocates ends at the last field that we use. One that we allocate and that grows between releases ends in spare zeroes.
#![allow(missing_docs, non_camel_case_types)]

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::table::{structs, typed_constants};

type Slot = *mut c_void;
pub type fi_addr_t = u64;
/// Makes a `T` in a `Parent` from its `Attributes`.
pub type Open<Parent, Attributes, T> =
    Option<unsafe extern "C" fn(*mut Parent, *mut Attributes, *mut *mut T, Slot) -> c_int>;
/// Takes the buffer, its length and descriptor, the peer, and the context.
pub type Message =
    Option<unsafe extern "C" fn(*mut fid_ep, Slot, usize, Slot, fi_addr_t, Slot) -> isize>;
pub type Access = Option<unsafe extern "C" fn(*mut fid_ep, *const fi_msg_rma, u64) -> isize>;

pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

structs! {
    prefix fi_info {
        pub next: *mut fi_info,
        pub caps: u64,
        pub mode: u64,
        pub addr_format: u32,
        pub src_addrlen: usize,
        _dest_addrlen: usize,
        pub src_addr: *mut c_void,
        _dest_addr_and_handle: [Slot; 2],
        pub tx_attr: *mut fi_tx_attr,
        pub rx_attr: *mut fi_rx_attr,
        pub ep_attr: *mut fi_ep_attr,
        pub domain_attr: *mut fi_domain_attr,
        pub fabric_attr: *mut fi_fabric_attr,
    }
    prefix fi_tx_attr {
        _caps_and_mode: [u64; 2],
        pub op_flags: u64,
    }
    prefix fi_rx_attr {
        _first: [u64; 6],
        pub size: usize,
    }
    prefix fi_ep_attr {
        pub kind: c_uint = "type",
        pub protocol: u32,
        _protocol_version: u32,
        pub max_msg_size: usize,
    }
    prefix fi_domain_attr {
        _domain: Slot,
        pub name: *mut c_char,
        pub threading: c_uint,
        pub control_progress: c_uint,
        pub data_progress: c_uint,
        pub resource_mgmt: c_uint,
        pub av_type: c_uint,
        pub mr_mode: c_int,
        pub mr_key_size: usize,
    }
    prefix fi_fabric_attr {
        _fabric: Slot,
        pub name: *mut c_char,
        pub prov_name: *mut c_char,
    }

    whole fid {
        _class_and_context: [usize; 2],
        pub ops: *mut fi_ops,
    }
    prefix fi_ops {
        _size: usize,
        pub close: Option<unsafe extern "C" fn(*mut fid) -> c_int>,
        pub bind: Option<unsafe extern "C" fn(*mut fid, *mut fid, u64) -> c_int>,
        pub control: Option<unsafe extern "C" fn(*mut fid, c_int, Slot) -> c_int>,
    }
    prefix fid_fabric {
        pub fid: fid,
        pub ops: *mut fi_ops_fabric,
    }
    prefix fi_ops_fabric {
        _size: usize,
        pub domain: Open<fid_fabric, fi_info, fid_domain>,
        _others: [Slot; 3],
        pub trywait: Option<unsafe extern "C" fn(*mut fid_fabric, *mut *mut fid, c_int) -> c_int>,
    }
    prefix fid_domain {
        pub fid: fid,
        pub ops: *mut fi_ops_domain,
        pub mr: *mut fi_ops_mr,
    }
    prefix fi_ops_domain {
        _size: usize,
        pub av_open: Open<fid_domain, fi_av_attr, fid_av>,
        pub cq_open: Open<fid_domain, fi_cq_attr, fid_cq>,
        pub endpoint: Open<fid_domain, fi_info, fid_ep>,
    }

    whole fi_av_attr {
        pub kind: c_uint = "type",
        _rest: [u64; 5],
    }
    prefix fid_av {
        pub fid: fid,
        pub ops: *mut fi_ops_av,
    }
    prefix fi_ops_av {
        _size: usize,
        pub insert: Option<unsafe extern "C" fn(*mut fid_av, *const c_void, usize, *mut fi_addr_t, u64, Slot) -> c_int>,
        _others: [Slot; 2],
        pub remove: Option<unsafe extern "C" fn(*mut fid_av, *mut fi_addr_t, usize, u64) -> c_int>,
    }

    whole fi_cq_attr {
        pub size: usize,
        _flags: u64,
        pub format: c_uint,
        pub wait_obj: c_uint,
        _rest: [u64; 2],
    }
    prefix fid_cq {
        pub fid: fid,
        pub ops: *mut fi_ops_cq,
    }
    prefix fi_ops_cq {
        _size: usize,
        pub read: Option<unsafe extern "C" fn(*mut fid_cq, Slot, usize) -> isize>,
        _readfrom: Slot,
        pub readerr: Option<unsafe extern "C" fn(*mut fid_cq, *mut fi_cq_err_entry, u64) -> isize>,
    }
    whole fi_cq_msg_entry {
        pub op_context: Slot,
        _flags: u64,
        pub len: usize,
    }
    prefix fi_cq_err_entry {
        pub op_context: Slot,
        _others: [u64; 6],
        pub err: c_int,
        _spare: [u64; 12],
    }

    prefix fi_ops_mr {
        _size: usize,
        _others: [Slot; 2],
        pub regattr: Option<unsafe extern "C" fn(*mut fid, *const fi_mr_attr, u64, *mut *mut fid_mr) -> c_int>,
    }
    prefix fi_mr_attr {
        pub mr_iov: *const c_void,
        pub iov_count: usize,
        pub access: u64,
        _offset: u64,
        pub requested_key: u64,
        _others: [Slot; 3],
        pub iface: c_uint,
        _gap: c_uint,
        pub device: c_int = "device.cuda",
        _spare: [u64; 12],
    }
    whole fid_mr {
        pub fid: fid,
        pub mem_desc: Slot,
        pub key: u64,
    }

    prefix fid_ep {
        pub fid: fid,
        pub ops: *mut fi_ops_ep,
        pub cm: *mut fi_ops_cm,
        pub msg: *mut fi_ops_msg,
        pub rma: *mut fi_ops_rma,
    }
    prefix fi_ops_ep {
        _size: usize,
        _cancel: Slot,
        pub getopt: Option<unsafe extern "C" fn(*mut fid, c_int, c_int, Slot, *mut usize) -> c_int>,
        pub setopt: Option<unsafe extern "C" fn(*mut fid, c_int, c_int, *const c_void, usize) -> c_int>,
    }
    prefix fi_ops_cm {
        _size: usize,
        _setname: Slot,
        pub getname: Option<unsafe extern "C" fn(*mut fid, Slot, *mut usize) -> c_int>,
    }
    prefix fi_ops_msg {
        _size: usize,
        pub recv: Message,
        _others: [Slot; 2],
        pub send: Message,
    }
    prefix fi_ops_rma {
        _size: usize,
        _reads: [Slot; 2],
        pub readmsg: Access,
        _writes: [Slot; 2],
        pub writemsg: Access,
    }
    whole fi_rma_iov {
        pub addr: u64,
        pub len: usize,
        pub key: u64,
    }
    whole fi_msg_rma {
        pub msg_iov: *const c_void,
        pub desc: *mut Slot,
        pub iov_count: usize,
        pub addr: fi_addr_t,
        pub rma_iov: *const fi_rma_iov,
        pub rma_iov_count: usize,
        pub context: Slot,
        pub data: u64,
    }
    whole fi_context2 {
        _internal: [Slot; 8],
    }
}

typed_constants! {
    u64 {
        FI_MSG = 1 << 1,
        FI_RMA = 1 << 2,
        FI_READ = 1 << 8,
        FI_WRITE = 1 << 9,
        FI_RECV = 1 << 10,
        FI_SEND = 1 << 11,
        FI_REMOTE_READ = 1 << 12,
        FI_REMOTE_WRITE = 1 << 13,
        FI_COMPLETION = 1 << 24,
        FI_TRANSMIT_COMPLETE = 1 << 27,
        FI_DELIVERY_COMPLETE = 1 << 28,
        FI_HMEM = 1 << 47,
        FI_CONTEXT2 = 1 << 52,
        FI_CONTEXT = 1 << 59,
        FI_ADDR_UNSPEC = u64::MAX,
    }
    c_uint {
        FI_SOCKADDR_IN = 2,
        FI_SOCKADDR_IN6 = 3,
        FI_EP_RDM = 3,
        FI_THREAD_SAFE = 1,
        FI_PROGRESS_MANUAL = 2,
        FI_RM_ENABLED = 2,
        FI_AV_TABLE = 2,
        FI_CQ_FORMAT_MSG = 2,
        FI_WAIT_NONE = 0,
        FI_WAIT_FD = 3,
        FI_HMEM_SYSTEM = 0,
        FI_HMEM_CUDA = 1,
        FI_HMEM_ROCR = 2,
    }
    c_int {
        FI_MR_LOCAL = 1 << 2,
        FI_MR_VIRT_ADDR = 1 << 4,
        FI_MR_ALLOCATED = 1 << 5,
        FI_MR_PROV_KEY = 1 << 6,
        FI_MR_ENDPOINT = 1 << 9,
        FI_MR_HMEM = 1 << 10,
        FI_GETWAIT = 5,
        FI_ENABLE = 6,
        FI_OPT_ENDPOINT = 0,
        FI_EAGAIN = 11,
        FI_EOPNOTSUPP = 95,
        FI_ERRNO_OFFSET = 256,
        FI_EAVAIL = 259,
        FI_ENOKEY = 266,
        // Older releases refuse these four.
        FI_OPT_CUDA_API_PERMITTED = 10,
        FI_OPT_SHARED_MEMORY_PERMITTED = 11,
        FI_OPT_EFA_EMULATED_READ = 1 - (0xefa << 16),
        FI_OPT_EFA_EMULATED_WRITE = 2 - (0xefa << 16),
    }
}
