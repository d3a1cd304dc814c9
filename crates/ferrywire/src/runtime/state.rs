//! The engine, and the tables into which its events are sorted.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use ferrywire_engine::{
    ActiveMessage, Completion, ConnectionRequest, EndpointId, EngineGuard, Event, ListenerId, Token,
};
use slab::Slab;

use super::sleep::Sleep;
use crate::error::{Error, Result};

pub(crate) type FailureCallback = Box<dyn FnOnce(Error) + Send>;

pub(crate) struct State {
    // Declared first: dropping it ends all access to the buffers that `operations` holds.
    engine: ferrywire_engine::Worker,
    /// Those that did not end at once. The key is the engine's token.
    pub operations: Slab<Operation>,
    pub inboxes: HashMap<u16, VecDeque<Box<ActiveMessage>>>,
    pub listeners: HashMap<ListenerId, VecDeque<ConnectionRequest>>,
    pub failure_callbacks: HashMap<EndpointId, FailureCallback>,
    pub(super) sleep: Sleep,
}

#[derive(Default)]
pub(crate) struct Operation {
    /// Set when it ends, for its request to collect.
    pub completion: Option<Completion>,
    /// The buffer of a request that was dropped.
    pub orphan: Option<Box<dyn Send>>,
    /// The active message whose payload it is copying.
    pub source: Option<Box<ActiveMessage>>,
}

/// Work that runs the application's code, and so waits until the state is no longer borrowed.
pub(super) enum Upcall {
    Release(Box<dyn Send>),
    Failure(FailureCallback, Error),
    Unclaimed(u16),
}

impl State {
    pub fn new(context: Arc<ferrywire_engine::Context>) -> Result<Self> {
        let engine = ferrywire_engine::Worker::new(context).map_err(Error::engine)?;
        let sleep = Sleep::new(engine.lock().event_fd()).map_err(Error::no_descriptor)?;
        Ok(Self {
            engine,
            operations: Slab::new(),
            inboxes: HashMap::new(),
            listeners: HashMap::new(),
            failure_callbacks: HashMap::new(),
            sleep,
        })
    }

    #[inline(always)]
    pub fn engine(&self) -> EngineGuard<'_> {
        self.engine.lock()
    }

    /// Why the endpoint failed, with the engine's longer explanation.
    pub fn failure(&self, endpoint: EndpointId) -> Option<Error> {
        let (error, detail) = match self.engine().endpoint_info(endpoint) {
            Ok(info) => info.failure?,
            Err(error) => (error, String::new()),
        };
        Some(if detail.is_empty() {
            Error::engine(error)
        } else {
            Error::new(error.kind(), detail)
        })
    }

    /// Drops an active message and whatever payload still waits at its sender.
    pub fn discard(&mut self, mut message: Box<ActiveMessage>) {
        if let Some((payload, _)) = message.rendezvous.take() {
            self.engine().discard_message(payload);
        }
        self.engine().recycle(message);
    }

    /// Sorts events up to the first that needs the application. Sets `busy` if there were any.
    #[inline]
    pub(super) fn deliver(&mut self, busy: &mut bool) -> Option<Upcall> {
        while let Some(event) = { self.engine().next_event() } {
            *busy = true;
            if let upcall @ Some(_) = self.sort(event) {
                return upcall;
            }
        }
        None
    }

    fn sort(&mut self, event: Event) -> Option<Upcall> {
        match event {
            Event::Done(Token(key), completion) => {
                let operation = self.operations.get_mut(key)?;
                operation.completion = Some(completion);
                if let Some(source) = operation.source.take() {
                    self.engine.lock().recycle(source);
                }
                let orphan = operation.orphan.take()?;
                self.operations.remove(key);
                Some(Upcall::Release(orphan))
            }
            Event::ActiveMessage(message) => {
                let id = message.id;
                let Some(inbox) = self.inboxes.get_mut(&id) else {
                    self.discard(message);
                    return Some(Upcall::Unclaimed(id));
                };
                inbox.push_back(message);
                None
            }
            Event::EndpointFailed(endpoint, error) => {
                let callback = self.failure_callbacks.remove(&endpoint)?;
                Some(Upcall::Failure(
                    callback,
                    self.failure(endpoint).unwrap_or(Error::engine(error)),
                ))
            }
            Event::ConnectionRequest(listener, request) => {
                self.listeners.get_mut(&listener)?.push_back(*request);
                None
            }
        }
    }
}

impl Upcall {
    pub fn run(self) {
        match self {
            Self::Release(buffer) => drop(buffer),
            Self::Failure(callback, error) => callback(error),
            Self::Unclaimed(id) => log::warn!("dropped an active message: id {id} has no inbox"),
        }
    }
}
