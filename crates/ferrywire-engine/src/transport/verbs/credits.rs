//! Shares a port's receive buffers out among its peers, so that no segment ever finds the queue empty.
//!
//! Every peer has a few buffers of its own, and those that send much borrow from a common stock. A NIC therefore acknowledges
//! what it is sent even while its worker stands still, and the sender's buffers come free for other peers.

/// The credits that a peer always has.
const FLOOR: u32 = 2;
const MOST_BORROWED: u32 = 126;
/// With a buffer each for a segment that only returns credits, and for the last one.
pub(super) const PER_PEER: usize = FLOOR as usize + 2;

/// The common stock.
pub(super) struct Stock {
    size: u32,
    left: u32,
}

/// What one peer may send ahead.
pub(super) struct Window {
    size: u32,
    /// The credits that it has, or that are on their way to it.
    left: u32,
}

impl Stock {
    pub(super) fn new(size: u32) -> Self {
        Self { size, left: size }
    }

    /// New peers borrow only from the upper half, since one that never sends gives nothing back.
    pub(super) fn open(&mut self) -> Window {
        let borrowed = (self.left.saturating_sub(self.size / 2) / 2).min(MOST_BORROWED);
        self.left -= borrowed;
        Window { size: FLOOR + borrowed, left: FLOOR + borrowed }
    }

    pub(super) fn close(&mut self, window: &Window) {
        self.left += window.size - FLOOR;
    }

    /// Gives a window that has run low a third of what the others have left. One that has more shrinks towards that.
    pub(super) fn resize(&mut self, window: &mut Window) {
        self.close(window);
        window.size = (FLOOR + (self.left / 3).min(MOST_BORROWED)).max(2 * window.left);
        self.left -= window.size - FLOOR;
    }
}

impl Window {
    pub(super) fn size(&self) -> u32 {
        self.size
    }

    #[inline]
    pub(super) fn spend(&mut self) {
        self.left = self.left.saturating_sub(1);
    }

    /// Whether credits are worth a segment of their own. That carries at least half the window, so no second one follows before
    /// the peer has read it.
    #[inline]
    pub(super) fn is_low(&self) -> bool {
        2 * self.left < self.size
    }

    /// The credits that fill it again.
    #[inline]
    pub(super) fn refill(&mut self) -> u32 {
        self.size - std::mem::replace(&mut self.left, self.size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_never_outgrow_the_stock_and_busy_peers_get_a_share() {
        let (mut stock, mut random) = (Stock::new(384), fastrand::Rng::with_seed(1));
        let mut windows: Vec<_> = (0..100).map(|_| stock.open()).collect();
        for _ in 0..100_000 {
            let window = &mut windows[random.usize(96..100)];
            window.spend();
            if window.is_low() {
                stock.resize(window);
                assert!(2 * window.refill() >= window.size);
            }
            assert_eq!(windows.iter().map(|at| at.size - FLOOR).sum::<u32>() + stock.left, 384);
        }
        assert!(windows[96..].iter().all(|window| window.size >= 24));
    }
}
