//! The C interface, under its C names: the one definition of what this library reads and of the headers in `include`.
//!
//! Everything is declared through [`declare!`], whose doc comments become the headers' comments. So nothing can be
//! declared here without being in the headers, and without being compared with UCX's. `headers` does both.

#![allow(non_camel_case_types)]
#![allow(dead_code, reason = "the headers name more than this library reads")]

#[macro_use]
mod declare;

mod am;
mod compat;
mod context;
mod datatype;
mod device;
mod endpoint;
mod handles;
#[cfg(test)]
mod headers;
mod memory;
mod request;
mod transfer;
mod ucs;
mod worker;

use std::ffi::{c_char, c_int, c_uint, c_ulong, c_void};

use libc::{FILE, sockaddr, sockaddr_storage, socklen_t};

pub use self::ucs::{config_types::*, cpu_set::*, memory_type::*, status::*, thread_mode::*};
pub use self::{am::*, compat::*, context::*, datatype::*, device::*, endpoint::*, handles::*};
pub use self::{memory::*, request::*, transfer::*, worker::*};
use crate::status::Status;

/// A `void *`, or a handle in a place where C's layout is all that matters.
pub type Pointer = *mut c_void;
/// A pointer to const in C. This library has one type for both directions of a transfer, so it is `*mut` here.
pub type Const<T> = *mut T;
/// A `const void *` that is read as bytes.
pub type Bytes = *const u8;
/// A `void *` that is written as bytes.
pub type BytesMut = *mut u8;
pub type Name = [c_char; UCP_ENTITY_NAME_MAX];

pub type RequestHook = ucp_request_init_callback_t;
pub type SendCallback = ucp_send_nbx_callback_t;
pub type TagCallback = ucp_tag_recv_nbx_callback_t;
/// For stream receives and active-message data.
pub type LengthCallback = ucp_stream_recv_nbx_callback_t;
pub type OldSendCallback = ucp_send_callback_t;
pub type OldTagCallback = ucp_tag_recv_callback_t;
pub type OldLengthCallback = ucp_stream_recv_callback_t;
pub type FailureCallback = ucp_err_handler_cb_t;
/// Takes an endpoint or a connection request.
pub type ListenerCallback = ucp_listener_conn_callback_t;
pub type AmCallback = ucp_am_recv_callback_t;
pub type OldAmCallback = ucp_am_callback_t;
