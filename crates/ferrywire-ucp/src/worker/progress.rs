//! Turns the engine's events into UCP's statuses and callbacks.

use std::sync::Arc;

use ferrywire_engine::{
    ActiveMessage, Callbacks, Completion, ConnectionRequest, EndpointId, Error, ErrorKind,
    ListenerId, Token,
};

use super::Worker;
use crate::abi::*;
use crate::datatype::Session;
use crate::request::{Parts, Request};
use crate::status::{Reply, Status};

/// The token of an operation that has no request. No request can have this address.
pub(super) const COPY_TOKEN: Token = Token(1);

/// Long enough for a running peer to answer, before the processor is offered to one that is not.
const SPINS_BEFORE_YIELD: u32 = 1024;

impl Worker {
    /// Returns zero if nothing happened.
    #[inline(always)]
    pub fn progress(&self) -> u32 {
        let _guard = self.lock_to_poll();
        if self.wakeup.is_in_use() {
            self.turn_and_stay_armed()
        } else {
            self.engine.progress(self)
        }
    }

    #[inline(never)]
    fn turn_and_stay_armed(&self) -> u32 {
        let events = self.engine.progress(self);
        self.engine().stay_armed(events != 0);
        events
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

    #[cold]
    fn copy_ended(&self, completion: Completion) {
        self.copy_in_flight.set(false);
        if let Err(error) = completion.result {
            log::warn!("a send that had been reported complete has failed: {error}");
        }
    }
}

impl Callbacks for &Worker {
    #[inline(always)]
    fn complete_quietly(&mut self, token: Token, tag: u64, len: usize) -> bool {
        let info = ucp_tag_recv_info_t { sender_tag: tag, length: len };
        // SAFETY: every other token is a pending request's, and comes back until it is taken.
        token != COPY_TOKEN && unsafe { Request::from_token(token) }.complete_quietly(info)
    }

    #[inline(always)]
    fn complete(&mut self, token: Token, completion: Completion) {
        if token == COPY_TOKEN {
            return self.copy_ended(completion);
        }
        // SAFETY: every other token is a pending request's, and comes back once.
        let request = unsafe { Request::from_token(token) };
        let status = match request.parts() {
            None => Some(conclude(request.take_session(), completion, report_late)),
            Some(parts) => conclude_part(request, parts, completion),
        };
        if let Some(status) = status {
            let info = ucp_tag_recv_info_t { sender_tag: completion.tag, length: completion.len };
            request.complete(status, info);
        }
    }

    #[inline(always)]
    fn deliver(&mut self, message: Box<ActiveMessage>) {
        Worker::deliver(self, message);
    }

    fn endpoint_failed(&mut self, endpoint: EndpointId, error: Error) {
        self.report_failure(endpoint, error);
    }

    fn greet(&mut self, listener: ListenerId, request: ConnectionRequest) {
        self.welcome(listener, request);
    }
}

/// The final status of an operation. Ends a generic datatype's session, which runs the application's code.
#[inline(always)]
pub(super) fn conclude(
    session: Option<Arc<Session>>,
    completion: Completion,
    report: fn(Error) -> Status,
) -> Status {
    let status = completion.result.map_or_else(report, |()| Status::OK);
    session.map_or(status, |session| end_session(session, status))
}

#[inline(never)]
fn end_session(session: Arc<Session>, status: Status) -> Status {
    if !matches!(status.0, UCS_OK | UCS_ERR_MESSAGE_TRUNCATED) {
        return status;
    }
    let unpacked = session.unpack_rest();
    if status == Status::OK && unpacked.0 < UCS_OK { unpacked } else { status }
}

/// Like [`conclude`], but `None` while the request has other parts pending.
#[inline(never)]
fn conclude_part(request: Request, mut parts: Parts, completion: Completion) -> Option<Status> {
    parts.pending -= 1;
    if parts.status == Status::OK {
        parts.status = conclude(None, completion, report_late);
    }
    if parts.pending == 0 {
        return Some(parts.status);
    }
    request.set_parts(parts);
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
