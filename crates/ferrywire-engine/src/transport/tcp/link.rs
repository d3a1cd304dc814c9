//! The connections to one peer, as a carrier of frames.

use std::net::IpAddr;
use std::time::Duration;

use super::dial::Dial;
use super::flows::Flows;
use super::header::{INVITATION, READY};
use super::inbox::Inbox;
use super::outbox::Outbox;
use crate::error::Result;
use crate::os::poller::Watched;
use crate::os::tcp_socket::TcpSocket;
use crate::policy::tuning::WORTH_FLOWS;
use crate::span::Span;
use crate::transport::contract::{Fill, Outbound, Transport};
use crate::wire::{Kind, Secret};

pub(crate) struct TcpLink {
    flows: Flows,
    outbox: Outbox,
    inbox: Inbox,
    /// Whether the poller is also watching for room.
    wants_room: bool,
    /// Whether the other host may owe us an acknowledgement.
    is_unacknowledged: bool,
    is_busy: bool,
    /// What further flows must prove, from the invitation on.
    pub(in crate::transport) secret: Option<Secret>,
    /// The flows that are on their way.
    #[expect(clippy::vec_box, reason = "a dial is made in its box")]
    pub(in crate::transport) dials: Vec<Box<Dial>>,
}

impl TcpLink {
    /// The poller reports the socket as `label` from now on.
    pub(crate) fn new(
        socket: Watched<TcpSocket>,
        label: u64,
        keepalive: Option<Duration>,
    ) -> Box<Self> {
        socket.simplify_on_loopback();
        keepalive.inspect(|&limit| socket.keep_alive(limit));
        Box::new(Self {
            flows: Flows::new(socket, label),
            outbox: Outbox::default(),
            inbox: Inbox::default(),
            wants_room: false,
            is_unacknowledged: false,
            is_busy: false,
            secret: None,
            dials: Vec::new(),
        })
    }

    /// How many payload bytes are next, and could be read straight to their place.
    #[inline]
    pub(crate) fn payload_ahead(&self) -> usize {
        self.inbox.payload_ahead()
    }

    /// Reads once, beginning with such a place if one is given. Answers how many bytes went there, and how many came in all.
    #[inline]
    pub(crate) fn receive(&mut self, place: Option<Span>) -> Result<(usize, usize)> {
        self.inbox.read(&self.flows, place)
    }

    /// The next frame that has been read. Its bytes stay valid until the link is next read.
    #[inline]
    pub(crate) fn next_frame(&mut self) -> Result<Option<(Kind, Span)>> {
        self.inbox.next(&mut self.flows)
    }

    /// Has the poller report the flow that is read next, and if room is wanted, the one that is written next.
    pub(in crate::transport) fn watch(&mut self) {
        let written = self.wants_room.then(|| self.flows.route(self.outbox.written).0);
        self.flows.watch(self.inbox.awaited(), written);
    }

    /// For a link that is read on every turn. The poller then hears nothing of it until [`Self::resume`].
    pub(in crate::transport) fn suspend(&mut self) {
        self.flows.suspend();
    }

    pub(in crate::transport) fn resume(&mut self) -> Result<()> {
        self.flows.resume().map(|()| self.watch())
    }

    /// The first flow's address here and at the peer, if a network lies between them.
    pub(in crate::transport) fn network_ends(&self) -> Option<(IpAddr, IpAddr)> {
        self.flows[0].network_ends().filter(|_| self.can_write())
    }

    /// Until either side has found so, it has one flow and no use for more.
    #[inline]
    pub(in crate::transport) fn has_been_busy(&self) -> bool {
        self.inbox.long.max(self.outbox.long) >= WORTH_FLOWS
            || self.secret.is_some()
            || self.inbox.invitation.is_some()
    }

    /// True once, when enough long payloads have crossed in either direction.
    pub(in crate::transport) fn has_become_busy(&mut self) -> bool {
        self.inbox.long.max(self.outbox.long) >= WORTH_FLOWS
            && !std::mem::replace(&mut self.is_busy, true)
    }

    pub(in crate::transport) fn invite(&mut self, secret: Secret, invitation: &[u8]) {
        self.secret = Some(secret);
        self.outbox.signal(INVITATION, 0, invitation);
    }

    /// Only the first counts.
    pub(in crate::transport) fn take_invitation(&mut self) -> Option<Vec<u8>> {
        self.inbox.invitation.take().filter(|_| self.secret.is_none())
    }

    /// How many sockets it has beside the first.
    pub(in crate::transport) fn added_flows(&self) -> usize {
        self.flows.len() - 1 + self.dials.len()
    }

    pub(in crate::transport) fn admits(&self, flow: u8) -> bool {
        self.flows.admits(flow)
    }

    /// The peer may yet give it up, so it is not written to before the peer says so.
    pub(in crate::transport) fn add_accepted(&mut self, flow: u8, socket: Watched<TcpSocket>) {
        self.flows.add(flow, socket);
    }

    pub(in crate::transport) fn add_dialled(&mut self, flow: u8, socket: Watched<TcpSocket>) {
        self.flows.add(flow, socket);
        self.flows.set_ready(self.flows.len() - 1);
        self.outbox.signal(READY, flow, &[]);
    }

    #[cfg(any(test, feature = "fuzz"))]
    pub(in crate::transport) fn scribble(&self, bytes: &[u8]) {
        let _ = self.flows[0].send(bytes);
    }
}

impl Transport for TcpLink {
    fn can_write(&self) -> bool {
        !self.flows.is_shut
    }

    fn write(&mut self, frame: &Outbound<'_>) -> bool {
        self.can_write() && self.outbox.push(frame, &mut self.flows)
    }

    fn write_in_place(&mut self, frame: &Outbound<'_>, most: usize, fill: Fill<'_>) -> bool {
        self.can_write() && self.outbox.push_in_place(frame, most, fill)
    }

    fn marks(&self) -> (u64, u64) {
        (self.outbox.written, self.outbox.queued)
    }

    fn transmit(&mut self) -> Result<()> {
        let before = self.outbox.written;
        self.outbox.transmit(&self.flows)?;
        self.is_unacknowledged |= self.outbox.written != before;
        if self.wants_room {
            self.ask_for_room();
        }
        Ok(())
    }

    fn has_delivered(&mut self, mark: u64) -> bool {
        if self.flows.delivered < mark && mark <= self.outbox.written {
            self.flows.check_delivery(self.outbox.written);
        }
        self.flows.delivered >= mark
    }

    fn ask_for_room(&mut self) {
        self.wants_room = self.outbox.queued != self.outbox.written;
        self.watch();
    }

    fn shut_down(&mut self) -> bool {
        self.outbox.clear();
        self.dials.clear();
        self.flows.shut_down();
        self.ask_for_room();
        true
    }

    fn needs_checking(&self) -> bool {
        self.is_unacknowledged
    }

    /// The kernel's keepalive covers idle connections. This covers those with bytes in flight.
    fn check_host(&mut self, limit: Duration) -> Result<()> {
        self.flows.check_host(limit).map(|is_owed| self.is_unacknowledged = is_owed)
    }

    /// Closing a socket that has unread bytes, or gets more, discards what the other host has not acknowledged.
    fn linger(&mut self) -> Result<()> {
        let mut unwanted = vec![0; 256 << 10];
        (1..self.flows.len()).for_each(|index| _ = self.flows[index].receive(&mut unwanted));
        self.flows[0].receive(&mut unwanted).map(drop)
    }
}
