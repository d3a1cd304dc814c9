//! Cuts a socket's bytes into frames. A `More` frame is handed on in whatever pieces it arrives.

use crate::error::{Error, Result};
use crate::os::tcp_socket::TcpSocket;
use crate::policy::tuning::READ_AHEAD;
use crate::span::Span;
use crate::wire::{Kind, MAX_FRAME};

pub(super) const KIND_SHIFT: u32 = 56;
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
}

impl Inbox {
    pub(super) fn payload_ahead(&self) -> usize {
        if self.start == self.end { self.more } else { 0 }
    }

    /// The caller has taken every whole frame, so there is room.
    pub(super) fn read(
        &mut self,
        socket: &TcpSocket,
        place: Option<Span>,
    ) -> Result<(usize, usize)> {
        if self.end == self.bytes.len() {
            self.bytes.resize((8 * self.end).clamp(FIRST_CAPACITY, CAPACITY), 0);
        }
        self.bytes.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        let (placed, read) = match place {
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

    pub(super) fn next(&mut self) -> Result<Option<(Kind, Span)>> {
        while self.more == 0 {
            let Some((header, body)) = self.bytes[self.start..self.end].split_first_chunk() else {
                return Ok(None);
            };
            let header = u64::from_le_bytes(*header);
            let (kind, len) = (
                Kind::from_byte((header >> KIND_SHIFT) as u8)?,
                (header % (1 << KIND_SHIFT)) as usize,
            );
            if kind == Kind::More {
                (self.start, self.more) = (self.start + 8, len);
            } else if len > MAX_FRAME {
                return Err(Error::protocol("the peer sent a frame that is too long"));
            } else if len > body.len() {
                return Ok(None);
            } else {
                self.start += 8;
                return Ok(Some((kind, self.take(len))));
            }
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
