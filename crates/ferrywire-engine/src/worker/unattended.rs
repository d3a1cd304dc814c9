//! The turns that the service thread takes for an application that is away.
//!
//! They are ordinary turns. What they complete waits as events, so the application hears of it in its next progress.
//! They read the network links, because a sender cannot leave until its bytes are taken. A ring outlives its sender, so
//! rings are read only for the sake of this worker's own operations and long receives, or when a peer has called.

use super::engine::Engine;
use super::summons::Need;
use crate::os::clock;
use crate::policy::tuning::{LINGER, PROMPTLY};
use crate::proto::{ActiveMessage, Event};

/// Turns in one go, so that the process's other workers get theirs.
const TURNS: usize = 64;
/// Active messages need no credit, because their handlers take them at once. Beyond this much they stay in the links.
const MOST_UNHEARD: usize = 64 << 20;
/// The same for the bytes that one receive keeps for the application to unpack.
const MOST_PUT_OFF: usize = 4 << 20;

/// When the service thread should come again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Revisit {
    AtOnce,
    /// When no other thread wants its core.
    WhenIdle,
    /// When the worker's descriptor fires.
    OnEvent,
    /// As the worker's need says.
    WhenNeeded,
}

impl Engine {
    /// Takes turns until nothing more can be done, or `is_wanted` says that the application is back.
    pub(crate) fn work_unattended(
        &mut self,
        is_wanted: &dyn Fn() -> bool,
        is_called: bool,
    ) -> Revisit {
        self.is_called |= is_called;
        if is_called || self.attended_at.is_none() {
            self.attended_at = Some(clock::precise());
        }
        if self.proto.io.events.queue.is_empty() {
            self.unheard = 0;
        }
        self.proto.io.links.pace.unattended = true;
        let mut turns = (0..TURNS).take_while(|_| !is_wanted());
        let outcome = turns.find_map(|_| self.unattended_turn());
        let (revisit, need) = outcome.unwrap_or_else(|| match self.has_lively_streams() {
            // The application may be spinning on this core as it waits for its stream, or have more to queue.
            true => (Revisit::WhenIdle, Need::Now),
            false => (Revisit::AtOnce, Need::Soon),
        });
        if outcome.is_some() {
            self.attended_at = None;
        }
        self.summons.set(need);
        self.armed &= !self.has_events() && self.proto.io.put_off == 0;
        let pace = &mut self.proto.io.links.pace;
        (pace.unattended, pace.skips_rings) = (false, false);
        // The application's next turn then goes back to polling, and says what the worker needs.
        pace.hasten();
        if pace.sleeps && !self.armed {
            self.proto.io.links.poller.signal().nudge();
        }
        revisit
    }

    /// `None` if another turn is worth taking.
    fn unattended_turn(&mut self) -> Option<(Revisit, Need)> {
        if self.unheard > MOST_UNHEARD || self.proto.io.put_off > MOST_PUT_OFF {
            return Some((Revisit::WhenNeeded, Need::Never));
        }
        self.proto.receiver.forget_matched();
        let heard = self.proto.io.events.queue.len();
        let (skips_rings, pace) =
            (!(self.has_operations() || self.is_called), &mut self.proto.io.links.pace);
        (pace.skips_rings, pace.turn, pace.poll_at) = (skips_rings, pace.turn + 1, 0);
        let moved = self.take_turn(&mut |_, _, _| false)
            || !self.ready.is_empty()
            || (skips_rings && self.has_operations());
        if moved {
            self.attended_at = Some(clock::precise());
        }
        // The application would make these copies itself when it waits, so they are worth only a core that is free.
        let gives_way = moved && self.proto.receiver.transfers[0] != 0;
        // No event tells of a copy's end, and a peer that has called will probably send more.
        let linger = LINGER[usize::from(self.proto.io.movers.gpu.lanes.is_in_use())];
        let patience = if self.is_copying() { PROMPTLY } else { linger * self.is_called.into() };
        let moved = moved
            || self.has_lively_streams()
            || self.attended_at.is_some_and(|time| clock::precise() - time < patience);
        let sleeps = !moved && self.need() != Need::Never && self.prepare_to_sleep();
        self.unheard += self.proto.io.events.queue.range(heard..).map(weight).sum::<usize>();
        match self.need() {
            _ if gives_way => Some((Revisit::WhenIdle, Need::Soon)),
            _ if moved => None,
            Need::Never => Some((Revisit::WhenNeeded, Need::Never)),
            _ if sleeps => Some((Revisit::OnEvent, Need::Never)),
            _ if self.awaits_gpu() => Some((Revisit::WhenNeeded, Need::Soon)),
            _ => None,
        }
    }
}

fn weight(event: &Event) -> usize {
    let Event::ActiveMessage(message) = event else { return 0 };
    size_of::<ActiveMessage>() + message.header.capacity() + message.data.capacity()
}
