//! Types and constants of verbs, under the names of `infiniband/verbs.h`.
//!
//! C enums are plain integers, and fields that neither Ferrywire nor its simulated cards use are padding. A struct that
//! only the library allocates ends at the last field that is read.
#![allow(missing_docs, non_camel_case_types)]

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::table::{structs, typed_constants};

type Slot = *mut c_void;

structs! {
    prefix ibv_device {
        _operations: [Slot; 2],
        pub node_type: c_int,
        pub transport_type: c_int,
        pub name: [c_char; 64],
        pub dev_name: [c_char; 64],
        pub dev_path: [c_char; 256],
        pub ibdev_path: [c_char; 256],
    }
    whole ibv_context_ops {
        _first: [Slot; 11],
        pub poll_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int>,
        pub req_notify_cq: Option<unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int>,
        _second: [Slot; 7],
        pub post_srq_recv: Option<unsafe extern "C" fn(*mut ibv_srq, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int>,
        _third: [Slot; 4],
        pub post_send: Option<unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int>,
        pub post_recv: Option<unsafe extern "C" fn(*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int>,
        _rest: [Slot; 5],
    }
    whole ibv_context {
        pub device: *mut ibv_device,
        pub ops: ibv_context_ops,
        pub cmd_fd: c_int,
        pub async_fd: c_int,
        pub num_comp_vectors: c_int,
        _mutex: [u64; if cfg!(target_arch = "aarch64") { 6 } else { 5 }],
        // All ones if the context is the last field of a `verbs_context`.
        pub abi_compat: usize,
    }
    whole
    /// The end of `verbs_context`, which grows at its front. `sz` is the size of the whole.
    verbs_context_tail {
        pub query_device_ex: Option<unsafe extern "C" fn(*mut ibv_context, Slot, *mut ibv_device_attr_ex, usize) -> c_int>,
        _between: [Slot; 11],
        pub sz: usize,
        pub context: ibv_context,
    }
    whole ibv_device_attr {
        _firmware: [u64; 8],
        pub node_guid: u64,
        _system: u64,
        pub max_mr_size: u64,
        _vendor: [u32; 5],
        pub max_qp: c_int,
        pub max_qp_wr: c_int,
        _flags: c_uint,
        pub max_sge: c_int,
        pub max_sge_rd: c_int,
        _queues: c_int,
        pub max_cqe: c_int,
        _domains: [c_int; 2],
        pub max_qp_rd_atom: c_int,
        _reads: [c_int; 2],
        pub max_qp_init_rd_atom: c_int,
        _end_to_end: c_int,
        pub atomic_cap: c_uint,
        _others: [c_int; 11],
        pub max_srq: c_int,
        pub max_srq_wr: c_int,
        pub max_srq_sge: c_int,
        _last: [u8; 3],
        pub phys_port_cnt: u8,
    }
    prefix
    /// The caller states how much of it there is.
    ibv_device_attr_ex {
        pub orig_attr: ibv_device_attr,
        _mask: u32,
        pub odp_general_caps: u64 = "odp_caps.general_caps",
        pub rc_odp_caps: u32 = "odp_caps.per_transport_caps.rc_odp_caps",
        _unreliable: [u32; 2],
    }
    whole ibv_port_attr {
        pub state: c_uint,
        pub max_mtu: c_uint,
        pub active_mtu: c_uint,
        pub gid_tbl_len: c_int,
        _capabilities: u32,
        pub max_msg_sz: u32,
        _counters: [u32; 2],
        pub pkey_tbl_len: u16,
        pub lid: u16,
        _subnet: [u8; 7],
        pub active_width: u8,
        pub active_speed: u8,
        _physical: u8,
        pub link_layer: u8,
        pub flags: u8,
        _more_capabilities: u16,
    }
    whole ibv_gid_entry {
        // In network order.
        pub gid: [u64; 2],
        pub gid_index: u32,
        pub port_num: u32,
        pub gid_type: u32,
        pub ndev_ifindex: u32,
    }

    whole ibv_pd { pub context: *mut ibv_context, pub handle: u32 }
    whole ibv_ah { pub context: *mut ibv_context, pub pd: *mut ibv_pd, pub handle: u32 }
    prefix ibv_srq { pub context: *mut ibv_context, pub srq_context: Slot, pub pd: *mut ibv_pd, pub handle: u32 }
    whole ibv_mr {
        pub context: *mut ibv_context,
        pub pd: *mut ibv_pd,
        pub addr: Slot,
        pub length: usize,
        pub handle: u32,
        pub lkey: u32,
        pub rkey: u32,
    }
    whole ibv_comp_channel { pub context: *mut ibv_context, pub fd: c_int, _users: c_int }
    prefix ibv_cq {
        pub context: *mut ibv_context,
        pub channel: *mut ibv_comp_channel,
        pub cq_context: Slot,
        pub handle: u32,
        pub cqe: c_int,
    }
    prefix ibv_qp {
        pub context: *mut ibv_context,
        pub qp_context: Slot,
        pub pd: *mut ibv_pd,
        pub send_cq: *mut ibv_cq,
        pub recv_cq: *mut ibv_cq,
        pub srq: *mut ibv_srq,
        pub handle: u32,
        pub qp_num: u32,
        pub state: c_uint,
        pub qp_type: c_uint,
    }
    whole ibv_async_event { pub element: usize, pub event_type: c_uint }

    whole ibv_srq_init_attr {
        pub srq_context: Slot,
        pub max_wr: u32 = "attr.max_wr",
        pub max_sge: u32 = "attr.max_sge",
        _limit: u32,
    }
    whole ibv_qp_cap {
        pub max_send_wr: u32,
        pub max_recv_wr: u32,
        pub max_send_sge: u32,
        pub max_recv_sge: u32,
        pub max_inline_data: u32,
    }
    whole ibv_qp_init_attr {
        pub qp_context: Slot,
        pub send_cq: *mut ibv_cq,
        pub recv_cq: *mut ibv_cq,
        pub srq: *mut ibv_srq,
        pub cap: ibv_qp_cap,
        pub qp_type: c_uint,
        pub sq_sig_all: c_int,
    }
    whole ibv_global_route {
        // In network order.
        pub dgid: [u64; 2],
        _flow: u32,
        pub sgid_index: u8,
        pub hop_limit: u8,
        pub traffic_class: u8,
    }
    whole ibv_ah_attr {
        pub grh: ibv_global_route,
        pub dlid: u16,
        pub sl: u8,
        _path: [u8; 2],
        pub is_global: u8,
        pub port_num: u8,
    }
    whole ibv_qp_attr {
        pub qp_state: c_uint,
        _current: c_uint,
        pub path_mtu: c_uint,
        _migration: u32,
        pub qkey: u32,
        pub rq_psn: u32,
        pub sq_psn: u32,
        pub dest_qp_num: u32,
        pub qp_access_flags: c_uint,
        pub cap: ibv_qp_cap,
        pub ah_attr: ibv_ah_attr,
        _alternative: ibv_ah_attr,
        pub pkey_index: u16,
        _draining: [u8; 4],
        pub max_rd_atomic: u8,
        pub max_dest_rd_atomic: u8,
        pub min_rnr_timer: u8,
        pub port_num: u8,
        pub timeout: u8,
        pub retry_cnt: u8,
        pub rnr_retry: u8,
        _rest: [u8; 7],
    }

    whole ibv_sge { pub addr: u64, pub length: u32, pub lkey: u32 }
    whole ibv_recv_wr {
        pub wr_id: u64,
        pub next: *mut ibv_recv_wr,
        pub sg_list: *mut ibv_sge,
        pub num_sge: c_int,
    }
    whole ibv_send_wr {
        pub wr_id: u64,
        pub next: *mut ibv_send_wr,
        pub sg_list: *mut ibv_sge,
        pub num_sge: c_int,
        pub opcode: c_uint,
        pub send_flags: c_uint,
        // In network order.
        pub imm_data: u32,
        pub remote_addr: u64 = "wr.rdma.remote_addr",
        pub rkey: u32 = "wr.rdma.rkey",
        // The rest of a union, of which the two fields above are the first member.
        pub remote_qkey: u32 = "wr.ud.remote_qkey",
        pub swap: u64 = "wr.atomic.swap",
        pub atomic_rkey: u32 = "wr.atomic.rkey",
        _other_operations: [u64; 7],
    }
    whole ibv_wc {
        pub wr_id: u64,
        pub status: c_uint,
        pub opcode: c_uint,
        _vendor: u32,
        pub byte_len: u32,
        pub imm_data: u32,
        pub qp_num: u32,
        pub src_qp: u32,
        pub wc_flags: c_uint,
        _source: [u32; 2],
    }
}

typed_constants! {
    u8 { IBV_LINK_LAYER_INFINIBAND = 1, IBV_LINK_LAYER_ETHERNET = 2, IBV_QPF_GRH_REQUIRED = 1 }
    u64 { IBV_ODP_SUPPORT = 1 }
    c_int {
        IBV_NODE_CA = 1,
        IBV_TRANSPORT_IB = 0,
        IBV_QP_STATE = 1 << 0,
        IBV_QP_ACCESS_FLAGS = 1 << 3,
        IBV_QP_PKEY_INDEX = 1 << 4,
        IBV_QP_PORT = 1 << 5,
        IBV_QP_QKEY = 1 << 6,
        IBV_QP_AV = 1 << 7,
        IBV_QP_PATH_MTU = 1 << 8,
        IBV_QP_TIMEOUT = 1 << 9,
        IBV_QP_RETRY_CNT = 1 << 10,
        IBV_QP_RNR_RETRY = 1 << 11,
        IBV_QP_RQ_PSN = 1 << 12,
        IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13,
        IBV_QP_MIN_RNR_TIMER = 1 << 15,
        IBV_QP_SQ_PSN = 1 << 16,
        IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
        IBV_QP_DEST_QPN = 1 << 20,
    }
    c_uint {
        IBV_PORT_DOWN = 1,
        IBV_PORT_ACTIVE = 4,
        IBV_ATOMIC_HCA = 1,
        IBV_MTU_256 = 1,
        IBV_MTU_4096 = 5,
        IBV_GID_TYPE_IB = 0,
        IBV_GID_TYPE_ROCE_V1 = 1,
        IBV_GID_TYPE_ROCE_V2 = 2,
        IBV_ODP_SUPPORT_WRITE = 1 << 2,
        IBV_ODP_SUPPORT_READ = 1 << 3,
        IBV_ODP_SUPPORT_SEND = 1 << 0,
        IBV_ACCESS_LOCAL_WRITE = 1 << 0,
        IBV_ACCESS_REMOTE_WRITE = 1 << 1,
        IBV_ACCESS_REMOTE_READ = 1 << 2,
        IBV_ACCESS_REMOTE_ATOMIC = 1 << 3,
        IBV_ACCESS_ON_DEMAND = 1 << 6,
        IBV_ACCESS_RELAXED_ORDERING = 1 << 20,
        IBV_QPT_RC = 2,
        IBV_QPT_UD = 4,
        IBV_QPS_RESET = 0,
        IBV_QPS_INIT = 1,
        IBV_QPS_RTR = 2,
        IBV_QPS_RTS = 3,
        IBV_QPS_ERR = 6,
        IBV_WR_RDMA_WRITE = 0,
        IBV_WR_SEND = 2,
        IBV_WR_SEND_WITH_IMM = 3,
        IBV_WR_RDMA_READ = 4,
        IBV_WR_ATOMIC_CMP_AND_SWP = 5,
        IBV_WR_ATOMIC_FETCH_AND_ADD = 6,
        IBV_SEND_SIGNALED = 1 << 1,
        IBV_SEND_INLINE = 1 << 3,
        IBV_WC_SUCCESS = 0,
        IBV_WC_LOC_LEN_ERR = 1,
        IBV_WC_LOC_PROT_ERR = 4,
        IBV_WC_WR_FLUSH_ERR = 5,
        IBV_WC_REM_INV_REQ_ERR = 9,
        IBV_WC_REM_ACCESS_ERR = 10,
        IBV_WC_RETRY_EXC_ERR = 12,
        IBV_WC_RNR_RETRY_EXC_ERR = 13,
        IBV_WC_SEND = 0,
        IBV_WC_RDMA_WRITE = 1,
        IBV_WC_RDMA_READ = 2,
        IBV_WC_COMP_SWAP = 3,
        IBV_WC_FETCH_ADD = 4,
        IBV_WC_RECV = 1 << 7,
        IBV_WC_WITH_IMM = 1 << 1,
        IBV_EVENT_CQ_ERR = 0,
        IBV_EVENT_QP_FATAL = 1,
        IBV_EVENT_QP_REQ_ERR = 2,
        IBV_EVENT_QP_ACCESS_ERR = 3,
        IBV_EVENT_DEVICE_FATAL = 8,
        IBV_EVENT_PORT_ACTIVE = 9,
        IBV_EVENT_PORT_ERR = 10,
        IBV_EVENT_SRQ_ERR = 14,
        IBV_EVENT_QP_LAST_WQE_REACHED = 16,
    }
}
