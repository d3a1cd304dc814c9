//! Cuts a link's bytes into frames. A `More` frame is handed on in whatever pieces it arrives.

use super::flows::Flows;
use super::header::{Header, INVITATION, READY, STRIPE};
use crate::error::{Error, Result};
use crate::os::tcp_socket::TcpSocket;
use crate::policy::tuning::{READ_AHEAD, SHORTEST_STRIPE};
use crate::span::Span;
use crate::wire::{Kind, MAX_FRAME};

const NO_FLOW: Error = Error::protocol("the peer named a flow that the link does not have");
const FIRST_CAPACITY: usize = 1 << 10;
const CAPACITY: usize = 64 << 10;
const _: () = assert!(FIRST_CAPACITY >= READ_AHEAD && CAPACITY >= 8 + MAX_FRAME);

#[derive(Default)]
pub(super) struct Inbox {
    /// It grows when a read has filled it, so that a quiet peer costs little. `start..end` is read and not yet handed on.
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    /// What is left of the current `More` frame.
    more: usize,
    /// The index of the flow that has it.
    flow: usize,
    /// What comes from another flow than the first, with no place to go, and how much of that is not yet handed on.
    aside: Vec<u8>,
    aside_len: usize,
    /// The bytes of all the payloads that were long enough for stripes.
    pub(super) long: usize,
    pub(super) invitation: Option<Vec<u8>>,
}

impl Inbox {
    pub(super) fn payload_ahead(&self) -> usize {
        if self.start == self.end || self.flow != 0 { self.more } else { 0 }
    }

    /// The index of the flow that has the next bytes.
    pub(super) fn awaited(&self) -> usize {
        if self.more == 0 { 0 } else { self.flow }
    }

    /// The caller has taken every whole frame, so there is room.
    pub(super) fn read(&mut self, flows: &Flows, place: Option<Span>) -> Result<(usize, usize)> {
        if self.awaited() != 0 {
            return self.read_stripe(&flows[self.flow], place);
        }
        let socket = &flows[0];
        if self.end == self.bytes.len() {
            self.bytes.resize((8 * self.end).clamp(FIRST_CAPACITY, CAPACITY), 0);
        }
        self.bytes.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        let (placed, read) = match place {
            // Behind a stripe, another is likely.
            None if std::mem::take(&mut self.flow) != 0 => {
                let until = self.bytes.len().min(self.end + READ_AHEAD);
                (0, socket.receive(&mut self.bytes[self.end..until])?)
            }
            None => (0, socket.receive(&mut self.bytes[self.end..])?),
            Some(place) => {
                let read = socket
                    .receive_spans(&[place, Span::of_vec(&mut self.bytes).part(0, READ_AHEAD)])?;
                (read.min(place.len()), read)
            }
        };
        self.more -= placed;
        self.end += read - placed;
        Ok((placed, read))
    }

    fn read_stripe(&mut self, socket: &TcpSocket, place: Option<Span>) -> Result<(usize, usize)> {
        let (placed, read) = if let Some(place) = place {
            socket.receive_spans(&[place]).map(|read| (read, read))?
        } else {
            self.aside.resize(CAPACITY, 0);
            self.aside_len = socket.receive(&mut self.aside[..self.more.min(CAPACITY)])?;
            (0, self.aside_len)
        };
        self.more -= read;
        if self.more == 0 {
            // A flush may wait for that, and no answer on this flow would carry it.
            socket.acknowledge_now();
        }
        Ok((placed, read))
    }

    pub(super) fn next(&mut self, flows: &mut Flows) -> Result<Option<(Kind, Span)>> {
        if self.aside_len != 0 {
            let len = std::mem::take(&mut self.aside_len);
            return Ok(Some((Kind::More, Span::of_vec(&mut self.aside).part(0, len))));
        }
        while self.more == 0 {
            let Some((header, body)) = self.bytes[self.start..self.end].split_first_chunk() else {
                return Ok(None);
            };
            let Header { kind, flow, len } = Header::decode(*header);
            if kind == Kind::More as u8 || kind == STRIPE {
                self.flow = if kind == STRIPE { flows.index_of(flow).ok_or(NO_FLOW)? } else { 0 };
                self.long = self.long.saturating_add(if len < SHORTEST_STRIPE { 0 } else { len });
                (self.start, self.more) = (self.start + 8, len);
                continue;
            }
            // Checked at once, for the rest of a broken frame may never come.
            let known = (kind != READY && kind != INVITATION).then(|| Kind::from_byte(kind));
            let known = known.transpose()?;
            if len > MAX_FRAME {
                return Err(Error::protocol("the peer sent a frame that is too long"));
            } else if len > body.len() {
                return Ok(None);
            }
            self.start += 8;
            match (known, self.take(len)) {
                (Some(kind), frame) => return Ok(Some((kind, frame))),
                _ if kind == READY => flows.set_ready(flows.index_of(flow).ok_or(NO_FLOW)?),
                (_, frame) => self.invitation = Some(frame.bytes().to_vec()),
            }
        }
        if self.flow != 0 {
            return Ok(None);
        }
        let len = self.more.min(self.end - self.start);
        self.more -= len;
        Ok((len != 0).then(|| (Kind::More, self.take(len))))
    }

    fn take(&mut self, len: usize) -> Span {
        self.start += len;
        Span::of_vec(&mut self.bytes).part(self.start - len, len)
    }
}
