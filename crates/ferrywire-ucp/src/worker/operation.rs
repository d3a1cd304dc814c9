//! Starts operations, and answers as UCP does: null or an error at once, or else a request.
//!
//! Only a tag receive without wildcards may run its callback inside the call that starts it. For every other
//! operation, clients fill in their area of the request after the call has returned.

use ferrywire_engine::{
    Buffer, Completion, EndpointId, Engine, HostBytes, Joining, MemoryKind, RemoteKey, Started,
    Tiny, Token,
};

use super::progress::{COPY_TOKEN, conclude};
use super::{Endpoint, Worker};
use crate::abi::*;
use crate::datatype::{Data, Datatype, Lent};
use crate::pointer::{Out, Param, array, get};
use crate::request::{Kind, NO_INFO, Origin, Parts, Request};
use crate::status::{Outcome, Reply, Status};

/// The most that is copied to make a send complete at once: about UCX's limit for short messages.
const MOST_COPIED: usize = 8192;

/// Hands a buffer to the engine. Rare cases take it by reference, to exist once and out of line.
type Launch<'a> = &'a mut dyn FnMut(&mut Engine, Buffer, Token) -> Started;

/// An operation that is over without the engine's help.
pub fn done() -> Started {
    Started::Done(Completion { result: Ok(()), tag: 0, len: 0 })
}

/// Tells the caller of a tag receive that completed at once what it got.
#[inline(always)]
pub fn offer_info(param: Param, done: &Completion) {
    if let Some(info) = get!(param, recv_info if UCP_OP_ATTR_FIELD_RECV_INFO) {
        // SAFETY: UCP's contract.
        let info = unsafe { Out::from_raw(info) };
        info.offer(ucp_tag_recv_info_t { sender_tag: done.tag, length: done.len });
    }
}

impl Worker {
    /// See [`Engine::post_tag`].
    #[inline(always)]
    pub fn post_tag(&self, tag: u64, mask: u64, bytes: HostBytes, param: Param) -> Option<Reply> {
        let mut engine = self.unlocked_engine()?;
        let (request, op) = match Request::supplied(param) {
            Some(request) => {
                (request.ok()?, engine.post_tag(tag, mask, bytes, request.ok()?.token())?)
            }
            None => self.requests.take_for(
                #[inline(always)]
                |request| engine.post_tag(tag, mask, bytes, request.token()),
            )?,
        };
        request.begin(&self.requests, Origin::on_host(Kind::TagReceive, param), Some(op));
        Some(Reply(request.handle()))
    }

    /// Starts a put or get in the engine's open lists if it can join them, and by `alone` otherwise.
    #[inline(always)]
    pub fn access(
        &self,
        is_put: bool,
        endpoint: EndpointId,
        local: (Data, usize),
        remote: (&RemoteKey, u64),
        param: Param,
        alone: impl FnOnce() -> Reply,
    ) -> Reply {
        let joined = self.join_accesses(is_put, endpoint, local, remote, param);
        let may_go_on = || {
            let engine = self.engine();
            engine.gathers_accesses() || engine.is_copying()
        };
        let reply = joined.unwrap_or_else(alone);
        if self.requests.is_shared() && (joined.is_some() || may_go_on()) {
            self.posting.note();
        }
        reply
    }

    #[inline(always)]
    fn join_accesses(
        &self,
        is_put: bool,
        endpoint: EndpointId,
        (data, count): (Data, usize),
        remote: (&RemoteKey, u64),
        param: Param,
    ) -> Option<Reply> {
        let mut engine = self.engine();
        if !engine.gathers_accesses()
            || param.has(UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)
        {
            return None;
        }
        let bytes = data.unlocated(count, param)?;
        let (token, op, memory, vendor) = engine.join_accesses(
            is_put,
            endpoint,
            bytes,
            remote,
            #[inline(always)]
            |listed| self.request_in(listed),
        )?;
        // SAFETY: it is one of the pool's requests, all of which have begun once.
        let request = unsafe { Request::from_token(token) };
        let origin = Origin { memory, vendor: Some(vendor), ..Origin::on_host(Kind::Send, param) };
        request.begin(&self.requests, origin, Some(op));
        Some(Reply(request.handle()))
    }

    /// The request for one more piece of a list. NIXL frees each request as soon as it has the next, so two serve for the whole
    /// list and stay in the cache. One who polls a freed request is none the wiser, since the pieces all end together.
    #[inline(always)]
    fn request_in(&self, listed: &[Token]) -> Option<Joining> {
        let is_abandoned = |&token: &Token| {
            // SAFETY: every other token in a list is a pending request's.
            token != COPY_TOKEN && unsafe { Request::from_token(token) }.is_abandoned()
        };
        match listed[listed.len().saturating_sub(2)..].iter().copied().find(is_abandoned) {
            Some(token) => Some(Joining::Shared(token)),
            None => Some(Joining::New(self.requests.take_for(|_| Some(()))?.0.token())),
        }
    }

