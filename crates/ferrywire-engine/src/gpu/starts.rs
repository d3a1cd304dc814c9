//! The starts of channels that the GPU may yet have to run.
//!
//! One may wait for a peer, or for this library. A driver call that waits for the context's work could then never return, so
//! none is made while a start is queued, or is held by a graph that can be launched at any time.

use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use super::context::GpuContext;
use super::driver::Handle;
use super::event::GpuEvent;
use crate::error::Result;
use crate::os::lock;

/// Shared by the threads that queue starts, and taken by one that is to wait for the GPU.
static QUEUEING: RwLock<()> = RwLock::new(());
/// Each lies behind the last start of some channels.
static QUEUED: Mutex<Vec<Weak<GpuEvent>>> = Mutex::new(Vec::new());
static GRAPHS: Mutex<Vec<Graph>> = Mutex::new(Vec::new());

/// What a start touches.
pub(super) type Kept = Arc<dyn Send + Sync>;

struct Graph {
    context: GpuContext,
    capture: u64,
    /// Lasts as long as the graph, its copies and their launches.
    life: Weak<()>,
    kept: Vec<Kept>,
}

pub(super) fn queueing<T>(queue: impl FnOnce() -> T) -> T {
    let _shared = QUEUEING.read().unwrap_or_else(PoisonError::into_inner);
    queue()
}

/// Runs `wait` if `context` has no starts, and keeps new ones back meanwhile.
pub(super) fn if_none<T>(context: &GpuContext, wait: impl FnOnce() -> T) -> Option<T> {
    let _alone = QUEUEING.try_write().ok()?;
    let is_held = |graph: &Graph| graph.context.is(context) && graph.life.strong_count() != 0;
    let is_queued = |end: Arc<GpuEvent>| end.context.is(context) && end.has_happened() == Ok(false);
    let any = lock(&GRAPHS).iter().any(is_held)
        || lock(&QUEUED).iter().filter_map(Weak::upgrade).any(is_queued);
    (!any).then(wait)
}

/// Notes the starts that are now in `stream`, for as long as the answer is kept.
pub(super) fn note_queued(context: &GpuContext, stream: Handle) -> Result<Arc<GpuEvent>> {
    let (end, mut queued) = (Arc::new(GpuEvent::at_end_of(context, stream)?), lock(&QUEUED));
    queued.retain(|end| end.strong_count() != 0);
    queued.push(Arc::downgrade(&end));
    Ok(end)
}

/// Keeps `more` for as long as the graph that `stream` is capturing.
pub(super) fn note_captured(
    context: &GpuContext,
    stream: Handle,
    more: impl Iterator<Item = Kept>,
) -> Result<()> {
    let ((capture, graph), mut graphs) = (context.driver.capture(stream)?, lock(&GRAPHS));
    match graphs.iter_mut().find(|at| at.capture == capture && at.context.is(context)) {
        Some(known) => known.kept.extend(more),
        None => {
            let life = context.driver.watch_graph(graph)?;
            graphs.push(Graph { context: *context, capture, life, kept: more.collect() });
        }
    }
    Ok(())
}

/// Lets go of what was kept for graphs that are gone.
pub(super) fn forget_graphs() {
    // Dropped with the list unlocked, since giving memory back looks at it.
    let _gone: Vec<_> = lock(&GRAPHS).extract_if(.., |at| at.life.strong_count() == 0).collect();
}
