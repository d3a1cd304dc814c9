//! Receives that wait for a message.

use super::SCAN;
use super::index::{Index, is_mostly_stale};
use super::queue::{Position, Queue};

pub(crate) struct Posted<T> {
    queue: Queue<Receive<T>>,
    /// For each mask in use, its receives by tag.
    masks: Vec<(u64, Index)>,
    /// Receives from this sequence number on are in no index yet.
    unindexed: u64,
}

struct Receive<T> {
    /// Already masked.
    tag: u64,
    mask: u64,
    value: T,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self { queue: Queue::default(), masks: Vec::new(), unindexed: 0 }
    }
}

impl<T> Posted<T> {
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.queue.len()
    }

    #[inline(always)]
    pub(crate) fn post(&mut self, tag: u64, mask: u64, value: T) -> Position {
        self.queue.push(Receive { tag: tag & mask, mask, value })
    }

    pub(crate) fn remove(&mut self, position: Position) -> Option<T> {
        self.queue.remove(position).map(|receive| receive.value)
    }

    /// Takes the oldest receive that a message with `tag` fits.
    #[inline(always)]
    pub(crate) fn take(&mut self, tag: u64) -> Option<T> {
        let position = self.find(tag)?;
        self.remove(position)
    }

    #[inline(always)]
    pub(crate) fn find(&mut self, tag: u64) -> Option<Position> {
        let near =
            self.queue.iter().take(SCAN).find(|(_, receive)| tag & receive.mask == receive.tag);
        match near {
            Some((position, _)) => Some(position),
            None if self.queue.len() <= SCAN => None,
            None => self.look_up(tag),
        }
    }

    pub(crate) fn contains(&self, position: Position) -> bool {
        self.queue.get(position).is_some()
    }

    /// Takes the oldest receive of all, if a message with `tag` fits it and `take` makes something of it.
    #[inline(always)]
    pub(crate) fn take_oldest<R>(
        &mut self,
        tag: u64,
        take: impl FnOnce(&T) -> Option<R>,
    ) -> Option<R> {
        self.queue.pop_with(|receive| {
            (tag & receive.mask == receive.tag).then(|| take(&receive.value))?
        })
    }

    #[inline(never)]
    fn look_up(&mut self, tag: u64) -> Option<Position> {
        if self.unindexed != self.queue.next_sequence() {
            self.extend_indexes();
        }
        let is_live = |position| self.queue.get(position).is_some();
        self.masks.iter_mut().filter_map(|(mask, index)| index.oldest(tag & *mask, is_live)).min()
    }

    #[inline(never)]
    fn extend_indexes(&mut self) {
        let Self { queue, masks, unindexed } = self;
        let indexed: usize = masks.iter().map(|(_, index)| index.len()).sum();
        if queue.has_none_before(*unindexed) || is_mostly_stale(indexed, queue.len()) {
            masks.retain(|(_, index)| index.len() != 0);
            masks.iter_mut().for_each(|(_, index)| index.clear());
            *unindexed = 0;
        }
        for (position, receive) in queue.since(*unindexed) {
            let known = masks.iter().position(|&(mask, _)| mask == receive.mask);
            let at = known.unwrap_or_else(|| {
                masks.push((receive.mask, Index::default()));
                masks.len() - 1
            });
            masks[at].1.add(receive.tag, position);
        }
        *unindexed = queue.next_sequence();
    }
}
