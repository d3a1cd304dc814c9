//! Memory whose layout only the application's own code knows.

use std::mem::MaybeUninit;

use crate::error::{Error, ErrorKind, Result};
use crate::span::Span;

const TOO_FEW: Error = Error::argument("the datatype packs fewer bytes than its size");

/// One operation's pass over such memory, from its first packed byte to its last. The engine is locked meanwhile.
pub trait Generic: Send + Sync {
    /// Fills the start of `room` with the next bytes, and answers how many: none if its next element is longer, and never more than
    /// fit. The service thread does not call this.
    fn pack(&self, room: &mut [MaybeUninit<u8>]) -> Result<usize>;

    /// Takes the next bytes. If it must `keep` them for a later call or the operation's end, it runs none of the application's
    /// code. Answers how many it keeps.
    fn unpack(&self, bytes: &[u8], keep: bool) -> Result<usize>;
}

impl dyn Generic + '_ {
    /// Packs all the bytes that are left, which fill `room`.
    pub(crate) fn fill(&self, mut room: Span) -> Result<()> {
        while room.len() != 0 {
            let packed =
                Some(room.fill(|room| self.pack(room))?).filter(|&len| len != 0).ok_or(TOO_FEW)?;
            room = room.part(packed, room.len() - packed);
        }
        Ok(())
    }

    /// Appends up to `most` of the bytes that are `left`, or one longer element.
    pub(crate) fn append_to(
        &self,
        bytes: &mut Vec<u8>,
        mut most: usize,
        left: usize,
    ) -> Result<()> {
        let start = bytes.len();
        while bytes.len() == start {
            let room = most.min(left);
            bytes
                .try_reserve(room)
                .or(Err(Error::new(ErrorKind::Exhausted, "no memory for packed data")))?;
            bytes.resize(start + room, 0);
            let packed = Span::of_vec(bytes).part(start, room).fill(|room| self.pack(room));
            bytes.truncate(start + packed.unwrap_or(0));
            if packed? == 0 && room == left {
                return Err(TOO_FEW);
            }
            most = most.saturating_mul(2);
        }
        Ok(())
    }
}
