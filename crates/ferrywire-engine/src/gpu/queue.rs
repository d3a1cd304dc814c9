//! The batches of one route, which end in order.
//!
//! Copies gather in an open batch, with the waiters `W` that want to hear of them. Once a waiter is told, the bytes are
//! visible to every stream and to the host.
//!
//! A launch cannot start while the application's kernels fill the GPU, and those may be waiting for its bytes. So one that
//! has waited for longer than the copy engines would take is revoked, and they make the copies until it has drained.

use std::collections::VecDeque;
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrywire_sys::copy_kernel::{Signal, WAITS};

use super::context::GpuContext;
use super::driver::{Driver, Handle, Piece};
use super::issue::{self, NOT_FILLED};
use super::kernel::Launcher;
use super::staging::{Chunk, Staging};
use super::work::{BlockList, Route, Work};
use crate::error::Result;
use crate::policy::tuning::{
    FULL_FILL, FULL_PIECES, FULL_STAGED_BYTES, MOST_WAITING_BLOCKS, STALL, STALL_PER_MIB,
    STALL_PER_PIECE,
};
use crate::span::Span;

/// How often the driver is asked about a launch that has not ended, since a fault sets no word. Asking takes microseconds, by
/// which it delays a launch that ends meanwhile.
const LOOK_EVERY: Duration = Duration::from_micros(100);
/// So many looks come before a revocation, however long this thread has been away.
const FEWEST_LOOKS: u32 = 8;

/// What a lane's queues share.
pub(super) struct Site {
    pub(super) context: GpuContext,
    pub(super) staging: Staging,
    /// The stream that was last given work.
    pub(super) last_stream: Option<Handle>,
}

pub(super) struct Queue<W> {
    pub(super) route: Route,
    open: Batch<W>,
    /// The buffer id of the allocation that the last piece touched: the driver refuses a copy that spans two.
    last_allocation: Option<u64>,
    running: VecDeque<Batch<W>>,
    spare: Vec<Batch<W>>,
    /// How many batches have been started, unless one has failed: a later signal would then vouch for it.
    signals: Option<u64>,
    launcher: Option<Launcher>,
    /// Its own stream, the one that the running batches are in, and the one that goes round a stall.
    own: Option<Handle>,
    current: Option<Handle>,
    detour: Option<Handle>,
    /// Since when the oldest running batch has been that, and how often the driver has been asked about it.
    front_since: Instant,
    looks: u32,
    stall: Option<Stall>,
}

enum Stall {
    /// The revocation is on its way, and the launcher's state comes back into the chunk.
    Revoking(Chunk),
    /// Revoked launches are still in the current stream.
    Revoked,
}

struct Batch<W> {
    work: Work,
    waiters: Vec<W>,
    end: End,
    event: Option<Handle>,
}

/// What tells that a batch has ended.
enum End {
    Launches(RangeInclusive<u64>),
    Event,
    Known(Result<()>),
}

impl<W> Default for Batch<W> {
    fn default() -> Self {
        Self { work: Work::default(), waiters: Vec::new(), end: End::Event, event: None }
    }
}

/// A route's open batch.
pub(crate) struct OpenBatch<'a, W> {
    pub(super) queue: &'a mut Queue<W>,
    pub(super) site: &'a mut Site,
}

