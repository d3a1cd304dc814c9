//! The operating system's pages behind simulated memory. All of them are lazy, and none has a name,
//! so the kernel takes them back when the last process that holds them ends.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, c_int, c_void};

use super::{Error, Result};

const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: c_int = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

/// A range of addresses that is unmapped on drop.
pub struct Mapping {
    pub start: u64,
    pub len: usize,
    /// What was mapped, which is more than the above if it had to be aligned.
    whole: (u64, usize),
}

impl Mapping {
    /// Addresses that fault, at `hint` if that is free and aligned.
    pub fn reserve(hint: u64, len: usize, alignment: usize) -> Result<Self> {
        let padded = len.checked_add(alignment).ok_or(Error::OutOfMemory)?;
        let exact = Self::new(hint, len, libc::PROT_NONE, ANONYMOUS, -1)?;
        if exact.start.is_multiple_of(alignment as u64) {
            return Ok(exact);
        }
        drop(exact);
        let mut mapping = Self::new(0, padded, libc::PROT_NONE, ANONYMOUS, -1)?;
        (mapping.start, mapping.len) = (mapping.start.next_multiple_of(alignment as u64), len);
        Ok(mapping)
    }

    pub fn private(len: usize) -> Result<Self> {
        Self::new(0, len, READ_WRITE, ANONYMOUS, -1)
    }

    pub fn shared(file: &File, len: usize) -> Result<Self> {
        Self::new(0, len, READ_WRITE, MAP_SHARED, file.as_raw_fd())
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.len as u64
    }

    /// Shows `file` to the CPU in part of this mapping or, given none, makes that part fault.
    pub fn overlay(&self, start: u64, len: usize, file: Option<&File>) -> Result {
        assert!(self.contains(start) && self.contains(start + len as u64 - 1));
        let (protection, flags, fd) = match file {
            Some(file) => (READ_WRITE, MAP_SHARED, file.as_raw_fd()),
            None => (libc::PROT_NONE, ANONYMOUS, -1),
        };
        // SAFETY: the range lies within this mapping, and no reference points into it.
        unsafe { map(start, len, protection, flags | MAP_FIXED, fd).map(drop) }
    }

    fn new(hint: u64, len: usize, protection: c_int, flags: c_int, fd: c_int) -> Result<Self> {
        // SAFETY: without MAP_FIXED, nothing is replaced.
        let start = unsafe { map(hint, len, protection, flags, fd)? };
        Ok(Self { start, len, whole: (start, len) })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the range.
        unsafe { libc::munmap(self.whole.0 as *mut c_void, self.whole.1) };
    }
}

/// A file in memory, which other processes can open through `/proc`.
pub fn memory_file(len: usize) -> Result<File> {
    // SAFETY: the name is a C string.
    let fd = unsafe { libc::memfd_create(c"simulated-gpu".as_ptr(), libc::MFD_CLOEXEC) };
    if fd < 0 {
        return Err(Error::OutOfMemory);
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let file = unsafe { File::from_raw_fd(fd) };
    file.set_len(len as u64).map_err(|_| Error::OutOfMemory)?;
    Ok(file)
}

/// Whether no process has touched a range of a memory file.
pub fn is_hole(file: &File, offset: u64, len: usize) -> bool {
    // SAFETY: this only moves the file's position, which nothing uses.
    match unsafe { libc::lseek(file.as_raw_fd(), offset as _, libc::SEEK_DATA) } {
        -1 => std::io::Error::last_os_error().raw_os_error() == Some(libc::ENXIO),
        data => data as u64 >= offset + len as u64,
    }
}

/// # Safety
/// With `MAP_FIXED`, the caller owns the range.
unsafe fn map(at: u64, len: usize, protection: c_int, flags: c_int, fd: c_int) -> Result<u64> {
    // SAFETY: passed on to the caller.
    match unsafe { libc::mmap(at as *mut c_void, len, protection, flags, fd, 0) } {
        libc::MAP_FAILED => Err(Error::OutOfMemory),
        start => Ok(start as u64),
    }
}
