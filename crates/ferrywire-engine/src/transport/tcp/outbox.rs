//! Frames on their way into a link's sockets.
//!
//! Registered memory that a peer is getting can be revoked while it waits here. Zeroes then take its place. Its last byte
//! has a frame of its own, which can still say so.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::flows::Flows;
use super::header::{self, Header};
use crate::error::Result;
use crate::memory::Part;
use crate::memory::Region;
use crate::policy::tuning::{COPIED_FOR_SOCKET, LONGEST_STRIPE, SHORTEST_STRIPE};
use crate::span::Span;
use crate::transport::contract::{Fill, Outbound};
use crate::wire::Kind;

/// No frame is taken while this much waits, so that an urgent one is never far from the front.
const LIMIT: u64 = 512 << 10;
const SPANS_PER_CALL: usize = 128;

#[derive(Default)]
pub(super) struct Outbox {
    /// Headers and copied payloads. Those before `start` are written.
    bytes: Vec<u8>,
    start: usize,
    runs: VecDeque<Run>,
    /// The registrations of the payloads that can be revoked, each with that payload's marks.
    regions: VecDeque<(Range<u64>, Arc<Region>)>,
    pub(super) queued: u64,
    pub(super) written: u64,
    /// The bytes of all the payloads that were long enough for stripes.
    pub(super) long: usize,
}

#[derive(Clone, Copy)]
enum Run {
    /// The next so many of `bytes`.
    Own(usize),
    Lent(Span),
}

impl Outbox {
    pub(super) fn push(&mut self, frame: &Outbound<'_>, flows: &mut Flows) -> bool {
        if self.queued - self.written >= LIMIT {
            return false;
        }
        let Some(payload) = frame
            .payload
            .filter(|payload| payload.len > COPIED_FOR_SOCKET && frame.kind != Kind::Tag)
        else {
            self.append_frame(frame);
            return true;
        };
        self.append_frame(&Outbound { payload: None, ..*frame });
        match payload.buffer.region() {
            Some(region) => {
                let last = Part { offset: payload.offset + payload.len - 1, len: 1, ..payload };
                let start = self.queued;
                self.lend(Part { len: payload.len - 1, ..payload }, flows);
                self.regions.push_back((start..self.queued, region.clone()));
                let (head, extra) = (&[][..], &[][..]);
                self.append_frame(&Outbound { kind: Kind::More, head, extra, payload: Some(last) });
            }
            None => self.lend(payload, flows),
        }
        true
    }

    pub(super) fn push_in_place(
        &mut self,
        frame: &Outbound<'_>,
        most: usize,
        fill: Fill<'_>,
    ) -> bool {
        if self.queued - self.written >= LIMIT {
            return false;
        }
        let (end, room) = (self.bytes.len(), frame.len() + most);
        self.bytes.resize(end + 8 + room, 0);
        let space = Span::of_vec(&mut self.bytes).part(end, 8 + room);
        let (kind, len) = frame.fill_in(space.part(8, room), fill);
        space.write(&Header::of(kind, len));
        self.bytes.truncate(end + 8 + len);
        self.count_own(8 + len);
        true
    }

    /// Queues what one end of the link tells the other. There is always room for that.
    pub(super) fn signal(&mut self, kind: u8, flow: u8, body: &[u8]) {
        self.append(8).write(&Header { kind, flow, len: body.len() }.encode());
        self.append(body.len()).write(body);
    }

    fn lend(&mut self, mut payload: Part<'_>, flows: &mut Flows) {
        let is_long = payload.len >= SHORTEST_STRIPE;
        self.long = self.long.saturating_add(if is_long { payload.len } else { 0 });
        if !is_long || flows.len() == 1 {
            return self.append_payload(Header::of(Kind::More, payload.len), payload);
        }
        flows.survey(self.written, self.queued);
        for left in (1..=payload.len.div_ceil(LONGEST_STRIPE)).rev() {
            let len = payload.len / left;
            let flow = flows.place(self.queued + 8, len);
            let header = Header { kind: header::STRIPE, flow, len };
            self.append_payload(header.encode(), Part { len, ..payload });
            (payload.offset, payload.len) = (payload.offset + len, payload.len - len);
        }
    }

    fn append_payload(&mut self, header: [u8; 8], payload: Part<'_>) {
        self.append(8).write(&header);
        for span in payload.buffer.spans(payload.offset, payload.len) {
            if span.len() <= COPIED_FOR_SOCKET {
                self.append(span.len()).write(span.bytes());
            } else {
                self.runs.push_back(Run::Lent(span));
                self.queued += span.len() as u64;
            }
        }
    }