impl<W> OpenBatch<'_, W> {
    /// Copies between staging and one `allocation` are joined where they touch.
    #[inline]
    pub(crate) fn copy(&mut self, piece: Piece, allocation: Option<u64>) {
        let last = mem::replace(&mut self.queue.last_allocation, allocation);
        self.queue.open.work.push(piece, allocation.is_some() && allocation == last);
    }

    /// Copies the `blocks` of one layer.
    pub(crate) fn copy_layer(&mut self, blocks: &Arc<BlockList>, to: Span, from: Span) {
        let layer = [to.part(0, blocks.ends[0]), from.part(0, blocks.ends[1])];
        self.queue.last_allocation = None;
        self.queue.open.work.push_layer(blocks, layer.map(Span::address));
    }

    pub(super) fn keep_chunk(&mut self, chunk: Chunk) {
        if chunk.span.address().is_multiple_of(4096) {
            // It may open a block, which is another allocation than its neighbour in the address space.
            self.queue.last_allocation = None;
        }
        self.queue.open.work.chunks.push(chunk);
    }

    /// Keeps something until the batch has ended.
    pub(crate) fn keep(&mut self, what: Arc<dyn Send + Sync>) {
        self.queue.open.work.kept.push(what);
    }

    pub(crate) fn route(&self) -> Route {
        self.queue.route
    }

    /// Holds the copies back until `word` has reached `value`. It comes before anything else is added for them.
    pub(super) fn wait_for(&mut self, word: Span, value: u64) {
        let (address, waits) = (word.address(), &mut self.queue.open.work.waits);
        match waits.iter().position(|wait| wait.address == address) {
            Some(at) => waits[at].value = value.max(waits[at].value),
            None => waits.push(Signal { address, value }),
        }
    }

    /// Has `word` counted up when the batch has ended, and answers to what.
    pub(super) fn signal(&mut self, word: Span) -> Option<u64> {
        let value = self.queue.signals? + 1;
        self.queue.open.work.signal = Signal { address: word.address(), value };
        Some(value)
    }

    /// [`Self::then`] for a batch that its caller will submit, however full it gets.
    pub(crate) fn later(self, waiter: W) {
        self.queue.open.waiters.push(waiter);
    }

    /// Has `waiter` told when everything in the batch is done. Unless `more_follows`, a queue with nothing running
    /// starts at once; otherwise the batch waits for the end of a turn, or until it is full.
    #[inline(always)]
    pub(crate) fn then(self, waiter: W, more_follows: bool) {
        let Self { queue, site } = self;
        queue.open.waiters.push(waiter);
        if queue.is_full() || (!more_follows && queue.is_idle()) {
            queue.submit(site);
        }
    }
}

