//! The calls that start operations, and take them back.
//!
//! The outcome of taking one back is always definite. An operation that ends as cancelled or expired has delivered nothing,
//! and any other ends as it would have.

use std::time::Instant;

use super::engine::Engine;
use super::summons::Need;
use crate::error::{Error, Result};
use crate::gpu::{GpuStream, Turn};
use crate::ids::{Asker, EndpointId, MessageId, OrderedId, Token};
use crate::kinds::{Atomic, MemoryKind, Vendor};
use crate::memory::{Blocks, Buffer, Layer, RemoteKey, Unlocated};
use crate::mover::{AccessKind, AccessOp, Waiter, access_mapped};
use crate::policy::Reach;
use crate::proto::{
    AmOptions, Call, Completion, Joining, Listed, Message, Op, OpId, Probed, Protocol, Protocols,
    SendMode, Started,
};
use crate::wire::Envelope;

impl Engine {
    /// Completes as `mode` says.
    pub fn send_tag(
        &mut self,
        to: EndpointId,
        tag: u64,
        mut buffer: Buffer,
        mode: SendMode,
        token: Token,
    ) -> Started {
        if mode == SendMode::Synchronous {
            if let Some(op) = self.try_send_synchronous(to, tag, &mut buffer, token) {
                return Started::Pending(op);
            }
        } else if buffer.host_bytes().is_some_and(|bytes| self.try_send_tag(to, tag, bytes)) {
            return Started::OK;
        }
        // One that only awaits its match, as in a barrier, is not worth waking the service thread for (mpi/patterns).
        self.answer_for(token, |proto| {
            let message = proto.message(to, Envelope::Tag { tag, ticket: 0 }, buffer, token)?;
            proto.sender.start(&mut proto.io, Message { mode, ..message }, &[])
        })
    }

    /// Receives the oldest message, from any peer, whose tag equals `tag` in the bits of `mask`.
    #[inline(always)]
    pub fn receive_tag(&mut self, tag: u64, mask: u64, buffer: Buffer, token: Token) -> Started {
        let Protocols { io, receiver, .. } = &mut self.proto;
        let Some(waiting) = receiver.store.find(tag, mask) else {
            return self.post_receive(tag, mask, buffer, token);
        };
        match receiver.take_whole(io, waiting, &buffer) {
            Some(completion) => Started::Done(completion),
            None => self.receive_waiting(tag, mask, buffer, token),
        }
    }

    #[inline(always)]
    fn post_receive(&mut self, tag: u64, mask: u64, buffer: Buffer, token: Token) -> Started {
        let op = self.proto.receiver.post_any(tag, mask, buffer, token);
        if self.proto.receiver.expects_payloads() {
            self.summons.call();
        }
        Started::Pending(OpId(op))
    }

    /// For a message that takes more than a copy, and may have been taken back.
    #[inline(never)]
    fn receive_waiting(&mut self, tag: u64, mask: u64, buffer: Buffer, token: Token) -> Started {
        let Protocols { io, receiver, .. } = &mut self.proto;
        if let Some(refused) = receiver.too_long(io, (tag, mask), buffer.len()) {
            return Started::Done(refused);
        }
        match receiver.find(io, tag, mask, true) {
            Some((message, _)) => self.receive_message(message, buffer, token),
            None => self.post_receive(tag, mask, buffer, token),
        }
    }

    /// From now on a tagged receive that is too short fails with its buffer untouched, and the message waits for another.
    pub fn keep_long_messages(&mut self) {
        self.proto.receiver.keeps_long = true;
    }

    /// The message that such a receive would get.
    pub fn probe(&mut self, tag: u64, mask: u64) -> Option<Probed> {
        self.take_early_messages();
        self.proto.receiver.find(&mut self.proto.io, tag, mask, false).map(|(_, probed)| probed)
    }

    /// Probes, and keeps the message for [`Self::receive_message`].
    #[inline]
    pub fn claim(&mut self, tag: u64, mask: u64) -> Option<(MessageId, Probed)> {
        self.take_early_messages();
        self.proto.receiver.find(&mut self.proto.io, tag, mask, true)
    }

    /// Receives a claimed message, or an active message's rendezvous payload.
    pub fn receive_message(&mut self, message: MessageId, buffer: Buffer, token: Token) -> Started {
        if self.proto.receiver.confirm_held(&mut self.proto.io, message, &buffer) {
            self.wake_sleeper();
        }
        let Protocols { io, receiver, .. } = &mut self.proto;
        match receiver.take_whole(io, message, &buffer) {
            Some(completion) => Started::Done(completion),
            None => self.started(token, |proto| proto.receive_held(message, buffer, token)),
        }
    }