    /// Puts zeroes in place of the lent runs within `marks`, and says so in the header behind them.
    #[cold]
    fn void(&mut self, marks: &Range<u64>) {
        let (mut mark, mut at) = (self.written, self.start);
        for run in &mut self.runs {
            let (len, own) = match *run {
                Run::Own(len) => (len, len),
                Run::Lent(span) => (span.len(), 0),
            };
            (mark, at) = (mark + len as u64, at + own);
            if own == 0 && marks.start < mark && mark <= marks.end {
                if mark == marks.end {
                    self.bytes[at..][..8].copy_from_slice(&Header::of(Kind::Void, 1));
                }
                self.bytes.splice(at..at, std::iter::repeat_n(0, len));
                at += len;
                *run = Run::Own(len);
            }
        }
    }

    /// Drops what is not written.
    pub(super) fn clear(&mut self) {
        *self = Self { queued: self.written, written: self.written, ..Self::default() };
    }

    fn append_frame(&mut self, frame: &Outbound<'_>) {
        let space = self.append(8 + frame.len());
        space.write(&Header::of(frame.kind, frame.len()));
        frame.copy_to(space.part(8, frame.len()), false);
    }

    /// Room for `len` more bytes, valid until the next call.
    fn append(&mut self, len: usize) -> Span {
        let end = self.bytes.len();
        self.bytes.resize(end + len, 0);
        self.count_own(len);
        Span::of_vec(&mut self.bytes).part(end, len)
    }

    fn count_own(&mut self, len: usize) {
        self.queued += len as u64;
        match self.runs.back_mut() {
            Some(Run::Own(run)) => *run += len,
            _ => self.runs.push_back(Run::Own(len)),
        }
    }

    pub(super) fn transmit(&mut self, flows: &Flows) -> Result<()> {
        // Short frames alone need no list of spans.
        if let (Some(&Run::Own(len)), 1) = (self.runs.front(), self.runs.len())
            && flows.route(self.written) == (0, usize::MAX)
        {
            self.consume(flows[0].send(&self.bytes[self.start..][..len])?);
        } else {
            self.transmit_registered(flows)?;
        }
        if self.start >= self.bytes.len() / 2 {
            self.bytes.drain(..self.start);
            self.start = 0;
        }
        Ok(())
    }

    /// No revocation can end while the kernel reads the memory.
    fn transmit_registered(&mut self, flows: &Flows) -> Result<()> {
        let mut regions = std::mem::take(&mut self.regions);
        let entered: Vec<_> = regions
            .iter()
            .filter_map(|(marks, region)| region.enter().inspect_err(|_| self.void(marks)).ok())
            .collect();
        let result = self.transmit_runs(flows);
        drop(entered);
        regions.retain(|(marks, _)| marks.end > self.written);
        self.regions = regions;
        result
    }

    fn transmit_runs(&mut self, flows: &Flows) -> Result<()> {
        while !self.runs.is_empty() {
            let (own, mut at) = (Span::of_vec(&mut self.bytes), self.start);
            let (flow, mut most) = flows.route(self.written);
            let (mut spans, mut count) = ([Span::EMPTY; SPANS_PER_CALL], 0);
            while let Some(&run) = self.runs.get(count).filter(|_| count < spans.len() && most != 0)
            {
                let whole = match run {
                    Run::Own(len) => {
                        at += len;
                        own.part(at - len, len)
                    }
                    Run::Lent(lent) => lent,
                };
                spans[count] = whole.part(0, whole.len().min(most));
                (most, count) = (most - spans[count].len(), count + 1);
            }
            let spans = &spans[..count];
            let sent = flows[flow].send_spans(spans)?;
            self.consume(sent);
            if sent < spans.iter().map(|span| span.len()).sum() {
                break;
            }
        }
        Ok(())
    }

    fn consume(&mut self, mut sent: usize) {
        self.written += sent as u64;
        while let Some(run) = self.runs.front_mut().filter(|_| sent > 0) {
            let left = match run {
                Run::Own(len) => {
                    let gone = sent.min(*len);
                    (self.start, sent, *len) = (self.start + gone, sent - gone, *len - gone);
                    *len
                }
                Run::Lent(span) => {
                    let gone = sent.min(span.len());
                    (sent, *span) = (sent - gone, span.part(gone, span.len() - gone));
                    span.len()
                }
            };
            if left == 0 {
                self.runs.pop_front();
            }
        }
    }
}
