//! Whether a peer still answers on the queue pair that carries its frames.
//!
//! A quiet link is probed, and the NIC fails a probe that goes unanswered. That takes seconds, so a worker keeps the sockets of
//! its first few peers, whose kernels end them at once at a death. Such an end may as well be the work of a firewall: it only
//! makes the probes frequent and impatient for a while.

use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};
use crate::os::clock::{self, Millis};
use crate::os::poller::Watched;
use crate::os::tcp_socket::TcpSocket;

/// For how long a peer whose socket has ended is in doubt, since a dying process may close that before its queue pairs.
const DOUBT: Millis = 2000;
/// For how long it may then leave probes unanswered. Each makes up for a lost one before it.
const PATIENCE: Millis = 400;

/// A kept socket, with a share in the worker's count of them.
pub(super) type Lifeline = (Watched<TcpSocket>, Arc<()>);

pub(super) struct Liveness {
    lifeline: Option<Lifeline>,
    doubted_since: Option<Millis>,
    /// The queue pair's count of ended requests when that last changed, and the time.
    heard: (u32, Millis),
    /// When the first probe since then was posted.
    asked_at: Option<Millis>,
}

impl Liveness {
    pub(super) fn new(lifeline: Option<Lifeline>) -> Self {
        Self { lifeline, doubted_since: None, heard: (0, clock::now()), asked_at: None }
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.doubted_since.is_some()
    }

    /// Lets go of a socket that has ended.
    pub(super) fn check_socket(&mut self) -> Result<()> {
        match self.lifeline.as_ref().map(|(socket, _)| socket.receive(&mut [0])) {
            None | Some(Ok(0)) => {}
            Some(Ok(_)) => {
                return Err(Error::protocol("the peer wrote to the socket of an RDMA link"));
            }
            Some(Err(error)) => {
                let is_ended_by_peer = error.kind() == ErrorKind::ConnectionReset;
                (self.lifeline, self.asked_at) = (None, None);
                self.doubted_since = is_ended_by_peer.then(clock::now);
            }
        }
        Ok(())
    }

    /// Answers whether to probe a queue pair that has `ended` so many requests, and may be quiet for `interval`. Every completion
    /// up to the time `polled` has been seen.
    pub(super) fn is_probe_due(
        &mut self,
        ended: u32,
        interval: Option<Millis>,
        polled: Option<Millis>,
    ) -> Result<bool> {
        let now = clock::now();
        if ended != self.heard.0 {
            let asked_at = self.asked_at.take();
            self.doubted_since.take_if(|since| asked_at.is_some_and(|time| time >= *since + DOUBT));
            self.heard = (ended, now);
        }
        if self.is_in_doubt()
            && self.asked_at.zip(polled).is_some_and(|(asked, polled)| polled >= asked + PATIENCE)
        {
            return Err(Error::PEER_GONE);
        }
        let is_quiet = self.asked_at.is_none()
            && interval.is_some_and(|it| now >= self.heard.1.saturating_add(it));
        let is_due = is_quiet || self.is_in_doubt();
        self.asked_at = self.asked_at.or(is_due.then_some(now));
        Ok(is_due)
    }
}
