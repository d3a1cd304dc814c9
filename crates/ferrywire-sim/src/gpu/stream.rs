//! Streams and events: when queued work is done.
//!
//! Work is done as late as a correct program allows. The first query after it was queued never sees
//! it finished, each later one finishes half of what is due, and only the stream that was asked about
//! moves, with whatever it waits for. A wait that could never end aborts the process. Only the calls that
//! synchronise let other threads in meanwhile, and so can wait for a stream that is held.

use std::collections::VecDeque;

use super::channels::Starting;
use super::copy::Transfer;
use super::graph::UserObject;
use super::kernel::Queued;
use super::{Error, Gpu, Handle, Result, die};

/// Zero, and the handle that both vendors give the legacy default stream.
const DEFAULT_STREAMS: [Handle; 2] = [0, 1];

pub struct Stream {
    pub context: Handle,
    /// Whether it takes turns with its context's default stream.
    pub blocking: bool,
    /// A destroyed stream is kept until its work is done.
    destroyed: bool,
    queue: VecDeque<Work>,
    /// Counts of work since the stream was made: finished, and already seen by a query.
    done: u64,
    due: u64,
}

pub struct Event {
    pub context: Handle,
    after: Vec<Mark>,
}

/// A point in a stream: reached when that much of its work is done.
#[derive(Clone, Copy)]
pub struct Mark {
    stream: Handle,
    count: u64,
}

#[derive(Clone)]
pub enum Work {
    Transfer(Transfer),
    Launch(Box<Queued>),
    Start(Starting),
    Keep {
        _object: UserObject,
    },
    Free {
        start: u64,
        id: u64,
    },
    Wait(Vec<Mark>),
    /// Waits until the word at `address` has reached `value`.
    Word {
        address: u64,
        value: u64,
    },
    /// An application's kernel that runs until the test ends it. One that `fills` its device lets no other kernel start.
    Spin {
        fills: bool,
    },
    /// One that outlasts every query, and ends when something waits for it.
    Linger,
    Nothing,
}

impl Gpu {
    pub fn create_stream(&mut self, blocking: bool) -> Result<Handle> {
        let context = self.current()?;
        Ok(self.add_stream(context, blocking))
    }

    pub fn destroy_stream(&mut self, stream: Handle) -> Result {
        let stream = self.streams.get_mut(&stream).filter(|stream| !stream.destroyed);
        stream.ok_or(Error::InvalidHandle)?.destroyed = true;
        self.streams.retain(|_, stream| !(stream.destroyed && stream.queue.is_empty()));
        Ok(())
    }

    /// Also asks after the work that new work on `stream` would wait for.
    pub fn query_stream(&mut self, stream: Handle) -> Result {
        let (stream, context) = self.stream(stream)?;
        self.forbid_capture_of(stream)?;
        self.default_queries += u64::from(stream == self.context(context)?.default_stream);
        let mut marks = self.turns_before(stream);
        marks.push(self.mark(stream));
        self.poll(&marks, context)
    }

    pub fn synchronize_stream(&mut self, stream: Handle) -> Result {
        let (stream, context) = self.stream(stream)?;
        self.forbid_capture_of(stream)?;
        let mut marks = self.turns_before(stream);
        marks.push(self.mark(stream));
        self.wait_unless_held(&marks)?;
        self.usable(context).map(drop)
    }

    pub fn synchronize_context(&mut self) -> Result {
        let current = self.current()?;
        self.forbid_captures_in(current)?;
        self.wait_unless_held(&self.marks(|_, stream| stream.context == current))?;
        self.usable(current).map(drop)
    }

    /// The wait that is hidden in some calls, and which leaves captures alone.
    pub(super) fn wait_for_context(&mut self) -> Result {
        let current = self.current()?;
        self.drain(|context| context == current);
        self.usable(current).map(drop)
    }

    pub fn create_event(&mut self) -> Result<Handle> {
        let (context, event) = (self.current()?, self.new_handle());
        self.events.insert(event, Event { context, after: Vec::new() });
        Ok(event)
    }

    pub fn destroy_event(&mut self, event: Handle) -> Result {
        self.events.remove(&event).map(drop).ok_or(Error::InvalidHandle)
    }

    pub fn record(&mut self, event: Handle, stream: Handle) -> Result {
        let (stream, context) = self.stream_for_work(stream)?;
        self.event_in(event, context)?;
        // Even on an idle stream, an event is not ready at once.
        self.enqueue(stream, Work::Nothing);
        self.event_in(event, context)?.after = vec![self.mark(stream)];
        Ok(())
    }

    /// Makes `event` stand for all the work that is queued in `context`.
    pub fn record_context(&mut self, event: Handle, context: Handle) -> Result {
        self.usable(context)?;
        self.forbid_captures_in(context)?;
        self.event_in(event, context)?.after = self.marks(|_, stream| stream.context == context);
        Ok(())
    }

