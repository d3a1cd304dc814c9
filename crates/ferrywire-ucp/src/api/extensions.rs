//! `ferrywire_*`: what UCX lacks. `include/ferrywire.h` documents it.

use std::ffi::{c_char, c_uint};
use std::time::{Duration, Instant};

use ferrywire_engine::{Buffer, EndpointId, Engine, GpuStream, Started, Token, Vendor};

use crate::abi::*;
use crate::datatype::Data;
use crate::pointer::{Handle, Param, null, write_text};
use crate::request::{Kind, RequestHandle};
use crate::status::{Outcome, Reply, Status, invalid};
use crate::worker::{Endpoint, Worker};

const FERRYWIRE_STREAM_HIP: c_uint = 1 << 0;
const FERRYWIRE_STREAM_OVERLAP: c_uint = 1 << 1;

/// `ferrywire_stream_t`. By the header's contract the handle is a stream of the vendor that the flags name.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct StreamArgument {
    handle: Pointer,
    flags: c_uint,
}

impl StreamArgument {
    pub(super) fn get(self) -> Outcome<GpuStream> {
        if self.flags & !(FERRYWIRE_STREAM_HIP | FERRYWIRE_STREAM_OVERLAP) != 0 {
            return Err(invalid!("the stream's flags {:#x} are not all known", self.flags));
        }
        let vendor =
            if self.flags & FERRYWIRE_STREAM_HIP != 0 { Vendor::Rocm } else { Vendor::Cuda };
        // SAFETY: the type's invariant.
        let mut stream = unsafe { GpuStream::new(vendor, self.handle) };
        stream.overlaps = self.flags & FERRYWIRE_STREAM_OVERLAP != 0;
        Ok(stream)
    }
}

#[unsafe(no_mangle)]
extern "C" fn ferrywire_tag_send_on(
    stream: StreamArgument,
    endpoint: Handle<Endpoint>,
    data: Data,
    count: usize,
    tag: u64,
    param: Param,
) -> Reply {
    book(Kind::Send, stream, endpoint, (data, count), param, |engine, stream, id, buffer, token| {
        engine.send_tag_on(stream, id, tag, buffer, token)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ferrywire_tag_recv_on(
    stream: StreamArgument,
    endpoint: Handle<Endpoint>,
    data: Data,
    count: usize,
    tag: u64,
    mask: u64,
    param: Param,
) -> Reply {
    book(
        Kind::TagReceive,
        stream,
        endpoint,
        (data, count),
        param,
        |engine, stream, id, buffer, token| {
            engine.receive_tag_on(stream, id, (tag, mask), buffer, token)
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn ferrywire_request_set_timeout(
    worker: Handle<Worker>,
    request: RequestHandle,
    seconds: f64,
) -> Status {
    Status::of(|| {
        let (worker, request) = (worker.get()?, request.get()?);
        if seconds.is_nan() {
            return Err(invalid!("the timeout is not a number"));
        }
        let _guard = worker.lock();
        // One that is too long to count never passes.
        let timeout = Duration::try_from_secs_f64(seconds.max(0.0)).ok();
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        if let Some((op, deadline)) = request.op(&worker.requests).zip(deadline) {
            worker.engine().expire_at(op, request.token(), deadline);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ferrywire_ep_explain(
    endpoint: Handle<Endpoint>,
    data: Data,
    length: usize,
    text: *mut c_char,
    text_size: usize,
) -> Status {
    Status::of(|| {
        let (worker, id) = endpoint.route()?;
        if text.is_null() {
            return Err(null("text"));
        }
        let _guard = worker.lock();
        let explanation = worker.engine().explain(id, data.bytes(length, false)?)?.to_string();
        // SAFETY: by the header's contract there is that much room.
        write_text(&explanation, unsafe { std::slice::from_raw_parts_mut(text, text_size) });
        if explanation.len() < text_size { Ok(()) } else { Err(Status(UCS_ERR_BUFFER_TOO_SMALL)) }
    })
}

fn book(
    kind: Kind,
    stream: StreamArgument,
    endpoint: Handle<Endpoint>,
    (data, count): (Data, usize),
    param: Param,
    launch: impl FnOnce(&mut Engine, GpuStream, EndpointId, Buffer, Token) -> Started,
) -> Reply {
    Reply::of(|| {
        let (worker, id) = endpoint.route()?;
        let _guard = worker.lock();
        worker.may_wait(param)?;
        Ok(match stream.get().and_then(|stream| Ok((stream, data.in_place(count, param)?))) {
            Ok((stream, buffer)) => {
                let reply =
                    worker.transfer(kind, (buffer, None), param, |engine, buffer, token| {
                        launch(engine, stream, id, buffer, token)
                    });
                worker.queue_turn();
                reply
            }
            Err(status) => worker.answer(kind, param, status),
        })
    })
}
