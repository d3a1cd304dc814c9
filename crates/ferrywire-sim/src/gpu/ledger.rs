//! Counts device memory across processes, with no daemon and no file to leave behind.
//!
//! Each allocation is a byte range in the lock space of the folder that the library was loaded from.
//! Every process that holds the allocation keeps a read lock on that range, so the memory in use is
//! the union of the locked ranges, and the kernel corrects it when a process dies.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};

use libc::c_int;

use super::{Device, Error, GRANULARITY, Result};

/// The memory of one device.
pub const CAPACITY: usize = 16 << 30;

/// Claims start at multiples of this, which keeps them from touching.
const SLOT: u64 = 2 * CAPACITY as u64;
const SLOTS_PER_DEVICE: u64 = 1 << 24;

/// The descriptor that owns this process's locks.
static HOLDER: AtomicI32 = AtomicI32::new(-1);
static FORKED: AtomicBool = AtomicBool::new(false);

/// Whether this process was forked from one that had started the driver, which makes it unusable.
pub fn forked() -> bool {
    FORKED.load(Relaxed)
}

/// The device of the claim that begins at `start`.
pub fn device_of(start: u64) -> Device {
    (start / SLOT / SLOTS_PER_DEVICE) as Device
}

pub struct Ledger {
    /// Holds no locks, and therefore sees those of this process too.
    observer: File,
}

/// This process's hold on one allocation.
pub struct Claim {
    pub start: u64,
    len: usize,
}

impl Ledger {
    /// Called once in a process.
    pub fn open() -> Result<&'static Self> {
        let open =
            || library_folder().and_then(|f| File::open(f).ok()).ok_or(Error::OperatingSystem);
        let observer = open()?;
        HOLDER.store(open()?.into_raw_fd(), Relaxed);
        // SAFETY: the handler is async-signal-safe.
        unsafe { libc::pthread_atfork(None, None, Some(leave_in_child)) };
        Ok(Box::leak(Box::new(Self { observer })))
    }

    pub fn free(&self, device: Device) -> usize {
        let first = device as u64 * SLOTS_PER_DEVICE * SLOT;
        let mut unsearched = Vec::new();
        unsearched.push(first..first + SLOTS_PER_DEVICE * SLOT);
        let mut used = 0;
        while let Some(range) = unsearched.pop() {
            if let Some(held) = self.any_claim(&range) {
                used += (held.end - held.start) as usize;
                unsearched.extend([range.start..held.start, held.end..range.end]);
            }
        }
        CAPACITY.saturating_sub(used)
    }

    /// Takes `len` bytes of the device's memory.
    pub fn claim(&self, device: Device, len: usize) -> Result<Claim> {
        // Adding up the locks takes time quadratic in their number, too long for each small buffer.
        if len >= GRANULARITY && len > self.free(device) {
            return Err(Error::OutOfMemory);
        }
        loop {
            let slot = RandomState::new().hash_one(std::process::id()) % SLOTS_PER_DEVICE;
            let start = (device as u64 * SLOTS_PER_DEVICE + slot) * SLOT;
            if self.any_claim(&(start..start + SLOT)).is_none() {
                return Claim::join(start, len);
            }
        }
    }

    fn any_claim(&self, range: &Range<u64>) -> Option<Range<u64>> {
        if range.is_empty() {
            return None;
        }
        let (fd, len) = (self.observer.as_raw_fd(), (range.end - range.start) as usize);
        let found = lock(fd, libc::F_OFD_GETLK, libc::F_WRLCK, range.start, len).ok()?;
        let held = found.l_start as u64..(found.l_start + found.l_len) as u64;
        (c_int::from(found.l_type) != libc::F_UNLCK && !held.is_empty()).then_some(held)
    }
}

impl Claim {
    /// Holds a range that another process may hold too. This process must not hold it already.
    pub fn join(start: u64, len: usize) -> Result<Self> {
        lock(HOLDER.load(Relaxed), libc::F_OFD_SETLK, libc::F_RDLCK, start, len)?;
        Ok(Self { start, len })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // Unlocking a whole range needs no resources, so it cannot fail.
        let _ = lock(HOLDER.load(Relaxed), libc::F_OFD_SETLK, libc::F_UNLCK, self.start, self.len);
    }
}

/// A child that kept the descriptor would keep its parent's memory counted after the parent's death.
extern "C" fn leave_in_child() {
    FORKED.store(true, Relaxed);
    // SAFETY: the descriptor is ours, and the child never enters the model again.
    unsafe { libc::close(HOLDER.swap(-1, Relaxed)) };
}

fn lock(fd: c_int, command: c_int, kind: c_int, start: u64, len: usize) -> Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start as _,
        l_len: len as _,
        l_pid: 0,
    };
    // SAFETY: the lock commands take a pointer to one `flock`.
    match unsafe { libc::fcntl(fd, command, &raw mut lock) } {
        0 => Ok(lock),
        _ => Err(Error::OperatingSystem),
    }
}

/// Where the loader found this library, without following links.
fn library_folder() -> Option<&'static Path> {
    let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: on success `info` is filled, and the name lives as long as this library is loaded.
    let name = unsafe {
        if libc::dladdr((&raw const HOLDER).cast(), info.as_mut_ptr()) == 0 {
            return None;
        }
        CStr::from_ptr(info.assume_init().dli_fname)
    };
    Path::new(OsStr::from_bytes(name.to_bytes())).parent()
}
