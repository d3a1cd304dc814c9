//! Cross-memory attach: copies between this process's memory and another's.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::clock::{self, Millis};
pub(crate) use super::linux::process::Remote;
use super::process;
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Direction;
use crate::span::Span;

/// The most spans on either side of one call (the kernel's `IOV_MAX`).
pub(crate) const MAX_SPANS: usize = 1024;

/// A random word in another process. While it holds its value, the process id still names that process and the
/// process still wants its memory to be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Guard {
    pub(crate) address: u64,
    pub(crate) value: u64,
}

/// The word behind a [`Guard`] of this process. Dropping it withdraws the guard.
#[derive(Debug)]
pub(crate) struct GuardWord(Box<AtomicU64>);

impl GuardWord {
    pub(crate) fn new(value: u64) -> Self {
        Self(Box::new(AtomicU64::new(value)))
    }

    pub(crate) fn guard(&self) -> Guard {
        Guard { address: self.0.as_ptr() as u64, value: self.0.load(SeqCst) }
    }
}

impl Drop for GuardWord {
    fn drop(&mut self) {
        // SAFETY: the word is ours. Volatile, because the compiler would drop a plain store that a free follows.
        unsafe { self.0.as_ptr().write_volatile(0) };
    }
}

/// Checks that process `pid` still holds `guard`.
pub(crate) fn check(pid: i32, guard: Guard) -> Result<()> {
    let mut seen = 0u64;
    // SAFETY: `seen` outlives the call below, which is the span's only use.
    let word = unsafe { Span::new(&raw mut seen as usize, 8) };
    copy(pid, Direction::Read, &[word], &[Remote { address: guard.address as usize, len: 8 }])?;
    if seen == guard.value { Ok(()) } else { Err(Error::REVOKED) }
}

/// The same, unless that was last done at this tick of the clock. A process id is not reused so soon.
pub(crate) fn check_once_a_tick(
    pid: i32,
    guard: Guard,
    checked_at: &Cell<Option<Millis>>,
) -> Result<()> {
    let now = Some(clock::now());
    if checked_at.get() == now { Ok(()) } else { check(pid, guard).map(|()| checked_at.set(now)) }
}

/// Moves all the bytes or fails. Both lists hold the same number of bytes, under 2 GiB.
pub(crate) fn copy(
    pid: i32,
    direction: Direction,
    local: &[Span],
    remote: &[Remote],
) -> Result<()> {
    match process::copy(pid, direction, local, remote) {
        Ok(moved) if moved == remote.iter().map(|range| range.len).sum::<usize>() => Ok(()),
        Ok(_) => {
            Err(Error::new(ErrorKind::Io, "cross-memory attach could not reach part of the buffer"))
        }
        Err(error) => Err(Error::os("cross-memory attach", error)),
    }
}

/// Lets the user's other processes attach to this one where Yama would admit only its ancestors, as on Ubuntu.
pub(crate) fn admit_peers() {
    // Without Yama the call fails, and is not needed.
    let _ = rustix::process::set_ptracer(rustix::process::PTracer::Any);
}

/// Whether the error means that no copy with this process will work, rather than just this one.
pub(crate) fn is_refusal(error: &Error) -> bool {
    matches!(error.errno(), Some(libc::EPERM | libc::EACCES | libc::ENOSYS | libc::ESRCH))
}
