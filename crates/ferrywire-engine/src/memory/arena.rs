//! The file behind the host memory that the library allocates, so that any number of allocations take one descriptor.
//!
//! The file is vast and sparse. No range is handed out twice, so a peer that keeps a stale mapping reaches nothing that
//! is in use.

use std::sync::{Arc, Mutex, Weak};

use crate::error::{Error, ErrorKind, Result};
use crate::os::mapping::SharedFile;
use crate::os::{fork, lock};
use crate::wire::key::Place;

const ARENA_LEN: usize = 1 << 44;

struct Arena {
    file: SharedFile,
    len: usize,
    /// See [`fork::generation`]. The file stays the parent's to hand out and to free.
    generation: u32,
}

/// Whole pages of an arena, which go back to the system on drop.
pub(super) struct Extent {
    arena: Arc<Arena>,
    pub(super) offset: usize,
    len: usize,
}

impl Extent {
    pub(super) fn new(len: usize) -> Result<Self> {
        /// The newest arena, and how much of it has been handed out.
        static CURRENT: Mutex<(Weak<Arena>, usize)> = Mutex::new((Weak::new(), 0));
        const TOO_LONG: Error = Error::new(ErrorKind::Exhausted, "the allocation is too long");
        let len = len.checked_next_multiple_of(rustix::param::page_size()).ok_or(TOO_LONG)?;
        let _no_fork = fork::hold_off();
        let (current, used) = &mut *lock(&CURRENT);
        let generation = fork::generation();
        let fits = |arena: &Arc<Arena>| arena.generation == generation && len <= arena.len - *used;
        let arena = match current.upgrade().filter(fits) {
            Some(arena) => arena,
            None => {
                let len = ARENA_LEN.min(SharedFile::longest()).max(len);
                let file = SharedFile::create("ferrywire-memory", len)?;
                let arena = Arc::new(Arena { file, len, generation });
                (*current, *used) = (Arc::downgrade(&arena), 0);
                arena
            }
        };
        *used += len;
        Ok(Self { arena, offset: *used - len, len })
    }

    pub(super) fn file(&self) -> &SharedFile {
        &self.arena.file
    }

    /// How peers find it.
    pub(super) fn place(&self) -> Option<Place> {
        Some(Place { file: self.file().name().ok()?, offset: self.offset })
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        if self.arena.generation == fork::generation() {
            self.file().discard(self.offset, self.len);
        }
    }
}
