//! A thread of the library's own.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::thread::{Builder, JoinHandle};

use rustix::thread::{CpuSet, sched_setaffinity};

use super::unwind::abort_on_panic;
use crate::error::{Error, Result};

/// Starts a thread that takes none of the application's signals, and whose panic ends the process.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read. The new thread inherits the mask, so it is never without it.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let thread = Builder::new().name(name.into()).spawn(|| abort_on_panic(work));
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        thread.map_err(|error| Error::os("starting a thread", error))
    }
}

/// Lets the calling thread run on every core that its control group allows, and not only on those that a launcher has bound the
/// application to.
pub(crate) fn unbind() {
    let mut all = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|cpu| all.set(cpu));
    // If this is refused, the thread shares the application's cores.
    let _ = sched_setaffinity(None, &all);
}
