//! The positions in a queue that share a key, oldest first.
//!
//! Entries leave the queue without telling the index. Their positions are skipped when they are met, and the owner
//! starts afresh once most are stale.

use std::hash::BuildHasher;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use super::queue::Position;

/// How many of `len` entries are tried in order before the index is used. Indexing one costs as much as trying 20, so a short
/// queue needs none, and nor does a long one that is taken in order past a few strangers, such as a barrier's messages.
#[inline(always)]
pub(super) fn scanned(len: usize) -> usize {
    if len <= 32 { len } else { 8 }
}

const NONE: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Index {
    /// Numbers of chains. Only this is visited at random, so it is kept small.
    table: HashTable<u32>,
    hasher: DefaultHashBuilder,
    /// In order of arrival.
    chains: Vec<Chain>,
    /// The chain that was found last. Keys are mostly looked for in runs, forwards or backwards, and those need no table.
    finger: u32,
    /// The positions behind the oldest of their keys.
    nodes: Vec<Node>,
}

/// Most keys have one position, which is found with no further cache miss.
struct Chain {
    key: u64,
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
        let Self { table, hasher, chains, nodes, .. } = self;
        let key_of = |&at: &u32| chains[at as usize].key;
        match table.entry(
            hasher.hash_one(key),
            |at| key_of(at) == key,
            |at| hasher.hash_one(key_of(at)),
        ) {
            Entry::Vacant(entry) => {
                entry.insert(chains.len() as u32);
                chains.push(Chain { key, oldest: node, last: NONE });
            }
            Entry::Occupied(entry) => {
                let (chain, at) = (&mut chains[*entry.get() as usize], nodes.len() as u32);
                nodes.push(node);
                match chain.oldest.next {
                    NONE => chain.oldest.next = at,
                    _ => nodes[chain.last as usize].next = at,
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
        let is_it = |&at: &u32| self.chains.get(at as usize).is_some_and(|chain| chain.key == key);
        let near =
            [self.finger.wrapping_add(1), self.finger.wrapping_sub(1)].into_iter().find(is_it);
        self.finger =
            near.or_else(|| self.table.find(self.hasher.hash_one(key), is_it).copied())?;
        let oldest = &mut self.chains[self.finger as usize].oldest;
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
        if self.table.capacity() > 8 * self.len() + 256 {
            *self = Self::default();
        }
        self.table.clear();
        self.chains.clear();
        self.nodes.clear();
    }
}

/// Whether indexes that hold `indexed` positions of a queue with `live` entries are due to start afresh.
pub(super) fn is_mostly_stale(indexed: usize, live: usize) -> bool {
    indexed > 4 * live + 64
}
