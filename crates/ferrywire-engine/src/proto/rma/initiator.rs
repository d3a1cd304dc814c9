//! Starts accesses, and sends those that cannot be made directly.

use crate::error::{Error, Result};
use crate::kinds::{Access, Atomic};
use crate::memory::{Buffer, RemoteKey};
use crate::state::{
    AccessKind, AccessOp, Completion, EndpointId, Engine, Id, Notify, Op, OpId, Outgoing, PeerId,
    Queued, Receive, Send, Started, Token,
};
use crate::wire::Envelope;
use crate::wire::frame::Frame;

impl AccessOp {
    pub(super) fn len(&self) -> usize {
        if let AccessKind::Atomic(atomic) = self.kind { atomic.width } else { self.buffer.len() }
    }

    /// Where it begins in the registration.
    pub(super) fn offset(&self) -> usize {
        (self.address - self.key.address()) as usize
    }
}

impl Engine {
    /// Writes `buffer` at the peer's address `remote`. It completes when the buffer is free, and has landed by the
    /// time that a later flush completes.
    pub fn put(
        &mut self,
        endpoint: EndpointId,
        buffer: Buffer,
        remote: u64,
        key: &RemoteKey,
        token: Token,
    ) -> Started {
        self.access(AccessKind::Put, endpoint, buffer, remote, key, token)
    }

    /// Fills `buffer` from the peer's address `remote`.
    pub fn get(
        &mut self,
        endpoint: EndpointId,
        buffer: Buffer,
        remote: u64,
        key: &RemoteKey,
        token: Token,
    ) -> Started {
        self.access(AccessKind::Get, endpoint, buffer, remote, key, token)
    }

    /// Updates the word at the peer's address `remote`. Its old value goes to `fetched`, if given.
    pub fn atomic(
        &mut self,
        endpoint: EndpointId,
        atomic: Atomic,
        remote: u64,
        key: &RemoteKey,
        fetched: Option<Buffer>,
        token: Token,
    ) -> Started {
        if !atomic.fits(remote)
            || fetched.as_ref().is_some_and(|buffer| buffer.len() != atomic.width)
        {
            return Started::Done(Completion::of(Err(Error::argument(
                "an atomic needs an aligned word of 4 or 8 bytes",
            ))));
        }
        self.access(
            AccessKind::Atomic(atomic),
            endpoint,
            fetched.unwrap_or(Buffer::EMPTY),
            remote,
            key,
            token,
        )
    }

    #[inline]
    fn access(
        &mut self,
        kind: AccessKind,
        endpoint: EndpointId,
        buffer: Buffer,
        address: u64,
        key: &RemoteKey,
        token: Token,
    ) -> Started {
        let (len, wanted) = match kind {
            AccessKind::Put => (buffer.len(), Access::WRITE),
            AccessKind::Get => (buffer.len(), Access::READ),
            AccessKind::Atomic(atomic) => (atomic.width, Access::BOTH),
        };
        if len == 0 {
            return Started::Done(Completion::of(self.peer_of(endpoint).map(drop)));
        }
        let checked = self
            .peer_of(endpoint)
            .and_then(|peer| Ok((peer, key.key().offset_of(address, len, wanted)?)));
        if let Ok((peer, offset)) = checked
            && self.peers[peer].rma.queue.is_empty()
            && let Some(result) = self.access_mapped(peer, kind, &buffer, offset, key)
        {
            return Started::Done(Completion::of(result));
        }
        if let (Some(_), Ok((peer, offset))) = (&self.run, checked)
            && self.extend_run(peer, kind, &buffer, (key, offset), token).is_some()
        {
            return Started::Pending(OpId(Op::Other));
        }
        self.started(token, |engine| {
            let (id, _) = checked?;
            buffer.check(0, buffer.len())?;
            let (op, rma) = (
                AccessOp { kind, endpoint, buffer, address, key: key.clone(), token },
                &mut engine.peers[id].rma,
            );
            if !std::mem::replace(&mut rma.unfenced, true) {
                engine.work.unfenced.push(id);
            }
            if rma.queue.is_empty() {
                engine.issue(id, op)
            } else {
                rma.queue.push_back(Queued::Access(op))
            }
            engine.note_accessing(id);
            Ok(Op::Other)
        })
    }

    /// Starts an access that no barrier holds back.
    pub(super) fn issue(&mut self, id: PeerId, op: AccessOp) {
        self.peers[id].rma.outstanding += 1;
        if op.key.is_live().is_none() {
            self.open_key(id, &op.key);
        }
        if let Some(result) = self.access_mapped(id, op.kind, &op.buffer, op.offset(), &op.key) {
            self.access_done(id, op.token, result);
        } else if op.key.is_live() == Some(false) {
            self.access_done(id, op.token, Err(Error::REVOKED));
        } else if let Some(op) = self.access_directly(id, op) {
            self.send_access(id, op);
        }
    }

    /// Has the target make the access.
    pub(in crate::proto) fn send_access(&mut self, id: PeerId, op: AccessOp) {
        let (target, len, token) = (op.key.target(op.address), op.len(), op.token);
        let peer = &mut self.peers[id];
        peer.rma.unconfirmed |= op.kind == AccessKind::Put || op.buffer.is_empty();
        let frame = match op.kind {
            AccessKind::Put => {
                let envelope = Envelope::Put { target };
                if self.send_inline(id, envelope, &op.buffer) {
                    self.access_done(id, token, Ok(()));
                } else if let Err(error) = self.start_send(Send::new(
                    id,
                    Some(op.endpoint),
                    envelope,
                    op.buffer,
                    Notify::Access(token),
                )) {
                    self.access_done(id, token, Err(error));
                }
                return;
            }
            AccessKind::Atomic(atomic) if op.buffer.is_empty() => {
                self.enqueue(
                    id,
                    Outgoing::Frame(Box::new(Frame::Atomic { target, atomic, receive: 0 })),
                );
                // It completes as a put does: when it is on its way for good.
                return self.enqueue(id, Outgoing::Posted(token, len));
            }
            AccessKind::Atomic(atomic) => {
                Frame::Atomic { target, atomic, receive: self.await_reply(id, op) }
            }
            AccessKind::Get => Frame::Get { target, len, receive: self.await_reply(id, op) },
        };
        self.enqueue(id, Outgoing::Frame(Box::new(frame)));
    }

    fn await_reply(&mut self, peer: PeerId, op: AccessOp) -> u64 {
        let receive = Receive {
            peer,
            asked_by: Some(op.endpoint),
            ..Receive::new(op.buffer, Notify::Access(op.token))
        };
        self.receives.insert(receive).word()
    }

    pub(in crate::proto) fn access_done(&mut self, id: PeerId, token: Token, result: Result<()>) {
        self.complete(token, Completion::of(result));
        let Some(peer) = self.peers.get_mut(id) else { return };
        peer.rma.outstanding -= 1;
        // A program that frees its requests at once hears of a failure only through its next flush.
        peer.rma.error = peer.rma.error.or(result.err().filter(|_| self.pace.in_progress));
        if !peer.rma.queue.is_empty() {
            self.mark_busy(id);
        }
    }
}
