//! Transparent huge pages.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

/// Their length on a kernel with pages of 4 KiB. Any other finds no whole one in such a range, and leaves it alone.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Whether the kernel gives them only to those who ask. Otherwise all memory gets them anyway, or none is meant to.
pub(crate) fn are_on_request() -> bool {
    fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled")
        .is_ok_and(|modes| modes.contains("[madvise]"))
}

/// Moves the pages of the range that begins at `start` into a huge one, unless that would take more memory than they do. The kernel
/// refuses before Linux 6.1, while a page is pinned, and where the application has ruled huge pages out.
pub(crate) fn collapse(start: usize) -> io::Result<()> {
    if !is_private(start)? {
        return Err(io::Error::other("part of it is shared, or not in memory"));
    }
    // SAFETY: this changes no byte, address or protection, whoever owns the range.
    match unsafe { libc::madvise(start as _, HUGE_PAGE, libc::MADV_COLLAPSE) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Whether each page of the range is in memory for this process alone. One that has been read but never written is not.
fn is_private(start: usize) -> io::Result<bool> {
    const PRESENT: u64 = 1 << 63;
    const OF_A_FILE: u64 = 1 << 61;
    const EXCLUSIVE: u64 = 1 << 56;
    let page = rustix::param::page_size();
    let mut entries = vec![[0; 8]; HUGE_PAGE / page];
    File::open("/proc/self/pagemap")?
        .read_exact_at(entries.as_flattened_mut(), (start / page * 8) as u64)?;
    let flags = |entry| u64::from_ne_bytes(entry) & (PRESENT | OF_A_FILE | EXCLUSIVE);
    Ok(entries.into_iter().all(|entry| flags(entry) == PRESENT | EXCLUSIVE))
}
