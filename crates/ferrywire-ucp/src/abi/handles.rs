//! The version, and the objects that C knows only by pointer.

use super::*;

pub use self::version::*;

pub mod version {
    declare! {
        /// The release of UCX whose ABI this is.
        const UCP_API_MAJOR: u32 = 1;
        const UCP_API_MINOR: u32 = 22;

        const UCP_VERSION_MAJOR_SHIFT: u32 = 24;
        const UCP_VERSION_MINOR_SHIFT: u32 = 16;
        /// A release as one number, for comparisons in #if.
        c "#define UCP_VERSION(x, y) ((x) * (1 << UCP_VERSION_MAJOR_SHIFT) + (y) * (1 << UCP_VERSION_MINOR_SHIFT))"
          "#define UCP_API_VERSION UCP_VERSION(UCP_API_MAJOR, UCP_API_MINOR)";
    }
}

declare! {
    /// Settings, for making a context.
    opaque ucp_config_t (ucp_config);
    /// The library's state: its settings and its registered memory.
    handle ucp_context_h (ucp_context);
    /// Has an address, matches messages to receives, and runs callbacks.
    handle ucp_worker_h (ucp_worker);
    /// The bytes by which a worker is reached. They may be copied to any process.
    opaque ucp_address_t (ucp_address);
    /// An endpoint: a worker's way to one other worker.
    handle ucp_ep_h (ucp_ep);
    /// Takes connections at an IP address and port.
    handle ucp_listener_h (ucp_listener);
    /// A client that waits to be accepted or rejected.
    handle ucp_conn_request_h (ucp_conn_request);
    /// A registration of local memory.
    handle ucp_mem_h (ucp_mem);
    /// A key to a peer's registered memory.
    handle ucp_rkey_h (ucp_rkey);
    /// A message that a probe has found.
    handle ucp_tag_message_h (ucp_recv_desc);
    /// These two are for transfers that a GPU kernel starts. They point into GPU memory.
    handle ucp_device_local_mem_list_h (ucp_device_local_mem_list);
    handle ucp_device_remote_mem_list_h (ucp_device_remote_mem_list);

    /// What a message is matched by.
    type ucp_tag_t = u64;
    /// How `buffer` and `count` describe data.
    type ucp_datatype_t = u64;

    /// The room for the name of a context, worker or endpoint, with its terminator.
    const UCP_ENTITY_NAME_MAX: usize = 32;
}
