//! A link over RDMA cards.
//!
//! Frames travel as sends on one queue pair, packed into segments that land in the port's shared receive queue. Each
//! segment costs a credit, so that one peer cannot take every buffer, and each returns credits as its immediate data.
//! Reads and writes have queue pairs of their own, the rails. The TCP connection that the link was paired through
//! stays open and silent: its end is how the peer's death is noticed.

mod pairing;
mod rails;
mod routes;
mod segment;
mod station;

use std::collections::VecDeque;

pub(crate) use pairing::{Paired, Pairing, Site};
pub(crate) use rails::{Job, Rails};
use segment::Outbox;
pub(crate) use segment::{LONGEST_TAGGED, take_frame};
pub(crate) use station::Station;

use super::link::Outbound;
use crate::error::{Error, Result};
use crate::os::clock::Millis;
use crate::os::poller::Watched;
use crate::os::span::Span;
use crate::os::tcp_socket::TcpSocket;
use crate::verbs::{CHAIN, Operation, QueuePair, Request};

/// The longest send: room for the longest header, in whole cache lines.
const SEGMENT: usize = 8448;

pub(crate) struct VerbsLink {
    queue: QueuePair,
    station: usize,
    outbox: Outbox,
    written: u64,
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
    pub(super) fn write(&mut self, frame: &Outbound<'_>) -> bool {
        self.outbox.push(frame)
    }

    pub(super) fn queued(&self) -> u64 {
        self.outbox.queued
    }

    pub(super) fn written(&self) -> u64 {
        self.written
    }

    /// Gives the card as many segments as credits, buffers and the send queue allow.
    pub(crate) fn transmit(&mut self, stations: &mut [Station]) -> Result<()> {
        while self.outbox.waiting() != 0 && self.send_chain(&mut stations[self.station])? {}
        if self.owes_credits() && self.queue.room() != 0 {
            let credits = self.segment(Span::EMPTY, None);
            self.queue.post(&[credits], false)?;
        }
        Ok(())
    }

    fn send_chain(&mut self, station: &mut Station) -> Result<bool> {
        let (mut chain, mut len, held) = ([Request::PROBE; CHAIN], 0, self.held.len());
        let most = CHAIN.min(self.queue.room()).min(self.credits as usize);
        while len < most && self.outbox.waiting() != 0 {
            let (space, key) = if self.outbox.waiting() <= self.queue.inline {
                (Span::of_vec(&mut self.short), None)
            } else {
                let Some((buffer, space, key)) = station.lend(self.held.len()) else { break };
                self.held.push_back((self.queue.posted().wrapping_add(len as u32 + 1), buffer));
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
        self.owed >= self.most_owed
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

    pub(crate) fn on_sent(&mut self, stations: &mut [Station], count: u32) {
        self.queue.note_ended(count);
        while let Some((_, buffer)) = self.held.pop_front_if(|(at, _)| self.queue.has_ended(*at)) {
            stations[self.station].give_back(buffer);
        }
    }

    /// Whether the peer's card has yet to acknowledge something, in which case a completion will say when it has.
    pub(crate) fn await_delivery(&mut self) -> Result<bool> {
        if !self.queue.is_signalled() && self.queue.room() != 0 {
            let marker = self.segment(Span::EMPTY, None);
            self.queue.post(&[marker], true)?;
        }
        Ok(!self.queue.has_ended(self.queue.posted()))
    }

    /// Fails if the peer has gone.
    pub(crate) fn check_socket(&self) -> Result<()> {
        match self.socket.receive(&mut [0])? {
            0 => Ok(()),
            _ => Err(Error::protocol("the peer wrote to the socket of an RDMA link")),
        }
    }

    /// Ends all access to the application's memory. Returns the rails, whose jobs have all failed with `error`.
    pub(crate) fn close(mut self, stations: &mut [Station], error: Error, now: Millis) -> Rails {
        let buffers = self.held.iter().map(|&(_, buffer)| buffer).collect();
        stations[self.station].retire(self.queue, buffers, now);
        self.rails.close(stations, error);
        self.rails
    }
}
