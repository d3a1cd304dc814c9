//! A worker's end. It waits for two things, and no timeout stands in for either: the sends that have completed must
//! reach their peers' hosts, and no peer may still be copying into a receive.

use std::time::{Duration, Instant};

use crate::error::Error;
use crate::os::unwind::abort_on_panic;
use crate::state::{Engine, Id, PeerId, Receive, ReceiveId};
use crate::transport::Link;
use crate::wire::frame::{Frame, Kind};
use crate::wire::words::Reader;

const NAP: Duration = Duration::from_micros(200);
/// After so long, the user is told what the worker waits for.
const WORTH_A_WARNING: Duration = Duration::from_secs(5);

impl Drop for Engine {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // Unwinding would free buffers that a peer may be writing.
            abort_on_panic(|| self.leave());
        }
    }
}

impl Engine {
    fn leave(&mut self) {
        let mut awaited = self.begin_leaving();
        let mut warn_at = Some(Instant::now() + WORTH_A_WARNING);
        while let Some(peer) = self.awaits(&mut awaited) {
            if warn_at.take_if(|time| Instant::now() >= *time).is_some() {
                log::warn!(
                    "the worker's end waits for peer {peer:016x}, which seems to be paused with \
                     messages still to take or a copy still to finish"
                );
            }
            std::thread::sleep(NAP);
        }
    }

    /// Shuts every link down, and lists the peers to wait for.
    pub(crate) fn begin_leaving(&mut self) -> Vec<PeerId> {
        self.release_gpu_streams();
        let awaited: Vec<_> = self.peers.keys().collect();
        awaited.iter().for_each(|&id| self.take_leave(id));
        awaited
    }

    /// Strikes off the peers that need no more waiting for, and names one of the others.
    pub(crate) fn awaits(&mut self, awaited: &mut Vec<PeerId>) -> Option<u64> {
        awaited.retain(|&id| self.is_copying_in(id) || self.is_delivering(id));
        awaited.first().map(|&id| self.peers[id].worker)
    }

    fn take_leave(&mut self, id: PeerId) {
        self.finish_writing(id);
        self.cut(id, Error::CANCELED);
        self.peers[id].link.shut_down();
        for receive in self.receives_from(id, Receive::is_shared) {
            self.end_receive(receive, Err(Error::CANCELED));
        }
    }

    /// Reads a local peer's frames, and ignores all but those that say that it has stopped writing.
    fn is_copying_in(&mut self, id: PeerId) -> bool {
        let may_write = |engine: &Self| {
            engine.peers[id].link.shm().is_some_and(|link| !link.has_hung_up())
                && !engine.receives_from(id, Receive::is_shared).is_empty()
        };
        if !may_write(self) {
            return false;
        }
        self.on_local_sockets(id);
        while let Ok(Some((kind, bytes))) = self.peers[id].link.next() {
            if let (Kind::Frame, Ok(Frame::Wrote { receive, len, written })) =
                (kind, Reader(bytes.bytes()).take())
                && let receive = ReceiveId::from_word(receive)
                && self.receives.get(receive).is_some_and(|receive| receive.peer == id)
            {
                let _ = self.on_wrote(receive, len, written);
            }
        }
        may_write(self)
    }

    /// Closing a socket that has unread bytes, or gets more, discards what the other host has not acknowledged. A queue
    /// pair that ends takes that with it too.
    fn is_delivering(&mut self, id: PeerId) -> bool {
        if matches!(self.peers[id].link, Link::Verbs(_)) {
            self.poll_nics_at_the_end();
        }
        let (peer, patience) = (&mut self.peers[id], self.context.config().keepalive);
        let is_alive = match &mut peer.link {
            Link::Tcp(link) => {
                link.discard_input().is_ok()
                    && patience.is_none_or(|limit| link.check_alive(limit).is_ok())
            }
            Link::Verbs(link) => link.check_socket().is_ok(),
            _ => false,
        };
        is_alive && !peer.broken && !peer.link.has_delivered(peer.link.written())
    }
}
