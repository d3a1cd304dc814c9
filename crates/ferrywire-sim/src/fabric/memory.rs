//! Registrations, and the bus between a card and memory.
//!
//! A card acknowledges a write before it has crossed the bus. It is certain to have landed only once the same card has read
//! from the same memory or, for host memory, has completed a receive. A GPU that orders no remote writes holds back what is read
//! into it too.

use std::time::Instant;

use ferrywire_sys::verbs::*;

use super::model::{Fabric, LateWrite, Owner, Region, attach};
use super::protocol::*;

const PAGE: usize = 4096;
const MOST_LATE: usize = 256;

/// Registered bytes that a request has been allowed to use.
pub struct Place {
    owner: Owner,
    memory: Memory,
    is_relaxed: bool,
    /// `None` for pages that the program no longer has.
    spans: Option<Vec<(u64, usize)>>,
    pub len: usize,
}

impl Registration {
    pub(super) fn len(&self) -> usize {
        self.spans.iter().map(|&(_, len)| len).sum()
    }

    pub(super) fn locks_pages(&self) -> bool {
        self.memory == Memory::Host && self.access & IBV_ACCESS_ON_DEMAND == 0
    }
}

impl Fabric {
    /// Answers why the kernel would refuse.
    pub fn check_registration(&mut self, owner: Owner, wanted: &Registration) -> Result {
        let needs_local_write =
            wanted.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) != 0;
        let writes = wanted.access & IBV_ACCESS_LOCAL_WRITE != 0;
        if wanted.len() == 0 || (needs_local_write && !writes) {
            return Err(libc::EINVAL);
        }
        let refusal = match wanted.memory {
            Memory::Gpu { by_dma_buf: true, .. } => {
                self.rules.refuses_dma_buf.then_some(libc::EOPNOTSUPP)
            }
            Memory::Gpu { .. } => self.rules.refuses_peer_memory.then_some(libc::EFAULT),
            Memory::Host if !wanted.locks_pages() => {
                (!self.cards[owner.card].pages_on_demand).then_some(libc::EOPNOTSUPP)
            }
            Memory::Host => {
                let is_over = self.locked(owner, wanted) as u64 > wanted.lock_limit;
                let unmapped = || (!is_mapped(owner, wanted, writes)).then_some(libc::EFAULT);
                (self.rules.enforces_lock_limit && is_over)
                    .then_some(libc::ENOMEM)
                    .or_else(unmapped)
            }
        };
        refusal.map_or(Ok(()), Err)
    }

    /// The bytes that a process would have locked with one more registration.
    fn locked(&self, owner: Owner, more: &Registration) -> usize {
        let own = self.regions.iter().filter(|&(&key, _)| self.owner(key).pid == owner.pid);
        let all = own.map(|(_, region)| &region.registration).chain([more]);
        let pages =
            |at: &Registration| (at.address as usize % PAGE + at.len()).next_multiple_of(PAGE);
        all.filter(|at| at.locks_pages()).map(pages).sum()
    }

    /// `None` unless the key is of `domain`, covers the bytes and allows `access`.
    pub fn place(&self, domain: Handle, piece: Piece, access: u32) -> Option<Place> {
        let Region { registration: at, is_stale, .. } =
            self.regions.get(&piece.key).filter(|region| region.domain == domain)?;
        let (mut skipped, len) =
            (piece.address.checked_sub(at.address)? as usize, piece.len as usize);
        if at.access & access != access || skipped.checked_add(len)? > at.len() {
            return None;
        }
        let mut left = len;
        let spans = at.spans.iter().filter_map(|&(start, size)| {
            let offset = skipped.min(size);
            let taken = left.min(size - offset);
            (skipped, left) = (skipped - offset, left - taken);
            (taken != 0).then_some((start + offset as u64, taken))
        });
        Some(Place {
            owner: self.owner(piece.key),
            memory: at.memory,
            is_relaxed: at.access & IBV_ACCESS_RELAXED_ORDERING != 0,
            spans: (!is_stale).then(|| spans.collect()),
            len,
        })
    }

    pub fn read(&mut self, place: &Place) -> Option<Vec<u8>> {
        let is_host = |memory| memory == Memory::Host;
        self.land(|late| {
            late.owner == place.owner && is_host(late.memory) == is_host(place.memory)
        });
        let mut bytes = vec![0; place.len];
        let is_read =
            place.spans.as_ref().is_none_or(|at| attach(place.owner.pid, at, &mut bytes, false));
        is_read.then_some(bytes)
    }

    /// Stores the bytes, at once if a completion will announce them and that is enough for this memory.
    pub fn write(&mut self, place: Place, mut bytes: Vec<u8>, is_announced: bool) -> Option<()> {
        let Place { owner, memory, is_relaxed, spans, .. } = place;
        let Some(spans) = spans else { return Some(()) };
        let is_held = matches!(memory, Memory::Gpu { is_ordered: false, .. });
        if self.rules.lateness.is_zero() || (is_announced && !is_held) {
            self.land(|late| late.owner == owner && late.memory == memory);
            return attach(owner.pid, &spans, &mut bytes, true).then_some(());
        }
        if self.late_writes.len() == MOST_LATE {
            let oldest = self.late_writes[MOST_LATE / 2].due;
            self.land(|late| late.due <= oldest);
        }
        let due = Instant::now() + self.rules.lateness;
        self.late_writes.push_back(LateWrite { owner, memory, is_relaxed, due, spans, bytes });
        Some(())
    }

    /// Lands some of the late writes. One with relaxed ordering overtakes those before it.
    pub fn land(&mut self, is_wanted: impl Fn(&LateWrite) -> bool) {
        let (landing, left) =
            std::mem::take(&mut self.late_writes).into_iter().partition(is_wanted);
        self.late_writes = left;
        let (relaxed, strict): (Vec<_>, Vec<_>) =
            landing.into_iter().partition(|late| late.is_relaxed);
        for mut late in relaxed.into_iter().rev().chain(strict) {
            attach(late.owner.pid, &late.spans, &mut late.bytes, true);
        }
    }
}

/// Whether the first and the last byte lie in mappings that allow the access.
fn is_mapped(owner: Owner, at: &Registration, writes: bool) -> bool {
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", owner.pid)).unwrap_or_default();
    let allows = |line: &str, address| {
        let (range, rights) = line.split_once(' ')?;
        let [start, end] =
            <[_; 2]>::from(range.split_once('-')?).map(|at| u64::from_str_radix(at, 16).ok());
        Some(
            (start?..end?).contains(&address)
                && rights.starts_with(if writes { "rw" } else { "r" }),
        )
    };
    let ends = [at.address, at.address + at.len() as u64 - 1];
    ends.into_iter().all(|address| maps.lines().any(|line| allows(line, address) == Some(true)))
}
