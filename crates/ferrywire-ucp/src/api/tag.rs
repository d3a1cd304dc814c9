//! `ucp_tag_*`. Small sends and receives here set the message rate: once warm they allocate
//! nothing, and on a single-threaded worker they take no lock.

use std::ffi::c_int;

use ferrywire_engine::{
    Buffer, EndpointId, Engine, HostBytes, MessageId, SendMode, Started, Token,
};

use crate::abi::*;
use crate::datatype::{Data, Datatype, Generic};
use crate::pointer::{Handle, Out, Param};
use crate::request::Kind;
use crate::status::{Reply, Status, invalid};
use crate::worker::{Endpoint, Worker, offer_info};

/// The handle of a message that a probe has seen and left in place. It cannot be received by it.
const NOT_REMOVED: u64 = 1;

#[unsafe(no_mangle)]
pub(super) extern "C" fn ucp_tag_send_nbx(
    endpoint: Handle<Endpoint>,
    data: Data,
    count: usize,
    tag: u64,
    param: Param,
) -> Reply {
    if let Some(to) = endpoint.peek()
        && let Some(bytes) = data.evident(count, param, HostBytes::TINY)
        && let Some(reply) = Worker::send_tiny(
            to,
            param,
            #[inline(always)]
            |engine| engine.send_tiny_tag(to.id, tag, bytes),
        )
    {
        return reply;
    }
    send_any(endpoint, data, count, tag, param)
}

/// It has its caller's signature and ABI, so that the call is a jump.
#[inline(never)]
extern "C" fn send_any(
    endpoint: Handle<Endpoint>,
    data: Data,
    count: usize,
    tag: u64,
    param: Param,
) -> Reply {
    let (worker, id) = match endpoint.route() {
        Ok(route) => route,
        Err(status) => return status.into(),
    };
    let _guard = worker.lock();
    if !param.has(UCP_OP_ATTR_FLAG_NO_IMM_CMPL)
        && let Some(bytes) = data.short(count, param)
        && worker.engine().try_send_tag(id, tag, bytes)
    {
        return worker.answer(Kind::Send, param, Status::OK);
    }
    if Datatype::of(param).class() == UCP_DATATYPE_GENERIC
        && !param.has(UCP_OP_ATTR_FLAG_NO_IMM_CMPL | UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)
    {
        return send_generic(worker, id, (data, count), tag, param);
    }
    send(worker, id, (data, count), tag, mode_of(param), param)
}

/// Open MPI asks for fast completion in `MPI_Send`, `MPI_Sendrecv` and the collectives that are made of them.
#[inline(always)]
fn mode_of(param: Param) -> SendMode {
    if param.has(UCP_OP_ATTR_FLAG_FAST_CMPL) { SendMode::Blocking } else { SendMode::Standard }
}

/// Collectives send many short messages of derived types, which need neither a request nor the heap.
#[inline(never)]
fn send_generic(
    worker: &Worker,
    id: EndpointId,
    (data, count): (Data, usize),
    tag: u64,
    param: Param,
) -> Reply {
    let pending = Generic::of(Datatype::of(param)).and_then(|generic| {
        let session = generic.start_pack(data, count)?;
        let is_sent = worker.engine().try_send_packed(id, tag, session.size(), &session)?;
        Ok((!is_sent).then(|| session.lend()))
    });
    match pending {
        Ok(Some(source)) => worker.transfer(Kind::Send, source, param, |engine, buffer, token| {
            engine.send_tag(id, tag, buffer, mode_of(param), token)
        }),
        sent => worker.answer(Kind::Send, param, sent.err().unwrap_or(Status::OK)),
    }
}

#[unsafe(no_mangle)]
pub(super) extern "C" fn ucp_tag_send_sync_nbx(
    endpoint: Handle<Endpoint>,
    data: Data,
    count: usize,
    tag: u64,
    param: Param,
) -> Reply {
    Reply::of(|| {
        let (worker, id) = endpoint.route()?;
        let _guard = worker.lock();
        worker.may_wait(param)?;
        Ok(send(worker, id, (data, count), tag, SendMode::Synchronous, param))
    })
}

#[unsafe(no_mangle)]
pub(super) extern "C" fn ucp_tag_recv_nbx(
    worker: Handle<Worker>,
    data: Data,
    count: usize,
    tag: u64,
    mask: u64,
    param: Param,
) -> Reply {
    // Looking for each option in turn takes a quarter of the instructions, so a receive with none has code of its own.
    if param.has(u64::MAX) {
        return receive_with_options(worker, data, count, tag, mask, param);
    }
    post(worker, data, count, tag, mask, Param::NONE)
        .unwrap_or_else(|| receive_any(worker, data, count, tag, mask, Param::NONE))
}

/// See [`send_any`].
#[inline(never)]
extern "C" fn receive_with_options(
    worker: Handle<Worker>,
    data: Data,
    count: usize,
    tag: u64,
    mask: u64,
    param: Param,
) -> Reply {
    post(worker, data, count, tag, mask, param)
        .unwrap_or_else(|| receive_any(worker, data, count, tag, mask, param))
}

