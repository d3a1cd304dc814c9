//! `ucp_stream_*`.

use std::ffi::c_uint;

use ferrywire_engine::Started;

use crate::abi::*;
use crate::datatype::{Data, Datatype};
use crate::pointer::{Given, Handle, Out, Param, free, give, null};
use crate::request::Kind;
use crate::status::Reply;
use crate::worker::{Endpoint, Worker};

#[unsafe(no_mangle)]
pub(super) extern "C" fn ucp_stream_send_nbx(
    endpoint: Handle<Endpoint>,
    data: Data,
    count: usize,
    param: Param,
) -> Reply {
    Reply::of(|| {
        let (worker, id) = endpoint.route()?;
        let _guard = worker.lock();
        Ok(worker
            .send((data, count), param, |engine, from, token| engine.send_stream(id, from, token)))
    })
}

#[unsafe(no_mangle)]
pub(super) extern "C" fn ucp_stream_recv_nbx(
    endpoint: Handle<Endpoint>,
    data: Data,
    count: usize,
    length: Out<usize>,
    param: Param,
) -> Reply {
    Reply::of(|| {
        let (worker, id) = endpoint.route()?;
        let unit = Datatype::of(param).element().unwrap_or(1).max(1);
        let wait_all = param.flag(UCP_STREAM_RECV_FLAG_WAITALL);
        let _guard = worker.lock();
        Ok(worker.receive(Kind::DataReceive, (data, count), param, |engine, buffer, token| {
            let started = engine.receive_stream(id, buffer, unit, wait_all, token);
            if let Started::Done(completion) = started {
                length.offer(completion.len);
            }
            started
        }))
    })
}

/// The bytes go out in a block of their own, so that they can outlive the endpoint.
#[unsafe(no_mangle)]
extern "C" fn ucp_stream_recv_data_nb(endpoint: Handle<Endpoint>, length: Out<usize>) -> Reply {
    Reply::of(|| {
        let ((worker, id), length) = (endpoint.route()?, length.required()?);
        let _guard = worker.lock();
        let Some(bytes) = worker.engine().take_stream_data(id)? else { return Ok(Reply::DONE) };
        length.write(bytes.len());
        give(&bytes, 0).map(Reply)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_stream_data_release(_endpoint: Pointer, data: Given) {
    free(data);
}

#[unsafe(no_mangle)]
extern "C" fn ucp_stream_worker_poll(
    worker: Handle<Worker>,
    ready: *mut ucp_stream_poll_ep_t,
    room: usize,
    _flags: c_uint,
) -> isize {
    let poll = || {
        let worker = worker.get()?;
        if ready.is_null() && room > 0 {
            return Err(null("array for ready endpoints"));
        }
        let _guard = worker.lock();
        let mut count = 0;
        for id in std::iter::from_fn(|| worker.engine().next_readable_stream()).take(room) {
            let handle = worker.endpoint(id);
            let (ep, user_data) = (handle.raw(), handle.get()?.callback_arg());
            let entry = ucp_stream_poll_ep_t { ep, user_data, flags: 0, reserved: [0; 16] };
            // SAFETY: by UCP's contract the array has `room` entries.
            unsafe { ready.offset(count).write(entry) };
            count += 1;
        }
        Ok(count)
    };
    poll().unwrap_or_else(|status| status.0.into())
}
