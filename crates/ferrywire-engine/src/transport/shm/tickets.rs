//! Decides between a receiver that matches a message and a sender that takes it back, so that neither needs the other to
//! progress.
//!
//! A tagged message that awaits its match has one word in the header of the sender's ring. Whichever side first writes
//! the send's name there wins. Only the receiver touches the word otherwise, so a match costs no cache miss.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::os::word::Word;

/// The words of a ring's header that serve as tickets. 0 stands for having none.
pub(super) const TICKETS: Range<u32> = 192..448;
/// Marks a name as taken back. The receiver clears it on reading the `Withdraw`, which comes before the ticket's next
/// message. So a mark that it finds at a match is this message's, or that of a later one, which implies this one's.
const REVOKED: u64 = 1 << 31;

/// One message's word. Only who wins is decided here, so no access needs an ordering.
pub(crate) struct Ticket<'a, W = AtomicU64>(&'a W);

impl<'a, W: Word> Ticket<'a, W> {
    /// The number may come from the peer.
    pub(super) fn at(words: &'a [W], ticket: u32) -> Option<Self> {
        words.get(ticket as usize).filter(|_| TICKETS.contains(&ticket)).map(Self)
    }

    /// For the sender. True if the message will never be matched.
    pub(crate) fn revoke(&self, send: u64) -> bool {
        self.0.fetch_update(|old| (old != send).then_some(send | REVOKED)).is_ok()
    }

    /// For the receiver. True if the message can no longer be taken back.
    pub(crate) fn redeem(&self, send: u64) -> bool {
        self.0.fetch_update(|old| (old & REVOKED == 0).then_some(send)).is_ok()
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.0.load(Relaxed) & REVOKED != 0
    }

    /// For the receiver, once it has forgotten the message.
    pub(crate) fn clear(&self, send: u64) {
        let _ = self.0.compare_exchange(send | REVOKED, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_side_wins_also_when_a_ticket_is_reused() {
        let word = AtomicU64::new(0);
        let (ticket, [first, second, third, fourth]) =
            (Ticket(&word), [1, 2, 3, 4].map(|n| n << 32));
        assert!(ticket.redeem(first) && !ticket.revoke(first));

        // The sender gives up twice before the receiver wakes.
        assert!(ticket.revoke(second) && ticket.revoke(third));
        for send in [second, third] {
            assert!(!ticket.redeem(send));
            ticket.clear(send);
        }
        assert!(ticket.redeem(fourth));
    }

    /// The sender reuses the ticket at once if it has won, and takes that message back too.
    #[test]
    fn under_loom_a_message_is_matched_or_taken_back() {
        loom::model(|| {
            let word = std::sync::Arc::new(loom::sync::atomic::AtomicU64::new(0));
            let shared = word.clone();
            let sender = loom::thread::spawn(move || {
                let ticket = Ticket(&*shared);
                ticket.revoke(1 << 32) && ticket.revoke(2 << 32)
            });
            let is_matched = Ticket(&*word).redeem(1 << 32);
            assert_ne!(is_matched, sender.join().unwrap());
        });
    }
}
