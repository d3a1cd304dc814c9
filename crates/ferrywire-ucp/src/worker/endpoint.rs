//! The handles of a worker's endpoints and listeners, and their callbacks.
//!
//! The worker's tables own the handles. A callback may close its own endpoint or listener, so
//! nothing is read from one after its callback has begun.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::ptr::{self, NonNull};

use ferrywire_engine::{ConnectionRequest, EndpointId, Error, ListenerId};

use super::Worker;
use crate::abi::*;
use crate::pointer::{Handle, Named};
use crate::status::{self, Outcome, Status};

/// What stands behind a `ucp_ep_h`.
pub struct Endpoint {
    worker: NonNull<Worker>,
    pub id: EndpointId,
    pub on_failure: Cell<ucp_err_handler_t>,
    /// If given, it replaces the argument of the failure callback.
    pub user_data: Cell<Option<Pointer>>,
    pub name: RefCell<Option<String>>,
}

/// What stands behind a `ucp_listener_h`.
pub struct Listener {
    worker: NonNull<Worker>,
    id: ListenerId,
    pub address: SocketAddr,
    greeter: Greeter,
}

/// The application's callback for a listener's clients.
#[derive(Clone, Copy)]
pub struct Greeter {
    pub callback: ListenerCallback,
    pub arg: Pointer,
    /// Whether it takes an accepted endpoint instead of a connection request.
    pub takes_endpoint: bool,
}

impl Named for Endpoint {
    const NAME: &str = "endpoint";
}

impl Named for Listener {
    const NAME: &str = "listener";
}

impl Named for ConnectionRequest {
    const NAME: &str = "connection request";
}

impl Endpoint {
    pub fn worker<'a>(&self) -> &'a Worker {
        // SAFETY: the worker is boxed, and outlives its endpoints.
        unsafe { self.worker.as_ref() }
    }

    pub fn callback_arg(&self) -> Pointer {
        self.user_data.get().unwrap_or(self.on_failure.get().arg)
    }
}

impl Handle<Endpoint> {
    /// What an operation needs, which stays valid if a callback closes the endpoint.
    #[inline(always)]
    pub fn route<'a>(self) -> Outcome<(&'a Worker, EndpointId)> {
        self.get().map(|endpoint| (endpoint.worker(), endpoint.id))
    }
}

impl Listener {
    pub fn worker<'a>(&self) -> &'a Worker {
        // SAFETY: the worker is boxed, and outlives its listeners.
        unsafe { self.worker.as_ref() }
    }
}

impl Worker {
    /// The one handle of an endpoint, made on first need: a reply endpoint can later be the very
    /// one that the application creates.
    pub fn endpoint(&self, id: EndpointId) -> Handle<Endpoint> {
        *self.endpoints.borrow_mut().entry(id).or_insert_with(|| {
            Handle::new(Endpoint {
                worker: self.into(),
                id,
                on_failure: Cell::new(ucp_err_handler_t { cb: None, arg: ptr::null_mut() }),
                user_data: Cell::new(None),
                name: RefCell::new(None),
            })
        })
    }

    /// Frees the handle of an endpoint that the application has closed.
    pub fn forget_endpoint(&self, id: EndpointId) {
        if let Some(handle) = self.endpoints.borrow_mut().remove(&id) {
            // SAFETY: the table's entry is gone, and by UCP's contract so is the application's.
            drop(unsafe { handle.take() });
        }
    }

    pub fn listen(&self, at: SocketAddr, greeter: Greeter) -> Outcome<Handle<Listener>> {
        let (id, address) = self.engine().listen(at).map_err(|error| {
            status::fail!(status::code(error.kind()), "cannot listen on {at}: {error}")
        })?;
        let handle = Handle::new(Listener { worker: self.into(), id, address, greeter });
        self.listeners.borrow_mut().insert(id, handle);
        Ok(handle)
    }

    pub fn close_listener(&self, handle: Handle<Listener>) {
        // SAFETY: by UCP's contract the application is done with it, and the table's entry goes.
        if let Ok(listener) = unsafe { handle.take() } {
            self.listeners.borrow_mut().remove(&listener.id);
            self.engine().close_listener(listener.id);
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn report_failure(&self, id: EndpointId, error: Error) {
        let Ok(info) = self.engine().endpoint_info(id) else { return };
        let cause = info.failure.map_or_else(|| error.to_string(), |(_, cause)| cause);
        let status = Status::logged(
            status::code(error.kind()),
            status::level(error.kind()),
            format_args!("the endpoint to worker {:016x} failed: {cause}", info.peer),
        );
        let Some(handle) = self.endpoints.borrow().get(&id).copied() else { return };
        let Ok(endpoint) = handle.get() else { return };
        if let Some(callback) = endpoint.on_failure.get().cb {
            callback(endpoint.callback_arg(), handle.raw(), status);
        }
    }

    /// Dropping the request, as happens if the listener has been closed, rejects the client.
    #[cold]
    #[inline(never)]
    pub(super) fn welcome(&self, id: ListenerId, request: ConnectionRequest) {
        let Some(listener) = self.listeners.borrow().get(&id).copied() else { return };
        let Ok(&Listener { greeter, .. }) = listener.get() else { return };
        let client = if greeter.takes_endpoint {
            let accepted = self.engine().accept(request);
            match accepted {
                Ok(id) => self.endpoint(id).raw(),
                Err(error) => return log::error!("cannot accept a client: {error}"),
            }
        } else {
            Handle::new(request).raw()
        };
        (greeter.callback)(client, greeter.arg);
    }
}