    /// Throws a claimed message away. Its sender completes with success.
    pub fn discard_message(&mut self, message: MessageId) {
        self.call(|proto| proto.receiver.discard(&mut proto.io, message));
    }

    /// [`Self::send_tag`], once the work that is now in `stream` has ended. [`Worker::queue_turn`](crate::Worker::queue_turn) must follow.
    pub fn send_tag_on(
        &mut self,
        stream: GpuStream,
        to: EndpointId,
        tag: u64,
        buffer: Buffer,
        token: Token,
    ) -> Started {
        self.started(token, |proto| {
            proto.endpoints.usable(to)?;
            proto.ordered.book(&mut proto.io, stream, (to, token), Call { buffer, tag, mask: None })
        })
    }

    /// The same for [`Self::receive_tag`]. A message from any peer can match it, and it fails with `endpoint`.
    pub fn receive_tag_on(
        &mut self,
        stream: GpuStream,
        endpoint: EndpointId,
        (tag, mask): (u64, u64),
        buffer: Buffer,
        token: Token,
    ) -> Started {
        self.started(token, |Protocols { io, endpoints, ordered, .. }| {
            // A peer that has failed may have sent the message first.
            let peer = endpoints.all.get(endpoint).ok_or(Error::CLOSED)?.peer;
            if io.links[peer].link.is_down() {
                io.wireup.watch(&mut io.links, peer);
            }
            ordered.book(io, stream, (endpoint, token), Call { buffer, tag, mask: Some(mask) })
        })
    }

    /// The turn of such a call has been put in its stream, or could not be.
    pub(crate) fn on_queued(&mut self, id: OrderedId, turn: Turn, result: Result<()>) {
        self.call(|proto| proto.ordered.on_queued(&mut proto.io, id, turn, result));
        self.summons.set(Need::Now);
    }

    /// Sends `header` and `buffer` to the peer's handler `id`. The header is copied before this returns.
    pub fn send_am(
        &mut self,
        to: EndpointId,
        id: u16,
        header: &[u8],
        buffer: Buffer,
        options: AmOptions,
        token: Token,
    ) -> Started {
        let short = buffer.host_bytes().filter(|_| options.protocol != Protocol::Rendezvous);
        if short.is_some_and(|bytes| self.try_send_am(to, id, header, bytes, options.reply)) {
            return Started::OK;
        }
        self.started(token, |proto| {
            let reply = options.reply.then_some(proto.endpoints.usable(to)?.counterpart());
            let envelope = Envelope::Active { id: id.into(), header_len: header.len(), reply };
            let message = Message {
                protocol: options.protocol,
                ..proto.message(to, envelope, buffer, token)?
            };
            proto.sender.start(&mut proto.io, message, header)
        })
    }

    /// Appends `buffer` to the endpoint's stream.
    pub fn send_stream(&mut self, to: EndpointId, buffer: Buffer, token: Token) -> Started {
        if buffer.is_empty() {
            return Started::Done(Completion::of(self.proto.endpoints.usable(to).map(drop)));
        }
        self.started(token, |proto| {
            let envelope = Envelope::Stream { ordinal: proto.endpoints.usable(to)?.counterpart() };
            let message = proto.message(to, envelope, buffer, token)?;
            proto.sender.start(&mut proto.io, message, &[])
        })
    }

    /// Completes when `buffer` is full or, unless `wait_all`, as soon as it holds a positive multiple of `unit` bytes.
    pub fn receive_stream(
        &mut self,
        from: EndpointId,
        buffer: Buffer,
        unit: usize,
        wait_all: bool,
        token: Token,
    ) -> Started {
        let unit = if wait_all { buffer.len() } else { unit };
        self.started(token, |proto| {
            proto.endpoints.all.get(from).ok_or(Error::CLOSED)?;
            Ok(proto.streams.post(&mut proto.io, from, (buffer, unit), token))
        })
    }

    /// The next bytes that have arrived, if any.
    pub fn take_stream_data(&mut self, from: EndpointId) -> Result<Option<Vec<u8>>> {
        let Protocols { io, endpoints, streams, receiver, .. } = &mut self.proto;
        let taken = endpoints
            .all
            .get(from)
            .ok_or(Error::CLOSED)
            .and_then(|_| streams.take(io, receiver, from));
        if self.proto.route() {
            self.wake_sleeper();
        }
        taken
    }

