//! What all front ends share: how a worker's turns end their requests and run their callbacks.

use crate::error::Error;
use crate::ids::{EndpointId, ListenerId, Token};
use crate::proto::{ActiveMessage, Completion, Event, OpId};
use crate::service::Worker;
use crate::transport::ConnectionRequest;
use crate::worker::FastPath;

/// Callbacks can cause events without end, and the caller must get its turn.
const MOST_EVENTS: u32 = 1024;

/// A front end's side of a worker's events. They come one at a time and with the engine unlocked, so each of these may
/// start operations, close endpoints or progress again.
pub trait Callbacks {
    /// Completes an operation that has succeeded, if that takes neither the application's code nor the engine, which is locked.
    fn complete_quietly(&mut self, token: Token, tag: u64, len: usize) -> bool;
    /// The pending operation that was started with `token` has ended.
    fn complete(&mut self, token: Token, completion: Completion);
    /// See [`Event::ActiveMessage`].
    fn deliver(&mut self, message: Box<ActiveMessage>);
    /// See [`Event::EndpointFailed`].
    fn endpoint_failed(&mut self, endpoint: EndpointId, error: Error);
    /// See [`Event::ConnectionRequest`].
    fn greet(&mut self, listener: ListenerId, request: ConnectionRequest);
}

impl Worker {
    /// Takes a turn, and passes on its events. Returns zero if nothing happened.
    #[inline(always)]
    pub fn progress(&self, mut to: impl Callbacks) -> u32 {
        let fast_path = self.lock().fast_path();
        match fast_path {
            FastPath::Succeeded(token, tag, len) if to.complete_quietly(token, tag, len) => {}
            FastPath::Succeeded(token, tag, len) => to.complete(token, Completion::whole(tag, len)),
            FastPath::Active(message) => to.deliver(message),
            FastPath::Kept => {}
            FastPath::Idle => return 0,
            FastPath::Unfinished => return self.finish_turn(to),
        }
        1
    }

    #[inline(never)]
    fn finish_turn(&self, mut to: impl Callbacks) -> u32 {
        let mut count = self
            .lock()
            .finish_turn(&mut |token, tag, len| to.complete_quietly(token, tag, len))
            .into();
        while count < MOST_EVENTS
            && let Some(event) = { self.lock().next_event() }
        {
            match event {
                Event::Done(token, completion) => to.complete(token, completion),
                Event::ActiveMessage(message) => to.deliver(message),
                Event::EndpointFailed(endpoint, error) => to.endpoint_failed(endpoint, error),
                Event::ConnectionRequest(listener, request) => to.greet(listener, *request),
            }
            count += 1;
        }
        count
    }

    /// Puts the turn of the stream-ordered call that has just been made in its stream, with the engine unlocked.
    pub fn queue_turn(&self) {
        let Some((id, unqueued)) = ({ self.lock().proto.ordered.unqueued.take() }) else { return };
        let result = unqueued.queue();
        self.lock().on_queued(id, unqueued.turn, result);
    }

    /// Cancels a request. A receive that has not matched completes here. A send is taken back if it has not matched, and
    /// says so when it completes.
    pub fn cancel(&self, op: OpId, token: Token, mut to: impl Callbacks) {
        let canceled = self.lock().cancel(op);
        match canceled {
            Some(completion) => to.complete(token, completion),
            None => self.lock().withdraw(op),
        }
    }
}
