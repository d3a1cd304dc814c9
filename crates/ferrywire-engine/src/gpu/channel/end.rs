//! One end of a channel, as its worker, the threads that start it and their graphs share it.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::arena::Arena;
use super::mailbox::{self, Direct, Mailbox};
use super::relay::{Relay, Stage};
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::context::{Device, GpuContext};
use crate::gpu::driver::{Handle, Location};
use crate::gpu::event::GpuEvent;
use crate::gpu::installed::installed;
use crate::gpu::starts::{self, Kept};
use crate::gpu::stream::GpuStream;
use crate::kinds::{Direction, Path};
use crate::os::lock;
use crate::span::Span;

const NO_CONTEXT: Error = Error::new(
    ErrorKind::NoDevice,
    "a channel is started in a GPU stream, and this thread has no current GPU context",
);
const UNMATCHED: Error = Error::argument("a channel cannot be started until it has been matched");
const APART: Error =
    Error::argument("a stream starts only channels whose buffers are in its own GPU context");

pub(crate) struct ChannelEnd {
    context: GpuContext,
    /// `Read` at the receiver.
    pub(crate) direction: Direction,
    pub(crate) buffer: Span,
    is_on_gpu: bool,
    /// How long one start may wait.
    pub(crate) timeout: Option<Duration>,
    way: OnceLock<(Way, Path)>,
    /// Why no start waits any more, and why one has failed. A kernel tells of the latter in its own word.
    stopped: OnceLock<Error>,
    failed: OnceLock<Error>,
    /// Behind the last start that was not captured.
    last: Mutex<Option<Arc<GpuEvent>>>,
}

enum Way {
    Direct(Box<Direct>),
    Relayed(Arc<Stage>),
}

impl ChannelEnd {
    pub(crate) const EXPIRED: Error =
        Error::new(ErrorKind::Expired, "a start of the channel waited for longer than its timeout");

    /// `location` is that of a buffer on a GPU. Any other is started in the thread's current context.
    pub(crate) fn new(
        direction: Direction,
        (buffer, location): (Span, Option<&Location>),
        timeout: Option<Duration>,
    ) -> Result<Self> {
        let current = || {
            let mut drivers = installed().drivers.iter().rev();
            let found = drivers.find_map(|&driver| Some((driver, driver.current_context()?)));
            found.ok_or(NO_CONTEXT).and_then(|(driver, handle)| GpuContext::new(driver, handle))
        };
        let context = location.map_or_else(current, GpuContext::owning)?;
        let _ = context.prepare();
        let (is_on_gpu, (way, stopped, failed, last)) = (location.is_some(), Default::default());
        Ok(Self { context, direction, buffer, is_on_gpu, timeout, way, stopped, failed, last })
    }

    /// The GPU whose kernels can start it, if there is one.
    pub(crate) fn device(&self) -> Option<Device> {
        (self.is_on_gpu && self.context.has_signals()).then_some(self.context.device)
    }

    pub(crate) fn mailbox(&self, arena: &mut Arena, len: usize) -> Result<Mailbox> {
        Mailbox::new(arena, &self.context, self.direction, len)
    }

    /// Lets it be started.
    pub(crate) fn go_direct(&self, direct: Direct) {
        let _ = self.way.set((Way::Direct(direct.into()), Path::GpuIpc));
    }

    /// The same with messages of `len` bytes, which the worker is to carry on `path`.
    pub(crate) fn go_relayed(&self, arena: &mut Arena, len: usize, path: Path) -> Result<Relay> {
        let buffer = (self.buffer.part(0, len), self.is_on_gpu);
        let relay = Relay::new(arena, &self.context, self.direction, buffer)?;
        let _ = self.way.set((Way::Relayed(relay.stage.clone()), path));
        Ok(relay)
    }

    fn direct(&self) -> Option<&Direct> {
        if let (Way::Direct(direct), _) = self.way.get()? { Some(direct) } else { None }
    }

