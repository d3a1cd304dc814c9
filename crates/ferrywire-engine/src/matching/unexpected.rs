//! Messages that wait for a receive.

use super::index::{Index, is_mostly_stale, scanned};
use super::queue::{Position, Queue};

/// Each index costs memory for every waiting message. MPI uses four masks.
const MAX_VIEWS: usize = 8;

pub(crate) struct Unexpected<T> {
    queue: Queue<(u64, T)>,
    /// The most recently used first.
    views: Vec<View>,
}

/// The messages by the bits of their tags that one mask keeps.
struct View {
    mask: u64,
    index: Index,
    /// Messages from this sequence number on are not in the index yet.
    unindexed: u64,
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self { queue: Queue::default(), views: Vec::new() }
    }
}

impl<T: Copy> Unexpected<T> {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.queue.len() == 0
    }

    /// Whether a search may need an index.
    #[inline(always)]
    pub(crate) fn is_long(&self) -> bool {
        scanned(self.queue.len()) != self.queue.len()
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, tag: u64, value: T) -> Position {
        self.queue.push((tag, value))
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, position: Position) {
        self.queue.remove(position);
    }

    /// Oldest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = T> {
        self.queue.iter().map(|(_, &(_, value))| value)
    }

    /// The oldest message that fits.
    #[inline(always)]
    pub(crate) fn find(&mut self, tag: u64, mask: u64) -> Option<T> {
        let near = self
            .queue
            .iter()
            .take(scanned(self.queue.len()))
            .find(|(_, (theirs, _))| (theirs ^ tag) & mask == 0);
        let position = match near {
            Some((position, _)) => position,
            None if self.queue.len() == scanned(self.queue.len()) => return None,
            None => self.look_up(tag, mask)?,
        };
        self.queue.get(position).map(|&(_, value)| value)
    }

    #[inline(never)]
    fn look_up(&mut self, tag: u64, mask: u64) -> Option<Position> {
        let Self { queue, views } = self;
        let at = views.iter().position(|view| view.mask == mask).unwrap_or_else(|| {
            views.truncate(MAX_VIEWS - 1);
            views.push(View { mask, index: Index::default(), unindexed: 0 });
            views.len() - 1
        });
        views[..=at].rotate_right(1);
        let view = &mut views[0];
        let stale = || {
            queue.has_none_before(view.unindexed) || is_mostly_stale(view.index.len(), queue.len())
        };
        if view.unindexed != queue.next_sequence() && stale() {
            view.index.clear();
            view.unindexed = 0;
        }
        for (position, (theirs, _)) in queue.since(view.unindexed) {
            view.index.add(theirs & mask, position);
        }
        view.unindexed = queue.next_sequence();
        view.index.oldest(tag & mask, |at| queue.get(at).is_some())
    }
}
