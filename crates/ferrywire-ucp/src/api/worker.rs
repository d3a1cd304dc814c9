//! `ucp_worker_*`: a worker's life, address, progress and wake-up.

use std::ffi::{c_int, c_uint};

use ferrywire_engine::{Address, MAX_AM_HEADER};

use crate::abi::*;
use crate::context::Context;
use crate::pointer::{
    Given, Handle, Masked, Out, Stream, Text, entity_name, free, get, give, self_describing, set,
};
use crate::status::{Outcome, Status, invalid};
use crate::worker::{EventSet, Options, Worker};

/// MPICH copies this much out of an address, whatever its length.
const PADDED_ADDRESS: usize = 4096;

/// Room for the longest text of `ucp_request_query`.
const MAX_DEBUG_STRING: usize = 128;

/// Each message may be padded by this much, so anything past a huge page is a mistake.
const MAX_AM_ALIGNMENT: usize = 2 << 20;

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_create(
    context: Handle<Context>,
    params: Masked<ucp_worker_params_t>,
    worker: Out<Handle<Worker>>,
) -> Status {
    Status::of(|| {
        worker.required()?.write(Handle::new(Worker::new(context.get()?, options(params)?)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_destroy(worker: Handle<Worker>) {
    // SAFETY: UCP's contract.
    drop(unsafe { worker.take() });
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_query(worker: Handle<Worker>, attr: Masked<ucp_worker_attr_t>) -> Status {
    Status::of(|| {
        let worker = worker.get()?;
        let _guard = worker.lock();
        if attr.has(UCP_WORKER_ATTR_FIELD_ADDRESS) {
            let flags = get!(attr, address_flags if UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS);
            let network_only = flags.unwrap_or(0) & UCP_WORKER_ADDRESS_FLAG_NET_ONLY != 0;
            let (address, len) = give_address(worker, network_only)?;
            set!(attr, address if UCP_WORKER_ATTR_FIELD_ADDRESS => address);
            set!(attr, address_length if UCP_WORKER_ATTR_FIELD_ADDRESS => len);
        }
        set!(attr, thread_mode if UCP_WORKER_ATTR_FIELD_THREAD_MODE => worker.options.thread_mode);
        set!(attr, max_am_header if UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER => MAX_AM_HEADER);
        set!(attr, name if UCP_WORKER_ATTR_FIELD_NAME => entity_name(&worker.name()));
        set!(attr, max_debug_string if UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING => MAX_DEBUG_STRING);
        attr.require()
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_print_info(worker: Handle<Worker>, stream: Stream) {
    let Ok(worker) = worker.get() else { return };
    let _guard = worker.lock();
    let (name, len) = (worker.name(), worker.engine().address().encode().len());
    stream.print(&format!("#\n# UCP worker '{name}'\n#\n#     address: {len} bytes\n#\n"));
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_get_address(
    worker: Handle<Worker>,
    address: Out<Pointer>,
    length: Out<usize>,
) -> Status {
    Status::of(|| {
        let (worker, address, length) = (worker.get()?, address.required()?, length.required()?);
        let _guard = worker.lock();
        let (bytes, len) = give_address(worker, false)?;
        address.write(bytes);
        length.write(len);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_release_address(_worker: Pointer, address: Given) {
    free(address);
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_address_query(
    address: Pointer,
    attr: Masked<ucp_worker_address_attr_t>,
) -> Status {
    Status::of(|| {
        // SAFETY: UCP's contract.
        let address = unsafe { read_address(address) }?;
        set!(attr, worker_uid if UCP_WORKER_ADDRESS_ATTR_FIELD_UID => address.worker_id());
        attr.require()
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_progress(worker: Handle<Worker>) -> c_uint {
    worker.get().map_or(0, Worker::progress)
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_get_efd(worker: Handle<Worker>, fd: Out<c_int>) -> Status {
    Status::of(|| {
        fd.required()?.write(worker.get()?.event_fd()?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_arm(worker: Handle<Worker>) -> Status {
    Status::of(|| worker.get()?.arm().then_some(()).ok_or(Status(UCS_ERR_BUSY)))
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_wait(worker: Handle<Worker>) -> Status {
    Status::of(|| worker.get()?.wait())
}

/// UCP lets this return before the memory changes, and it must: the change may need progress.
#[unsafe(no_mangle)]
extern "C" fn ucp_worker_wait_mem(_worker: Pointer, _address: Pointer) {
    std::hint::spin_loop();
}

#[unsafe(no_mangle)]
extern "C" fn ucp_worker_signal(worker: Handle<Worker>) -> Status {
    Status::of(|| worker.get().map(Worker::signal))
}

/// # Safety
/// `address` is null or a whole worker address.
pub(super) unsafe fn read_address(address: Pointer) -> Outcome<Address> {
    // SAFETY: the caller's promise.
    let bytes = unsafe { self_describing(address, "worker address", Address::encoded_len) }?;
    Ok(Address::decode(bytes)?)
}

fn give_address(worker: &Worker, network_only: bool) -> Outcome<(Pointer, usize)> {
    let engine = worker.engine();
    let address = engine.address();
    let bytes = if network_only { address.network_only().encode() } else { address.encode() };
    Ok((give(&bytes, PADDED_ADDRESS)?, bytes.len()))
}

/// The flags are never read: Open MPI leaves all but one of their bits uninitialised.
fn options(params: Masked<ucp_worker_params_t>) -> Outcome<Options> {
    let thread_mode = get!(params, thread_mode if UCP_WORKER_PARAM_FIELD_THREAD_MODE);
    let thread_mode = thread_mode.unwrap_or(UCS_THREAD_MODE_SINGLE);
    if thread_mode > UCS_THREAD_MODE_MULTI {
        return Err(invalid!("{thread_mode} is not a thread mode"));
    }
    let am_alignment = get!(params, am_alignment if UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT);
    let am_alignment = am_alignment.unwrap_or(1).max(1);
    if !am_alignment.is_power_of_two() || am_alignment > MAX_AM_ALIGNMENT {
        return Err(invalid!("am_alignment {am_alignment} is not a power of two up to 2 MiB"));
    }
    let events = get!(params, events if UCP_WORKER_PARAM_FIELD_EVENTS).unwrap_or(0);
    let event_set = get!(params, event_fd if UCP_WORKER_PARAM_FIELD_EVENT_FD).map(|fd| EventSet {
        fd,
        user_data: get!(params, user_data if UCP_WORKER_PARAM_FIELD_USER_DATA).unwrap_or_default(),
        edge_triggered: events & UCP_WAKEUP_EDGE != 0,
    });
    let name = get!(params, name if UCP_WORKER_PARAM_FIELD_NAME).unwrap_or_default();
    // SAFETY: UCP's contract.
    let name = unsafe { Text::from_raw(name) }.read();
    let client_id = get!(params, client_id if UCP_WORKER_PARAM_FIELD_CLIENT_ID).unwrap_or(0);
    Ok(Options { thread_mode, name, client_id, am_alignment, event_set })
}
