//! Numbers a link's segments, and puts them in order again. It knows nothing of the provider.

use std::collections::VecDeque;

use crate::error::{Error, Result};

/// How many segments may be sent that the peer has not read: 0.5 MiB.
pub(super) const WINDOW: u32 = 64;

#[derive(Default)]
pub(super) struct Sending {
    pub(super) next: u32,
    /// How many the peer has read.
    read: u32,
    /// From the oldest that is not known to have arrived: the mark behind each, and whether it has.
    unsettled: VecDeque<(u64, bool)>,
    /// The mark up to which all have arrived.
    pub(super) delivered: u64,
}

impl Sending {
    pub(super) fn has_room(&self) -> bool {
        self.next.wrapping_sub(self.read) < WINDOW
    }

    /// Numbers a segment that ends at `mark`.
    pub(super) fn add(&mut self, mark: u64) -> u32 {
        self.unsettled.push_back((mark, false));
        self.next = self.next.wrapping_add(1);
        self.next.wrapping_sub(1)
    }

    /// The peer's endpoint has a segment.
    pub(super) fn on_arrived(&mut self, number: u32) {
        let oldest = self.next.wrapping_sub(self.unsettled.len() as u32);
        let at = self.unsettled.get_mut(number.wrapping_sub(oldest) as usize);
        at.into_iter().for_each(|(_, has_arrived)| *has_arrived = true);
        while let Some((mark, _)) = self.unsettled.pop_front_if(|(_, has_arrived)| *has_arrived) {
            self.delivered = mark;
        }
    }

    /// The peer has read `count` in all. An older count may come after a newer one.
    pub(super) fn on_read(&mut self, count: u32) {
        if count.wrapping_sub(self.read) <= self.next.wrapping_sub(self.read) {
            while self.read != count {
                self.on_arrived(self.read);
                self.read = self.read.wrapping_add(1);
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Receiving {
    read: u32,
    /// The count that the peer was last sent.
    told: u32,
    /// How many there are in all, once the peer has shut the link down.
    pub(super) total: Option<u32>,
    /// Copies of the segments from `read` on that have come.
    early: VecDeque<Option<Vec<u8>>>,
}

impl Receiving {
    /// True if the segment is to be read now, where it lies. Unless the link `is_up`, none is.
    pub(super) fn admit(&mut self, number: u32, bytes: &[u8], is_up: bool) -> Result<bool> {
        match number.wrapping_sub(self.read) as i32 {
            ..0 => {}
            0 if is_up => {
                self.advance();
                return Ok(true);
            }
            ahead if ahead < WINDOW as i32 => {
                self.early.resize(self.early.len().max(ahead as usize + 1), None);
                self.early[ahead as usize].get_or_insert_with(|| bytes.to_vec());
            }
            _ => return Err(Error::protocol("the peer sent a segment beyond its window")),
        }
        Ok(false)
    }

    /// The next segment, if it has come early.
    pub(super) fn next_early(&mut self) -> Option<Vec<u8>> {
        self.has_next().then(|| self.advance())?
    }

    pub(super) fn has_next(&self) -> bool {
        matches!(self.early.front(), Some(Some(_)))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.total == Some(self.read)
    }

    fn advance(&mut self) -> Option<Vec<u8>> {
        self.read = self.read.wrapping_add(1);
        self.early.pop_front().flatten()
    }

    /// Whether the count is worth a datagram of its own.
    pub(super) fn is_owed(&self) -> bool {
        self.read.wrapping_sub(self.told) >= WINDOW / 2
    }

    /// The count, for a datagram that is about to go.
    pub(super) fn tell(&mut self) -> u32 {
        self.told = self.read;
        self.read
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    enum Flying {
        Segment(u32, u64),
        Completion(u32),
        Count(u32),
    }

    proptest! {
        /// Segments, completions and counts overtake each other freely, some segments come twice, and the numbers wrap.
        #[test]
        fn any_order_of_arrival_reads_as_it_was_sent(picks in prop::collection::vec(any::<(u16, bool)>(), 50)) {
            const TOTAL: u64 = 400;
            let start = u32::MAX - 100;
            let mut sending = Sending { next: start, read: start, ..Sending::default() };
            let mut receiving = Receiving { read: start, told: start, ..Receiving::default() };
            let (mut flying, mut sent, mut got) = (Vec::new(), 0, Vec::<u8>::new());
            let mut arrived = vec![false; TOTAL as usize];
            for (step, &(pick, repeats)) in picks.iter().cycle().enumerate() {
                while sent < TOTAL && sending.has_room() {
                    flying.push(Flying::Segment(sending.add(sent + 1), sent));
                    sent += 1;
                }
                if flying.is_empty() {
                    break;
                }
                match flying.swap_remove((usize::from(pick) + step) % flying.len()) {
                    Flying::Segment(number, value) => {
                        let is_first = !std::mem::replace(&mut arrived[value as usize], true);
                        flying.push(match repeats && is_first {
                            true => Flying::Segment(number, value),
                            false => Flying::Completion(number),
                        });
                        let bytes = value.to_le_bytes();
                        got.extend(receiving.admit(number, &bytes, true).unwrap().then_some(bytes).iter().flatten());
                        got.extend(std::iter::from_fn(|| receiving.next_early()).flatten());
                        flying.extend(receiving.is_owed().then(|| Flying::Count(receiving.tell())));
                    }
                    Flying::Completion(number) => sending.on_arrived(number),
                    Flying::Count(count) => sending.on_read(count),
                }
                prop_assert!(arrived[..sending.delivered as usize].iter().all(|&has| has));
            }
            prop_assert_eq!(got, (0..TOTAL).flat_map(u64::to_le_bytes).collect::<Vec<_>>());
            prop_assert_eq!(sending.delivered, TOTAL);
        }
    }

    #[test]
    fn a_peer_cannot_have_more_than_a_window_kept_or_read_what_was_not_sent() {
        assert_eq!(Receiving::default().admit(WINDOW - 1, &[1], true), Ok(false));
        assert!(Receiving::default().admit(WINDOW, &[1], true).is_err());
        let mut sending = Sending::default();
        sending.add(10);
        sending.on_read(2);
        assert_eq!(sending.delivered, 0);
    }
}