#[inline(always)]
fn post(
    worker: Handle<Worker>,
    data: Data,
    count: usize,
    tag: u64,
    mask: u64,
    param: Param,
) -> Option<Reply> {
    worker.peek()?.post_tag(tag, mask, data.short(count, param)?, param)
}

/// See [`send_any`].
#[inline(never)]
extern "C" fn receive_any(
    worker: Handle<Worker>,
    data: Data,
    count: usize,
    tag: u64,
    mask: u64,
    param: Param,
) -> Reply {
    let worker = match worker.get() {
        Ok(worker) => worker,
        Err(status) => return status.into(),
    };
    let _guard = worker.lock();
    if Datatype::of(param).class() == UCP_DATATYPE_GENERIC
        && !param.has(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)
    {
        return receive_generic(worker, (data, count), (tag, mask), param);
    }
    let Some(bytes) = data.short(count, param) else {
        return receive(worker, (data, count), tag, mask, param);
    };
    worker.transfer(
        Kind::TagReceive,
        (bytes.into(), None),
        param,
        #[inline(always)]
        |engine, buffer, token| start_receive(engine, (tag, mask), buffer, token, param),
    )
}

/// See [`send_generic`].
#[inline(never)]
fn receive_generic(
    worker: &Worker,
    (data, count): (Data, usize),
    pattern: (u64, u64),
    param: Param,
) -> Reply {
    match Generic::of(Datatype::of(param)).and_then(|generic| generic.start_unpack(data, count)) {
        Ok(session) => worker.transfer(
            Kind::TagReceive,
            session.lend(),
            param,
            #[inline(always)]
            |engine, buffer, token| start_receive(engine, pattern, buffer, token, param),
        ),
        Err(status) => worker.answer(Kind::TagReceive, param, status),
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucp_tag_probe_nb(
    worker: Handle<Worker>,
    tag: u64,
    mask: u64,
    remove: c_int,
    info: Out<ucp_tag_recv_info_t>,
) -> u64 {
    let Ok(worker) = worker.get() else { return 0 };
    let _guard = worker.lock();
    let found = match remove {
        0 => worker.engine().probe(tag, mask).map(|probed| (NOT_REMOVED, probed)),
        _ => worker.engine().claim(tag, mask).map(|(id, probed)| (id.to_bits(), probed)),
    };
    let Some((message, probed)) = found else { return 0 };
    info.offer(ucp_tag_recv_info_t { sender_tag: probed.tag, length: probed.len });
    message
}

#[unsafe(no_mangle)]
pub(super) extern "C" fn ucp_tag_msg_recv_nbx(
    worker: Handle<Worker>,
    data: Data,
    count: usize,
    message: u64,
    param: Param,
) -> Reply {
    Reply::of(|| {
        let worker = worker.get()?;
        let _guard = worker.lock();
        if matches!(message, 0 | NOT_REMOVED) {
            let status = invalid!("the message handle is not from a probe that removed it");
            return Ok(worker.answer(Kind::TagReceive, param, status));
        }
        Ok(worker.receive(Kind::TagReceive, (data, count), param, |engine, buffer, token| {
            with_info(param, engine.receive_message(MessageId::from_bits(message), buffer, token))
        }))
    })
}

#[inline(never)]
fn receive(worker: &Worker, data: (Data, usize), tag: u64, mask: u64, param: Param) -> Reply {
    worker.receive(Kind::TagReceive, data, param, |engine, buffer, token| {
        start_receive(engine, (tag, mask), buffer, token, param)
    })
}

#[inline(always)]
fn start_receive(
    engine: &mut Engine,
    (tag, mask): (u64, u64),
    buffer: Buffer,
    token: Token,
    param: Param,
) -> Started {
    let started = with_info(param, engine.receive_tag(tag, mask, buffer, token));
    if calls_back_later(mask, param) { engine.postpone(token, started) } else { started }
}

/// MPICH ties a wildcard receive to the user's request only after the call has returned, and would never hear of one
/// whose callback ran inside it.
#[inline(always)]
fn calls_back_later(mask: u64, param: Param) -> bool {
    mask != u64::MAX
        && param.has(UCP_OP_ATTR_FLAG_NO_IMM_CMPL)
        && param.has(UCP_OP_ATTR_FIELD_CALLBACK)
}

#[inline(never)]
fn send(
    worker: &Worker,
    id: EndpointId,
    data: (Data, usize),
    tag: u64,
    mode: SendMode,
    param: Param,
) -> Reply {
    worker.send(data, param, |engine, buffer, token| engine.send_tag(id, tag, buffer, mode, token))
}

#[inline(always)]
fn with_info(param: Param, started: Started) -> Started {
    if let Started::Done(done) = &started {
        offer_info(param, done);
    }
    started
}
