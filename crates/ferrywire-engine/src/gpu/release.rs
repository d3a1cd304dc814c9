//! Gives GPU memory and peers' mappings back to the driver, which first waits for every kernel of the context.
//!
//! Such a kernel may be waiting for a message, so nothing is given back while the context is seen to be busy. It is kept
//! here, beyond its owner's life, until some worker tidies or the next allocation or release. A thread of its own would
//! not help: the driver holds the context's lock while it waits, and so stops every other thread's launches and copies.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::context::GpuContext;
use crate::kinds::MemoryKind;
use crate::os::lock;
use crate::span::Span;

static PUT_OFF: Mutex<Vec<(GpuContext, Leftover)>> = Mutex::new(Vec::new());
/// Whether that holds anything, so that workers otherwise share no lock.
static ANY: AtomicBool = AtomicBool::new(false);

/// Something that the library no longer uses.
pub(super) enum Leftover {
    Memory(MemoryKind, Span),
    Import(Span),
}

/// Gives `leftovers` back now, or else later.
pub(super) fn release(context: GpuContext, leftovers: impl IntoIterator<Item = Leftover>) {
    let mut leftovers = leftovers.into_iter().peekable();
    if leftovers.peek().is_some() {
        put_off(leftovers.map(|leftover| (context, leftover)));
    }
    retry();
}

pub(super) fn is_pending() -> bool {
    ANY.load(Relaxed)
}

/// Gives back what it can of all that was put off.
pub(super) fn retry() {
    give_back_if(GpuContext::looks_idle);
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
    left.retain(|(context, _)| context.is_alive());
    left.extract_if(.., |(context, _)| ready(context)).for_each(give_back);
    put_off(left);
}

fn give_back((context, leftover): (GpuContext, Leftover)) {
    let _ = match leftover {
        Leftover::Memory(kind, span) => context.blocking(|driver, stream| {
            driver.free(kind, span, stream);
            Ok(())
        }),
        Leftover::Import(span) => context.enter().map(|driver| driver.close_import(span.address())),
    };
}

fn put_off(more: impl IntoIterator<Item = (GpuContext, Leftover)>) {
    let mut list = lock(&PUT_OFF);
    list.extend(more);
    ANY.store(!list.is_empty(), Relaxed);
}
