//! One worker's stream in one GPU context.
//!
//! Copies gather in an open batch, with the waiters `W` that want to hear of them. One event marks a batch's end, and
//! batches end in order. Once a waiter is told, the bytes are visible to every stream and to the host.

use std::collections::VecDeque;
use std::mem;

use super::context::GpuContext;
use super::driver::{Handle, Piece};
use super::imports::{Foreign, Imports};
use super::issue::{Queue, Route};
use super::staging::{Chunk, Staging};
use crate::error::Result;
use crate::os::clock::Millis;
use crate::policy::tuning::{FULL_PIECES, FULL_STAGED_BYTES};
use crate::span::Span;
use crate::wire::Export;

/// How much memory that its owners have freed may stay mapped while more is mapped.
const MOST_UNUSED_BYTES: usize = 512 << 20;

pub(crate) struct Lane<W> {
    context: GpuContext,
    stream: Handle,
    queue: Queue,
    /// The buffer id of the allocation that the last piece touched: the driver refuses a copy that spans two.
    last_allocation: Option<u64>,
    staged_bytes: usize,
    open: Batch<W>,
    running: VecDeque<Batch<W>>,
    spare: Vec<Batch<W>>,
    staging: Staging,
    kernel: Option<Handle>,
    pub(super) imports: Imports,
}

struct Batch<W> {
    event: Option<Handle>,
    /// Set once the batch is known to be over without asking its event.
    ended: Option<Result<()>>,
    waiters: Vec<W>,
    chunks: Vec<Chunk>,
}

impl<W> Default for Batch<W> {
    fn default() -> Self {
        Self { event: None, ended: None, waiters: Vec::new(), chunks: Vec::new() }
    }
}

impl<W> Lane<W> {
    pub(super) fn new(context: GpuContext) -> Result<Self> {
        Ok(Self {
            stream: context.enter()?.create_stream()?,
            context,
            queue: Queue::default(),
            last_allocation: None,
            staged_bytes: 0,
            open: Batch::default(),
            running: VecDeque::new(),
            spare: Vec::new(),
            staging: Staging::new(context),
            kernel: None,
            imports: Imports::default(),
        })
    }

    pub(crate) fn context(&self) -> &GpuContext {
        &self.context
    }

    /// Host memory for the open batch to copy to or from, and the route for such a copy.
    pub(crate) fn stage(&mut self, len: usize, route: Route) -> Result<(Chunk, Route)> {
        let chunk = self.staging.take(len)?;
        if chunk.span.address().is_multiple_of(4096) {
            // It may open a block, which is another allocation than its neighbour in the address space.
            self.last_allocation = None;
        }
        self.staged_bytes += len;
        self.open.chunks.push(chunk.clone());
        let route = if chunk.pinned { route } else { Route::Any };
        Ok((chunk, route))
    }

    /// Adds a copy to the open batch. Copies between staging and one `allocation` are joined where they touch.
    pub(crate) fn copy(&mut self, piece: Piece, route: Route, allocation: Option<u64>) {
        let may_join =
            allocation.is_some() && allocation == self.last_allocation && route != Route::Any;
        self.last_allocation = allocation;
        self.queue.push(piece, route, may_join);
    }

    /// Has `waiter` told when everything in the open batch is done. Unless `more_follows`, a lane with nothing running
    /// starts at once; otherwise the batch waits for [`Self::submit`] or until it is full.
    pub(crate) fn then(&mut self, waiter: W, more_follows: bool) {
        self.open.waiters.push(waiter);
        let full = self.queue.len() >= FULL_PIECES || self.staged_bytes >= FULL_STAGED_BYTES;
        if full || (self.running.is_empty() && !more_follows) {
            self.submit();
        }
    }

