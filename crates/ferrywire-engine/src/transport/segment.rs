//! Packs frames into segments, and finds them there again.
//!
//! A segment is a run of records: four bytes of length and kind, then a frame. No header is ever cut, so the receiver
//! reads each frame where the NIC put it. A long payload continues in `More` records.

use std::collections::VecDeque;

use super::contract::{Fill, Outbound};
use crate::error::{Error, Result};
use crate::memory::Part;
use crate::span::Span;
use crate::wire::{Kind, MAX_FRAME, MAX_PAYLOAD};

const HEADER: usize = 4;
const KIND_SHIFT: u32 = 24;
/// The longest send: room for the longest header, in whole cache lines.
pub(super) const SEGMENT: usize = 8448;
/// A payload up to this long is copied at once, and never cut.
const COPIED: usize = 64;
/// No frame is taken while this much waits, so that an urgent one is never far from the front.
const LIMIT: u64 = 256 << 10;
/// The longest payload of a `Tag` frame, which cannot be continued.
const LONGEST_TAGGED: usize = SEGMENT - HEADER - 8;
const _: () = assert!(crate::policy::tuning::FRAGMENT <= LONGEST_TAGGED);
const _: () = assert!(HEADER + (MAX_FRAME - MAX_PAYLOAD) + COPIED <= SEGMENT);

/// Frames that the NIC has not been given.
#[derive(Default)]
pub(super) struct Outbox {
    /// Headers and copied payloads. Those before `start` are packed.
    bytes: Vec<u8>,
    start: usize,
    records: VecDeque<Record>,
    /// Marks that count the bytes of records as they were taken.
    pub(super) queued: u64,
    pub(super) packed: u64,
}

/// The next `own` of the outbox's bytes, and then `lent`.
struct Record {
    kind: Kind,
    own: usize,
    lent: Span,
}

impl Outbox {
    pub(super) fn push(&mut self, frame: &Outbound<'_>) -> bool {
        if self.waiting() as u64 >= LIMIT {
            return false;
        }
        let lent = frame.payload.filter(|payload| {
            payload.len > COPIED
                && (frame.kind != Kind::Tag || payload.buffer.contiguous().is_some())
        });
        let Some(payload) = lent else {
            self.append(frame, Span::EMPTY);
            return true;
        };
        const MORE: Outbound<'_> =
            Outbound { kind: Kind::More, head: &[], extra: &[], payload: None };
        let mut head = Outbound { payload: None, ..*frame };
        // Memory that a peer is getting is not lent, for the application may unmap it before the NIC has room.
        if payload.buffer.region().is_some() {
            self.append(&head, Span::EMPTY);
            for done in (0..payload.len).step_by(SEGMENT - HEADER) {
                let (offset, len) =
                    (payload.offset + done, (payload.len - done).min(SEGMENT - HEADER));
                let payload = Some(Part { offset, len, ..payload });
                self.append(&Outbound { payload, ..MORE }, Span::EMPTY);
            }
            return true;
        }
        for span in payload.buffer.spans(payload.offset, payload.len) {
            self.append(&head, span);
            head = MORE;
        }
        true
    }

    pub(super) fn push_in_place(
        &mut self,
        frame: &Outbound<'_>,
        most: usize,
        fill: Fill<'_>,
    ) -> bool {
        if self.waiting() as u64 >= LIMIT {
            return false;
        }
        let (end, room) = (self.bytes.len(), (frame.len() + most).min(SEGMENT - HEADER));
        self.bytes.resize(end + room, 0);
        let (kind, own) = frame.fill_in(Span::of_vec(&mut self.bytes).part(end, room), fill);
        self.bytes.truncate(end + own);
        self.records.push_back(Record { kind, own, lent: Span::EMPTY });
        self.queued += (HEADER + own) as u64;
        true
    }

    /// Drops what waits, so that both marks stand at `mark`.
    pub(super) fn clear(&mut self, mark: u64) {
        *self = Self { queued: mark, packed: mark, ..Self::default() };
    }

    fn append(&mut self, frame: &Outbound<'_>, lent: Span) {
        let (end, own) = (self.bytes.len(), frame.len());
        self.bytes.resize(end + own, 0);
        frame.copy_to(Span::of_vec(&mut self.bytes).part(end, own), false);
        self.records.push_back(Record { kind: frame.kind, own, lent });
        self.queued += (HEADER + own + lent.len()) as u64;
    }

