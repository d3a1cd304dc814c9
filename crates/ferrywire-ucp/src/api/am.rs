//! `ucp_am_*`, and the handlers of both generations.

use std::ffi::c_uint;

use ferrywire_engine::{AmOptions, Buffer, HostBytes, Protocol, Started};

use crate::abi::*;
use crate::datatype::Data;
use crate::pointer::{Handle, Masked, Out, Param, array, get};
use crate::request::Kind;
use crate::status::{Outcome, Reply, Status, invalid};
use crate::worker::{Endpoint, Handler, Payload, Worker, done};

/// The handler's flags ask for whole messages whose data can be kept, and all of ours are.
#[unsafe(no_mangle)]
extern "C" fn ucp_worker_set_am_recv_handler(
    worker: Handle<Worker>,
    param: Masked<ucp_am_handler_param_t>,
) -> Status {
    Status::of(|| {
        let id = get!(param, id if UCP_AM_HANDLER_PARAM_FIELD_ID);
        let (id, callback) = id
            .zip(get!(param, cb if UCP_AM_HANDLER_PARAM_FIELD_CB))
            .ok_or_else(|| invalid!("an active-message handler needs its id and cb fields"))?;
        let arg = get!(param, arg if UCP_AM_HANDLER_PARAM_FIELD_ARG).unwrap_or_default();
        set_handler(worker, short_id(id)?, callback.map(|cb| Handler::Current(cb, arg)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_set_am_handler(
    worker: Handle<Worker>,
    id: u16,
    callback: Option<OldAmCallback>,
    arg: Pointer,
    _flags: u32,
) -> Status {
    Status::of(|| set_handler(worker, id, callback.map(|cb| Handler::Old(cb, arg))))
}

#[unsafe(no_mangle)]
pub(super) extern "C" fn ucp_am_send_nbx(
    endpoint: Handle<Endpoint>,
    id: c_uint,
    header: *const u8,
    header_len: usize,
    data: Data,
    count: usize,
    param: Param,
) -> Reply {
    if let (Some(to), Ok(id), 0) = (endpoint.peek(), u16::try_from(id), header_len)
        && !param.flag(UCP_AM_SEND_FLAG_REPLY | UCP_AM_SEND_FLAG_RNDV)
        && let Some(bytes) = data.evident(count, param, HostBytes::TINY)
        && let Some(reply) = Worker::send_tiny(
            to,
            param,
            #[inline(always)]
            |engine| engine.send_tiny_am(to.id, id, bytes),
        )
    {
        return reply;
    }
    send_any(endpoint, id, header, header_len, data, count, param)
}

/// It has its caller's signature and ABI, so that the call is a jump.
#[inline(never)]
extern "C" fn send_any(
    endpoint: Handle<Endpoint>,
    id: c_uint,
    header: *const u8,
    header_len: usize,
    data: Data,
    count: usize,
    param: Param,
) -> Reply {
    Reply::of(|| {
        let (worker, to) = endpoint.route()?;
        let id = short_id(id)?;
        // SAFETY: UCP's contract. The engine copies the header before it returns.
        let header = unsafe { array(header, header_len, "active message's header") }?;
        let protocol = match [UCP_AM_SEND_FLAG_EAGER, UCP_AM_SEND_FLAG_RNDV].map(|f| param.flag(f))
        {
            [true, _] => Protocol::Eager,
            [_, true] => Protocol::Rendezvous,
            _ => Protocol::Auto,
        };
        let options = AmOptions { reply: param.flag(UCP_AM_SEND_FLAG_REPLY), protocol };
        let _guard = worker.lock();
        if protocol != Protocol::Rendezvous
            && !param.has(UCP_OP_ATTR_FLAG_NO_IMM_CMPL)
            && let Some(bytes) = data.short(count, param)
            && worker.engine().try_send_am(to, id, header, bytes, options.reply)
        {
            return Ok(worker.answer(Kind::Send, param, Status::OK));
        }
        Ok(worker.send((data, count), param, |engine, buffer, token| {
            engine.send_am(to, id, header, buffer, options, token)
        }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_am_recv_data_nbx(
    worker: Handle<Worker>,
    descriptor: Pointer,
    data: Data,
    count: usize,
    param: Param,
) -> Reply {
    Reply::of(|| {
        let worker = worker.get()?;
        let _guard = worker.lock();
        let mut payload = Some(worker.take_payload(descriptor)?);
        let length = get!(param, recv_info if UCP_OP_ATTR_FIELD_RECV_INFO).unwrap_or_default();
        // SAFETY: UCP's contract.
        let length = unsafe { Out::from_raw(length) };
        let reply = worker.receive(Kind::DataReceive, (data, count), param, |engine, to, token| {
            let started = match payload.take() {
                Some(Payload::Eager(bytes)) => engine.copy(Buffer::owned(bytes), to, token),
                Some(Payload::Rendezvous(id)) if count > 0 => engine.receive_message(id, to, token),
                // Receiving no elements is how UCP declines rendezvous data.
                declined => {
                    payload = declined;
                    done()
                }
            };
            if let Started::Done(completion) = started {
                length.offer(completion.len);
            }
            started
        });
        // The descriptor is spent even if nothing was received, and the sender must not wait.
        if let Some(Payload::Rendezvous(id)) = payload {
            worker.engine().discard_message(id);
        }
        Ok(reply)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_am_data_release(worker: Handle<Worker>, data: Pointer) {
    let Ok(worker) = worker.get() else { return };
    let _guard = worker.lock();
    // The log is the only place for an error.
    let _ = worker.release_payload(data);
}

fn set_handler(worker: Handle<Worker>, id: u16, handler: Option<Handler>) -> Outcome<()> {
    let worker = worker.get()?;
    let _guard = worker.lock();
    worker.set_handler(id, handler);
    Ok(())
}

fn short_id(id: c_uint) -> Outcome<u16> {
    u16::try_from(id).map_err(|_| invalid!("the active-message id {id} is over 65535"))
}
