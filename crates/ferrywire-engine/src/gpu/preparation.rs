//! What is done once to each context of the application's: its plain copies are made to block, and the copy kernel is
//! loaded.
//!
//! `cudaMemcpy` and `cudaMemset` may return before their bytes have landed. UCX turns that off, so programs communicate
//! straight after one. An allocation has a setting for it, but virtual memory lacks that, a pool ignores it between device
//! buffers, and it comes too late for a copy that is already queued. The context's setting has none of these gaps.
//!
//! Both steps wait for the context's kernels, and the first ends a graph capture that we cannot see. So they are taken when
//! the library starts, where UCX sets the same flag. A context that is not current then is prepared with its first buffer.

use std::cell::Cell;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::context::GpuContext;
use super::driver::{Handle, Location};
use super::installed::installed;
use super::kernel::Kernel;
use super::starts;
use crate::error::Result;
use crate::kinds::MemoryKind;
use crate::report::warn_once;

/// Covers what is left of an upload when its call returns, and a change of turn on a shared GPU.
const LAST_UPLOAD: Duration = Duration::from_micros(500);

/// Each with its copy kernel, unless the driver refused that. A kernel lasts as long as its context.
static PREPARED: RwLock<Vec<(GpuContext, Option<Arc<Kernel>>)>> = RwLock::new(Vec::new());

/// Opens the drivers, and prepares the calling thread's context if it has one.
pub(crate) fn prepare_current_context() {
    for &driver in installed().drivers.iter().filter(|driver| driver.has_shortcuts()) {
        if let Some(Ok(context)) = driver.current_context().map(|at| GpuContext::new(driver, at)) {
            let _ = context.prepare();
        }
    }
}

/// Sees to it that the plain copies and fills of the application's memory at `location` have landed, now and later.
pub(super) fn admit(location: &Location) {
    if !location.kind.on_gpu() || !location.driver.has_shortcuts() || is_admitted(location) {
        return;
    }
    let Ok(context) = GpuContext::owning(location) else { return };
    let prepared = context.prepare();
    if location.blocks_copies || location.kind == MemoryKind::Virtual {
        return;
    }
    // This also holds for copies that other contexts make, and after the application has replaced the context's flags.
    let _ = context.enter().map(|driver| driver.make_copies_of_block(location.base));
    // Where the driver lacks the context's setting, an upload at least gets its time. What else the default stream holds
    // may be a kernel that waits for this very message.
    if prepared.is_err() {
        let start = Instant::now();
        while !context.looks_idle() && start.elapsed() < LAST_UPLOAD {}
    }
}

/// Spares a post a lock and the entering of a context, which costs 3% of gpu_async_lat_288.
fn is_admitted(location: &Location) -> bool {
    thread_local! {
        /// The context that this thread last found prepared, with its device.
        static LAST: Cell<Option<(Handle, u32)>> = const { Cell::new(None) };
    }
    let prepared = |handle| {
        let wanted = Some((handle, location.device));
        if LAST.get() != wanted && find(|at| Some((at.handle, at.ordinal)) == wanted).is_some() {
            LAST.set(wanted);
        }
        LAST.get() == wanted
    };
    match location.context {
        Some(handle) => location.blocks_copies && prepared(handle),
        None => {
            location.driver.current_context().is_some_and(prepared)
                && location.driver.copies_block()
        }
    }
}

fn find(wanted: impl Fn(&GpuContext) -> bool) -> Option<(GpuContext, Option<Arc<Kernel>>)> {
    let prepared = PREPARED.read().unwrap_or_else(PoisonError::into_inner);
    prepared.iter().find(|(context, _)| wanted(context)).cloned()
}

impl GpuContext {
    /// *Waits*, if there is anything left to do. That is put off while the wait could never end, or a capture is in sight.
    /// Fails if plain copies cannot be made to block.
    pub(super) fn prepare(&self) -> Result<()> {
        if !self.driver.has_shortcuts() {
            return Ok(());
        }
        let driver = self.enter()?;
        // Asked each time, since `cudaSetDeviceFlags` replaces it.
        let blocks = driver.copies_block();
        let loaded = find(|context| context.is(self)).is_some();
        if (blocks && loaded) || self.held_streams() != 0 || driver.sees_capture() {
            return Ok(());
        }
        starts::if_none(self, || self.finish_preparing(loaded, blocks)).unwrap_or(Ok(()))
    }

    fn finish_preparing(&self, loaded: bool, blocks: bool) -> Result<()> {
        if !loaded {
            let kernel = Kernel::load(self)
                .inspect_err(|error| log::warn!("GPU copies will be slower: {error}"));
            let mut prepared = PREPARED.write().unwrap_or_else(PoisonError::into_inner);
            prepared.retain(|(context, _)| context.is_alive());
            prepared.push((*self, kernel.ok()));
        }
        if blocks {
            return Ok(());
        }
        self.driver.make_copies_block().inspect_err(|error| {
            warn_once(&format!(
                "synchronise between a plain GPU copy or fill and a transfer: {error}"
            ));
        })
    }

    /// Whether its kernels can tell peers that they have filled a ring, and wait for peers to.
    pub(crate) fn has_signals(&self) -> bool {
        self.kernel().is_some()
    }

    pub(super) fn kernel(&self) -> Option<Arc<Kernel>> {
        find(|context| context.is(self))?.1
    }
}