    fn stage(&self) -> Option<&Stage> {
        if let (Way::Relayed(stage), _) = self.way.get()? { Some(stage) } else { None }
    }

    pub(crate) fn is_relayed(&self) -> bool {
        self.stage().is_some()
    }

    pub(crate) fn path(&self) -> Option<Path> {
        self.way.get().map(|&(_, path)| path)
    }

    /// From now on a start that would have to wait fails. The first cause counts.
    pub(crate) fn stop(&self, cause: Error) {
        let _ = self.stopped.set(cause);
        self.direct().into_iter().for_each(Direct::stop);
    }

    pub(crate) fn stopped(&self) -> Option<Error> {
        self.stopped.get().copied()
    }

    /// A start has failed.
    pub(crate) fn fail(&self, cause: Error) {
        let _ = self.failed.set(cause);
        self.stop(cause);
    }

    /// Why it cannot be matched, or why a start has failed.
    pub(crate) fn failure(&self) -> Option<Error> {
        let of_kernel = || match self.direct()?.has_expired()? {
            true => Some(Self::EXPIRED),
            false => self.stopped(),
        };
        let of_match = || self.stopped().filter(|_| self.way.get().is_none());
        self.failed.get().copied().or_else(of_kernel).or_else(of_match)
    }

    /// Whether a start that was not captured is still in its stream.
    pub(crate) fn is_queued(&self) -> bool {
        lock(&self.last).as_ref().is_some_and(|last| last.has_happened() == Ok(false))
    }

    /// Queues one message on each, with the sends first. It waits only if the driver's queue is full.
    pub(crate) fn start(stream: GpuStream, ends: &[&Arc<Self>]) -> Result<()> {
        let Some(context) = ends.first().map(|end| end.context) else { return Ok(()) };
        if stream.overlaps {
            return Err(Error::argument("a start of channels cannot overlap later work"));
        }
        for (at, end) in ends.iter().enumerate() {
            end.failure().map_or(Ok(()), Err)?;
            end.way.get().ok_or(UNMATCHED)?;
            if !end.context.is(&context) || stream.vendor != context.driver.vendor() {
                return Err(APART);
            } else if ends[..at].iter().any(|earlier| Arc::ptr_eq(earlier, end)) {
                return Err(Error::argument("a start names one channel twice"));
            }
        }
        let (driver, handle) = (context.enter()?, stream.handle);
        let is_captured = driver.is_capturing(handle)?;
        if !(is_captured || stream.is_default()) && driver.stream_context(handle)? != context.handle
        {
            return Err(APART);
        }
        starts::queueing(|| {
            if is_captured {
                starts::note_captured(&context, handle, ends.iter().map(|&at| at.clone() as Kept))?;
            }
            let mut result = Self::queue(&context, ends, handle);
            if !is_captured {
                let last = starts::note_queued(&context, handle);
                for (end, last) in ends.iter().zip(last.iter().cycle()) {
                    *lock(&end.last) = Some(last.clone());
                }
                result = result.and(last.map(drop));
            }
            // The ends may no longer be in step with their peers'.
            result.inspect_err(|&error| ends.iter().for_each(|end| end.fail(error)))
        })
    }

    fn queue(context: &GpuContext, ends: &[&Arc<Self>], stream: Handle) -> Result<()> {
        let going = |direction| ends.iter().filter(move |end| end.direction == direction);
        let relayed = |direction| {
            let mut stages = going(direction).filter_map(|end| end.stage());
            stages.try_for_each(|stage| stage.queue(context.driver, stream))
        };
        let direct = (going(Direction::Write).chain(going(Direction::Read)))
            .filter_map(|end| Some(end.direct()?.describe(end.buffer, end.timeout)));
        relayed(Direction::Write)?;
        mailbox::launch(context, &direct.collect::<Vec<_>>(), stream)?;
        relayed(Direction::Read)
    }
}
