//! This process, and the others on its machine.
#![allow(unsafe_code)]

use std::io;

use rustix::rand::{GetRandomFlags, getrandom};

use crate::error::{Error, Result};
use crate::kinds::Direction;
use crate::span::Span;

/// A range in another process, laid out as an `iovec`. Only the kernel follows it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Remote {
    pub(crate) address: usize,
    pub(crate) len: usize,
}

pub(crate) fn id() -> i32 {
    std::process::id() as i32
}

/// Where a descriptor of process `pid` can be opened.
pub(crate) fn descriptor_path(pid: i32, descriptor: u64) -> String {
    format!("/proc/{pid}/fd/{descriptor}")
}

/// Copies to or from the memory of process `pid`, and answers how many bytes have moved.
pub(crate) fn copy(
    pid: i32,
    direction: Direction,
    local: &[Span],
    remote: &[Remote],
) -> io::Result<usize> {
    let call = match direction {
        Direction::Read => libc::process_vm_readv,
        Direction::Write => libc::process_vm_writev,
    };
    let (ours, theirs) = (local.as_ptr().cast(), remote.as_ptr().cast());
    // SAFETY: both types are laid out as `iovec`, and the local spans are valid by their own rule.
    let moved = unsafe { call(pid, ours, local.len() as _, theirs, remote.len() as _, 0) };
    usize::try_from(moved).map_err(|_| io::Error::last_os_error())
}

/// An unguessable word that is never zero.
pub(crate) fn random() -> Result<u64> {
    let mut bytes = [0; 8];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))
        .map_err(|errno| Error::os("drawing random numbers", errno))?;
    Ok(u64::from_ne_bytes(bytes).max(1))
}

/// Whether the processor is AMD's.
pub(crate) fn is_amd() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        // The instruction traps in a virtual machine, so it is asked once.
        static AMD: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            std::arch::x86_64::__cpuid(0).ebx == u32::from_le_bytes(*b"Auth")
        });
        *AMD
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}
