//! Hands out the words of a range in a ring's header.

use std::ops::Range;

#[derive(Debug, Default)]
pub(crate) struct Numbers {
    fresh: u32,
    free: Vec<u32>,
}

impl Numbers {
    pub(super) fn take(&mut self, mut range: Range<u32>) -> Option<u32> {
        self.free.pop().or_else(|| range.nth(self.fresh as usize).inspect(|_| self.fresh += 1))
    }

    pub(crate) fn give_back(&mut self, number: u32) {
        self.free.push(number);
    }
}
