//! Gives operations their turns in the application's streams.
//!
//! A turn is an event, which tells us that the stream has got there, and a wait for a word in host memory, which holds
//! the stream until we have counted the word up. A stream's turns are passed in order, so a turn without a wait is
//! covered by the next that has one. Neither needs a kernel, so a held stream leaves the GPU free.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::thread::{self, ThreadId};
use std::time::Instant;

use super::context::{GpuContext, Hold};
use super::driver::Handle;
use super::stream::GpuStream;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::OrderedId;
use crate::os::lock;
use crate::policy::tuning::LIVELY;
use crate::span::Span;

const CAPTURING: Error =
    Error::new(ErrorKind::Unsupported, "a send or receive cannot be captured in a GPU graph");
const CROWDED: Error = Error::new(
    ErrorKind::Exhausted,
    "one more waiting stream would leave no hardware queue for the copies: raise CUDA_DEVICE_MAX_CONNECTIONS",
);

/// Words are never freed, since that would wait for the GPU. One that is reused goes on counting, so that a stream
/// which has yet to look at it still passes.
static SPARE_WORDS: Mutex<Vec<(GpuContext, Span, u64)>> = Mutex::new(Vec::new());

/// Names a turn until it is passed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    gate: usize,
    number: u64,
}

/// One gate for each stream that has turns.
#[derive(Default)]
pub(crate) struct Gates(Vec<Gate>);

/// A turn that is still to be put in its stream. That waits while the driver's queue is full, perhaps for an earlier turn, so
/// it is done with the worker unlocked.
pub(crate) struct Unqueued {
    context: GpuContext,
    stream: GpuStream,
    event: Handle,
    word: Span,
    pub(crate) turn: Turn,
}

impl Unqueued {
    pub(crate) fn queue(&self) -> Result<()> {
        let (driver, stream) = (self.context.enter()?, self.stream.handle);
        driver.record(self.event, stream)?;
        match self.stream.overlaps {
            true => Ok(()),
            false => driver.wait_for_word(stream, self.word, self.turn.number + 1),
        }
    }
}

struct Gate {
    context: GpuContext,
    /// While there are turns: the stream, and its thread if that is part of its name.
    stream: Option<((Handle, Option<ThreadId>), Hold)>,
    /// Holds `passed`, which is the number of the first of `turns`.
    word: Span,
    passed: u64,
    /// Each with its event, and with its operation until that has ended.
    turns: VecDeque<(Handle, Option<OrderedId>)>,
    /// The number of the first that is not in the stream yet.
    queued: u64,
    /// How many of them the stream is known to have reached.
    reached: usize,
    moved_at: Instant,
    spare_events: Vec<Handle>,
}

impl Gates {
    /// Adds a turn for `stream`, which counts once [`Self::on_queued`] has been called.
    pub(crate) fn book(
        &mut self,
        context: GpuContext,
        stream: GpuStream,
        label: OrderedId,
    ) -> Result<Unqueued> {
        let name = (stream.handle, stream.is_per_thread().then(|| thread::current().id()));
        let of = |wanted| {
            let serves = |gate: &Gate| gate.stream.as_ref().map(|&(name, _)| name) == wanted;
            self.0.iter().position(|gate| gate.context.is(&context) && serves(gate))
        };
        let index = of(Some(name)).or_else(|| of(None)).map_or_else(|| self.open(context), Ok)?;
        let gate = &mut self.0[index];
        let (driver, number) = (context.enter()?, gate.passed + gate.turns.len() as u64);
        if driver.is_capturing(stream.handle)? {
            return Err(CAPTURING);
        }
        if gate.stream.is_none() && context.held_streams() >= driver.most_held_streams() {
            return Err(CROWDED);
        }
        if gate.stream.is_none() {
            // A held stream would keep that from being done later.
            let _ = context.prepare();
        }
        let event = gate.spare_events.pop().map_or_else(|| driver.create_event(), Ok)?;
        gate.stream.get_or_insert_with(|| (name, context.hold()));
        gate.turns.push_back((event, Some(label)));
        Ok(Unqueued { context, stream, event, word: gate.word, turn: Turn { gate: index, number } })
    }

    pub(crate) fn on_queued(&mut self, turn: Turn) {
        let gate = &mut self.0[turn.gate];
        (gate.queued, gate.moved_at) = (turn.number + 1, Instant::now());
    }

