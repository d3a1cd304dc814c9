//! The turns that the service thread takes for an application that is away.
//!
//! They are ordinary turns. What they complete waits as events, so the application hears of it in its next progress.
//! They read the network links, because a sender cannot leave until its bytes are taken. A ring outlives its sender, so
//! rings are read only for the sake of this worker's own operations.

use crate::state::{ActiveMessage, Engine, Event, Need, Peer};

/// Turns in one go, so that the process's other workers get theirs.
const TURNS: usize = 64;
/// Active messages need no credit, because their handlers take them at once. Beyond this much they stay in the links.
const MOST_UNHEARD: usize = 64 << 20;

/// When the service thread should come again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Revisit {
    AtOnce,
    /// When the worker's descriptor fires.
    OnEvent,
    /// As the worker's need says.
    WhenNeeded,
}

impl Engine {
    /// Whether something that this worker has accepted, or a link that is being made, waits for its next turn.
    #[inline]
    pub(super) fn has_work_in_hand(&self) -> bool {
        let work = &self.work;
        let linking = work.dialling.len()
            | work.unlinked.len()
            | work.muted.len()
            | self.pending.len()
            | self.nics.pairing.len();
        linking != 0 || self.has_operations()
    }

    #[inline]
    fn has_operations(&self) -> bool {
        let work = &self.work;
        let listed = self.sends.len()
            | work.accessing.len()
            | work.closing.len()
            | self.nics.rdma_ops.len()
            | self.ordered.calls.len();
        listed != 0
            || self.lanes.is_busy()
            || work.busy.iter().any(|&id| self.peers.get(id).is_some_and(Peer::has_work))
    }

    pub(super) fn need(&self) -> Need {
        if self.has_work_in_hand() {
            Need::Soon
        } else if self.pace.network_links != 0 {
            Need::Eventually
        } else {
            Need::Never
        }
    }

    /// Takes turns until nothing more can be done, or `is_wanted` says that the application is back.
    pub(crate) fn work_unattended(&mut self, is_wanted: &dyn Fn() -> bool) -> Revisit {
        if self.events.is_empty() {
            self.pace.unheard = 0;
        }
        self.pace.unattended = true;
        let mut turns = (0..TURNS).take_while(|_| !is_wanted());
        let outcome = turns.find_map(|_| self.unattended_turn());
        let (revisit, need) = outcome.unwrap_or((Revisit::AtOnce, Need::Soon));
        (self.pace.unattended, self.pace.skips_rings) = (false, false);
        self.summons.set(need);
        // The application's next turn then goes back to polling, and says what the worker needs.
        self.pace.hasten();
        self.pace.armed &= !self.has_events();
        if self.pace.sleeps && !self.pace.armed {
            self.poller.signal().nudge();
        }
        revisit
    }

    /// `None` if another turn is worth taking.
    fn unattended_turn(&mut self) -> Option<(Revisit, Need)> {
        if self.pace.unheard > MOST_UNHEARD {
            return Some((Revisit::WhenNeeded, Need::Never));
        }
        let heard = self.events.len();
        self.forget_accessed();
        self.pace.skips_rings = !self.has_operations();
        (self.pace.turn, self.pace.poll_at) = (self.pace.turn + 1, 0);
        let moved = self.take_turn(|_| false)
            || self.pace.sockets_ready
            || (self.pace.skips_rings && self.has_operations());
        let sleeps = !moved && self.need() != Need::Never && self.prepare_to_sleep();
        self.pace.unheard += self.events.range(heard..).map(weight).sum::<usize>();
        match self.need() {
            _ if moved => None,
            Need::Never => Some((Revisit::WhenNeeded, Need::Never)),
            _ if sleeps => Some((Revisit::OnEvent, Need::Never)),
            // No event tells of a GPU's progress.
            _ if self.lanes.is_busy() || self.ordered.gates.is_expecting() => {
                Some((Revisit::WhenNeeded, Need::Soon))
            }
            _ => None,
        }
    }
}

fn weight(event: &Event) -> usize {
    let Event::ActiveMessage(message) = event else { return 0 };
    size_of::<ActiveMessage>() + message.header.capacity() + message.data.capacity()
}
