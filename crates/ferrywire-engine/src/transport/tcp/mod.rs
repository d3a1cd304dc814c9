//! A link over one TCP connection.
//!
//! Each frame is preceded by one word: its length, and its kind in the top byte. Short frames are gathered and written
//! together. A long payload follows its header as one `More` frame, written from the sender's own buffer and read
//! into the receiver's.

mod dial;
mod greeter;
mod inbox;
mod outbox;

use std::time::Duration;

pub(crate) use dial::{Dial, Dialled};
pub(crate) use greeter::Greeter;
use inbox::Inbox;
use outbox::Outbox;

use super::link::Outbound;
use crate::error::{Error, ErrorKind, Result};
use crate::os::poller::Watched;
use crate::os::span::Span;
use crate::os::tcp_socket::TcpSocket;
use crate::wire::frame::Kind;

const KIND_SHIFT: u32 = 56;
const SILENT_HOST: Error = Error::new(ErrorKind::TimedOut, "the peer's host stopped answering");

pub(crate) struct TcpLink {
    socket: Watched<TcpSocket>,
    label: u64,
    outbox: Outbox,
    inbox: Inbox,
    /// Whether the poller is also watching for room.
    wants_room: bool,
    pub(super) watched: bool,
    pub(super) is_shut: bool,
    /// The mark up to which the other host was last found to have acknowledged.
    delivered: u64,
}

impl TcpLink {
    /// The poller reports the socket as `label` from now on.
    pub(crate) fn new(
        socket: Watched<TcpSocket>,
        label: u64,
        keepalive: Option<Duration>,
    ) -> Box<Self> {
        socket.relabel(label, false);
        socket.simplify_on_loopback();
        keepalive.inspect(|&limit| socket.keep_alive(limit));
        Box::new(Self {
            socket,
            label,
            outbox: Outbox::default(),
            inbox: Inbox::default(),
            wants_room: false,
            watched: true,
            is_shut: false,
            delivered: 0,
        })
    }

    /// Takes the socket out of the poller or puts it back, and answers whether it is there. Telling the poller costs
    /// each arrival 5% of its latency, which a socket that is read on every turn can save (tcp_lat_8).
    pub(crate) fn watch(&mut self, wanted: bool) -> bool {
        if wanted && !self.watched {
            self.watched = self.socket.resume(self.label);
        } else if !wanted && self.watched && !self.wants_room {
            self.socket.suspend();
            self.watched = false;
        }
        self.watched
    }

    pub(super) fn write(&mut self, frame: &Outbound<'_>) -> bool {
        !self.is_shut && self.outbox.push(frame)
    }

    #[cfg(any(test, feature = "fuzz"))]
    pub(super) fn scribble(&self, bytes: &[u8]) {
        let _ = self.socket.send(bytes);
    }

    pub(super) fn queued(&self) -> u64 {
        self.outbox.queued
    }

    pub(super) fn written(&self) -> u64 {
        self.outbox.written
    }

    pub(super) fn has_delivered(&mut self, mark: u64) -> bool {
        if self.delivered < mark && mark <= self.written() {
            // The end of the stream counts as one byte.
            let missing = self.socket.unacknowledged().saturating_sub(self.is_shut.into());
            self.delivered = self.written().saturating_sub(missing as u64);
        }
        self.delivered >= mark
    }

    pub(super) fn shut_down(&mut self) {
        self.outbox.clear();
        self.stop_asking_for_room();
        self.socket.shut_down();
        self.is_shut = true;
    }

    /// Writes as much as the socket takes.
    pub(crate) fn transmit(&mut self) -> Result<()> {
        self.outbox.transmit(&self.socket)?;
        if self.queued() == self.written() {
            self.stop_asking_for_room();
        }
        Ok(())
    }

    fn stop_asking_for_room(&mut self) {
        if std::mem::take(&mut self.wants_room) {
            self.socket.relabel(self.label, false);
        }
    }

    pub(super) fn ask_for_room(&mut self) {
        if !self.wants_room && self.queued() != self.written() {
            self.socket.relabel(self.label, true);
            self.wants_room = true;
        }
    }

    /// How many payload bytes are next in the socket itself, and so could be read into place.
    pub(crate) fn payload_ahead(&self) -> usize {
        self.inbox.payload_ahead()
    }

    /// Reads once. The first bytes go to `place`, which is no longer than [`Self::payload_ahead`]. Returns how many
    /// went there, and how many were read in all.
    pub(crate) fn read(&mut self, place: Option<Span>) -> Result<(usize, usize)> {
        self.inbox.read(&self.socket, place)
    }

    pub(super) fn next(&mut self) -> Result<Option<(Kind, Span)>> {
        self.inbox.next()
    }

    /// Reads and drops what has arrived, for a link that is ending.
    pub(crate) fn discard_input(&mut self) -> Result<()> {
        self.socket.receive(&mut vec![0; 256 << 10]).map(drop)
    }

    /// Whether the other host has yet to acknowledge something.
    pub(crate) fn is_unacknowledged(&self) -> bool {
        self.socket.unacknowledged() != 0
    }

    /// Fails if the other host has left our bytes unanswered for `limit`.
    pub(crate) fn check_alive(&self, limit: Duration) -> Result<()> {
        if self.socket.silence() < limit { Ok(()) } else { Err(SILENT_HOST) }
    }
}