    /// An endpoint on which stream data has come with no receive posted. Each arrival names it at most once.
    pub fn next_readable_stream(&mut self) -> Option<EndpointId> {
        self.proto.streams.next_readable()
    }

    /// Reads a peer's packed key, and maps what can be mapped of it.
    pub fn unpack_key(&mut self, endpoint: EndpointId, packed: &[u8]) -> Result<RemoteKey> {
        let (key, peer) = (RemoteKey::decode(packed)?, self.proto.endpoints.usable(endpoint)?.peer);
        self.call(|Protocols { io, .. }| {
            if io.links[peer].capabilities.reach != Reach::Host || io.open(peer).is_ok() {
                io.movers.open_key(&mut io.links, peer, &key);
            }
        });
        Ok(key)
    }

    /// Writes `buffer` at the peer's address `remote`. It completes when the buffer is free, and has landed by the
    /// time that a later flush completes.
    pub fn put(
        &mut self,
        to: EndpointId,
        buffer: Buffer,
        remote: u64,
        key: &RemoteKey,
        token: Token,
    ) -> Started {
        self.access(AccessKind::Put, (to, token), buffer, (key, remote))
    }

    /// Fills `buffer` from the peer's address `remote`.
    pub fn get(
        &mut self,
        from: EndpointId,
        buffer: Buffer,
        remote: u64,
        key: &RemoteKey,
        token: Token,
    ) -> Started {
        self.access(AccessKind::Get, (from, token), buffer, (key, remote))
    }

    /// Writes `blocks` of each layer to the peer, or reads them unless `is_put`. It completes when they have landed, and
    /// moves nothing if one is out of range.
    pub fn move_blocks(
        &mut self,
        is_put: bool,
        endpoint: EndpointId,
        layers: Vec<Layer>,
        blocks: Blocks,
        token: Token,
    ) -> Started {
        let kind = if is_put { AccessKind::Put } else { AccessKind::Get };
        self.started(token, |Protocols { io, endpoints, initiator, tables, .. }| {
            let ends = (endpoints.usable(endpoint)?.peer, endpoint, token);
            tables.start((io, initiator), ends, kind, layers, blocks)?;
            io.movers.submit(&mut io.links);
            Ok(Op::Other)
        })
    }

    /// Updates the word at the peer's address `remote`. Its old value goes to `fetched`, if given.
    pub fn atomic(
        &mut self,
        to: EndpointId,
        atomic: Atomic,
        remote: u64,
        key: &RemoteKey,
        fetched: Option<Buffer>,
        token: Token,
    ) -> Started {
        if !atomic.fits(remote) || fetched.as_ref().is_some_and(|at| at.len() != atomic.width) {
            let error = Error::argument("an atomic needs an aligned word of 4 or 8 bytes");
            return Started::Done(Completion::of(Err(error)));
        }
        self.access(
            AccessKind::Atomic(atomic),
            (to, token),
            fetched.unwrap_or_default(),
            (key, remote),
        )
    }

    #[inline]
    fn access(
        &mut self,
        kind: AccessKind,
        (endpoint, token): (EndpointId, Token),
        buffer: Buffer,
        (key, address): (&RemoteKey, u64),
    ) -> Started {
        let (Protocols { io, endpoints, initiator, .. }, (len, wanted)) =
            (&mut self.proto, kind.needs(&buffer));
        let peer = endpoints.usable(endpoint).map(|endpoint| endpoint.peer);
        if len == 0 {
            return Started::Done(Completion::of(peer.map(drop)));
        }
        let checked = peer.and_then(|peer| Ok((peer, key.key().offset_of(address, len, wanted)?)));
        if let Ok((peer, offset)) = checked
            && initiator.is_clear(peer)
        {
            if let Some(result) = access_mapped(&io.links[peer], kind, &buffer, (key, offset)) {
                return Started::Done(Completion::of(result));
            }
            if let Some(local) = buffer.location().and(buffer.contiguous())
                && initiator.gather(
                    io,
                    peer,
                    (Listed { kind, endpoint, key, local, address }, token),
                    &buffer,
                )
            {
                return self.started(token, |_| Ok(Op::Other));
            }
        }
        self.started(token, |proto| {
            let (peer, _) =
                checked.and_then(|checked| buffer.check(0, buffer.len()).and(Ok(checked)))?;
            let (offsets, key, asker) = (Box::default(), key.clone(), Asker::One(token));
            let op = AccessOp { kind, peer, endpoint, buffer, address, offsets, key, asker };
            proto.initiator.start(&mut proto.io, op);
            Ok(Op::Other)
        })
    }

