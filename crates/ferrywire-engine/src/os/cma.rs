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

/// Until when a process id is taken to name the process that was last found under it.
#[derive(Default)]
pub(crate) struct Trust(Cell<Millis>);

impl Trust {
    /// An id is not reused so soon, since the kernel hands them out in turn. A check costs about a third of a short copy, so a
    /// worker with hundreds of busy peers cannot make one for each much more often.
    const LASTS: Millis = 20;

    /// Checks that process `pid` still holds `guard`, unless that was seen a moment ago.
    pub(crate) fn check(&self, pid: i32, guard: Guard) -> Result<()> {
        let now = clock::now();
        if now >= self.0.get() {
            (read_word(pid, guard.address)? == guard.value).then_some(()).ok_or(Error::REVOKED)?;
            self.0.set(now + Self::LASTS);
        }
        Ok(())
    }
}

fn read_word(pid: i32, address: u64) -> Result<u64> {
    let mut seen = 0u64;
    // SAFETY: `seen` outlives the call below, which is the span's only use.
    let word = unsafe { Span::new(&raw mut seen as usize, 8) };
    copy(pid, Direction::Read, &[word], &[Remote { address: address as usize, len: 8 }])?;
    Ok(seen)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guard_is_read_again_only_when_trust_has_run_out() {
        let (word, pid, trust) = (GuardWord::new(7), process::id(), Trust::default());
        let other = Guard { value: 8, ..word.guard() };
        match trust.check(pid, other) {
            Err(error) if is_refusal(&error) => return eprintln!("skipped: {error}"),
            checked => assert_eq!((checked, trust.0.get()), (Err(Error::REVOKED), 0)),
        }
        let before = clock::now();
        assert_eq!(trust.check(pid, word.guard()), Ok(()));
        assert!((before..=clock::now()).contains(&(trust.0.get() - Trust::LASTS)));
        trust.0.set(Millis::MAX);
        assert_eq!(trust.check(pid, other), Ok(()));
        trust.0.set(clock::now());
        assert_eq!(trust.check(pid, other), Err(Error::REVOKED));
    }
}
