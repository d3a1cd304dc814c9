//! The two commonest turns, in a few dozen instructions: nothing has happened, or the short message that the application
//! was waiting for has arrived. Between cores that share a cache, these instructions are half of the latency.

use crate::os::clock;
use crate::span::Span;
use crate::state::{ActiveMessage, Engine, PeerId, Received};
use crate::wire::frame::Kind;

/// What came of [`Engine::fast_path`]. What it gives is older than any event.
#[must_use]
pub enum FastPath {
    /// Call [`Engine::finish_turn`].
    Unfinished,
    /// Nothing has happened.
    Idle,
    /// Something has happened, and may have left events.
    Moved,
    /// A receive has completed.
    Received(Received),
    /// An active message has arrived.
    Active(Box<ActiveMessage>),
}

impl Engine {
    /// Begins a turn.
    #[inline(always)]
    pub fn fast_path(&mut self) -> FastPath {
        self.pace.turn += 1;
        self.summons.note_progress();
        if self.pace.turn >= self.pace.poll_at || self.has_work() || self.has_events() {
            return FastPath::Unfinished;
        }
        let Self { peers, work, pace, posted, spare_messages, .. } = self;
        for &id in &work.hot {
            let Some(peer) = peers.get_mut(id) else { return FastPath::Unfinished };
            let Some(link) = peer.link.shm_mut() else { return FastPath::Unfinished };
            let Some(awaited) = link.poll() else { continue };
            if posted.len() <= 1 {
                link.prepare_answer(awaited.frame);
            }
            // More may have piled up behind it, and the other links must have their share.
            if peer.read_in_turn + 1 == pace.turn {
                return FastPath::Unfinished;
            }
            if let Some((tag, payload)) = awaited.tagged() {
                let len = payload.len();
                let Some((into, token)) = posted.take_first(
                    tag,
                    #[inline(always)]
                    |receive| receive.place(len),
                ) else {
                    return FastPath::Unfinished;
                };
                into.write(payload);
                link.pass(awaited.frame);
                (peer.read_in_turn, peer.active) = (pace.turn, true);
                if peer.owe(1, len) {
                    self.give_credit(id);
                }
                return FastPath::Received(Received { token, tag, len });
            }
            if awaited.kind == Kind::Frame as u8 {
                return if self.follow_up(id, awaited.frame) {
                    FastPath::Moved
                } else {
                    FastPath::Unfinished
                };
            }
            let Some(message) = awaited.active(spare_messages) else { return FastPath::Unfinished };
            link.pass(awaited.frame);
            (peer.read_in_turn, peer.active) = (pace.turn, true);
            return FastPath::Active(message);
        }
        if clock::now() == pace.now { FastPath::Idle } else { FastPath::Unfinished }
    }

    /// A whole turn for the next step of a rendezvous, if the worker has no other operation.
    #[inline(never)]
    fn follow_up(&mut self, id: PeerId, frame: Span) -> bool {
        if self.sends.len() + self.receives.len() + self.posted.len() != 1 {
            return false;
        }
        let peer = &mut self.peers[id];
        (peer.read_in_turn, peer.active, self.pace.in_progress) = (self.pace.turn, true, true);
        self.read_awaited(id, frame);
        if self.has_work() {
            self.do_work();
        }
        self.pace.in_progress = false;
        true
    }
}