impl<W> Queue<W> {
    pub(super) fn new(route: Route) -> Self {
        let (open, last_allocation, running, spare, launcher, [own, current, detour], stall) =
            Default::default();
        let (signals, front_since, looks) = (Some(0), Instant::now(), 0);
        Self {
            route,
            open,
            last_allocation,
            running,
            spare,
            signals,
            launcher,
            own,
            current,
            detour,
            front_since,
            looks,
            stall,
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        !(self.running.is_empty() && self.open.waiters.is_empty())
            || matches!(self.stall, Some(Stall::Revoking(_)))
    }

    pub(super) fn has_launched(&self) -> bool {
        self.launcher.is_some()
    }

    /// Whether a batch that waits for signals can be given one more.
    pub(super) fn can_wait(&self) -> bool {
        self.open.work.waits.len() < WAITS
    }

    fn is_full(&self) -> bool {
        let Work { pieces, bytes, waits, chunks, .. } = &self.open.work;
        match self.route {
            Route::Await => pieces.len() >= MOST_WAITING_BLOCKS || waits.len() == WAITS,
            _ if pieces.len() >= FULL_PIECES => true,
            Route::Fill => *bytes >= FULL_FILL,
            Route::Download | Route::Upload => *bytes >= FULL_STAGED_BYTES,
            _ => *bytes >= FULL_STAGED_BYTES && !chunks.is_empty(),
        }
    }

    /// Whether nothing is running, as far as can be told without asking the driver.
    pub(super) fn is_idle(&self) -> bool {
        self.running.back().is_none_or(|batch| match (&batch.end, &self.launcher) {
            (End::Launches(serials), Some(launcher)) => launcher.has_ended(*serials.end()),
            (end, _) => matches!(end, End::Known(_)),
        })
    }

    #[inline(always)]
    pub(super) fn submit(&mut self, site: &mut Site) {
        let is_empty = self.open.waiters.is_empty() && self.open.work.pieces.is_empty();
        if !(is_empty || matches!(self.stall, Some(Stall::Revoking(_)))) {
            self.start_open(site);
        }
    }

    fn start_open(&mut self, site: &mut Site) {
        let mut batch = mem::replace(&mut self.open, self.spare.pop().unwrap_or_default());
        let issued = site.context.enter().and_then(|driver| self.issue(&*driver, site, &mut batch));
        batch.end = issued.unwrap_or_else(|error| {
            // Some copies may have started, and their buffers must not be handed back under them.
            self.drain(site);
            End::Known(Err(error))
        });
        self.signals = self
            .signals
            .map(|count| count + 1)
            .filter(|_| !matches!(batch.end, End::Known(Err(_))));
        if self.running.is_empty() {
            (self.front_since, self.looks) = (Instant::now(), 0);
        }
        self.running.push_back(batch);
    }

    fn issue(&mut self, driver: &dyn Driver, site: &mut Site, batch: &mut Batch<W>) -> Result<End> {
        let (context, work) = (site.context, &mut batch.work);
        self.recover(driver);
        if self.stall.is_some() {
            return self.go_round(driver, site, batch);
        }
        let stream = self.choose_stream(driver, site)?;
        // A copy of the driver's behind a launch would keep that from being revoked.
        let follows_a_launch =
            self.running.back().is_some_and(|last| matches!(last.end, End::Launches(_)));
        if work.bytes != 0
            && (follows_a_launch || issue::suits_the_kernel(&context, self.route, work))
        {
            self.launcher = self.launcher.take().or_else(|| Launcher::new(context.kernel()?));
            let launched =
                self.launcher.as_mut().map(|at| at.launch(driver, work, &mut site.staging, stream));
            if let Some(Ok(serials)) = launched {
                return Ok(End::Launches(serials));
            }
        }
        issue::copy(&context, self.route, work, &mut site.staging, stream)?;
        Ok(batch.mark_end(driver, stream))
    }

    /// Goes back to launching once the revoked launches have drained.
    fn recover(&mut self, driver: &dyn Driver) {
        if matches!(self.stall, Some(Stall::Revoked)) && self.running.is_empty() {
            self.stall.take_if(|_| self.current.is_some_and(|at| driver.is_idle(at) == Ok(true)));
        }
    }

    /// Streams that the application has us hold take up hardware queues, so the routes then share the one that is left.
    fn choose_stream(&mut self, driver: &dyn Driver, site: &mut Site) -> Result<Handle> {
        let running = self.current.filter(|_| !self.running.is_empty());
        let shared = || site.last_stream.filter(|_| site.context.held_streams() != 0);
        let stream = running.or_else(shared).map_or_else(|| stream(driver, &mut self.own), Ok)?;
        (self.current, site.last_stream) = (Some(stream), Some(stream));
        Ok(stream)
    }

    fn go_round(
        &mut self,
        driver: &dyn Driver,
        site: &mut Site,
        batch: &mut Batch<W>,
    ) -> Result<End> {
        let stream = stream(driver, &mut self.detour)?;
        issue::copy_without_kernels(
            &site.context,
            self.route,
            &mut batch.work,
            &mut site.staging,
            stream,
        )?;
        Ok(batch.mark_end(driver, stream))
    }

    /// Waits for all that may touch a buffer.
    fn drain(&self, site: &Site) {
        let Ok(driver) = site.context.enter() else { return };
        let current = self.current.filter(|_| !matches!(self.stall, Some(Stall::Revoked)));
        current.into_iter().chain(self.detour).for_each(|stream| _ = driver.synchronize(stream));
    }

    /// Finds out which batches have ended. True if all have.
    pub(super) fn advance(&mut self, site: &mut Site) -> bool {
        if matches!(self.stall, Some(Stall::Revoking(_))) {
            self.tend(site, Self::finish_revoking);
        }
        for index in 0..self.running.len() {
            let batch = &self.running[index];
            let result = match (&batch.end, &self.launcher, batch.event) {
                (End::Launches(serials), Some(launcher), _)
                    if launcher.has_ended(*serials.end()) =>
                {
                    Some(if launcher.has_given_up(*serials.start()) {
                        Err(NOT_FILLED)
                    } else {
                        Ok(())
                    })
                }
                (End::Launches(_), ..) => {
                    if self.stall.is_none()
                        && self.front_since.elapsed() >= LOOK_EVERY * (self.looks + 1)
                    {
                        self.tend(site, Self::look);
                    }
                    None
                }
                (End::Event, _, Some(event)) => {
                    let answer = site.context.enter().and_then(|driver| driver.has_happened(event));
                    answer.map(|has| has.then_some(())).transpose()
                }
                _ => continue,
            };
            let Some(result) = result else { return false };
            self.running[index].end = End::Known(result);
            if index + 1 < self.running.len() {
                (self.front_since, self.looks) = (Instant::now(), 0);
            }
        }
        !matches!(self.stall, Some(Stall::Revoking(_)))
    }

    /// Takes a step with launches that have not ended, and fails them if the driver does.
    fn tend(&mut self, site: &mut Site, step: fn(&mut Self, &dyn Driver, &mut Site) -> Result<()>) {
        let Err(error) = site.context.enter().and_then(|driver| step(self, &*driver, site)) else {
            return;
        };
        self.drain(site);
        self.stall.take_if(|stall| matches!(stall, Stall::Revoking(_)));
        self.signals = None;
        self.unended().for_each(|batch| batch.end = End::Known(Err(error)));
    }

    fn unended(&mut self) -> impl Iterator<Item = &mut Batch<W>> {
        self.running.iter_mut().filter(|batch| !matches!(batch.end, End::Known(_)))
    }

    fn look(&mut self, driver: &dyn Driver, site: &mut Site) -> Result<()> {
        self.current.map(|stream| driver.is_idle(stream)).transpose()?;
        self.looks += 1;
        // The driver's own copies cannot be revoked, and nothing may overtake them.
        let patience = self.unended().try_fold(STALL, |sum, Batch { work, end, .. }| {
            let cost =
                STALL_PER_PIECE * work.count() as u32 + STALL_PER_MIB * (work.bytes >> 20) as u32;
            matches!(end, End::Launches(_)).then(|| sum + cost)
        });
        let is_stalled = patience.is_some_and(|patience| self.front_since.elapsed() > patience);
        if is_stalled && self.looks >= FEWEST_LOOKS && !site.context.is_crowded() {
            site.last_stream.take_if(|last| Some(*last) == self.current);
            self.stall = Some(Stall::Revoking(site.staging.take_aligned(8)?));
            self.revoke(driver)?;
        }
        Ok(())
    }

    fn revoke(&mut self, driver: &dyn Driver) -> Result<()> {
        let (Some(Stall::Revoking(state)), Some(launcher)) = (&self.stall, &self.launcher) else {
            return Ok(());
        };
        launcher.revoke(driver, state.span, stream(driver, &mut self.detour)?)
    }

    fn finish_revoking(&mut self, driver: &dyn Driver, site: &mut Site) -> Result<()> {
        match &self.stall {
            _ if !driver.is_idle(stream(driver, &mut self.detour)?)? => return Ok(()),
            Some(Stall::Revoking(state)) if !Launcher::is_still(state.span) => {
                return self.revoke(driver);
            }
            _ => self.stall = Some(Stall::Revoked),
        }
        let mut running = mem::take(&mut self.running);
        let mut unended = running.iter_mut().filter(|batch| !matches!(batch.end, End::Known(_)));
        let redone = unended
            .try_for_each(|batch| self.go_round(driver, site, batch).map(|end| batch.end = end));
        self.running = running;
        redone
    }

    /// How the newest batch has ended.
    pub(super) fn last_result(&self) -> Result<()> {
        match self.running.back() {
            Some(&Batch { end: End::Known(result), .. }) => result,
            _ => Ok(()),
        }
    }

    /// Gives `done` the waiters of the batches that are known to have ended.
    pub(super) fn collect(&mut self, mut done: impl FnMut(W, Result<()>)) {
        while let Some(Batch { end: End::Known(result), waiters, work, .. }) =
            self.running.front_mut()
        {
            waiters.drain(..).for_each(|waiter| done(waiter, *result));
            work.clear();
            self.spare.extend(self.running.pop_front());
        }
    }

    /// Gives the driver's objects back, once every batch has ended.
    pub(super) fn destroy(mut self, driver: &dyn Driver) {
        self.recover(driver);
        if let (Some(launcher), None) = (self.launcher, self.stall) {
            launcher.retire();
        }
        let batches = self.running.iter().chain(&self.spare).chain([&self.open]);
        batches.filter_map(|batch| batch.event).for_each(|event| driver.destroy_event(event));
        self.own.into_iter().chain(self.detour).for_each(|stream| driver.destroy_stream(stream));
    }
}

impl<W> Batch<W> {
    fn mark_end(&mut self, driver: &dyn Driver, stream: Handle) -> End {
        self.event = self.event.or_else(|| driver.create_event().ok());
        match self.event.map(|event| driver.record(event, stream)) {
            Some(Ok(())) => End::Event,
            _ => End::Known(driver.synchronize(stream)),
        }
    }
}

/// The stream in `place`, which is made at its first use.
fn stream(driver: &dyn Driver, place: &mut Option<Handle>) -> Result<Handle> {
    place.map_or_else(|| driver.create_stream(false).inspect(|&made| *place = Some(made)), Ok)
}
