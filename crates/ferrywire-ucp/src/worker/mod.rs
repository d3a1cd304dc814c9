//! What stands behind a `ucp_worker_h`: an engine, and all that it leaves to its front end.
//!
//! Every entry point holds [`Worker::lock`], except those that only wake a sleeper. The cells are
//! borrowed briefly and never across the application's code.

mod channel;
mod endpoint;
mod inbox;
mod operation;
mod posting;
mod progress;
mod wakeup;

use std::cell::{Cell, RefCell};
use std::ffi::c_uint;

pub use channel::Channel;
pub use endpoint::{Endpoint, Greeter, Listener};
use ferrywire_engine::{EndpointId, EngineGuard, ListenerId};
use hashbrown::HashMap;
pub use inbox::{Handler, Payload};
pub use operation::{done, offer_info};
pub use wakeup::EventSet;

use self::inbox::Inbox;
use self::posting::Posting;
use self::wakeup::Wakeup;
use crate::abi::*;
use crate::context::Context;
use crate::pointer::{Handle, Named};
use crate::request::{Guard, Pool};
use crate::status::Outcome;

/// The choices made in `ucp_worker_create`.
pub struct Options {
    pub thread_mode: c_uint,
    pub name: Option<String>,
    pub client_id: u64,
    /// A power of two.
    pub am_alignment: usize,
    pub event_set: Option<EventSet>,
}

/// Fields drop in order: the engine's descriptor leaves the application's event set before it is
/// closed, and the engine stops before the memory of requests goes.
pub struct Worker {
    wakeup: Wakeup,
    engine: ferrywire_engine::Worker,
    pub requests: Pool,
    posting: Posting,
    /// Whether a copy made for `UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL` is still on its way.
    copy_in_flight: Cell<bool>,
    inbox: RefCell<Inbox>,
    endpoints: RefCell<HashMap<EndpointId, Handle<Endpoint>>>,
    listeners: RefCell<HashMap<ListenerId, Handle<Listener>>>,
    channels: RefCell<Vec<Handle<Channel>>>,
    pub context: Context,
    pub options: Options,
}

impl Named for Worker {
    const NAME: &str = "worker";
}

impl Worker {
    pub fn new(context: &Context, options: Options) -> Outcome<Self> {
        let engine = ferrywire_engine::Worker::new(context.engine.clone())?;
        let wakeup = Wakeup::new(&engine.lock(), options.event_set)?;
        Ok(Self {
            wakeup,
            engine,
            requests: Pool::new(context.client_area, options.thread_mode == UCS_THREAD_MODE_MULTI),
            posting: Posting::default(),
            copy_in_flight: Cell::new(false),
            inbox: RefCell::default(),
            endpoints: RefCell::default(),
            listeners: RefCell::default(),
            channels: RefCell::default(),
            context: context.clone(),
            options,
        })
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_> {
        self.requests.lock()
    }

    /// The lock, for the calls that a progress thread spins on. Other threads go first.
    #[inline(always)]
    fn lock_to_poll(&self) -> Guard<'_> {
        if self.requests.is_shared() {
            self.posting.enter_last(&self.requests.lock)
        } else {
            self.lock()
        }
    }

    #[inline(always)]
    pub fn engine(&self) -> EngineGuard<'_> {
        self.engine.lock()
    }

    /// The engine of a worker that has no lock to take, if it can be had without a call.
    #[inline(always)]
    pub fn unlocked_engine(&self) -> Option<EngineGuard<'_>> {
        if self.requests.is_shared() { None } else { self.engine.try_lock() }
    }

    pub fn queue_turn(&self) {
        self.engine.queue_turn();
    }

    pub fn name(&self) -> String {
        let id = || format!("worker-{:016x}", self.engine().address().worker_id());
        self.options.name.clone().unwrap_or_else(id)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.copy_in_flight.get() {
            // That send has been reported complete. A failure is logged with its endpoint.
            self.engine().run(|engine, token| engine.flush(None, token));
        }
        // SAFETY: by UCP's contract a worker's endpoints, listeners and channels end with it.
        unsafe {
            self.channels.take().into_iter().for_each(|handle| drop(handle.take()));
            self.endpoints.take().into_values().for_each(|handle| drop(handle.take()));
            self.listeners.take().into_values().for_each(|handle| drop(handle.take()));
        }
    }
}