    pub fn query_event(&mut self, event: Handle) -> Result {
        let (marks, context) = self.event(event)?;
        self.poll(&marks, context)
    }

    pub fn synchronize_event(&mut self, event: Handle) -> Result {
        let (marks, context) = self.event(event)?;
        self.wait_unless_held(&marks)?;
        self.usable(context).map(drop)
    }

    pub fn wait_for_event(&mut self, stream: Handle, event: Handle) -> Result {
        let ((stream, _), (marks, _)) = (self.stream_for_work(stream)?, self.event(event)?);
        self.enqueue(stream, Work::Wait(marks));
        Ok(())
    }

    pub fn wait_for_word(&mut self, stream: Handle, address: u64, value: u64) -> Result {
        let (stream, _) = self.stream_for_work(stream)?;
        self.host_word(address).ok_or(Error::InvalidValue)?;
        self.enqueue(stream, Work::Word { address, value });
        Ok(())
    }

    pub fn stream_context(&mut self, stream: Handle) -> Result<Handle> {
        self.find_stream(stream).map(|(_, context)| context)
    }

    pub fn spin(&mut self, stream: Handle, fills: bool) -> Result {
        let (stream, _) = self.stream(stream)?;
        self.enqueue(stream, Work::Spin { fills });
        Ok(())
    }

    pub fn linger(&mut self, stream: Handle) -> Result {
        let (stream, _) = self.stream(stream)?;
        self.enqueue(stream, Work::Linger);
        Ok(())
    }

    pub fn stop_spinning(&mut self) {
        let queued = self.streams.values_mut().flat_map(|stream| &mut stream.queue);
        queued
            .filter(|work| matches!(work, Work::Spin { .. }))
            .for_each(|work| *work = Work::Nothing);
    }

    /// As [`Self::find_stream`], for a call that uses the stream.
    pub(super) fn stream(&mut self, handle: Handle) -> Result<(Handle, Handle)> {
        let (stream, context) = self.find_stream(handle)?;
        if stream == self.context(context)?.default_stream {
            self.forbid_blocking_captures(context)?;
        }
        Ok((stream, context))
    }

    /// Looks up the application's handle, and returns the stream and its context.
    pub(super) fn find_stream(&mut self, stream: Handle) -> Result<(Handle, Handle)> {
        if DEFAULT_STREAMS.contains(&stream) {
            let context = self.current()?;
            return Ok((self.context(context)?.default_stream, context));
        }
        let found = self.streams.get(&stream).filter(|stream| !stream.destroyed);
        let context = found.ok_or(Error::InvalidHandle)?.context;
        Ok((stream, self.usable(context)?))
    }

    /// As [`Self::stream`], for asynchronous work, which needs a current context.
    pub(super) fn stream_for_work(&mut self, stream: Handle) -> Result<(Handle, Handle)> {
        self.current()?;
        if DEFAULT_STREAMS.contains(&stream) {
            self.misuse(format_args!("used the default stream"));
        }
        self.stream(stream)
    }

    pub(super) fn add_stream(&mut self, context: Handle, blocking: bool) -> Handle {
        let (handle, queue) = (self.new_handle(), VecDeque::new());
        self.streams
            .insert(handle, Stream { context, blocking, destroyed: false, queue, done: 0, due: 0 });
        handle
    }

    pub(super) fn enqueue(&mut self, stream: Handle, work: Work) {
        self.order_remote_writes();
        if let Some(graph) = self.captured_graph(stream) {
            return self.graphs.entry(graph).or_default().push(work);
        }
        let turns = self.turns_before(stream);
        let queue = &mut self.streams.get_mut(&stream).expect("the stream was looked up").queue;
        if !turns.is_empty() {
            queue.push_back(Work::Wait(turns));
        }
        queue.push_back(work);
    }

    /// Finishes all the work of the chosen contexts.
    pub(super) fn drain(&mut self, chosen: impl Fn(Handle) -> bool) {
        self.wait(&self.marks(|_, stream| chosen(stream.context)));
    }

    fn event(&self, event: Handle) -> Result<(Vec<Mark>, Handle)> {
        let event = self.events.get(&event).ok_or(Error::InvalidHandle)?;
        Ok((event.after.clone(), event.context))
    }

    fn event_in(&mut self, event: Handle, context: Handle) -> Result<&mut Event> {
        self.events
            .get_mut(&event)
            .filter(|event| event.context == context)
            .ok_or(Error::InvalidHandle)
    }

    fn mark(&self, stream: Handle) -> Mark {
        let Stream { done, queue, .. } = &self.streams[&stream];
        Mark { stream, count: done + queue.len() as u64 }
    }