    /// [`Self::put`], or [`Self::get`] unless `is_put`, if it can join the GPU accesses that have been started since the last
    /// turn. It is then pending, and the answer says what its memory is.
    ///
    /// `name` is shown the tokens of the accesses that it will end together with, the newest last, and gives it one.
    #[inline(always)]
    pub fn join_accesses(
        &mut self,
        is_put: bool,
        endpoint: EndpointId,
        Unlocated(local): Unlocated,
        (key, address): (&RemoteKey, u64),
        name: impl FnOnce(&[Token]) -> Option<Joining>,
    ) -> Option<(Token, OpId, MemoryKind, Vendor)> {
        let kind = if is_put { AccessKind::Put } else { AccessKind::Get };
        let call = Listed { kind, endpoint, key, local, address };
        let (token, memory, vendor) = self.proto.initiator.lists.join(call, name)?;
        Some((token, OpId(Op::Other), memory, vendor))
    }

    /// Whether [`Self::join_accesses`] is worth trying.
    #[inline(always)]
    pub fn gathers_accesses(&self) -> bool {
        !self.proto.initiator.lists.is_empty()
    }

    /// Completes when the accesses started so far, on one endpoint or on all, have landed, and the messages sent so
    /// far arrive even if this process exits. A message that awaits its receive does so once its send has completed.
    /// It reports an access that the peer refused.
    pub fn flush(&mut self, endpoint: Option<EndpointId>, token: Token) -> Started {
        self.started(token, |proto| {
            let peer =
                endpoint.map(|id| proto.endpoints.usable(id).map(|at| at.peer)).transpose()?;
            proto.submit();
            proto.initiator.flush(&mut proto.io, &mut proto.sender, peer, Asker::One(token));
            Ok(Op::Other)
        })
    }

    /// Has the accesses started so far land before any later access or message to the same peer.
    pub fn fence(&mut self) {
        self.call(|proto| {
            proto.submit();
            proto.initiator.fence(&mut proto.io, &mut proto.sender);
        });
    }

    /// Copies between buffers of any kinds, and truncates as a receive does.
    pub fn copy(&mut self, from: Buffer, to: Buffer, token: Token) -> Started {
        self.started(token, |Protocols { io, .. }| {
            let part = to.part(0, from.len().min(to.len()));
            let batch = match (from.simple(), to.generic()) {
                (Some(bytes), Some(generic)) => {
                    io.unpack(generic, &bytes.bytes()[..part.len], false).and(Ok(None))
                }
                _ if from.generic().or(to.generic()).is_some() => Err(Error::argument(
                    "only plain host memory can be copied into a generic datatype",
                )),
                _ => io.movers.gpu.copy_here(part, &from),
            };
            match batch? {
                Some(batch) => batch.then(Waiter::Copied(token, [from, to]), false),
                None => io.events.complete(token, Completion::received(0, from.len(), to.len())),
            }
            Ok(Op::Other)
        })
    }

    /// Ends a receive that has not matched, and returns its completion in place of an event. Anything else is left to
    /// end as usual.
    pub fn cancel(&mut self, op: OpId) -> Option<Completion> {
        self.take_early_messages();
        let is_canceled = match op.0 {
            // Its peer is told.
            Op::Channel(_) => self.call(|proto| proto.cancel(op.0)),
            _ => self.proto.cancel(op.0),
        };
        is_canceled.then_some(Completion::of(Err(Error::CANCELED)))
    }

    /// Takes back a send that has not matched. Its event says whether it was cancelled or delivered.
    pub fn withdraw(&mut self, op: OpId) {
        self.call(|proto| proto.withdraw(op.0, Error::CANCELED));
    }

    /// Has the pending operation `op`, which was started with `token`, taken back at `time`. Of several deadlines the
    /// earliest counts.
    pub fn expire_at(&mut self, op: OpId, token: Token, time: Instant) {
        self.deadlines.add(&self.proto, (op.0, token), time);
        self.wake_sleeper();
    }
}
