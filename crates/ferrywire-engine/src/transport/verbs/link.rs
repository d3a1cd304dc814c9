//! The queue pair that carries frames.

use std::collections::VecDeque;

use super::credits::Window;
use super::liveness::Liveness;
use super::port_queues::PortQueues;
use super::rails::Rails;
use crate::error::{Error, Result};
use crate::os::clock::{self, Millis};
use crate::span::Span;
use crate::transport::contract::{Fill, Outbound, Transport};
use crate::transport::segment::Outbox;
use crate::verbs::{CHAIN, Operation, QueuePair, Request};

/// In the immediate data of the last segment. The rest of that counts the segments that its sender has received.
const LAST: u32 = 1 << 31;
/// How long a worker that is ending waits for its last segment to leave. No longer, for the peer may have left first.
const LINGER: Millis = 10;

pub(crate) struct VerbsLink {
    queue: QueuePair,
    pub(super) queues: usize,
    outbox: Outbox,
    written: u64,
    /// The mark up to which the peer's NIC is known to have acknowledged.
    delivered: u64,
    /// A count of requests whose end is awaited, and the mark that it stands for.
    receipt: Option<(u32, u64)>,
    /// When the last segment was posted, and whether the peer's has come.
    shut_at: Option<Millis>,
    has_peer_shut: bool,
    /// Where an inline segment is put together.
    short: Vec<u8>,
    /// Send buffers, each with the count of requests at which it is free again.
    held: VecDeque<(u32, u32)>,
    /// Segments that may still be sent, and what the peer may send.
    credits: u32,
    window: Window,
    /// Counts of segments with frames, which wrap.
    sent: u32,
    received: u32,
    liveness: Liveness,
    pub(crate) rails: Rails,
}

impl VerbsLink {
    pub(super) fn new(
        (queues, queue, window): (usize, QueuePair, Window),
        credits: u32,
        liveness: Liveness,
        rails: Rails,
    ) -> Self {
        Self {
            short: vec![0; queue.inline],
            queue,
            queues,
            outbox: Outbox::default(),
            written: 0,
            delivered: 0,
            receipt: None,
            shut_at: None,
            has_peer_shut: false,
            held: VecDeque::new(),
            credits,
            window,
            sent: 0,
            received: 0,
            liveness,
            rails,
        }
    }

    /// Gives the NIC as many segments as credits, buffers and the send queue allow.
    pub(super) fn post(&mut self, port_queues: &mut [PortQueues]) -> Result<()> {
        let queues = &mut port_queues[self.queues];
        if self.owes_credits() && self.room() != 0 {
            queues.incoming.iter_mut().for_each(|incoming| incoming.stock.resize(&mut self.window));
        }
        while self.outbox.waiting() != 0 && self.send_chain(queues)? {}
        if self.owes_credits() && self.room() != 0 {
            let credits = self.segment(Span::EMPTY, None);
            self.queue.post(&[credits], false)?;
        }
        Ok(())
    }

    /// One place in the send queue is kept for the last segment.
    #[inline]
    fn room(&self) -> usize {
        self.queue.room().saturating_sub(1)
    }

    fn send_chain(&mut self, queues: &mut PortQueues) -> Result<bool> {
        let (mut chain, mut len, held) = ([Request::PROBE; CHAIN], 0, self.held.len());
        let most = CHAIN.min(self.room()).min(self.credits as usize);
        while len < most && self.outbox.waiting() != 0 {
            let (space, key) = if self.outbox.waiting() <= self.queue.inline {
                (Span::of_vec(&mut self.short), None)
            } else {
                let Some((buffer, space, key)) = queues.outgoing.lend(self.held.len()) else {
                    break;
                };
                self.held.push_back((self.queue.posted.wrapping_add(len as u32 + 1), buffer));
                (space, Some(key))
            };
            let bytes = self.outbox.pack(space);
            chain[len] = self.segment(bytes, key);
            len += 1;
        }
        if len != 0 {
            (self.credits, self.sent) =
                (self.credits - len as u32, self.sent.wrapping_add(len as u32));
            // Buffers are shared, so they must not wait for this peer's next message to be freed.
            self.queue.post(&chain[..len], self.held.len() != held)?;
            self.written = self.outbox.packed;
        }
        Ok(len != 0)
    }

    fn segment(&mut self, local: Span, key: Option<u32>) -> Request {
        Request { operation: Operation::Send { immediate: self.window.refill() }, local, key }
    }

    #[inline]
    pub(crate) fn owes_credits(&self) -> bool {
        self.window.is_low() && self.shut_at.is_none()
    }

