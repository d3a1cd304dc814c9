//! A worker, and what follows every call on it.

use std::sync::Arc;
use std::time::Instant;

use super::deadlines::Deadlines;
use super::failure;
use super::leaving::Leaving;
use super::summons::{Need, Summons};
use crate::context::Context;
use crate::error::Result;
use crate::ids::{PeerId, Token};
use crate::os::clock::Millis;
use crate::os::fork;
use crate::os::unwind::abort_on_panic;
use crate::proto::{ActiveMessage, Completion, Event, Io, Op, OpId, Owner, Protocols, Started};
use crate::transport::{Links, Wireup};
use crate::wire::Address;

/// One worker. It never calls application code and never waits for a peer: a front end calls [`Engine::progress`],
/// and then takes [`Engine::next_event`] one at a time. Dropping it ends all access to the buffers lent to it.
pub struct Engine {
    pub(crate) proto: Protocols,
    pub(crate) summons: Arc<Summons>,
    pub(super) deadlines: Deadlines,
    /// See [`fork::generation`].
    generation: u32,
    pub(super) next_tidy: Millis,
    /// Whether it has been armed, and nothing has happened since.
    pub(super) armed: bool,
    /// Since when it has been awake with nothing to do.
    pub(super) idle_since: Option<Instant>,
    /// The labels that the poller last had ready.
    pub(super) ready: Vec<u64>,
    /// An emptied list, kept for its memory.
    pub(super) serving: Vec<PeerId>,
    /// The memory of the events that have gathered in the service thread's turns.
    pub(super) unheard: usize,
    /// When something last happened in them, and whether a peer has called for them since the application went away.
    pub(super) attended_at: Option<Instant>,
    pub(super) is_called: bool,
}

impl Engine {
    /// A worker that listens for peers wherever the settings allow, and has no service thread yet.
    pub(crate) fn new(context: Arc<Context>) -> Result<Self> {
        let (mut links, mut wireup) = (Links::new(context)?, Wireup::default());
        wireup.open_acceptors(&mut links)?;
        let (proto, generation) = (Protocols::new(Io::new(links, wireup)), fork::generation());
        let (summons, deadlines, next_tidy, armed, idle_since, ready, serving, unheard) =
            Default::default();
        Ok(Self {
            proto,
            summons,
            deadlines,
            generation,
            next_tidy,
            armed,
            idle_since,
            ready,
            serving,
            unheard,
            attended_at: None,
            is_called: false,
        })
    }

    /// The address that peers connect to.
    pub fn address(&self) -> &Address {
        &self.proto.io.links.address
    }

    /// The oldest event. Any call can queue events.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        let Protocols { io, endpoints, .. } = &mut self.proto;
        let is_open = |id| endpoints.all.get(id).is_some_and(|at| at.owner == Owner::Application);
        loop {
            match io.events.queue.pop_front() {
                Some(Event::EndpointFailed(id, _)) if !is_open(id) => {}
                event => return event,
            }
        }
    }

    /// Whether [`Self::next_event`] has something.
    #[inline(always)]
    pub(super) fn has_events(&self) -> bool {
        !self.proto.io.events.queue.is_empty()
    }

    /// Takes a delivered message back, so that the next needs no allocation. A payload that it still names is thrown away.
    #[inline(always)]
    pub fn recycle(&mut self, message: Box<ActiveMessage>) {
        if let Some((payload, _)) = message.rendezvous {
            self.call(|proto| proto.receiver.discard(&mut proto.io, payload));
        }
        self.proto.io.events.recycle(message);
    }

    /// Turns an operation that has ended at once into one that an event will end, behind those that are queued now.
    pub fn postpone(&mut self, token: Token, started: Started) -> Started {
        let Started::Done(completion) = started else { return started };
        self.call(|proto| proto.io.events.complete(token, completion));
        Started::Pending(OpId(Op::Other))
    }

    /// The same as [`Self::answer_for`], and an operation that goes on has the service thread look after it.
    #[inline(always)]
    pub(super) fn started(
        &mut self,
        token: Token,
        start: impl FnOnce(&mut Protocols) -> Result<Op>,
    ) -> Started {
        let started = self.answer_for(token, start);
        if let Started::Pending(_) = started {
            self.summons.call();
        }
        started
    }

    /// Runs `start`, and answers for it: if the operation completed meanwhile, its event is taken back.
    #[inline(always)]
    pub(super) fn answer_for(
        &mut self,
        token: Token,
        start: impl FnOnce(&mut Protocols) -> Result<Op>,
    ) -> Started {
        let before = self.proto.io.events.queue.len();
        match self.call(start).map(|op| (op, self.proto.io.events.take_back(before, token))) {
            Err(error) => Started::Done(Completion::of(Err(error))),
            Ok((_, Some(completion))) => Started::Done(completion),
            Ok((op, None)) => Started::Pending(OpId(op)),
        }
    }

    /// Makes a call of the application's, and sees to it that what it leaves to be done will be.
    #[inline(always)]
    pub(super) fn call<T>(&mut self, call: impl FnOnce(&mut Protocols) -> T) -> T {
        let answer = call(&mut self.proto);
        self.proto.route();
        self.wake_sleeper();
        self.summon();
        answer
    }

    /// A call from another thread than the one that sleeps may have left work that no peer's doorbell will announce.
    #[inline]
    pub(super) fn wake_sleeper(&mut self) {
        if std::mem::take(&mut self.armed) {
            self.proto.io.links.poller.signal().nudge();
        }
    }

    /// Tells the service thread if the worker's need has grown.
    #[inline(always)]
    pub(super) fn summon(&self) {
        self.summons.raise(|| self.need());
    }

    pub(super) fn need(&self) -> Need {
        let io = &self.proto.io;
        // A peer on the network cannot call the service thread, as a local one does.
        let is_target = io.links.remote != 0 && io.links.context.registry.has_any();
        if self.has_lively_streams() {
            Need::Now
        } else if io.wireup.has_work(&io.links)
            || self.has_operations()
            || self.is_called
            || is_target
        {
            Need::Soon
        } else if io.links.remote != 0 {
            Need::Eventually
        } else {
            Need::Never
        }
    }

    /// Whether a GPU stream has lately taken a step with this worker, and so is likely to need it again at any moment.
    #[inline]
    pub(super) fn has_lively_streams(&self) -> bool {
        self.proto.io.movers.gpu.gates.is_lively() || self.proto.channels.is_lively()
    }

    /// Whether something that this worker has accepted waits for its next turn.
    #[inline]
    pub(super) fn has_operations(&self) -> bool {
        let Protocols { io, sender, receiver, initiator, endpoints, ordered, .. } = &self.proto;
        sender.in_hand() | initiator.in_hand | endpoints.closing.len() | ordered.calls.len() != 0
            || self.proto.channels.len() != 0
            || receiver.expects_payloads()
            || !initiator.lists.is_empty()
            || io.movers.has_copies()
            || io.links.busy.iter().any(|&id| self.proto.has_work_for(id))
    }

    /// Whether this is a forked child's copy of a worker, which has none of its connections.
    #[inline]
    pub(super) fn is_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    /// Fails an inherited worker's peers, before it can repeat any of the parent's copies.
    #[inline]
    pub(super) fn notice_fork(&mut self) {
        if self.is_inherited() {
            failure::lose_all_peers(&mut self.proto);
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // Unwinding would free buffers that a peer may be writing.
            abort_on_panic(|| Leaving::begin(&mut self.proto).wait(&mut self.proto));
        }
    }
}
