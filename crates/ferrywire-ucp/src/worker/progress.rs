//! Advances the engine and turns its events into callbacks, one at a time and with nothing
//! borrowed, so that a callback may start operations, close endpoints or progress again.

use ferrywire_engine::{
    Completion, Engine, Error, ErrorKind, Event, FastPath, Received, Started, Token,
};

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
        if self.wakeup.is_in_use() { self.turn_and_stay_armed() } else { self.turn() }
    }

    #[inline(never)]
    fn turn_and_stay_armed(&self) -> u32 {
        let events = self.turn();
        self.engine().stay_armed(events != 0);
        events
    }

    #[inline(always)]
    fn turn(&self) -> u32 {
        // Deferred events are older than any that the engine has.
        if !self.backlog.borrow().is_empty() {
            return self.catch_up();
        }
        let fast_path = self.engine().fast_path();
        match fast_path {
            FastPath::Received(received) if complete_quietly(received) => 1,
            FastPath::Received(Received { token, tag, len }) => self.announce(token, tag, len),
            FastPath::Active(message) => {
                self.deliver(message);
                1
            }
            FastPath::Idle => 0,
            FastPath::Moved if self.engine().has_events() => self.run_callbacks(1),
            FastPath::Moved => 1,
            FastPath::Unfinished => self.finish_turn(),
        }
    }

    #[cold]
    #[inline(never)]
    fn catch_up(&self) -> u32 {
        let moved = self.engine().progress();
        self.run_callbacks(moved.into())
    }

    #[inline(never)]
    fn finish_turn(&self) -> u32 {
        let mut engine = self.engine();
        let (moved, more) = (engine.finish_turn(complete_quietly), engine.has_events());
        drop(engine);
        if more { self.run_callbacks(moved.into()) } else { moved.into() }
    }

    #[inline(never)]
    fn announce(&self, token: Token, tag: u64, len: usize) -> u32 {
        // SAFETY: a receive's token is its pending request's, and comes back once.
        let request = unsafe { Request::from_token(token) };
        self.complete(request, Completion { result: Ok(()), tag, len });
        1
    }

    #[inline(never)]
    fn run_callbacks(&self, mut count: u32) -> u32 {
        while count < MOST_EVENTS {
            let deferred = self.backlog.borrow_mut().pop_front();
            if let Some(event) = deferred {
                self.handle_event(event);
            } else if let Some(Received { token, tag, len }) = { self.engine().next_received() } {
                self.announce(token, tag, len);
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

/// Completes a short receive, unless that would run the application's code.
#[inline(always)]
fn complete_quietly(Received { token, tag, len }: Received) -> bool {
    // SAFETY: a receive's token is its pending request's, and comes back until it is taken.
    let request = unsafe { Request::from_token(token) };
    request.complete_quietly(ucp_tag_recv_info_t { sender_tag: tag, length: len })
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