    /// The ends of the chosen streams that have work left.
    fn marks(&self, chosen: impl Fn(Handle, &Stream) -> bool) -> Vec<Mark> {
        let busy =
            self.streams.iter().filter(|&(&handle, s)| !s.queue.is_empty() && chosen(handle, s));
        busy.map(|(&handle, _)| self.mark(handle)).collect()
    }

    /// The default stream waits for the blocking streams of its context, and they wait for it.
    fn turns_before(&mut self, stream: Handle) -> Vec<Mark> {
        let Stream { context, blocking, .. } = self.streams[&stream];
        match self.context(context).map(|context| context.default_stream) {
            Ok(default) if default == stream => {
                self.marks(|_, s| s.context == context && s.blocking)
            }
            Ok(default) if blocking => self.marks(|handle, _| handle == default),
            _ => Vec::new(),
        }
    }

    fn poll(&mut self, marks: &[Mark], context: Handle) -> Result {
        let mut reached = true;
        for &mark in marks {
            let Some(stream) = self.streams.get_mut(&mark.stream) else { continue };
            let due = stream.due.min(mark.count).saturating_sub(stream.done);
            let count = stream.done + due.div_ceil(2);
            stream.due = stream.done + stream.queue.len() as u64;
            reached &= self.reach(Mark { count, ..mark }, false) && count >= mark.count;
        }
        self.usable(context)?;
        if reached { Ok(()) } else { Err(Error::NotReady) }
    }

    /// Answers `NotReady` where another thread or process may yet let a stream go on. The streams that can be held so
    /// run meanwhile, as the one may be waiting for the other.
    fn wait_unless_held(&mut self, marks: &[Mark]) -> Result {
        let can_be_held = |stream: &Stream| {
            stream.queue.iter().any(|work| matches!(work, Work::Word { .. } | Work::Start(_)))
        };
        if self.call.ends_with("Synchronize") && !marks.iter().all(|&mark| self.reach(mark, true)) {
            let held = self.marks(|_, stream| can_be_held(stream));
            held.iter().for_each(|&mark| _ = self.reach(mark, true));
            if !held.is_empty() {
                return Err(Error::NotReady);
            }
        }
        self.wait(marks);
        Ok(())
    }

    fn wait(&mut self, marks: &[Mark]) {
        if !marks.iter().all(|&mark| self.reach(mark, true)) {
            die(format_args!(
                "deadlock: {} waits for a spinning kernel or a held stream",
                self.call
            ));
        }
    }

    /// Does the work up to `mark`. Returns false if a kernel or a word is in the way.
    fn reach(&mut self, mark: Mark, waits: bool) -> bool {
        while let Some(stream) = self.streams.get(&mark.stream).filter(|s| s.done < mark.count) {
            let blocked = match &stream.queue[0] {
                Work::Spin { .. } => true,
                Work::Transfer(transfer) => {
                    self.is_full(stream.context) && self.takes_a_kernel(transfer)
                }
                Work::Launch(_) => {
                    self.is_full(stream.context) || (!waits && self.launch_waits(mark.stream))
                }
                Work::Start(_) => self.is_full(stream.context) || self.start_waits(mark.stream),
                Work::Linger => !waits,
                &Work::Word { address, value } => {
                    self.host_word(address).is_none_or(|word| word < value)
                }
                Work::Wait(marks) => !marks.clone().into_iter().all(|mark| self.reach(mark, waits)),
                _ => false,
            };
            if blocked {
                return false;
            }
            self.do_next(mark.stream);
        }
        true
    }

    fn is_full(&self, context: Handle) -> bool {
        let mut streams = self.streams.values().filter(|stream| stream.context == context);
        streams.any(|stream| matches!(stream.queue.front(), Some(Work::Spin { fills: true })))
    }

    /// A stream's context, and its next work.
    pub(super) fn front(&mut self, handle: Handle) -> (Handle, Option<&mut Work>) {
        let stream = self.streams.get_mut(&handle).expect("the stream was looked up");
        (stream.context, stream.queue.front_mut())
    }

    fn do_next(&mut self, handle: Handle) {
        let stream = self.streams.get_mut(&handle).expect("the stream has work");
        let (work, context) = (stream.queue.pop_front(), stream.context);
        stream.done += 1;
        if stream.destroyed && stream.queue.is_empty() {
            self.streams.remove(&handle);
        }
        match work {
            Some(Work::Transfer(transfer)) => self.perform(&transfer, context),
            Some(Work::Launch(queued)) => self.run(&queued, context),
            Some(Work::Free { start, id }) if self.region(start).is_some_and(|r| r.id == id) => {
                self.regions.remove(&start);
            }
            _ => {}
        }
    }
}