    /// Sends by `send_tiny_tag` or its like, and answers if the message went.
    #[inline(always)]
    pub fn send_tiny(
        endpoint: &Endpoint,
        param: Param,
        send: impl FnOnce(&mut Engine) -> Tiny,
    ) -> Option<Reply> {
        #[inline(never)]
        fn finish(endpoint: &Endpoint, param: Param) -> Reply {
            endpoint.worker().engine().announce(endpoint.id);
            endpoint.worker().answer(Kind::Send, param, Status::OK)
        }
        #[inline(never)]
        fn answer(endpoint: &Endpoint, param: Param) -> Reply {
            endpoint.worker().answer(Kind::Send, param, Status::OK)
        }
        let sent = send(&mut *endpoint.worker().unlocked_engine()?);
        match sent {
            Tiny::NotSent => None,
            Tiny::Unannounced => Some(finish(endpoint, param)),
            Tiny::Sent if param.has(UCP_OP_ATTR_FIELD_REQUEST) => Some(answer(endpoint, param)),
            Tiny::Sent => Some(Reply::DONE),
        }
    }

    /// Starts an operation that reads `count` elements at `data`.
    #[inline(always)]
    pub fn send(
        &self,
        (data, count): (Data, usize),
        param: Param,
        mut launch: impl FnMut(&mut Engine, Buffer, Token) -> Started,
    ) -> Reply {
        match data.plain(count, param) {
            Some(buffer) => self.transfer(Kind::Send, (buffer, None), param, launch),
            None => self.send_any(data, count, param, &mut launch),
        }
    }

    /// Starts an operation on a buffer that has been made.
    #[inline(always)]
    pub fn transfer(
        &self,
        kind: Kind,
        (buffer, session): Lent,
        param: Param,
        launch: impl FnOnce(&mut Engine, Buffer, Token) -> Started,
    ) -> Reply {
        let origin =
            Origin { kind, memory: buffer.kind(), vendor: buffer.vendor(), param, session };
        self.start(
            origin,
            #[inline(always)]
            |engine, token| launch(engine, buffer, token),
        )
    }

    /// Starts an operation that writes up to `count` elements at `data`.
    #[inline(always)]
    pub fn receive(
        &self,
        kind: Kind,
        (data, count): (Data, usize),
        param: Param,
        mut launch: impl FnMut(&mut Engine, Buffer, Token) -> Started,
    ) -> Reply {
        match data.plain(count, param) {
            Some(buffer) => self.transfer(kind, (buffer, None), param, launch),
            None => self.receive_any(kind, data, count, param, &mut launch),
        }
    }

    /// Starts an operation that has no buffer of the application's.
    #[inline]
    pub fn control(
        &self,
        param: Param,
        launch: impl FnOnce(&mut Engine, Token) -> Started,
    ) -> Reply {
        self.start(Origin::on_host(Kind::Send, param), launch)
    }

    /// Starts one engine operation for each part, under one request.
    pub fn start_parts<T>(
        &self,
        param: Param,
        parts: Vec<T>,
        launch: impl Fn(&mut Engine, T, Token) -> Started,
    ) -> Reply {
        let mut shared = None;
        let reply = self.control(param, |engine, token| {
            let (mut pending, mut last, mut result) = (0, None, Ok(()));
            for part in parts {
                match launch(engine, part, token) {
                    Started::Pending(op) => (pending, last) = (pending + 1, Some(op)),
                    Started::Done(completion) => result = result.and(completion.result),
                }
            }
            let Some(op) = last else {
                return Started::Done(Completion { result, tag: 0, len: 0 });
            };
            shared = Some((token, Parts { pending, status: Status::of(|| Ok(result?)) }));
            Started::Pending(op)
        });
        if let Some((token, parts)) = shared {
            // SAFETY: a part is pending, so the request has begun, and nothing has progressed.
            unsafe { Request::from_token(token) }.set_parts(parts);
        }
        reply
    }

    /// Answers for an operation that is over with no request of ours. A caller's own request gets
    /// the status too, because Open MPI polls it without looking at the answer.
    #[inline(always)]
    pub fn answer(&self, kind: Kind, param: Param, status: Status) -> Reply {
        if param.has(UCP_OP_ATTR_FIELD_REQUEST) {
            self.answer_in_request(kind, param, status);
        }
        status.into()
    }

    /// Refuses an operation that may have to wait for the peer, if the caller has forbidden that.
    #[inline(always)]
    pub fn may_wait(&self, param: Param) -> Outcome<()> {
        if param.has(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) {
            return Err(self.answer(Kind::Send, param, Status::NOT_NOW).status());
        }
        Ok(())
    }

