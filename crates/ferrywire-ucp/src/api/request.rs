//! `ucp_request_*`, and the tests of a receive's request.

use std::ffi::c_int;

use crate::abi::*;
use crate::memory::memory_type;
use crate::pointer::{Handle, Masked, Out, get, set, write_text};
use crate::request::{Kind, Request, RequestHandle};
use crate::status::{Status, invalid};
use crate::worker::Worker;

#[unsafe(no_mangle)]
extern "C" fn ucp_request_check_status(request: RequestHandle) -> Status {
    request.get().map_or_else(|status| status, |request| request.status())
}

#[unsafe(no_mangle)]
extern "C" fn ucp_request_is_completed(request: RequestHandle) -> c_int {
    (ucp_request_check_status(request) != Status::IN_PROGRESS).into()
}

#[unsafe(no_mangle)]
extern "C" fn ucp_request_test(request: RequestHandle, info: Out<ucp_tag_recv_info_t>) -> Status {
    test(request, Kind::TagReceive, |received| info.offer(received))
}

#[unsafe(no_mangle)]
extern "C" fn ucp_tag_recv_request_test(
    request: RequestHandle,
    info: Out<ucp_tag_recv_info_t>,
) -> Status {
    ucp_request_test(request, info)
}

#[unsafe(no_mangle)]
extern "C" fn ucp_stream_recv_request_test(request: RequestHandle, length: Out<usize>) -> Status {
    test(request, Kind::DataReceive, |received| length.offer(received.length))
}

#[unsafe(no_mangle)]
extern "C" fn ucp_request_cancel(worker: Handle<Worker>, request: RequestHandle) {
    if let (Ok(worker), Ok(request)) = (worker.get(), request.get()) {
        let _guard = worker.lock();
        worker.cancel(request);
    }
}

/// The callback of a pending request will not run.
#[unsafe(no_mangle)]
extern "C" fn ucp_request_free(request: RequestHandle) {
    if let Ok(request) = request.get() {
        request.release(false);
    }
}

/// The callback of a pending request still runs, and MPICH waits for it.
#[unsafe(no_mangle)]
extern "C" fn ucp_request_release(request: RequestHandle) {
    if let Ok(request) = request.get() {
        request.release(true);
    }
}

/// UCP defines this as always returning null: callers allocate their own requests.
#[unsafe(no_mangle)]
extern "C" fn ucp_request_alloc(_worker: Pointer) -> Pointer {
    std::ptr::null_mut()
}

#[unsafe(no_mangle)]
extern "C" fn ucp_request_query(
    request: RequestHandle,
    attr: Masked<ucp_request_attr_t>,
) -> Status {
    Status::of(|| {
        let request = request.get()?;
        if let Some(text) = get!(attr, debug_string if UCP_REQUEST_ATTR_FIELD_INFO_STRING) {
            let size = get!(attr, debug_string_size if UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE)
                .filter(|_| !text.is_null())
                .ok_or_else(|| invalid!("a request's debug_string needs a buffer and its size"))?;
            let (kind, memory, status) =
                (request.kind(), request.memory().name(), request.status());
            let status = status.text().to_string_lossy();
            // SAFETY: UCP's contract.
            let text = unsafe { std::slice::from_raw_parts_mut(text, size) };
            write_text(&format!("{kind:?}, {memory} memory: {status}"), text);
        }
        set!(attr, status if UCP_REQUEST_ATTR_FIELD_STATUS => request.status());
        set!(attr, mem_type if UCP_REQUEST_ATTR_FIELD_MEM_TYPE => memory_type(request.memory(), request.vendor()));
        attr.require()
    })
}

/// The status. A finished receive of this kind also reports what it got, even with an error.
#[inline(always)]
fn test(request: RequestHandle, kind: Kind, report: impl FnOnce(ucp_tag_recv_info_t)) -> Status {
    let test = |request: Request| {
        let (status, received) = request.test();
        if let Some(received) = received.filter(|_| request.kind() == kind) {
            report(received);
        }
        status
    };
    request.get().map_or_else(|status| status, test)
}
