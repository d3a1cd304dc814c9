//! `ucp_ep_*`: an endpoint's life, and what can be asked about it.

use std::ffi::CStr;

use ferrywire_engine::{ConnectionRequest, EndpointId, Path, Traffic};

use super::socket;
use super::worker::read_address;
use crate::abi::*;
use crate::pointer::{Handle, Masked, Out, Param, Stream, Text, entity_name, get, null, set};
use crate::status::{Outcome, Reply, Status, invalid};
use crate::worker::{Endpoint, Worker};

type Params = Masked<ucp_ep_params_t>;

#[unsafe(no_mangle)]
extern "C" fn ucp_ep_create(
    worker: Handle<Worker>,
    params: Params,
    endpoint: Out<Handle<Endpoint>>,
) -> Status {
    Status::of(|| {
        let (worker, endpoint) = (worker.get()?, endpoint.required()?);
        let _guard = worker.lock();
        let handle = worker.endpoint(connect(worker, params)?);
        configure(handle.get()?, params);
        endpoint.write(handle);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_ep_modify_nb(endpoint: Handle<Endpoint>, params: Params) -> Reply {
    Reply::of(|| {
        let endpoint = endpoint.get()?;
        if params.has(UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_SOCK_ADDR) {
            return Err(invalid!("the peer of an endpoint cannot be changed"));
        }
        let _guard = endpoint.worker().lock();
        configure(endpoint, params);
        Ok(Reply::DONE)
    })
}

#[unsafe(no_mangle)]
pub(super) extern "C" fn ucp_ep_close_nbx(endpoint: Handle<Endpoint>, param: Param) -> Reply {
    Reply::of(|| {
        let (worker, id) = endpoint.route()?;
        let _guard = worker.lock();
        worker.forget_endpoint(id);
        let force = param.flag(UCP_EP_CLOSE_FLAG_FORCE);
        Ok(worker.control(param, |engine, token| engine.close(id, force, token)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_ep_query(handle: Handle<Endpoint>, attr: Masked<ucp_ep_attr_t>) -> Status {
    Status::of(|| {
        let endpoint = handle.get()?;
        let worker = endpoint.worker();
        let _guard = worker.lock();
        let user_data = endpoint.user_data.get().unwrap_or_default();
        set!(attr, user_data if UCP_EP_ATTR_FIELD_USER_DATA => user_data);
        set!(attr, name if UCP_EP_ATTR_FIELD_NAME => entity_name(&name(endpoint)));

        let info = || worker.engine().endpoint_info(endpoint.id);
        if let Some(list) = get!(attr, transports if UCP_EP_ATTR_FIELD_TRANSPORTS) {
            let transport = worker.context.transport(info()?.link);
            set!(attr, transports if UCP_EP_ATTR_FIELD_TRANSPORTS => fill(list, transport)?);
        }
        if attr.has(UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR) {
            let (local, remote) = info()?.sockets.ok_or(Status(UCS_ERR_NOT_CONNECTED))?;
            let (local, remote) = (socket::storage(local), socket::storage(remote));
            set!(attr, local_sockaddr if UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR => local);
            set!(attr, remote_sockaddr if UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR => remote);
        }
        attr.require()
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_ep_print_info(endpoint: Handle<Endpoint>, stream: Stream) {
    let Ok(endpoint) = endpoint.get() else { return };
    let _guard = endpoint.worker().lock();
    let Ok(info) = endpoint.worker().engine().endpoint_info(endpoint.id) else { return };
    stream.print(&format!("#\n# UCP endpoint '{}'\n#\n", name(endpoint)));
    stream.print(&format!("#     peer: worker-{:016x}\n", info.peer));
    stream.print(&format!("#     link: {}\n", info.link.name()));
    for Traffic { path, memory, messages, bytes } in info.traffic {
        let (path, memory) = (path.name(), memory.name());
        stream
            .print(&format!("#     {path}, {memory} memory: {messages} messages, {bytes} bytes\n"));
    }
    if let Some((_, cause)) = info.failure {
        stream.print(&format!("#     failed: {cause}\n"));
    }
    stream.print("#\n");
}

/// Clients use this only to rank endpoints, so an order of magnitude for each link is enough.
/// The time is never zero, because UCC divides by it.
#[unsafe(no_mangle)]
extern "C" fn ucp_ep_evaluate_perf(
    endpoint: Handle<Endpoint>,
    param: Masked<ucp_ep_evaluate_perf_param_t>,
    attr: Masked<ucp_ep_evaluate_perf_attr_t>,
) -> Status {
    Status::of(|| {
        let (worker, id) = endpoint.route()?;
        let size = get!(param, message_size if UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE)
            .ok_or_else(|| invalid!("an estimate needs UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE"))?;
        let _guard = worker.lock();
        let (latency, bytes_per_second) = match worker.engine().endpoint_info(id)?.link {
            Path::Loopback => (0.1e-6, 10e9),
            Path::Tcp => (10e-6, 1e9),
            Path::Verbs | Path::Fabric => (1.5e-6, 10e9),
            _ => (0.3e-6, 10e9),
        };
        let time = latency + size as f64 / bytes_per_second;
        set!(attr, estimated_time if UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME => time);
        attr.require()
    })
}

fn connect(worker: &Worker, params: Params) -> Outcome<EndpointId> {
    let flags = get!(params, flags if UCP_EP_PARAM_FIELD_FLAGS).unwrap_or(0);
    let address = get!(params, address if UCP_EP_PARAM_FIELD_REMOTE_ADDRESS);
    let socket = get!(params, sockaddr if UCP_EP_PARAM_FIELD_SOCK_ADDR)
        .filter(|_| address.is_none() || flags & UCP_EP_PARAMS_FLAGS_CLIENT_SERVER != 0);

    let mut engine = worker.engine();
    if let Some(request) = get!(params, conn_request if UCP_EP_PARAM_FIELD_CONN_REQUEST) {
        // SAFETY: by UCP's contract this call consumes the request, even if it fails.
        let request = unsafe { Handle::<ConnectionRequest>::from_raw(request).take() }?;
        Ok(engine.accept(*request)?)
    } else if let Some(to) = socket {
        let from = get!(params, local_sockaddr if UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR);
        let send_id = flags & UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID != 0;
        let client_id = if send_id { worker.options.client_id } else { 0 };
        Ok(engine.connect_socket(
            socket::read(to)?,
            from.map(socket::read).transpose()?,
            client_id,
        )?)
    } else if let Some(address) = address {
        let mode = get!(params, err_mode if UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE);
        let watch = mode.is_some_and(|mode| mode != UCP_ERR_HANDLING_MODE_NONE);
        // SAFETY: UCP's contract.
        let address = unsafe { read_address(address) }?;
        let is_own = address.worker_id() == engine.address().worker_id();
        if is_own && flags & UCP_EP_PARAMS_FLAGS_NO_LOOPBACK != 0 {
            return Ok(engine.connect_twin()?);
        }
        Ok(engine.connect(&address, watch)?)
    } else {
        Err(invalid!("an endpoint needs a worker address, a socket address or a conn_request"))
    }
}

fn configure(endpoint: &Endpoint, params: Params) {
    if let Some(handler) = get!(params, err_handler if UCP_EP_PARAM_FIELD_ERR_HANDLER) {
        endpoint.on_failure.set(handler);
    }
    if let Some(user_data) = get!(params, user_data if UCP_EP_PARAM_FIELD_USER_DATA) {
        endpoint.user_data.set(Some(user_data));
    }
    if let Some(name) = get!(params, name if UCP_EP_PARAM_FIELD_NAME) {
        // SAFETY: UCP's contract.
        endpoint.name.replace(unsafe { Text::from_raw(name) }.read());
    }
}

fn name(endpoint: &Endpoint) -> String {
    endpoint.name.borrow().clone().unwrap_or_else(|| format!("{endpoint:p}"))
}

/// Writes the endpoint's one link into the caller's list, as far as its idea of an entry reaches.
fn fill(list: ucp_transports_t, (transport, device): (&CStr, &CStr)) -> Outcome<ucp_transports_t> {
    if list.num_entries == 0 {
        return Ok(list);
    }
    if list.entries.is_null() {
        return Err(null("array of transport entries"));
    }
    let entry =
        ucp_transport_entry_t { transport_name: transport.as_ptr(), device_name: device.as_ptr() };
    let fields = list.entry_size.min(size_of_val(&entry)) / size_of::<Pointer>();
    // SAFETY: by UCP's contract the caller's first entry has `entry_size` bytes.
    unsafe { list.entries.cast::<Pointer>().copy_from((&raw const entry).cast(), fields) };
    Ok(ucp_transports_t { num_entries: 1, ..list })
}