    pub fn cancel(&self, request: Request) {
        if let Some(op) = request.op(&self.requests) {
            self.engine.cancel(op, request.token(), self);
        }
    }

    #[inline(always)]
    fn start(&self, origin: Origin, launch: impl FnOnce(&mut Engine, Token) -> Started) -> Reply {
        let request = match Request::supplied(origin.param).unwrap_or_else(|| self.requests.take())
        {
            Ok(request) => request,
            Err(status) => return status.into(),
        };
        let started = launch(&mut self.engine(), request.token());
        match started {
            Started::Pending(op) => {
                request.begin(&self.requests, origin, Some(op));
                Reply(request.handle())
            }
            Started::Done(completion) => self.finish_at_once(request, origin, completion),
        }
    }

    #[inline(always)]
    fn finish_at_once(&self, request: Request, origin: Origin, completion: Completion) -> Reply {
        if origin.param.has(UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FLAG_NO_IMM_CMPL) {
            return self.finish_in_request(request, origin, completion);
        }
        // The header was not touched, so a request that was freed earlier keeps its status.
        self.requests.put(request);
        conclude(origin.session, completion, Status::from).into()
    }

    #[inline(never)]
    fn finish_in_request(&self, request: Request, origin: Origin, completion: Completion) -> Reply {
        let Origin { kind, param, .. } = origin;
        request.begin(&self.requests, origin, None);
        let wants_request = param.has(UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
        if wants_request && kind != Kind::TagReceive && param.has(UCP_OP_ATTR_FIELD_CALLBACK) {
            let _ = self.engine().postpone(request.token(), Started::Done(completion));
            return Reply(request.handle());
        }
        if !wants_request {
            request.silence();
        }
        let status = conclude(request.take_session(), completion, Status::from);
        let info = ucp_tag_recv_info_t { sender_tag: completion.tag, length: completion.len };
        request.complete(status, info);
        if wants_request { Reply(request.handle()) } else { status.into() }
    }

    #[inline(never)]
    fn answer_in_request(&self, kind: Kind, param: Param, status: Status) {
        if let Some(Ok(request)) = Request::supplied(param) {
            let origin = Origin::on_host(kind, param);
            request.begin(&self.requests, origin, None);
            request.silence();
            request.complete(status, NO_INFO);
        }
    }

    #[inline(never)]
    fn send_any(&self, data: Data, count: usize, param: Param, launch: Launch) -> Reply {
        let reply = data.source(count, param).and_then(|(buffer, session)| {
            if !param.has(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) {
                return Ok(self.transfer(Kind::Send, (buffer, session), param, launch));
            }
            let on_host = matches!(buffer.kind(), MemoryKind::Host | MemoryKind::Pinned);
            let len = Datatype::of(param).contiguous_len(count);
            let len = len.filter(|&len| on_host && len <= MOST_COPIED).ok_or(Status::NOT_NOW)?;
            // SAFETY: by UCP's contract the bytes are valid, and the CPU can read them.
            self.send_copy(unsafe { array(data.raw().cast(), len, "buffer") }?, launch)?;
            Ok(self.control(param, |_, _| done()))
        });
        reply.unwrap_or_else(|status| self.answer(Kind::Send, param, status))
    }

    /// The engine cannot promise to finish at once, so it gets a copy that nobody waits for.
    /// Allowing one such copy at a time gives the caller the back-pressure that it asked for.
    fn send_copy(&self, bytes: &[u8], launch: Launch) -> Outcome<()> {
        if self.copy_in_flight.get() {
            return Err(Status::NOT_NOW);
        }
        match launch(&mut self.engine(), Buffer::owned(bytes.to_vec()), COPY_TOKEN) {
            Started::Done(completion) => completion.result?,
            Started::Pending(_) => self.copy_in_flight.set(true),
        }
        Ok(())
    }

    #[inline(never)]
    fn receive_any(
        &self,
        kind: Kind,
        data: Data,
        count: usize,
        param: Param,
        launch: Launch,
    ) -> Reply {
        let target = match data.target(count, param) {
            Ok(target) => target,
            Err(status) => return self.answer(kind, param, status),
        };
        let mut taken_back = false;
        let reply = self.transfer(kind, target, param, |engine, buffer, token| {
            let is_now_or_never = param.has(UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
            is_now_or_never.then(|| engine.take_early_messages());
            match launch(engine, buffer, token) {
                Started::Pending(op) if is_now_or_never => {
                    let canceled = engine.cancel(op);
                    taken_back = canceled.is_some();
                    canceled.map_or(Started::Pending(op), Started::Done)
                }
                started => started,
            }
        });
        let answered = reply.status() != Status::IN_PROGRESS;
        if taken_back && answered { self.answer(kind, param, Status::NOT_NOW) } else { reply }
    }
}