    /// Makes a gate, in the place of one whose context is gone if there is any.
    fn open(&mut self, context: GpuContext) -> Result<usize> {
        let gate = Gate::new(context)?;
        match self.0.iter().position(|gate| gate.turns.is_empty() && !gate.context.is_alive()) {
            Some(index) => {
                self.0[index] = gate;
                Ok(index)
            }
            None => {
                self.0.push(gate);
                Ok(self.0.len() - 1)
            }
        }
    }

    /// An operation whose stream has reached its turn, or has failed. The search goes on from gate number `from`.
    pub(crate) fn next_reached(&mut self, from: &mut usize) -> Option<(OrderedId, Result<()>)> {
        loop {
            if let found @ Some(_) = self.0.get_mut(*from)?.next_reached() {
                return found;
            }
            *from += 1;
        }
    }

    /// Comes before [`Self::pass`] if a NIC may have written what the stream is about to read.
    pub(crate) fn order_remote_writes(&self, turn: Turn) {
        if let Ok(Err(error)) = self.0[turn.gate].context.enter().map(|at| at.order_remote_writes())
        {
            crate::report::warn_once(&format!(
                "a GPU stream may not see what an RDMA card has written: {error}"
            ));
        }
    }

    /// Lets the stream past a turn, once it is past the earlier ones.
    pub(crate) fn pass(&mut self, turn: Turn) {
        let gate = &mut self.0[turn.gate];
        gate.turns[(turn.number - gate.passed) as usize].1 = None;
        gate.pass(gate.turns.iter().take_while(|(_, label)| label.is_none()).count());
    }

    /// Whether some stream has a turn.
    pub(crate) fn is_holding(&self) -> bool {
        self.0.iter().any(|gate| !gate.turns.is_empty())
    }

    /// Whether some stream has yet to reach a turn.
    pub(crate) fn is_waiting(&self) -> bool {
        self.0.iter().any(Gate::is_waiting)
    }

    /// Whether that may happen at any moment.
    pub(crate) fn is_expecting(&self) -> bool {
        self.0.iter().any(|gate| gate.is_waiting() && gate.moved_at.elapsed() < LIVELY)
    }

    /// Whether the same holds of that, or of the end of an operation that a stream waits for.
    pub(crate) fn is_lively(&self) -> bool {
        self.0.iter().any(|gate| !gate.turns.is_empty() && gate.moved_at.elapsed() < LIVELY)
    }
}

impl Gate {
    fn new(context: GpuContext) -> Result<Self> {
        let mut spare = lock(&SPARE_WORDS);
        spare.retain(|(owner, ..)| owner.is_alive());
        let (_, word, passed) = match spare.iter().position(|(owner, ..)| owner.is(&context)) {
            Some(index) => spare.swap_remove(index),
            None => (context, context.enter()?.allocate_word()?, 0),
        };
        word.update(|_| passed);
        Ok(Self {
            context,
            stream: None,
            word,
            passed,
            turns: VecDeque::new(),
            queued: passed,
            reached: 0,
            moved_at: Instant::now(),
            spare_events: Vec::new(),
        })
    }

    fn is_waiting(&self) -> bool {
        self.reached < self.turns.len()
    }

    fn next_reached(&mut self) -> Option<(OrderedId, Result<()>)> {
        loop {
            let is_queued = self.passed + (self.reached as u64) < self.queued;
            let &(event, label) = self.turns.get(self.reached).filter(|_| is_queued)?;
            let ask = || self.context.enter().and_then(|driver| driver.has_happened(event));
            let answer = label.map(|label| (label, ask()));
            if matches!(answer, Some((_, Ok(false)))) {
                return None;
            }
            (self.reached, self.moved_at) = (self.reached + 1, Instant::now());
            if let Some((label, answer)) = answer {
                return Some((label, answer.map(drop)));
            }
        }
    }

    fn pass(&mut self, count: usize) {
        self.spare_events.extend(self.turns.drain(..count).map(|(event, _)| event));
        self.passed += count as u64;
        self.reached = self.reached.saturating_sub(count);
        // The word went with its context, and a forked child has neither.
        if count != 0 && self.context.is_alive() {
            self.word.update(|_| self.passed);
        }
        self.stream.take_if(|_| self.turns.is_empty());
        self.moved_at = Instant::now();
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.pass(self.turns.len());
        let Ok(driver) = self.context.enter() else { return };
        self.spare_events.iter().for_each(|&event| driver.destroy_event(event));
        let spare = (self.context, self.word, self.passed);
        lock(&SPARE_WORDS).push(spare);
    }
}
