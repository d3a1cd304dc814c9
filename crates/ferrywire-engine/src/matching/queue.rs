//! Entries in order of arrival, any of which can leave in constant time.
//!
//! The slots form a circle: the entries from `first` on, and then the free slots from `end` on, of which there is always
//! one. Adding an entry, and removing the oldest or the newest, thus changes no link.

/// Names one entry for good: it finds nothing once the entry has left. Older entries compare as less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed(4))]
pub(crate) struct Position {
    sequence: u64,
    slot: u32,
}

pub(super) struct Queue<T> {
    slots: Vec<Slot<T>>,
    first: u32,
    end: u32,
    len: usize,
    next_sequence: u64,
}

struct Slot<T> {
    sequence: u64,
    previous: u32,
    next: u32,
    value: Option<T>,
}

impl<T> Slot<T> {
    const FREE: Self = Self { sequence: 0, previous: 0, next: 0, value: None };
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { slots: vec![Slot::FREE], first: 0, end: 0, len: 0, next_sequence: 0 }
    }
}

impl<T> Queue<T> {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The sequence number that the next entry gets.
    pub(super) fn next_sequence(&self) -> u64 {
        self.next_sequence
    }

    /// Whether [`Self::push`] needs no memory.
    #[inline(always)]
    pub(super) fn has_room(&self) -> bool {
        self.slots.get(self.end as usize).is_some_and(|slot| slot.next != self.first)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, value: T) -> Position {
        if !self.has_room() {
            self.grow();
        }
        let position = Position { sequence: self.next_sequence, slot: self.end };
        let slot = &mut self.slots[position.slot as usize];
        (self.end, slot.sequence) = (slot.next, position.sequence);
        // A free slot holds nothing, so there is nothing to drop.
        std::mem::forget(slot.value.replace(value));
        self.len += 1;
        self.next_sequence += 1;
        position
    }

    #[cold]
    fn grow(&mut self) {
        self.slots.push(Slot::FREE);
        self.link_before(self.first, self.slots.len() as u32 - 1);
    }

    #[inline(always)]
    fn link_before(&mut self, next: u32, at: u32) {
        let previous = std::mem::replace(&mut self.slots[next as usize].previous, at);
        self.slots[previous as usize].next = at;
        let slot = &mut self.slots[at as usize];
        (slot.previous, slot.next) = (previous, next);
    }

    /// Whether every entry from before sequence number `sequence` has left.
    pub(super) fn has_none_before(&self, sequence: u64) -> bool {
        self.len == 0 || self.slots[self.first as usize].sequence >= sequence
    }

    #[inline(always)]
    pub(super) fn get(&self, position: Position) -> Option<&T> {
        self.slots
            .get(position.slot as usize)
            .filter(|slot| slot.sequence == { position.sequence })?
            .value
            .as_ref()
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, position: Position) -> Option<T> {
        let at = position.slot;
        let slot = self
            .slots
            .get_mut(at as usize)
            .filter(|slot| slot.sequence == { position.sequence })?;
        let (value, previous, next) = (slot.value.take()?, slot.previous, slot.next);
        self.len -= 1;
        if next == self.end {
            self.end = at;
        } else if at == self.first {
            self.first = next;
        } else {
            self.slots[previous as usize].next = next;
            self.slots[next as usize].previous = previous;
            self.link_before(self.end, at);
            self.end = at;
        }
        Some(value)
    }

    /// Removes the oldest entry if `take` makes something of it. It must own nothing then: a call to its destructor would
    /// cost the short path its registers.
    #[inline(always)]
    pub(super) fn pop_with<R>(&mut self, take: impl FnOnce(&T) -> Option<R>) -> Option<R> {
        let slot = self.slots.get_mut(self.first as usize)?;
        let taken = take(slot.value.as_ref()?)?;
        std::mem::forget(slot.value.take());
        self.len -= 1;
        // A queue that empties starts again where it is, in memory that is still cached.
        if self.len == 0 {
            self.end = self.first
        } else {
            self.first = slot.next
        }
        Some(taken)
    }

    /// Oldest first.
    #[inline(always)]
    pub(super) fn iter(&self) -> impl Iterator<Item = (Position, &T)> {
        self.iter_from(self.first)
    }

    /// The entries from sequence number `sequence` on, oldest first.
    pub(super) fn since(&self, sequence: u64) -> impl Iterator<Item = (Position, &T)> {
        let mut start = if self.has_none_before(sequence) { self.first } else { self.end };
        while start != self.first {
            let previous = self.slots[start as usize].previous;
            if self.slots[previous as usize].sequence < sequence {
                break;
            }
            start = previous;
        }
        self.iter_from(start)
    }

    #[inline(always)]
    fn iter_from(&self, mut at: u32) -> impl Iterator<Item = (Position, &T)> {
        std::iter::from_fn(move || {
            let slot = self.slots.get(at as usize)?;
            let value = slot.value.as_ref()?;
            let at = std::mem::replace(&mut at, slot.next);
            Some((Position { sequence: slot.sequence, slot: at }, value))
        })
    }
}
