//! Gives GPU memory and peers' mappings back to the driver, which first waits for every kernel of the context.
//!
//! Such a kernel may be waiting for a message, so nothing is given back while that could be so. It is kept
//! here, beyond its owner's life, until some worker tidies or the next allocation or release. A thread of its own would
//! not help: the driver holds the context's lock while it waits, and so stops every other thread's launches and copies.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::context::GpuContext;
use super::driver::Handle;
use super::starts;
use crate::error::Result;
use crate::kinds::MemoryKind;
use crate::os::lock;
use crate::os::mapping::Mapping;
use crate::report::warn_once;
use crate::span::Span;

/// An event that has not happened after so long is behind other work.
const LONE_EVENT: Duration = Duration::from_micros(300);
/// For how long that says something of the work that is queued now.
const RECENT: Duration = Duration::from_secs(1);
/// After so long, the user is told why memory is still held.
const WORTH_A_WARNING: Duration = Duration::from_secs(10);

static PUT_OFF: Mutex<Vec<PutOff>> = Mutex::new(Vec::new());
/// Whether that holds anything, so that workers otherwise share no lock.
static ANY: AtomicBool = AtomicBool::new(false);
static MARKERS: Mutex<Vec<Marker>> = Mutex::new(Vec::new());

/// Something that the library no longer uses.
pub(super) enum Leftover {
    Memory(MemoryKind),
    Import,
    Pooled(Handle),
    Pinned(Mapping),
}

struct PutOff {
    context: GpuContext,
    leftover: Leftover,
    span: Span,
    since: Instant,
}

/// Shows whether a context's default stream gets through its work. It is an event in a blocking stream of ours, which comes
/// after what the default stream holds, and delays nothing that would not have waited for that anyway.
struct Marker {
    context: GpuContext,
    stream: Handle,
    event: Handle,
    /// When the event was last seen to be behind other work.
    behind_at: Option<Instant>,
}

pub(super) fn put_off(context: GpuContext, leftover: Leftover, span: Span) {
    keep([PutOff { context, leftover, span, since: Instant::now() }]);
}

pub(super) fn is_pending() -> bool {
    ANY.load(Relaxed)
}

pub(super) fn pending_bytes() -> usize {
    lock(&PUT_OFF).iter().map(|at| at.span.len()).sum()
}

/// Gives back what belongs to contexts that look idle.
pub(super) fn retry() {
    give_back_if(GpuContext::looks_idle);
}

/// The same, and *waits* in contexts that are never idle but whose kernels are seen to end by themselves.
pub(super) fn retry_between_kernels() {
    give_back_if(|context| {
        context.looks_idle() || (context.held_streams() == 0 && advances(context) == Ok(true))
    });
    if is_pending() && lock(&PUT_OFF).iter().any(|at| at.since.elapsed() > WORTH_A_WARNING) {
        warn_once(
            "freed GPU memory stays allocated until the kernels in this process's blocking streams pause, and no graph holds a channel",
        );
    }
}

/// *Waits* to give back what was put off in `context`, unless one of its streams is held.
pub(super) fn insist(context: &GpuContext) {
    give_back_if(|other| other.is(context) && other.held_streams() == 0);
}

fn give_back_if(ready: impl Fn(&GpuContext) -> bool) {
    if !is_pending() {
        return;
    }
    let mut left = {
        let mut list = lock(&PUT_OFF);
        ANY.store(false, Relaxed);
        std::mem::take(&mut *list)
    };
    while let Some(context) = left.first().map(|at| at.context) {
        let mut its: Vec<_> = left.extract_if(.., |at| at.context.is(&context)).collect();
        if context.is_alive() {
            starts::if_none(&context, || {
                ready(&context).then(|| its.drain(..).for_each(give_back))
            });
            keep(its);
        }
    }
}

fn give_back(PutOff { context, leftover, span, .. }: PutOff) {
    let _ = match leftover {
        Leftover::Memory(kind) => context.blocking(|driver, stream| {
            driver.free(kind, span, stream);
            Ok(())
        }),
        Leftover::Import => context.enter().map(|driver| driver.close_import(span.address())),
        Leftover::Pinned(pages) => context.enter().map(|driver| driver.unpin(pages.span())),
        Leftover::Pooled(pool) => context.enter().map(|driver| {
            driver.sharing().into_iter().for_each(|at| at.close_pooled(pool, span.address()))
        }),
    };
}

fn keep(more: impl IntoIterator<Item = PutOff>) {
    let mut list = lock(&PUT_OFF);
    list.extend(more);
    ANY.store(!list.is_empty(), Relaxed);
}

/// Whether work that the default stream held at the last call has ended since.
fn advances(context: &GpuContext) -> Result<bool> {
    let (driver, mut markers) = (context.enter()?, lock(&MARKERS));
    if driver.sees_capture() {
        return Ok(false);
    }
    markers.retain(|marker| marker.context.is_alive());
    if !markers.iter().any(|marker| marker.context.is(context)) {
        let (stream, event) = (driver.create_stream(true)?, driver.create_event()?);
        markers.push(Marker { context: *context, stream, event, behind_at: None });
    }
    let Some(marker) = markers.iter_mut().find(|marker| marker.context.is(context)) else {
        return Ok(false);
    };
    let was_behind = marker.behind_at.take().is_some_and(|time| time.elapsed() < RECENT);
    if !was_behind {
        driver.record(marker.event, marker.stream)?;
    }
    let (start, mut is_late) = (Instant::now(), false);
    while !driver.has_happened(marker.event)? {
        if is_late {
            marker.behind_at = Some(start);
            return Ok(false);
        }
        is_late = start.elapsed() > LONE_EVENT;
    }
    Ok(was_behind)
}
