//! Flow control for messages that may have to wait at the receiver.
//!
//! A sender may run one window ahead of the receiver's credits. While the receiver's store is over its budget, credits
//! also tell senders to offer payloads instead of sending them. Headers still flow, so order is kept and a receive for
//! the very last message still matches. A receiver thus holds its budget, and a window and the headers for each peer.

use crate::error::Error;
use crate::kinds::Path;
use crate::policy::tuning::{NETWORK_WINDOW, RING_WINDOW};
use crate::report;
use crate::state::{Engine, Peer, PeerId};
use crate::wire::frame::Frame;

/// What a message costs beyond its payload.
const OVERHEAD: usize = 64;
/// The longest payload that travels with its header.
pub(super) const MAX_EAGER: usize = 1 << 30;
/// Offers, puts and answers that one peer can have this worker keep. Each stands for a request that the peer holds.
const MAX_KEPT: usize = 1 << 23;

impl Peer {
    #[inline]
    fn window(&self) -> usize {
        if matches!(self.path, Path::Tcp | Path::Verbs) { NETWORK_WINDOW } else { RING_WINDOW }
    }

    #[inline]
    pub(super) fn has_credit(&self) -> bool {
        self.credit > -(self.window() as isize)
    }

    #[inline]
    pub(super) fn spend_credit(&mut self, len: usize) {
        self.credit -= (len + OVERHEAD) as isize;
    }

    /// Counts eager messages, of `len` bytes in all, that have begun to arrive. True if credit is due.
    #[inline(always)]
    pub(crate) fn owe(&mut self, messages: usize, len: usize) -> bool {
        self.owed += len + messages * OVERHEAD;
        self.owed >= self.window() / 4
    }

    pub(super) fn take_credit(&mut self, bytes: usize, full: bool) {
        self.credit = self.credit.saturating_add_unsigned(bytes).min(0);
        self.wants_offers = full;
    }
}

impl Engine {
    /// [`Peer::owe`], and the credit if that is due.
    #[inline(always)]
    pub(super) fn owe_credit(&mut self, id: PeerId, messages: usize, len: usize) {
        if self.peers[id].owe(messages, len) {
            self.give_credit(id);
        }
    }

    #[cold]
    pub(crate) fn give_credit(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        // Past the request for offers, a peer has one window left, and the message that crosses its end.
        if peer.throttled && peer.overdraft > 2 * peer.window() {
            let error = Error::protocol("the peer sends payloads although it has no credit");
            return self.doom(id, error, String::new());
        }
        peer.overdraft =
            if peer.throttled { peer.overdraft + peer.owed.min(peer.window() / 2) } else { 0 };
        if self.store.is_full() && !peer.throttled {
            peer.throttled = true;
            self.work.throttled.push(id);
            report::warn_full(self.context.max_unexpected);
        }
        let frame = Frame::Credit { bytes: std::mem::take(&mut peer.owed), full: peer.throttled };
        self.answer(id, frame);
    }

    /// Fails the peers that have this worker keep too much for them.
    pub(crate) fn check_limits(&mut self) {
        for index in 0..self.work.hot.len() {
            let (id, peer) = (self.work.hot[index], &self.peers[self.work.hot[index]]);
            if peer.unanswered.len() + peer.control.len() + peer.rma.landing + peer.rma.replies
                > MAX_KEPT
            {
                let error = Error::protocol("the peer has over 8,388,608 operations waiting here");
                self.doom(id, error, String::new());
            }
        }
    }

    /// Called when a message leaves the store.
    #[inline]
    pub(super) fn lift_throttles(&mut self) {
        while !self.work.throttled.is_empty() && self.store.has_room() {
            if let Some((id, peer)) =
                self.work.throttled.pop().and_then(|id| Some((id, self.peers.get_mut(id)?)))
            {
                peer.throttled = false;
                self.give_credit(id);
            }
        }
    }
}
