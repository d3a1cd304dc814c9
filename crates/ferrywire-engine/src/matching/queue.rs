//! Entries in order of arrival, any of which can leave in constant time.

const NONE: u32 = u32::MAX;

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
    last: u32,
    /// The first free slot. They are chained through `next`.
    free: u32,
    len: usize,
    next_sequence: u64,
}

struct Slot<T> {
    sequence: u64,
    previous: u32,
    next: u32,
    value: Option<T>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), first: NONE, last: NONE, free: NONE, len: 0, next_sequence: 0 }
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
        self.free != NONE
    }

    #[inline(always)]
    pub(super) fn push(&mut self, value: T) -> Position {
        if self.free == NONE {
            self.grow();
        }
        let position = Position { sequence: self.next_sequence, slot: self.free };
        let slot = &mut self.slots[position.slot as usize];
        self.free = slot.next;
        (slot.sequence, slot.previous, slot.next) = (position.sequence, self.last, NONE);
        // A free slot holds nothing, so there is nothing to drop.
        std::mem::forget(slot.value.replace(value));
        match self.slots.get_mut(self.last as usize) {
            Some(last) => last.next = position.slot,
            None => self.first = position.slot,
        }
        self.last = position.slot;
        self.len += 1;
        self.next_sequence += 1;
        position
    }

    #[cold]
    fn grow(&mut self) {
        self.free = self.slots.len() as u32;
        self.slots.push(Slot { sequence: 0, previous: NONE, next: NONE, value: None });
    }

    /// Whether every entry from before sequence number `sequence` has left.
    pub(super) fn has_none_before(&self, sequence: u64) -> bool {
        self.slots.get(self.first as usize).is_none_or(|oldest| oldest.sequence >= sequence)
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
        let slot = self
            .slots
            .get_mut(position.slot as usize)
            .filter(|slot| slot.sequence == { position.sequence })?;
        let value = slot.value.take()?;
        let (previous, next) = (slot.previous, slot.next);
        slot.next = self.free;
        self.free = position.slot;
        match self.slots.get_mut(previous as usize) {
            Some(slot) => slot.next = next,
            None => self.first = next,
        }
        match self.slots.get_mut(next as usize) {
            Some(slot) => slot.previous = previous,
            None => self.last = previous,
        }
        self.len -= 1;
        Some(value)
    }

    /// Removes the oldest entry if `take` makes something of it.
    #[inline(always)]
    pub(super) fn pop_with<R>(&mut self, take: impl FnOnce(&T) -> Option<R>) -> Option<R> {
        let at = self.first;
        let slot = self.slots.get_mut(at as usize)?;
        let taken = take(slot.value.as_ref()?)?;
        slot.value = None;
        self.first = std::mem::replace(&mut slot.next, self.free);
        self.free = at;
        match self.slots.get_mut(self.first as usize) {
            Some(next) => next.previous = NONE,
            None => self.last = NONE,
        }
        self.len -= 1;
        Some(taken)
    }

    /// Oldest first.
    #[inline(always)]
    pub(super) fn iter(&self) -> impl Iterator<Item = (Position, &T)> {
        self.iter_from(self.first)
    }

    /// The entries from sequence number `sequence` on, oldest first.
    pub(super) fn since(&self, sequence: u64) -> impl Iterator<Item = (Position, &T)> {
        let (mut start, mut at) = (NONE, self.last);
        while let Some(slot) = self.slots.get(at as usize).filter(|slot| slot.sequence >= sequence)
        {
            (start, at) = (at, slot.previous);
        }
        self.iter_from(start)
    }

    #[inline(always)]
    fn iter_from(&self, mut at: u32) -> impl Iterator<Item = (Position, &T)> {
        std::iter::from_fn(move || {
            let slot = self.slots.get(at as usize)?;
            let position =
                Position { sequence: slot.sequence, slot: std::mem::replace(&mut at, slot.next) };
            Some((position, slot.value.as_ref()?))
        })
    }
}