    pub(super) fn submit(&mut self) {
        if self.open.waiters.is_empty() && self.queue.len() == 0 {
            return;
        }
        if let Err(error) = self.issue() {
            // Some copies may have started, and their buffers must not be handed back under them.
            let _ = self.context.enter().and_then(|driver| driver.synchronize(self.stream));
            self.open.ended = Some(Err(error));
        }
        self.queue.clear();
        self.staged_bytes = 0;
        let next = self.spare.pop().unwrap_or_default();
        self.running.push_back(mem::replace(&mut self.open, next));
    }

    fn issue(&mut self) -> Result<()> {
        let driver = self.context.enter()?;
        self.kernel = self.kernel.or_else(|| self.context.kernel());
        // Copies that the application has queued behind held streams take up the copy engines' queues. On an H100, four
        // such streams take them all, and one leaves enough.
        let crowded = self.context.held_streams() > 1;
        self.queue.issue(&*driver, self.stream, self.kernel, crowded, |len| {
            let chunk = self.staging.take(len).ok().filter(|chunk| chunk.pinned)?;
            self.open.chunks.push(chunk.clone());
            Some(chunk)
        })?;
        self.open.event = self.open.event.or_else(|| driver.create_event().ok());
        if self.open.event.is_none_or(|event| driver.record(event, self.stream).is_err()) {
            self.open.ended = Some(driver.synchronize(self.stream));
        }
        Ok(())
    }

    /// Submits the open batch and blocks until the stream is empty. Waiters are still told by [`Self::poll`].
    pub(crate) fn finish(&mut self) -> Result<()> {
        self.submit();
        self.context.enter()?.synchronize(self.stream)?;
        self.running.back().and_then(|batch| batch.ended).unwrap_or(Ok(()))
    }

    /// Gives `done` the waiters of the batches that have finished.
    pub(super) fn poll(&mut self, mut done: impl FnMut(W, Result<()>)) {
        while let Some(batch) = self.running.front_mut() {
            let result = match (batch.ended.take(), batch.event) {
                (None, Some(event)) => {
                    match self.context.enter().and_then(|driver| driver.has_happened(event)) {
                        Ok(false) => return,
                        answer => answer.map(drop),
                    }
                }
                (ended, _) => ended.unwrap_or(Ok(())),
            };
            batch.waiters.drain(..).for_each(|waiter| done(waiter, result));
            batch.chunks.clear();
            self.spare.extend(self.running.pop_front());
        }
    }

    pub(crate) fn has_open_batch(&self) -> bool {
        !self.open.waiters.is_empty()
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.running.is_empty() || self.has_open_batch()
    }

    /// Where bytes that worker `owner` has exported lie in this context.
    pub(super) fn import(
        &mut self,
        owner: u64,
        export: &Export,
        at: &Foreign,
        now: Millis,
    ) -> Result<Span> {
        if !self.imports.contains(owner, export) {
            // Closing costs a change of turn, so freed memory may wait for the next tidying, but not pile up.
            if self.imports.unused_bytes(now) >= MOST_UNUSED_BYTES {
                self.close_unused_imports(now);
            }
            if self.imports.open(&self.context, owner, export).is_err() {
                // The driver refuses while an earlier allocation at the same place is still mapped.
                self.imports.retire(owner, None);
                self.close_unused_imports(now);
                self.imports.open(&self.context, owner, export)?;
            }
        }
        self.imports.span(owner, export, at, now)
    }

    pub(super) fn close_unused_imports(&mut self, now: Millis) {
        if self.imports.has_unused(now) && self.context.looks_idle() {
            // Queued copies may name them.
            let _ = self.finish();
            self.imports.close_unused(&self.context, now);
        }
    }
}

impl<W> Drop for Lane<W> {
    fn drop(&mut self) {
        let Ok(driver) = self.context.enter() else { return };
        let _ = driver.synchronize(self.stream);
        self.imports.release_all(self.context);
        let batches = self.running.iter().chain(&self.spare).chain([&self.open]);
        batches.filter_map(|batch| batch.event).for_each(|event| driver.destroy_event(event));
        driver.destroy_stream(self.stream);
    }
}
