//! A connection that carries frames.

use std::time::Duration;

use super::greeter::SILENT_HOST;
use super::inbox::Inbox;
use super::outbox::Outbox;
use crate::error::Result;
use crate::os::poller::Watched;
use crate::os::tcp_socket::TcpSocket;
use crate::span::Span;
use crate::transport::link::Outbound;
use crate::wire::frame::Kind;

pub(crate) struct TcpLink {
    socket: Watched<TcpSocket>,
    label: u64,
    outbox: Outbox,
    inbox: Inbox,
    /// Whether the poller is also watching for room.
    wants_room: bool,
    pub(in crate::transport) watched: bool,
    pub(in crate::transport) is_shut: bool,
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

    pub(in crate::transport) fn write(&mut self, frame: &Outbound<'_>) -> bool {
        !self.is_shut && self.outbox.push(frame)
    }

    #[cfg(any(test, feature = "fuzz"))]
    pub(in crate::transport) fn scribble(&self, bytes: &[u8]) {
        let _ = self.socket.send(bytes);
    }

    pub(in crate::transport) fn queued(&self) -> u64 {
        self.outbox.queued
    }

    pub(in crate::transport) fn written(&self) -> u64 {
        self.outbox.written
    }

    pub(in crate::transport) fn has_delivered(&mut self, mark: u64) -> bool {
        if self.delivered < mark && mark <= self.written() {
            // The end of the stream counts as one byte.
            let missing = self.socket.unacknowledged().saturating_sub(self.is_shut.into());
            self.delivered = self.written().saturating_sub(missing as u64);
        }
        self.delivered >= mark
    }

    pub(in crate::transport) fn shut_down(&mut self) {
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

    pub(in crate::transport) fn ask_for_room(&mut self) {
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

    pub(in crate::transport) fn next(&mut self) -> Result<Option<(Kind, Span)>> {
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
