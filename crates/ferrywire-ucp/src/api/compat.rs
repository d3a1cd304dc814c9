//! The older calls of `ucp_compat.h`, each in terms of its current form.
//!
//! An older callback takes no user data. So it travels as the user data of a callback of ours.

use std::ffi::c_uint;
use std::mem::transmute;

use ferrywire_engine::RemoteKey;

use super::am::ucp_am_send_nbx;
use super::endpoint::ucp_ep_close_nbx;
use super::rma::{ucp_ep_flush_nbx, ucp_get_nbx, ucp_put_nbx, ucp_worker_flush_nbx};
use super::stream::{ucp_stream_recv_nbx, ucp_stream_send_nbx};
use super::tag::{ucp_tag_msg_recv_nbx, ucp_tag_recv_nbx, ucp_tag_send_nbx, ucp_tag_send_sync_nbx};
use crate::abi::*;
use crate::datatype::{Data, Datatype};
use crate::pointer::{Handle, Out, Param};
use crate::request::Request;
use crate::status::{Reply, Status};
use crate::worker::{Endpoint, Worker};

type Ep = Handle<Endpoint>;
type Key = Handle<RemoteKey>;
type OnSend = Option<OldSendCallback>;
type OnTag = Option<OldTagCallback>;

/// Exports one-line functions without the lines of ceremony that each would need.
macro_rules! export {
    ($(fn $name:ident($($arg:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {
        $(
            #[unsafe(no_mangle)]
            extern "C" fn $name($($arg: $type),*) $(-> $result)? $body
        )*
    };
}

export! {
    fn ucp_tag_send_nb(ep: Ep, data: Data, count: usize, dt: Datatype, tag: u64, cb: OnSend) -> Reply {
        Old::new(dt).on_send(cb).call(|param| ucp_tag_send_nbx(ep, data, count, tag, param))
    }

    fn ucp_tag_send_nbr(
        ep: Ep, data: Data, count: usize, dt: Datatype, tag: u64, request: Pointer
    ) -> Status {
        let old = Old::new(dt).request(request).with(UCP_OP_ATTR_FLAG_FAST_CMPL);
        old.call(|param| ucp_tag_send_nbx(ep, data, count, tag, param)).status()
    }

    fn ucp_tag_send_sync_nb(
        ep: Ep, data: Data, count: usize, dt: Datatype, tag: u64, cb: OnSend
    ) -> Reply {
        Old::new(dt).on_send(cb).call(|param| ucp_tag_send_sync_nbx(ep, data, count, tag, param))
    }

    fn ucp_tag_recv_nb(
        worker: Handle<Worker>, data: Data, count: usize, dt: Datatype, tag: u64, mask: u64, cb: OnTag
    ) -> Reply {
        Old::new(dt).on_tag(cb).call(|param| ucp_tag_recv_nbx(worker, data, count, tag, mask, param))
    }

    fn ucp_tag_recv_nbr(
        worker: Handle<Worker>, data: Data, count: usize, dt: Datatype, tag: u64, mask: u64,
        request: Pointer
    ) -> Status {
        let old = Old::new(dt).on_tag(None).request(request);
        old.call(|param| ucp_tag_recv_nbx(worker, data, count, tag, mask, param)).status().started()
    }

    fn ucp_tag_msg_recv_nb(
        worker: Handle<Worker>, data: Data, count: usize, dt: Datatype, message: u64, cb: OnTag
    ) -> Reply {
        Old::new(dt).on_tag(cb).call(|p| ucp_tag_msg_recv_nbx(worker, data, count, message, p))
    }

    // Always eager, because the older handlers cannot receive a rendezvous.
    fn ucp_am_send_nb(
        ep: Ep, id: u16, data: Data, count: usize, dt: Datatype, cb: OnSend, flags: c_uint
    ) -> Reply {
        let old = Old::new(dt).on_send(cb).flags(flags | UCP_AM_SEND_FLAG_EAGER);
        old.call(|param| ucp_am_send_nbx(ep, id.into(), std::ptr::null(), 0, data, count, param))
    }

    fn ucp_stream_send_nb(
        ep: Ep, data: Data, count: usize, dt: Datatype, cb: OnSend, _flags: c_uint
    ) -> Reply {
        Old::new(dt).on_send(cb).call(|param| ucp_stream_send_nbx(ep, data, count, param))
    }

    fn ucp_stream_recv_nb(
        ep: Ep, data: Data, count: usize, dt: Datatype, cb: Option<OldLengthCallback>,
        length: Out<usize>, flags: c_uint
    ) -> Reply {
        let old = Old::new(dt).on_length(cb).flags(flags);
        old.call(|param| ucp_stream_recv_nbx(ep, data, count, length, param))
    }

    fn ucp_put_nb(ep: Ep, data: Data, len: usize, remote: u64, key: Key, cb: OnSend) -> Reply {
        Old::bytes().on_send(cb).call(|param| ucp_put_nbx(ep, data, len, remote, key, param))
    }

    fn ucp_get_nb(ep: Ep, data: Data, len: usize, remote: u64, key: Key, cb: OnSend) -> Reply {
        Old::bytes().on_send(cb).call(|param| ucp_get_nbx(ep, data, len, remote, key, param))
    }

    fn ucp_put_nbi(ep: Ep, data: Data, len: usize, remote: u64, key: Key) -> Status {
        detach(ucp_put_nbx(ep, data, len, remote, key, Param::NONE))
    }

    fn ucp_get_nbi(ep: Ep, data: Data, len: usize, remote: u64, key: Key) -> Status {
        detach(ucp_get_nbx(ep, data, len, remote, key, Param::NONE))
    }

    fn ucp_put(ep: Ep, data: Data, len: usize, remote: u64, key: Key) -> Status {
        block_on(ep, || ucp_put_nbx(ep, data, len, remote, key, Param::NONE))
    }

    fn ucp_get(ep: Ep, data: Data, len: usize, remote: u64, key: Key) -> Status {
        block_on(ep, || ucp_get_nbx(ep, data, len, remote, key, Param::NONE))
    }

    fn ucp_ep_flush_nb(ep: Ep, _flags: c_uint, cb: OnSend) -> Reply {
        Old::bytes().on_send(cb).call(|param| ucp_ep_flush_nbx(ep, param))
    }

    fn ucp_ep_flush(ep: Ep) -> Status {
        block_on(ep, || ucp_ep_flush_nbx(ep, Param::NONE))
    }

    fn ucp_worker_flush_nb(worker: Handle<Worker>, _flags: c_uint, cb: OnSend) -> Reply {
        Old::bytes().on_send(cb).call(|param| ucp_worker_flush_nbx(worker, param))
    }

    fn ucp_worker_flush(worker: Handle<Worker>) -> Status {
        let flush = |on: &Worker| on.block_on(ucp_worker_flush_nbx(worker, Param::NONE));
        worker.get().map_or_else(|status| status, flush)
    }

    fn ucp_ep_close_nb(ep: Ep, mode: c_uint) -> Reply {
        let flags = if mode == UCP_EP_CLOSE_MODE_FORCE { UCP_EP_CLOSE_FLAG_FORCE } else { 0 };
        Old::bytes().flags(flags).call(|param| ucp_ep_close_nbx(ep, param))
    }

    fn ucp_disconnect_nb(ep: Ep) -> Reply {
        ucp_ep_close_nbx(ep, Param::NONE)
    }

    fn ucp_ep_destroy(ep: Ep) {
        block_on(ep, || ucp_ep_close_nbx(ep, Param::NONE));
    }
}

/// Lets an operation finish on its own. Its status is in progress if it has not yet.
#[inline]
pub(super) fn detach(reply: Reply) -> Status {
    // SAFETY: the reply is an operation's.
    if let Some(request) = unsafe { Request::from_reply(reply) } {
        request.release(false);
    }
    reply.status()
}

fn block_on(endpoint: Ep, start: impl FnOnce() -> Reply) -> Status {
    endpoint.route().map_or_else(|status| status, |(worker, _)| worker.block_on(start()))
}

/// The arguments of an older call, as the parameters of the current one.
pub(super) struct Old(ucp_request_param_t);

impl Old {
    #[inline]
    pub(super) fn bytes() -> Self {
        // SAFETY: it holds only integers and pointers.
        Self(unsafe { std::mem::zeroed() })
    }

    #[inline]
    pub(super) fn on_send(self, callback: OnSend) -> Self {
        extern "C" fn relay(request: Pointer, status: Status, old: Pointer) {
            // SAFETY: `on_send` stored this type of function.
            (unsafe { transmute::<Pointer, OldSendCallback>(old) })(request, status);
        }
        self.callback(relay as SendCallback as Pointer, callback.map(|old| old as Pointer))
    }

    #[inline]
    pub(super) fn call(mut self, current: impl FnOnce(Param) -> Reply) -> Reply {
        // SAFETY: the parameters outlive the call, and are not read after it.
        current(unsafe { Param::from_raw(&raw mut self.0) })
    }

    #[inline]
    fn new(datatype: Datatype) -> Self {
        let param = ucp_request_param_t { datatype: datatype.bits(), ..Self::bytes().0 };
        Self(param).with(UCP_OP_ATTR_FIELD_DATATYPE)
    }

    /// The older tag receives always return a request.
    #[inline]
    fn on_tag(self, callback: OnTag) -> Self {
        type Info = *mut ucp_tag_recv_info_t;
        extern "C" fn relay(request: Pointer, status: Status, info: Info, old: Pointer) {
            // SAFETY: `on_tag` stored this type of function.
            (unsafe { transmute::<Pointer, OldTagCallback>(old) })(request, status, info);
        }
        self.callback(relay as TagCallback as Pointer, callback.map(|old| old as Pointer))
            .with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL)
    }

    fn on_length(self, callback: Option<OldLengthCallback>) -> Self {
        extern "C" fn relay(request: Pointer, status: Status, len: usize, old: Pointer) {
            // SAFETY: `on_length` stored this type of function.
            (unsafe { transmute::<Pointer, OldLengthCallback>(old) })(request, status, len);
        }
        self.callback(relay as LengthCallback as Pointer, callback.map(|old| old as Pointer))
    }

    #[inline]
    fn callback(self, relay: Pointer, old: Option<Pointer>) -> Self {
        let Some(user_data) = old else { return self };
        Self(ucp_request_param_t { cb: relay, user_data, ..self.0 })
            .with(UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA)
    }

    #[inline]
    fn request(self, request: Pointer) -> Self {
        Self(ucp_request_param_t { request, ..self.0 }).with(UCP_OP_ATTR_FIELD_REQUEST)
    }

    fn flags(self, flags: u32) -> Self {
        Self(ucp_request_param_t { flags, ..self.0 }).with(UCP_OP_ATTR_FIELD_FLAGS)
    }

    #[inline]
    fn with(mut self, bits: u64) -> Self {
        self.0.op_attr_mask |= bits as u32;
        self
    }
}
