//! The positions in a queue that share a key, oldest first.
//!
//! Entries leave the queue without telling the index. Their positions are skipped when they are met, and the owner
//! starts afresh once most are stale.

use hashbrown::HashMap;

use super::queue::Position;

const NONE: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Index {
    /// The first and last node of each key's chain.
    chains: HashMap<u64, (u32, u32)>,
    nodes: Vec<(Position, u32)>,
}

impl Index {
    /// `position` is newer than any added before.
    #[inline(always)]
    pub(super) fn add(&mut self, key: u64, position: Position) {
        let node = self.nodes.len() as u32;
        self.nodes.push((position, NONE));
        let (first, last) = self.chains.entry(key).or_insert((NONE, NONE));
        if *first == NONE {
            *first = node;
        } else {
            self.nodes[*last as usize].1 = node;
        }
        *last = node;
    }

    #[inline]
    pub(super) fn oldest(
        &mut self,
        key: u64,
        is_live: impl Fn(Position) -> bool,
    ) -> Option<Position> {
        let (first, _) = self.chains.get_mut(&key)?;
        loop {
            let &(position, next) = self.nodes.get(*first as usize)?;
            if is_live(position) {
                return Some(position);
            }
            *first = next;
        }
    }

    /// How many positions were ever added.
    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Keeps the memory only if it was well used, so that clearing costs no more than filling did.
    pub(super) fn clear(&mut self) {
        if self.chains.capacity() > 8 * self.nodes.len() + 256 {
            *self = Self::default();
        }
        self.chains.clear();
        self.nodes.clear();
    }
}

/// Whether indexes that hold `indexed` positions of a queue with `live` entries are due to start afresh.
pub(super) fn is_mostly_stale(indexed: usize, live: usize) -> bool {
    indexed > 4 * live + 64
}
