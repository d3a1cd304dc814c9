//! Tagged sends and receives in the order of an application's GPU stream.
//!
//! A call only books a turn in the stream. Progress starts the ordinary operation when the stream has got there, and the
//! operation's end, good or bad, lets the stream go on.

use crate::error::{Error, Result};
use crate::gpu::GpuStream;
use crate::memory::Buffer;
use crate::state::{
    Call, CallStage, Completion, EndpointId, Engine, Op, OpId, OrderedId, Started, Token,
};
use crate::transport::Link;

impl Engine {
    /// [`Self::send_tag`], once the work that is now in `stream` has ended.
    pub fn send_tag_on(
        &mut self,
        stream: GpuStream,
        endpoint: EndpointId,
        tag: u64,
        buffer: Buffer,
        token: Token,
    ) -> Started {
        self.started(token, |engine| {
            engine.peer_of(endpoint)?;
            engine.book(stream, endpoint, buffer, token, |buffer| CallStage::Send { tag, buffer })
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
        self.started(token, |engine| {
            // A peer that has failed may have sent the message first.
            let peer = engine.endpoints.get(endpoint).ok_or(Error::CLOSED)?.peer;
            // Only a link shows that its peer has died.
            if matches!(engine.peers[peer].link, Link::Down) {
                engine.try_to_link(peer);
                engine.expect_link(peer);
            }
            let stage = |buffer| CallStage::Receive { tag, mask, buffer };
            engine.book(stream, endpoint, buffer.off_the_short_path(), token, stage)
        })
    }

    fn book(
        &mut self,
        stream: GpuStream,
        endpoint: EndpointId,
        buffer: Buffer,
        token: Token,
        stage: impl FnOnce(Buffer) -> CallStage,
    ) -> Result<Op> {
        let context = stream.context(buffer.location())?;
        if let Some(location) = buffer.gpu() {
            self.lanes.owning(location)?;
        }
        let gates = &mut self.ordered.gates;
        let booked = self.ordered.calls.try_insert_with_key(|id| {
            let turn = gates.book(context, stream, id)?;
            Ok(Call { endpoint, token, turn, stage: stage(buffer) })
        });
        booked.map(Op::Ordered)
    }

    /// Starts the calls that their streams have reached. True if there were any.
    pub(crate) fn start_ordered(&mut self) -> bool {
        let (mut any, mut gate) = (false, 0);
        while let Some((id, reached)) = self.ordered.gates.next_reached(&mut gate) {
            any = true;
            match reached {
                Ok(()) => self.start_call(id),
                Err(error) => self.fail_call(id, error),
            }
        }
        any
    }

    fn start_call(&mut self, id: OrderedId) {
        let call = &mut self.ordered.calls[id];
        let (endpoint, token) = (call.endpoint, call.token);
        let started = match std::mem::replace(&mut call.stage, CallStage::Running(Op::Other)) {
            CallStage::Send { tag, buffer } => self.send_tag(endpoint, tag, buffer, false, token),
            CallStage::Receive { tag, mask, buffer } => self.receive_tag(tag, mask, buffer, token),
            CallStage::Running(_) => return,
        };
        match started {
            Started::Done(completion) => {
                self.ordered.end(id);
                self.complete(token, completion);
            }
            Started::Pending(OpId(op)) => {
                self.ordered.calls[id].stage = CallStage::Running(op);
                self.ordered.running.insert(token.0, id);
                if let Err(error) = self.peer_of(endpoint) {
                    self.fail_unmatched(id, error);
                }
            }
        }
    }

    fn fail_call(&mut self, id: OrderedId, error: Error) {
        if let Some(token) = self.ordered.end(id) {
            self.complete(token, Completion::of(Err(error)));
        }
    }

    /// Ends a receive that has been posted, unless it has matched.
    fn fail_unmatched(&mut self, id: OrderedId, error: Error) {
        if let Op::Posted(position) = self.running_as(Op::Ordered(id))
            && self.posted.remove(position).is_some()
        {
            self.fail_call(id, error);
        }
    }

    /// Ends the posted receives that wait for `endpoint`. Later ones end when their turn comes.
    pub(crate) fn fail_ordered_receives(&mut self, endpoint: EndpointId, error: Error) {
        let waiting = self.ordered.calls.iter().filter(|(_, call)| call.endpoint == endpoint);
        for id in waiting.map(|(id, _)| id).collect::<Vec<_>>() {
            self.fail_unmatched(id, error);
        }
    }

    /// The operation that a call has started, or else `op` itself.
    pub(super) fn running_as(&self, op: Op) -> Op {
        let call = if let Op::Ordered(id) = op { self.ordered.calls.get(id) } else { None };
        if let Some(&Call { stage: CallStage::Running(running), .. }) = call { running } else { op }
    }

    pub(super) fn cancel_ordered_receive(&mut self, id: OrderedId) -> Option<Completion> {
        match self.ordered.calls.get(id)?.stage {
            CallStage::Receive { .. } => {}
            CallStage::Running(op) => _ = self.cancel(OpId(op))?,
            CallStage::Send { .. } => return None,
        }
        self.ordered.end(id).map(|_| Completion::of(Err(Error::CANCELED)))
    }

    /// Ends a send whose stream has not reached it.
    pub(super) fn withdraw_ordered_send(&mut self, id: OrderedId, reason: Error) {
        if let Some(Call { stage: CallStage::Send { .. }, .. }) = self.ordered.calls.get(id) {
            self.fail_call(id, reason);
        }
    }

    /// Lets every stream go on, at the worker's end.
    pub(crate) fn release_gpu_streams(&mut self) {
        if !self.ordered.calls.is_empty() {
            self.lanes.finish();
            drop(std::mem::take(&mut self.ordered.gates));
        }
    }
}
