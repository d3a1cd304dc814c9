//! The queue pair that carries frames.

use std::collections::VecDeque;

use super::port_queues::PortQueues;
use super::rails::Rails;
use crate::error::{Error, Result};
use crate::os::clock::Millis;
use crate::os::poller::Watched;
use crate::os::tcp_socket::TcpSocket;
use crate::span::Span;
use crate::transport::contract::{Fill, Outbound, Transport};
use crate::transport::segment::Outbox;
use crate::verbs::{CHAIN, Operation, QueuePair, Request};

pub(crate) struct VerbsLink {
    queue: QueuePair,
    queues: usize,
    outbox: Outbox,
    written: u64,
    /// The mark up to which the peer's NIC is known to have acknowledged.
    delivered: u64,
    /// A count of requests whose end is awaited, and the mark that it stands for.
    receipt: Option<(u32, u64)>,
    is_shut: bool,
    /// Where an inline segment is put together.
    short: Vec<u8>,
    /// Send buffers, each with the count of requests at which it is free again.
    held: VecDeque<(u32, u32)>,
    /// Segments that may still be sent, and the peer's that have been read and not credited.
    credits: u32,
    owed: u32,
    /// How many may be owed before they are worth a send of their own.
    most_owed: u32,
    pub(crate) rails: Rails,
    socket: Watched<TcpSocket>,
}

impl VerbsLink {
    /// `windows` are ours and the peer's.
    pub(super) fn new(
        (queues, queue): (usize, QueuePair),
        windows: (u32, u32),
        rails: Rails,
        socket: Watched<TcpSocket>,
    ) -> Self {
        Self {
            short: vec![0; queue.inline],
            queue,
            queues,
            outbox: Outbox::default(),
            written: 0,
            delivered: 0,
            receipt: None,
            is_shut: false,
            held: VecDeque::new(),
            credits: windows.1,
            owed: 0,
            most_owed: windows.0 / 2,
            rails,
            socket,
        }
    }

    /// Gives the NIC as many segments as credits, buffers and the send queue allow.
    pub(crate) fn post(&mut self, port_queues: &mut [PortQueues]) -> Result<()> {
        while self.outbox.waiting() != 0 && self.send_chain(&mut port_queues[self.queues])? {}
        if self.owes_credits() && self.queue.room() != 0 {
            let credits = self.segment(Span::EMPTY, None);
            self.queue.post(&[credits], false)?;
        }
        Ok(())
    }

    fn send_chain(&mut self, queues: &mut PortQueues) -> Result<bool> {
        let (mut chain, mut len, held) = ([Request::PROBE; CHAIN], 0, self.held.len());
        let most = CHAIN.min(self.queue.room()).min(self.credits as usize);
        while len < most && self.outbox.waiting() != 0 {
            let (space, key) = if self.outbox.waiting() <= self.queue.inline {
                (Span::of_vec(&mut self.short), None)
            } else {
                let Some((buffer, space, key)) = queues.lend(self.held.len()) else { break };
                self.held.push_back((self.queue.posted.wrapping_add(len as u32 + 1), buffer));
                (space, Some(key))
            };
            let bytes = self.outbox.pack(space);
            chain[len] = self.segment(bytes, key);
            len += 1;
        }
        if len != 0 {
            self.credits -= len as u32;
            // Buffers are shared, so they must not wait for this peer's next message to be freed.
            self.queue.post(&chain[..len], self.held.len() != held)?;
            self.written = self.outbox.packed;
        }
        Ok(len != 0)
    }

    fn segment(&mut self, local: Span, key: Option<u32>) -> Request {
        Request {
            operation: Operation::Send { immediate: std::mem::take(&mut self.owed) },
            local,
            key,
        }
    }

    #[inline]
    pub(crate) fn owes_credits(&self) -> bool {
        self.owed >= self.most_owed && !self.is_shut
    }

    /// Counts a segment of `len` bytes that has arrived with `credits`.
    #[inline]
    pub(crate) fn on_segment(&mut self, len: usize, credits: u32) {
        self.credits = self.credits.saturating_add(credits);
        self.owed = self.owed.saturating_add((len != 0).into());
    }

    /// Whether a completion with `serial` is for segments, and not for a rail.
    #[inline]
    pub(crate) fn sends_on(&self, serial: u32) -> bool {
        self.queue.serial == serial
    }

    pub(crate) fn on_sent(&mut self, port_queues: &mut [PortQueues], count: u32) {
        self.queue.ended = count;
        while let Some((_, buffer)) = self.held.pop_front_if(|(at, _)| self.queue.has_ended(*at)) {
            port_queues[self.queues].give_back(buffer);
        }
        if self.is_shut {
            self.hang_up();
        }
    }

    /// The peer drops its queue pair when the socket ends, so that waits until its NIC has everything.
    fn hang_up(&mut self) {
        if self.has_delivered(self.written) {
            self.socket.shut_down();
        }
    }

    /// Fails if the peer has gone.
    pub(crate) fn check_socket(&self) -> Result<()> {
        match self.socket.receive(&mut [0])? {
            0 => Ok(()),
            _ => Err(Error::protocol("the peer wrote to the socket of an RDMA link")),
        }
    }

    /// Gives up the queue pair for frames.
    pub(crate) fn close(self, port_queues: &mut [PortQueues], now: Millis) {
        let buffers = self.held.iter().map(|&(_, buffer)| buffer).collect();
        port_queues[self.queues].retire(self.queue, buffers, now);
    }
}

impl Transport for VerbsLink {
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
        (self.written, self.outbox.queued)
    }

    /// If the answer is no, a completion will come when it may have changed.
    fn has_delivered(&mut self, mark: u64) -> bool {
        if let Some((_, reached)) = self.receipt.take_if(|(at, _)| self.queue.has_ended(*at)) {
            self.delivered = reached;
        }
        if self.queue.has_ended(self.queue.posted) {
            self.delivered = self.written;
        }
        if self.delivered < mark && mark <= self.written && self.receipt.is_none() {
            if !self.queue.is_signalled() && self.queue.room() != 0 {
                let marker = self.segment(Span::EMPTY, None);
                // A queue pair that refuses this has failed, and its completions say so.
                let _ = self.queue.post(&[marker], true);
            }
            self.receipt = self.queue.is_signalled().then_some((self.queue.posted, self.written));
        }
        self.delivered >= mark
    }

    /// The rails are closed apart, since their jobs have to be ended.
    fn shut_down(&mut self) -> bool {
        self.outbox.clear(self.written);
        self.is_shut = true;
        self.hang_up();
        true
    }

    fn linger(&mut self) -> Result<()> {
        self.check_socket()
    }
}
