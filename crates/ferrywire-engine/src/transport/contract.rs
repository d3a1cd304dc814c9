//! What a transport does for one link. The defaults are those of a link that is not up, or has no need of the call.

use std::time::Duration;

use crate::error::Result;
use crate::memory::Part;
use crate::span::Span;
use crate::wire::Kind;

/// Makes bytes where they lie, and answers how many.
pub(crate) type Fill<'a> = &'a mut dyn FnMut(Span) -> Option<usize>;

pub(crate) trait Transport {
    fn can_write(&self) -> bool {
        false
    }

    /// Takes the whole frame, or nothing if there is no room. The payload may be read until the frame is written.
    fn write(&mut self, _: &Outbound<'_>) -> bool {
        false
    }

    /// The same for a frame with no payload, to which `fill` adds up to `most` bytes. If that fails, an empty [`Kind::Void`]
    /// goes instead.
    fn write_in_place(&mut self, _: &Outbound<'_>, _most: usize, _: Fill<'_>) -> bool {
        false
    }

    /// The mark up to which the kernel or the NIC has the frames, and the one behind all that `write` has taken.
    fn marks(&self) -> (u64, u64) {
        (0, 0)
    }

    /// Writes as many of the frames as can be.
    fn transmit(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether the frames up to a mark are with the peer's host, and so arrive even if this process exits.
    fn has_delivered(&mut self, _: u64) -> bool {
        true
    }

    /// Whether the peer's host acknowledges frames without being asked for an answer.
    fn acknowledges_at_once(&self) -> bool {
        false
    }

    /// Has the worker woken when a full link has room again.
    fn ask_for_room(&mut self) {}

    /// Drops what is not written, takes back the buffers that the peer was shown, and tells it that no more will come.
    /// Reading goes on. False if there is no other end to hear it.
    fn shut_down(&mut self) -> bool {
        false
    }

    /// Whether only `check_host` would notice the death of the peer's host.
    fn needs_checking(&self) -> bool {
        false
    }

    /// Fails if the peer's host has left us unanswered for so long.
    fn check_host(&mut self, _: Duration) -> Result<()> {
        Ok(())
    }

    /// Keeps what is written on its way, for a worker that reads no more. Fails if the peer has gone.
    fn linger(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A frame to write: its header, an active message's header, and a payload in host memory.
pub(crate) struct Outbound<'a> {
    pub(crate) kind: Kind,
    pub(crate) head: &'a [u8],
    pub(crate) extra: &'a [u8],
    pub(crate) payload: Option<Part<'a>>,
}

impl Outbound<'_> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.head.len() + self.extra.len() + self.payload.map_or(0, |payload| payload.len)
    }

    /// See [`Transport::write_in_place`]. Answers the kind and length of the frame at the start of `space`.
    pub(super) fn fill_in(&self, space: Span, fill: Fill<'_>) -> (Kind, usize) {
        let Some(filled) = fill(space.part(self.len(), space.len() - self.len())) else {
            return (Kind::Void, 0);
        };
        self.copy_to(space, false);
        (self.kind, self.len() + filled)
    }

    /// The header goes last: it shares the line that the reader is polling, which should change hands only once.
    #[inline]
    pub(super) fn copy_to(&self, to: Span, past_caches: bool) {
        let headers = self.head.len() + self.extra.len();
        if let Some(Part { buffer, offset, len }) = self.payload {
            match buffer.contiguous().filter(|_| past_caches) {
                Some(whole) => to.part(headers, len).stream(whole.part(offset, len).bytes()),
                None => buffer.read(offset, to.part(headers, len)),
            }
        }
        to.part(self.head.len(), self.extra.len()).write(self.extra);
        to.write(self.head);
    }
}
