//! Receives that wait for a message.

use super::index::{Index, is_mostly_stale, scanned};
use super::queue::{Position, Queue};

pub(crate) struct Posted<T> {
    queue: Queue<Receive<T>>,
    /// For each mask in use, its receives by tag.
    masks: Vec<(u64, Index)>,
    /// Receives from this sequence number on are in no index yet.
    unindexed: u64,
}

struct Receive<T> {
    pattern: Pattern,
    value: T,
}

/// The tags that a receive takes.
#[derive(Clone, Copy)]
struct Pattern {
    /// Already masked.
    tag: u64,
    mask: u64,
}

impl Pattern {
    #[inline(always)]
    fn fits(self, tag: u64) -> bool {
        tag & self.mask == self.tag
    }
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
    pub(crate) fn has_room(&self) -> bool {
        self.queue.has_room()
    }

    #[inline(always)]
    pub(crate) fn post(&mut self, tag: u64, mask: u64, value: T) -> Position {
        self.queue.push(Receive { pattern: Pattern { tag: tag & mask, mask }, value })
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, position: Position) -> Option<T> {
        self.queue.remove(position).map(|receive| receive.value)
    }

    #[inline(always)]
    pub(crate) fn find(&mut self, tag: u64) -> Option<Position> {
        let near = self
            .queue
            .iter()
            .take(scanned(self.queue.len()))
            .find(|(_, receive)| receive.pattern.fits(tag));
        match near {
            Some((position, _)) => Some(position),
            None if self.queue.len() == scanned(self.queue.len()) => None,
            None => self.search(tag),
        }
    }

    /// Whether there is an oldest receive, and it does not take `tag`.
    #[inline(always)]
    pub(crate) fn first_refuses(&self, tag: u64) -> bool {
        self.queue.iter().next().is_some_and(|(_, receive)| !receive.pattern.fits(tag))
    }

    /// Each with its tag and mask, oldest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, u64, &T)> {
        self.queue.iter().map(|(_, at)| (at.pattern.tag, at.pattern.mask, &at.value))
    }

    pub(crate) fn get(&self, position: Position) -> Option<&T> {
        self.queue.get(position).map(|receive| &receive.value)
    }

    /// Takes the oldest of all receives, if a message with `tag` fits it and `take` makes something of it.
    #[inline(always)]
    pub(crate) fn take_first<R>(&mut self, tag: u64, take: impl Fn(&T) -> Option<R>) -> Option<R> {
        self.queue.pop_with(
            #[inline(always)]
            |receive| receive.pattern.fits(tag).then(|| take(&receive.value))?,
        )
    }

    /// Takes the oldest receive that a message with `tag` fits, if `take` makes something of it.
    #[inline(always)]
    pub(crate) fn take_if<R>(
        &mut self,
        tag: u64,
        take: impl Fn(&T) -> Option<R> + Copy,
    ) -> Option<R> {
        self.take_first(tag, take).or_else(|| self.take_later(tag, take))
    }

    #[inline(never)]
    fn take_later<R>(&mut self, tag: u64, take: impl Fn(&T) -> Option<R>) -> Option<R> {
        // An index that is up to date is quicker than a scan that fails.
        let is_indexed = self.unindexed == self.queue.next_sequence();
        let position = if is_indexed { self.search(tag) } else { self.find(tag) }?;
        let taken = take(self.get(position)?)?;
        self.remove(position).map(|_| taken)
    }

    fn search(&mut self, tag: u64) -> Option<Position> {
        if self.unindexed != self.queue.next_sequence() {
            self.extend_indexes();
        }
        let is_live = |position| self.queue.get(position).is_some();
        match &mut self.masks[..] {
            [(mask, index)] => index.oldest(tag & *mask, is_live),
            all => all.iter_mut().filter_map(|(mask, at)| at.oldest(tag & *mask, is_live)).min(),
        }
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
            let known = masks.iter().position(|&(mask, _)| mask == receive.pattern.mask);
            let at = known.unwrap_or_else(|| {
                masks.push((receive.pattern.mask, Index::default()));
                masks.len() - 1
            });
            masks[at].1.add(receive.pattern.tag, position);
        }
        *unindexed = queue.next_sequence();
    }
}
