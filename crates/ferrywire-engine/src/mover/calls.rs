//! Calls the service thread of a peer that has been silent for a while, and has accesses to make or a full ring to read.
//!
//! The peer thus pays nothing while nobody waits for it, and nothing while its application progresses.

use std::time::{Duration, Instant};

use crate::ids::PeerId;
use crate::os::clock;
use crate::os::port::Call;
use crate::policy::tuning::{POLL_SOON, SILENCE};
use crate::transport::Links;
use crate::wire::Request;
use crate::wire::words::Writer;

#[derive(Default)]
pub(crate) struct Calls(Vec<Awaited>);

struct Awaited {
    peer: PeerId,
    port: u64,
    /// The last turn in which it was heard.
    heard_in: u64,
    /// Absent until it is first looked at, so that a prompt answer costs no reading of the clock.
    due: Option<Instant>,
    interval: Duration,
}

impl Calls {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Begins to wait for a peer whose process has this service port.
    pub(crate) fn expect(&mut self, links: &mut Links, peer: PeerId, port: u64) {
        if port != 0 && !self.0.iter().any(|awaited| awaited.peer == peer) {
            let (heard_in, interval) = (links[peer].read_in_turn, SILENCE.start);
            self.0.push(Awaited { peer, port, heard_in, due: None, interval });
            links.pace.poll_at = links.pace.poll_at.min(links.pace.turn + POLL_SOON);
        }
    }

    /// Makes the calls that are due, and forgets the peers that are no longer waited for.
    pub(crate) fn tend(&mut self, links: &Links, is_awaited: impl Fn(PeerId) -> bool) {
        let now = clock::precise();
        self.0.retain_mut(|awaited| {
            let Some(peer) = links.sound(awaited.peer).ok().filter(|_| is_awaited(awaited.peer))
            else {
                return false;
            };
            let is_heard =
                std::mem::replace(&mut awaited.heard_in, peer.read_in_turn) != peer.read_in_turn;
            if is_heard || awaited.due.is_none() {
                (awaited.interval, awaited.due) = (SILENCE.start, Some(now + SILENCE.start));
            } else if awaited.due <= Some(now) {
                let request = Writer::of(&Request::Attend { worker: peer.worker });
                // It fails for a peer in another network namespace, or of another user, whose application must then progress.
                let is_made = Call::make(awaited.port, request.bytes()).is_ok();
                awaited.interval =
                    if is_made { SILENCE.end.min(2 * awaited.interval) } else { SILENCE.end };
                awaited.due = Some(now + awaited.interval);
            }
            true
        });
    }

    /// How long it is until the next call.
    pub(crate) fn next(&self) -> Option<Duration> {
        let left = |due: Instant| due.saturating_duration_since(clock::precise());
        self.0.iter().map(|awaited| awaited.due.map_or(Duration::ZERO, left)).min()
    }
}
