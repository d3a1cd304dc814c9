//! A connection that carries frames.

use std::time::Duration;

use super::greeter::SILENT_HOST;
use super::inbox::Inbox;
use super::outbox::Outbox;
use crate::error::Result;
use crate::os::poller::Watched;
use crate::os::tcp_socket::TcpSocket;
use crate::span::Span;
use crate::transport::contract::{Fill, Outbound, Transport};
use crate::wire::Kind;

pub(crate) struct TcpLink {
    socket: Watched<TcpSocket>,
    label: u64,
    outbox: Outbox,
    inbox: Inbox,
    /// Whether the poller is also watching for room.
    wants_room: bool,
    is_shut: bool,
    /// Whether the other host may owe us an acknowledgement.
    is_unacknowledged: bool,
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
            is_shut: false,
            is_unacknowledged: false,
            delivered: 0,
        })
    }

    fn stop_asking_for_room(&mut self) {
        if std::mem::take(&mut self.wants_room) {
            self.socket.relabel(self.label, false);
        }
    }

    #[cfg(any(test, feature = "fuzz"))]
    pub(in crate::transport) fn scribble(&self, bytes: &[u8]) {
        let _ = self.socket.send(bytes);
    }
}

impl Transport for TcpLink {
    fn can_write(&self) -> bool {
        !self.is_shut
    }

    fn write(&mut self, frame: &Outbound<'_>) -> bool {
        !self.is_shut && self.outbox.push(frame)
    }

    fn write_in_place(&mut self, frame: &Outbound<'_>, most: usize, fill: Fill<'_>) -> bool {
        !self.is_shut && self.outbox.push_in_place(frame, most, fill)
    }

    fn marks(&self) -> (u64, u64) {
        (self.outbox.written, self.outbox.queued)
    }

    fn transmit(&mut self) -> Result<()> {
        let before = self.outbox.written;
        self.outbox.transmit(&self.socket)?;
        self.is_unacknowledged |= self.outbox.written != before;
        if self.outbox.queued == self.outbox.written {
            self.stop_asking_for_room();
        }
        Ok(())
    }

    fn has_delivered(&mut self, mark: u64) -> bool {
        if self.delivered < mark && mark <= self.outbox.written {
            // The end of the stream counts as one byte.
            let missing = self.socket.unacknowledged().saturating_sub(self.is_shut.into());
            self.delivered = self.outbox.written.saturating_sub(missing as u64);
        }
        self.delivered >= mark
    }

    fn ask_for_room(&mut self) {
        if !self.wants_room && self.outbox.queued != self.outbox.written {
            self.socket.relabel(self.label, true);
            self.wants_room = true;
        }
    }

    fn shut_down(&mut self) -> bool {
        self.outbox.clear();
        self.stop_asking_for_room();
        self.socket.shut_down();
        self.is_shut = true;
        true
    }

    fn payload_ahead(&self) -> usize {
        self.inbox.payload_ahead()
    }

    fn receive(&mut self, place: Option<Span>) -> Result<(usize, usize)> {
        self.inbox.read(&self.socket, place)
    }

    fn next_frame(&mut self) -> Result<Option<(Kind, Span)>> {
        self.inbox.next()
    }

    fn needs_checking(&self) -> bool {
        self.is_unacknowledged
    }

    /// The kernel's keepalive covers idle connections. This covers those with bytes in flight.
    fn check_host(&mut self, limit: Duration) -> Result<()> {
        self.is_unacknowledged = self.socket.unacknowledged() != 0;
        if self.socket.silence() < limit { Ok(()) } else { Err(SILENT_HOST) }
    }

    /// Closing a socket that has unread bytes, or gets more, discards what the other host has not acknowledged.
    fn linger(&mut self) -> Result<()> {
        self.socket.receive(&mut vec![0; 256 << 10]).map(drop)
    }
}
