//! Advances the engine and turns its events into callbacks, one at a time and with nothing
//! borrowed, so that a callback may start operations, close endpoints or progress again.

use ferrywire_engine::{Completion, Engine, Error, ErrorKind, Event, Received, Started, Token};

use super::Worker;
use crate::abi::*;
use crate::request::{Extra, Kind, Request};
use crate::status::{Outcome, Reply, Status};

/// Tokens of operations that have no request. No request can have these addresses.
pub(super) const COPY_TOKEN: Token = Token(1);
const QUIET_TOKEN: Token = Token(2);

/// Callbacks can cause events without end, and the caller must get its turn.
const MOST_EVENTS: u32 = 1024;

/// Long enough for a running peer to answer, before the processor is offered to one that is not.
const SPINS_BEFORE_YIELD: u32 = 1024;

impl Worker {
    /// Returns zero if nothing happened.
    #[inline(always)]
    pub fn progress(&self) -> u32 {
        let _guard = self.lock();
        let mut engine = self.engine();
        // Deferred events are older than any that the engine has.
        let deferred = !self.backlog.borrow().is_empty();
        let complete = |Received { token, tag, len }| {
            // SAFETY: a receive's token is its pending request's, and comes back until it is taken.
            let request = unsafe { Request::from_token(token) };
            !deferred
                && request.complete_quietly(ucp_tag_recv_info_t { sender_tag: tag, length: len })
        };
        let mut count = u32::from(engine.progress_with(complete));
        if !(engine.has_events() || deferred) {
            return count;
        }
        let active = if deferred { None } else { engine.next_active() };
        if let Some(message) = active {
            drop(engine);
            self.deliver(message);
            count += 1;
        } else {
            count += engine.take_received(complete) as u32;
            drop(engine);
        }
        let more = self.engine().has_events() || !self.backlog.borrow().is_empty();
        if more { self.run_callbacks(count) } else { count }
    }

    #[inline(never)]
    fn run_callbacks(&self, mut count: u32) -> u32 {
        while count < MOST_EVENTS {
            let deferred = self.backlog.borrow_mut().pop_front();
            if let Some(event) = deferred {
                self.handle_event(event);
            } else if let Some(Received { token, tag, len }) = { self.engine().next_received() } {
                // SAFETY: a receive's token is its pending request's, and comes back once.
                let request = unsafe { Request::from_token(token) };
                self.complete(request, Completion { result: Ok(()), tag, len });
            } else if let Some(event) = { self.engine().next_event() } {
                self.handle_event(event);
            } else {
                break;
            }
            count += 1;
        }
        count
    }

    #[inline(never)]
    fn handle_event(&self, event: Event) {
        match event {
            Event::Done(COPY_TOKEN, completion) => self.copy_ended(completion),
            Event::Done(token, completion) => {
                // SAFETY: every other token is a pending request's, and comes back once.
                self.complete(unsafe { Request::from_token(token) }, completion);
            }
            Event::ActiveMessage(message) => self.deliver(message),
            Event::EndpointFailed(id, error) => self.endpoint_failed(id, error),
            Event::ConnectionRequest(id, request) => self.greet(id, *request),
        }
    }

    /// Progresses until the operation behind `reply` is over, and frees its request.
    pub fn block_on(&self, reply: Reply) -> Status {
        // SAFETY: the reply is an operation's.
        let Some(request) = (unsafe { Request::from_reply(reply) }) else { return reply.status() };
        let mut idle = 0;
        while request.status() == Status::IN_PROGRESS {
            idle = if self.progress() == 0 { idle + 1 } else { 0 };
            if idle > SPINS_BEFORE_YIELD {
                idle = 0;
                std::thread::yield_now();
            }
        }
        let status = request.status();
        request.release(false);
        status
    }

    /// Runs a local operation to its end without running any callback.
    pub fn run_quietly(&self, launch: impl FnOnce(&mut Engine, Token) -> Started) -> Outcome<()> {
        let mut engine = self.engine();
        if let Started::Done(completion) = launch(&mut engine, QUIET_TOKEN) {
            return Ok(completion.result?);
        }
        loop {
            match engine.next_event() {
                Some(Event::Done(QUIET_TOKEN, completion)) => return Ok(completion.result?),
                Some(event) => self.defer(event),
                None => _ = engine.progress(),
            }
        }
    }

    /// Leaves an event for the next progress.
    pub(super) fn defer(&self, event: Event) {
        self.backlog.borrow_mut().push_back(event);
        self.wakeup.wake_sleeper();
    }

    #[inline(always)]
    pub(super) fn complete(&self, request: Request, completion: Completion) {
        let status = match request.take_extra() {
            None if completion.result.is_ok() => Status::OK,
            extra => match conclude_part(request, extra, completion) {
                Some(status) => status,
                None => return,
            },
        };
        let info = ucp_tag_recv_info_t { sender_tag: completion.tag, length: completion.len };
        request.complete(status, info);
    }

    #[cold]
    fn copy_ended(&self, completion: Completion) {
        self.copy_in_flight.set(false);
        if let Err(error) = completion.result {
            log::warn!("a send that had been reported complete has failed: {error}");
        }
    }
}

/// The final status of an operation. Unpacks a generic datatype, which runs the application's code.
#[inline(always)]
pub(super) fn conclude(
    kind: Kind,
    extra: Option<Box<Extra>>,
    completion: Completion,
    report: fn(Error) -> Status,
) -> Status {
    let status = completion.result.map_or_else(report, |()| Status::OK);
    extra.map_or(status, |extra| unpack(kind, *extra, completion.len, status))
}

#[cold]
fn unpack(kind: Kind, extra: Extra, len: usize, status: Status) -> Status {
    match extra {
        Extra::Unpack(unpacker) if matches!(status.0, UCS_OK | UCS_ERR_MESSAGE_TRUNCATED) => {
            // A get has no message length: it fills its buffer.
            let unpacked = unpacker.unpack(if kind == Kind::Send { usize::MAX } else { len });
            if status == Status::OK && unpacked.0 < UCS_OK { unpacked } else { status }
        }
        _ => status,
    }
}

/// Like [`conclude`], but `None` while the request has other parts pending.
#[cold]
#[inline(never)]
fn conclude_part(
    request: Request,
    mut extra: Option<Box<Extra>>,
    completion: Completion,
) -> Option<Status> {
    let Some(Extra::Parts { pending, status }) = extra.as_deref_mut() else {
        return Some(conclude(request.kind(), extra, completion, report_late));
    };
    *pending -= 1;
    if *status == Status::OK {
        *status = conclude(Kind::Send, None, completion, report_late);
    }
    if *pending == 0 {
        return Some(*status);
    }
    request.set_extra(extra?);
    None
}

/// A broken link is logged once, for its endpoint, and not for each operation that it ends.
fn report_late(error: Error) -> Status {
    use ErrorKind::{ConnectionReset, Protocol, Rejected, TimedOut, Unreachable};
    match error.kind() {
        ConnectionReset | Protocol | Rejected | TimedOut | Unreachable => Status::quiet(error),
        _ => error.into(),
    }
}