    /// How long one segment would have to be to hold everything.
    #[inline]
    pub(super) fn waiting(&self) -> usize {
        (self.queued - self.packed) as usize
    }

    /// Fills the start of `space`, and returns that part.
    pub(super) fn pack(&mut self, space: Span) -> Span {
        let mut used = 0;
        while let Some(Record { kind, own, lent }) = self.records.front_mut() {
            let Some(room) = (space.len() - used).checked_sub(HEADER + *own) else { break };
            let taken = lent.len().min(room);
            if taken < lent.len() && (*kind == Kind::Tag || taken == 0) {
                break;
            }
            let len = *own + taken;
            let record = space.part(used, HEADER + len);
            record.write(&((*kind as u32) << KIND_SHIFT | len as u32).to_le_bytes());
            record.part(HEADER, *own).write(&self.bytes[self.start..][..*own]);
            record.part(HEADER + *own, taken).write(lent.part(0, taken).bytes());
            (used, self.start) = (used + record.len(), self.start + *own);
            self.packed += len as u64;
            if taken < lent.len() {
                (*kind, *own, *lent) = (Kind::More, 0, lent.part(taken, lent.len() - taken));
            } else {
                self.packed += HEADER as u64;
                self.records.pop_front();
            }
        }
        if self.start >= self.bytes.len() / 2 {
            self.bytes.drain(..self.start);
            self.start = 0;
        }
        space.part(0, used)
    }
}

/// Takes the first frame off a segment that is not empty.
#[inline]
pub(crate) fn take_frame(segment: &mut Span) -> Result<(Kind, Span)> {
    const CUT: Error = Error::protocol("the peer sent a frame that overruns its segment");
    let header = u32::from_le_bytes(*segment.bytes().first_chunk().ok_or(CUT)?);
    let frame = segment.get(HEADER, (header % (1 << KIND_SHIFT)) as usize).ok_or(CUT)?;
    *segment = segment.part(HEADER + frame.len(), segment.len() - HEADER - frame.len());
    Ok((Kind::from_byte((header >> KIND_SHIFT) as u8)?, frame))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::memory::Buffer;

    proptest! {
        #[test]
        fn frames_come_out_as_they_went_in(
            shapes in prop::collection::vec((any::<bool>(), 0..8100usize, 0..20_000usize), 1..8),
        ) {
            let (mut outbox, mut sent, mut buffers) = (Outbox::default(), Vec::new(), Vec::new());
            for (tagged, extra, len) in shapes {
                let (kind, extra, len) =
                    if tagged { (Kind::Tag, 0, len % LONGEST_TAGGED) } else { (Kind::Frame, extra, len) };
                let bytes: Vec<u8> = (0..8 + extra + len).map(|at| (at % 251) as u8).collect();
                let buffer = Buffer::owned(bytes.clone());
                let payload = Some(Part { buffer: &buffer, offset: 8 + extra, len });
                let frame = Outbound { kind, head: &bytes[..8], extra: &bytes[8..8 + extra], payload };
                prop_assert!(outbox.push(&frame));
                sent.push((kind, if tagged { bytes.len() } else { 8 + extra }, bytes));
                buffers.push(buffer);
            }
            let (mut space, mut got) = (vec![0; SEGMENT], Vec::<(Kind, usize, Vec<u8>)>::new());
            while outbox.waiting() != 0 {
                let mut rest = outbox.pack(Span::of_vec(&mut space));
                prop_assert!(rest.len() != 0);
                while rest.len() != 0 {
                    match take_frame(&mut rest).unwrap() {
                        (Kind::More, bytes) => got.last_mut().unwrap().2.extend(bytes.bytes()),
                        (kind, bytes) => got.push((kind, bytes.len(), bytes.bytes().to_vec())),
                    }
                }
            }
            prop_assert_eq!(got.len(), sent.len());
            for ((kind, first, bytes), (wanted, uncut, whole)) in got.into_iter().zip(sent) {
                prop_assert!(kind == wanted && first >= uncut && bytes == whole);
            }
        }
    }

    #[test]
    fn a_damaged_segment_is_an_error() {
        for mut segment in [vec![1, 0, 0], vec![9, 0, 0, 1, 7], vec![1, 0, 0, 99, 7]] {
            assert!(take_frame(&mut Span::of_vec(&mut segment)).is_err());
        }
    }
}
