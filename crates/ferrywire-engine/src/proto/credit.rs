//! Flow control for messages that may have to wait at the receiver.
//!
//! A sender may run one window ahead of the receiver's credits. While the receiver's store is over its budget, credits
//! also tell senders to offer payloads instead of sending them. Headers still flow, so order is kept and a receive for
//! the very last message still matches. A receiver thus holds its budget, and a window and the headers for each peer.

use crate::error::{Error, Result};
use crate::wire::Frame;

/// What a message costs beyond its payload.
const OVERHEAD: usize = 64;
/// The longest payload that travels with its header.
pub(super) const MAX_EAGER: usize = 1 << 30;

/// The sender's side.
#[derive(Default)]
pub(crate) struct Credit {
    /// Eager bytes that have been sent and not credited.
    spent: usize,
    pub(super) wants_offers: bool,
}

impl Credit {
    #[inline(always)]
    pub(super) fn is_within(&self, window: usize) -> bool {
        self.spent < window
    }

    #[inline(always)]
    pub(crate) fn spend(&mut self, len: usize) {
        self.spent += len + OVERHEAD;
    }

    pub(crate) fn take(&mut self, bytes: usize, full: bool) {
        (self.spent, self.wants_offers) = (self.spent.saturating_sub(bytes), full);
    }
}

/// The receiver's side.
#[derive(Default)]
pub(super) struct Debt {
    /// Eager bytes that have arrived and not been credited.
    owed: usize,
    /// Whether the peer has been asked for offers, and the eager bytes that it has sent since.
    pub(super) throttled: bool,
    overdraft: usize,
}

impl Debt {
    /// Counts eager messages, of `len` bytes in all, that have begun to arrive. True if credit is due.
    #[inline(always)]
    pub(super) fn add(&mut self, messages: usize, len: usize, window: usize) -> bool {
        self.owed += len + messages * OVERHEAD;
        self.owed >= window / 4
    }

    /// The credit for all that is owed.
    pub(super) fn pay(&mut self, window: usize, is_full: bool) -> Result<Frame> {
        // Past the request for offers, a peer has one window left, and the message that crosses its end.
        if self.throttled && self.overdraft > 2 * window {
            return Err(Error::protocol("the peer sends payloads although it has no credit"));
        }
        self.overdraft =
            if self.throttled { self.overdraft + self.owed.min(window / 2) } else { 0 };
        self.throttled |= is_full;
        Ok(Frame::Credit { bytes: std::mem::take(&mut self.owed), full: self.throttled })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: usize = 1 << 20;

    #[test]
    fn a_sender_that_keeps_to_its_credit_is_never_cut_off_and_one_that_does_not_is() {
        let (mut credit, mut debt) = (Credit::default(), Debt::default());
        let mut in_flight = 0;
        while credit.is_within(WINDOW) {
            credit.spend(1000);
            in_flight += 1;
        }
        for _ in 0..in_flight {
            if debt.add(1, 1000, WINDOW) {
                let Ok(Frame::Credit { bytes, full }) = debt.pay(WINDOW, true) else { panic!() };
                credit.take(bytes, full);
            }
        }
        assert!(credit.is_within(WINDOW) && credit.wants_offers);
        let mut flood = (0..8).map(|_| (debt.add(1, WINDOW, WINDOW), debt.pay(WINDOW, true)).1);
        assert!(flood.any(|paid| paid.is_err()));
    }
}