    /// Counts a segment of `len` bytes that has arrived with `immediate`. Fails if that is the peer's last.
    #[inline]
    pub(crate) fn on_segment(&mut self, len: usize, immediate: u32) -> Result<()> {
        if immediate & LAST != 0 {
            self.has_peer_shut = true;
            if immediate == LAST | self.sent {
                self.delivered = self.written;
            }
            return Err(Error::PEER_GONE);
        }
        self.credits = self.credits.saturating_add(immediate);
        if len != 0 {
            self.window.spend();
            self.received = self.received.wrapping_add(1);
        }
        Ok(())
    }

    /// Whether a completion with `serial` is for segments, and not for a rail.
    #[inline]
    pub(crate) fn sends_on(&self, serial: u32) -> bool {
        self.queue.serial == serial
    }

    pub(crate) fn on_sent(&mut self, port_queues: &mut [PortQueues], count: u32) {
        self.queue.ended = count;
        while let Some((_, buffer)) = self.held.pop_front_if(|(at, _)| self.queue.has_ended(*at)) {
            port_queues[self.queues].outgoing.give_back(buffer);
        }
    }

    pub(crate) fn check_socket(&mut self) -> Result<()> {
        self.liveness.check_socket()
    }

    /// Probes the peer if that is due, or if the NIC has raised an alarm. See [`Liveness::is_probe_due`].
    pub(super) fn check_peer(
        &mut self,
        interval: Option<Millis>,
        polled: Option<Millis>,
        is_alarmed: bool,
    ) -> Result<()> {
        let is_due = self.liveness.is_probe_due(self.queue.ended, interval, polled)?;
        // Otherwise the last messages of a peer that exits would never be known to have arrived.
        if is_due || is_alarmed || !self.queue.is_signalled() { self.probe() } else { Ok(()) }
    }

    /// A full queue has a completion to come as it is.
    fn probe(&mut self) -> Result<()> {
        if self.room() == 0 { Ok(()) } else { self.queue.post(&[Request::PROBE], true) }
    }

    /// Whether it must be checked at every tick.
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.liveness.is_in_doubt() || self.rails.is_probing()
    }

    /// Whether the last segment has just been posted, and has not left.
    pub(crate) fn is_hanging_up(&self) -> bool {
        self.shut_at.is_some_and(|time| clock::now() <= time + LINGER)
            && !self.queue.has_ended(self.queue.posted)
    }

    /// Gives up the queue pair for frames. It must acknowledge no frame that nobody will read.
    pub(crate) fn close(self, port_queues: &mut [PortQueues], now: Millis) {
        let buffers = self.held.iter().map(|&(_, buffer)| buffer).collect();
        port_queues[self.queues].retire(
            (self.queue, self.window),
            buffers,
            self.has_peer_shut,
            now,
        );
    }
}

impl Transport for VerbsLink {
    fn can_write(&self) -> bool {
        self.shut_at.is_none()
    }

    fn write(&mut self, frame: &Outbound<'_>) -> bool {
        self.can_write() && self.outbox.push(frame)
    }

    fn write_in_place(&mut self, frame: &Outbound<'_>, most: usize, fill: Fill<'_>) -> bool {
        self.can_write() && self.outbox.push_in_place(frame, most, fill)
    }

    fn marks(&self) -> (u64, u64) {
        (self.written, self.outbox.queued)
    }

    /// If the answer is no, a completion will come when it may have changed.
    fn has_delivered(&mut self, mark: u64) -> bool {
        if let Some((_, reached)) = self.receipt.take_if(|(at, _)| self.queue.has_ended(*at)) {
            self.delivered = self.delivered.max(reached);
        }
        if self.queue.has_ended(self.queue.posted) {
            self.delivered = self.written;
        }
        if self.delivered < mark && mark <= self.written && self.receipt.is_none() {
            if !self.queue.is_signalled() {
                // A queue pair that refuses this has failed, and its completions say so.
                let _ = self.probe();
            }
            self.receipt = self.queue.is_signalled().then_some((self.queue.posted, self.written));
        }
        self.delivered >= mark
    }

    fn acknowledges_at_once(&self) -> bool {
        true
    }

    /// The rails are closed apart, since their jobs have to be ended.
    fn shut_down(&mut self) -> bool {
        self.outbox.clear(self.written);
        if self.shut_at.replace(clock::now()).is_none() {
            let operation = Operation::Send { immediate: LAST | self.received };
            // As above.
            let _ = self.queue.post(&[Request { operation, ..Request::PROBE }], true);
        }
        true
    }
}
