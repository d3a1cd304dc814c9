//! The positions in a queue that share a key, oldest first.
//!
//! Entries leave the queue without telling the index. Their positions are skipped when they are met, and the owner
//! starts afresh once most are stale.

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use super::queue::Position;

const NONE: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Index {
    chains: HashMap<u64, Chain>,
    /// The positions behind the oldest of their keys.
    nodes: Vec<Node>,
}

/// Most keys have one position, which is found with no further cache miss.
struct Chain {
    oldest: Node,
    /// The newest node, while there are any behind the oldest.
    last: u32,
}

#[derive(Clone, Copy)]
struct Node {
    position: Position,
    next: u32,
}

impl Index {
    /// `position` is newer than any added before.
    #[inline(always)]
    pub(super) fn add(&mut self, key: u64, position: Position) {
        let node = Node { position, next: NONE };
        match self.chains.entry(key) {
            Entry::Vacant(entry) => _ = entry.insert(Chain { oldest: node, last: NONE }),
            Entry::Occupied(entry) => {
                let (chain, at) = (entry.into_mut(), self.nodes.len() as u32);
                self.nodes.push(node);
                match chain.oldest.next {
                    NONE => chain.oldest.next = at,
                    _ => self.nodes[chain.last as usize].next = at,
                }
                chain.last = at;
            }
        }
    }

    #[inline(always)]
    pub(super) fn oldest(
        &mut self,
        key: u64,
        is_live: impl Fn(Position) -> bool,
    ) -> Option<Position> {
        let Chain { oldest, .. } = self.chains.get_mut(&key)?;
        while !is_live(oldest.position) {
            *oldest = *self.nodes.get(oldest.next as usize)?;
        }
        Some(oldest.position)
    }

    /// How many positions were ever added.
    pub(super) fn len(&self) -> usize {
        self.chains.len() + self.nodes.len()
    }

    /// Keeps the memory only if it was well used, so that clearing costs no more than filling did.
    pub(super) fn clear(&mut self) {
        if self.chains.capacity() > 8 * self.len() + 256 {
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
