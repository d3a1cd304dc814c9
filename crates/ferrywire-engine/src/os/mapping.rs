//! Shared memory. It has no name in any file system, so it needs no room in `/dev/shm` and a crash leaves nothing
//! behind, and its size is sealed, so a peer cannot cause a bus error by shrinking it.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use super::{fork, process};
use crate::error::{Error, ErrorKind, Result};
use crate::span::Span;

/// A mapping of a shared file, or of fresh private pages.
#[derive(Debug)]
pub(crate) struct Mapping(Span);

/// A sealed file that exists only through its descriptors and mappings.
#[derive(Debug)]
pub(crate) struct SharedFile(OwnedFd);

/// How another process finds a [`SharedFile`] without its owner's help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileName {
    pub(crate) descriptor: u64,
    pub(crate) inode: u64,
}

impl SharedFile {
    pub(crate) fn create(purpose: &str, len: usize) -> Result<Self> {
        let failed = |errno| Error::os("creating shared memory", errno);
        if len > Self::longest() {
            let cause = "the limit on file size is too low for shared memory: see ulimit -f";
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        let fd = fs::memfd_create(purpose, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
            .map_err(failed)?;
        fs::ftruncate(&fd, len as u64).map_err(failed)?;
        fs::fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)
            .map_err(failed)?;
        Ok(Self(fd))
    }

    /// Growing a file past this would raise a signal that ends the process.
    pub(crate) fn longest() -> usize {
        getrlimit(Resource::Fsize).current.map_or(usize::MAX, |limit| limit as usize)
    }

    /// Takes a descriptor that a peer supplied.
    pub(crate) fn adopt(fd: OwnedFd) -> Result<Self> {
        match fs::fcntl_get_seals(&fd) {
            Ok(seals) if seals.contains(SealFlags::SHRINK) => Ok(Self(fd)),
            _ => Err(Error::protocol("the peer's shared memory is not sealed")),
        }
    }

    /// Opens a file of process `pid`. The kernel allows this to the same user.
    pub(crate) fn open(pid: i32, name: FileName, writable: bool) -> Result<Self> {
        let failed = |errno| Error::os("opening the peer's shared memory", errno);
        let path = process::descriptor_path(pid, name.descriptor);
        // Looked at before it is opened: the descriptor may since have been reused for a device or a pipe.
        if fs::stat(&path).map_err(failed)?.st_ino != name.inode {
            return Err(Error::REVOKED);
        }
        let access = if writable { OFlags::RDWR } else { OFlags::RDONLY };
        let file =
            Self::adopt(fs::open(&path, access | OFlags::CLOEXEC, Mode::empty()).map_err(failed)?)?;
        if file.name()?.inode == name.inode { Ok(file) } else { Err(Error::REVOKED) }
    }

    pub(crate) fn name(&self) -> Result<FileName> {
        Ok(FileName { descriptor: self.0.as_raw_fd() as u64, inode: self.stat()?.st_ino })
    }

    pub(crate) fn descriptor(&self) -> &OwnedFd {
        &self.0
    }

    /// Maps `len` bytes from `offset`, which is a multiple of the page size.
    pub(crate) fn map(&self, offset: usize, len: usize, writable: bool) -> Result<Mapping> {
        // SAFETY: the kernel picks an unused range.
        unsafe { self.map_at(None, offset, len, writable) }
    }

    /// A writable mapping of the whole file, through which workers coordinate. A forked child has private zeroes in its
    /// place.
    pub(crate) fn map_uninherited(&self) -> Result<Mapping> {
        let whole = self.map(0, self.stat()?.st_size as usize, true);
        whole.inspect(|mapping| fork::blank_in_children(mapping.0))
    }

    /// # Safety
    /// Nothing that is still in use lies at `address`.
    pub(crate) unsafe fn map_at(
        &self,
        address: Option<usize>,
        offset: usize,
        len: usize,
        writable: bool,
    ) -> Result<Mapping> {
        if offset.saturating_add(len) > self.stat()?.st_size as usize {
            return Err(Error::protocol("the range lies outside the shared memory"));
        }
        let access = if writable { ProtFlags::READ | ProtFlags::WRITE } else { ProtFlags::READ };
        let flags = address.map_or(MapFlags::SHARED, |_| MapFlags::SHARED | MapFlags::FIXED);
        let address = address.unwrap_or(0) as _;
        // SAFETY: the caller vouches for the address, and the seal keeps the file this long.
        let mapped = unsafe { mm::mmap(address, len, access, flags, &self.0, offset as u64) };
        Mapping::of(mapped, len)
    }

    /// Sets a word without mapping the file.
    pub(crate) fn write_word(&self, index: usize, value: u64) {
        // It fails only for a file that is too short.
        let _ = rustix::io::pwrite(&self.0, &value.to_ne_bytes(), index as u64 * 8);
    }

    /// Gives a range's pages back to the system. It reads as zeroes from then on.
    pub(crate) fn discard(&self, offset: usize, len: usize) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // If this fails, the pages go with the file.
        let _ = fs::fallocate(&self.0, flags, offset as u64, len as u64);
    }

