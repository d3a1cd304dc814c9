//! `ucp_listener_*` and connection requests.

use ferrywire_engine::ConnectionRequest;

use super::socket;
use crate::abi::*;
use crate::pointer::{Handle, Masked, Out, get, null, set};
use crate::status::{Status, invalid};
use crate::worker::{Greeter, Listener, Worker};

#[unsafe(no_mangle)]
extern "C" fn ucp_listener_create(
    worker: Handle<Worker>,
    params: Masked<ucp_listener_params_t>,
    listener: Out<Handle<Listener>>,
) -> Status {
    Status::of(|| {
        let (worker, listener) = (worker.get()?, listener.required()?);
        let at = get!(params, sockaddr if UCP_LISTENER_PARAM_FIELD_SOCK_ADDR)
            .ok_or_else(|| invalid!("a listener needs UCP_LISTENER_PARAM_FIELD_SOCK_ADDR"))?;
        let (callback, arg, takes_endpoint) = match (
            get!(params, accept_handler if UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER),
            get!(params, conn_handler if UCP_LISTENER_PARAM_FIELD_CONN_HANDLER),
        ) {
            (Some(handler), None) => (handler.cb, handler.arg, true),
            (None, Some(handler)) => (handler.cb, handler.arg, false),
            _ => return Err(invalid!("a listener needs one of accept_handler and conn_handler")),
        };
        let callback = callback.ok_or_else(|| null("listener's callback"))?;
        let _guard = worker.lock();
        listener
            .write(worker.listen(socket::read(at)?, Greeter { callback, arg, takes_endpoint })?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_listener_destroy(listener: Handle<Listener>) {
    let Ok(worker) = listener.get().map(Listener::worker) else { return };
    let _guard = worker.lock();
    worker.close_listener(listener);
}

#[unsafe(no_mangle)]
extern "C" fn ucp_listener_query(
    listener: Handle<Listener>,
    attr: Masked<ucp_listener_attr_t>,
) -> Status {
    Status::of(|| {
        let address = listener.get()?.address;
        set!(attr, sockaddr if UCP_LISTENER_ATTR_FIELD_SOCKADDR => socket::storage(address));
        attr.require()
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucp_listener_reject(
    _listener: Pointer,
    request: Handle<ConnectionRequest>,
) -> Status {
    // SAFETY: UCP's contract.
    Status::of(|| unsafe { request.take() }.map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn ucp_conn_request_query(
    request: Handle<ConnectionRequest>,
    attr: Masked<ucp_conn_request_attr_t>,
) -> Status {
    Status::of(|| {
        let request = request.get()?;
        let client = socket::storage(request.client_address());
        set!(attr, client_address if UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR => client);
        set!(attr, client_id if UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID => request.client_id());
        attr.require()
    })
}
