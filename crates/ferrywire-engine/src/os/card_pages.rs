//! The pages of RDMA cards that their drivers have mapped.
//!
//! Each keeps its device open. In a forked child it would keep the parent's queue pairs answering after the parent's death.

use std::ops::Range;

use rustix::fs::{Mode, OFlags, open};

/// Gives `each` of this process's. It allocates nothing, so the child of a process with threads may call it.
pub(super) fn find(mut each: impl FnMut(Range<usize>)) {
    let Ok(maps) = open(c"/proc/self/maps", OFlags::CLOEXEC, Mode::empty()) else { return };
    // The end of a longer line is not needed.
    let (mut bytes, mut line, mut len) = ([0; 4096], [0; 128], 0);
    while let Ok(read @ 1..) = rustix::io::read(&maps, &mut bytes) {
        for &byte in &bytes[..read] {
            if byte == b'\n' {
                of_card(&line[..std::mem::take(&mut len)]).map(&mut each);
            } else if len < line.len() {
                (line[len], len) = (byte, len + 1);
            }
        }
    }
}

fn of_card(line: &[u8]) -> Option<Range<usize>> {
    let mut fields = str::from_utf8(line).ok()?.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    fields.nth(4)?.starts_with("/dev/infiniband/uverbs").then_some(())?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}