    /// Takes lock `number`, unless another opening of the file has it. The kernel keeps it until this opening's descriptor
    /// and mappings are gone, so it shows that its holder lives.
    pub(crate) fn try_lock(&self, number: usize) -> Result<bool> {
        match self.lock_call(libc::F_OFD_SETLK, number) {
            Err(error) if error.errno() == Some(libc::EAGAIN) => Ok(false),
            taken => taken.map(|_| true),
        }
    }

    /// Whether another opening of the file may have that lock.
    pub(crate) fn is_locked(&self, number: usize) -> bool {
        self.lock_call(libc::F_OFD_GETLK, number) != Ok(libc::F_UNLCK as _)
    }

    fn lock_call(&self, command: libc::c_int, number: usize) -> Result<libc::c_short> {
        let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
        let mut lock = libc::flock { l_type, l_whence, l_start: number as _, l_len: 1, l_pid: 0 };
        // SAFETY: both commands read and write one `flock`.
        match unsafe { libc::fcntl(self.0.as_raw_fd(), command, &mut lock) } {
            0 => Ok(lock.l_type),
            _ => Err(Error::os("locking shared memory", std::io::Error::last_os_error())),
        }
    }

    fn stat(&self) -> Result<fs::Stat> {
        fs::fstat(&self.0).map_err(|errno| Error::os("examining shared memory", errno))
    }
}

impl Mapping {
    /// Zeroed pages that no other process sees.
    pub(crate) fn private(len: usize) -> Result<Self> {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
        // SAFETY: the kernel picks an unused range.
        Self::of(unsafe { mm::mmap_anonymous(std::ptr::null_mut(), len, access, flags) }, len)
    }

    fn of(mapped: rustix::io::Result<*mut std::ffi::c_void>, len: usize) -> Result<Self> {
        let address = mapped.map_err(|errno| Error::os("mapping memory", errno))?;
        // SAFETY: this value owns the range from now on.
        Ok(Self(unsafe { Span::new(address as usize, len) }))
    }

    #[inline]
    pub(crate) fn span(&self) -> Span {
        self.0
    }
}

/// A mapping of exactly `N` words. The known length spares its users their bounds checks.
#[derive(Clone, Debug)]
pub(crate) struct WordArray<const N: usize> {
    address: usize,
    _mapping: Arc<Mapping>,
}

impl<const N: usize> WordArray<N> {
    pub(crate) fn new(mapping: Mapping) -> Option<Self> {
        (mapping.0.len() == N * 8)
            .then(|| Self { address: mapping.0.address(), _mapping: Arc::new(mapping) })
    }

    /// The two halves of a mapping.
    pub(crate) fn pair(mapping: Mapping) -> Option<[Self; 2]> {
        let (start, mapping) = (mapping.0.address(), Arc::new(mapping));
        let half = |nth| Self { address: start + nth * N * 8, _mapping: mapping.clone() };
        (mapping.0.len() == 2 * N * 8).then(|| [0, 1].map(half))
    }

    /// Gives the whole pages from byte `from` on back to the system. They read as zeroes from then on, in every process.
    pub(crate) fn discard(&self, from: usize) {
        let page = rustix::param::page_size();
        let (start, end) = ((self.address + from).next_multiple_of(page), self.address + N * 8);
        let len = end.saturating_sub(start) / page * page;
        // SAFETY: the range lies in the mapping, whose words another process may change at any time anyway. If the call
        // fails, the pages stay.
        let _ = unsafe { mm::madvise(start as _, len, mm::Advice::LinuxRemove) };
    }

    #[inline(always)]
    pub(crate) fn span(&self) -> Span {
        // SAFETY: this value keeps the mapping, whose length has been checked.
        unsafe { Span::new(self.address, N * 8) }
    }

    #[inline(always)]
    pub(crate) fn words(&self) -> &[AtomicU64; N] {
        // SAFETY: as for `span`. The words are aligned, and atomics tolerate other processes' writes.
        unsafe { &*(self.address as *const [AtomicU64; N]) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        fork::forget_mapping(self.0);
        // SAFETY: this value owns the range. The call fails only for a range that is not one.
        let _ = unsafe { mm::munmap(self.0.address() as *mut _, self.0.len()) };
    }
}
