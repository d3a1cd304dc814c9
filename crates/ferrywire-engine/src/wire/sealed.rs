//! The wrapping of addresses and keys, which applications carry around and sometimes damage.
//!
//! Eight bytes come first: three of magic, the version, the whole length in two bytes, and two that check those six.
//! C callers pass no length, so it must be proved before the rest is read. A four-byte checksum comes last.

use super::words::VERSION;
use crate::error::{Error, ErrorKind, Result};

pub(super) const PREFIX_LEN: usize = 8;
const CHECKSUM_LEN: usize = 4;

/// One sort of sealed bytes, and what to say when it is not right.
pub(crate) struct Seal {
    pub(super) magic: [u8; 3],
    pub(super) max_len: usize,
    pub(super) kind: ErrorKind,
    pub(super) foreign: &'static str,
    pub(super) other_version: &'static str,
    pub(super) damaged: &'static str,
}

impl Seal {
    pub(crate) fn wrap(&self, body: &[u8]) -> Vec<u8> {
        let len = (PREFIX_LEN + body.len() + CHECKSUM_LEN) as u16;
        let mut bytes = [&self.magic[..], &[VERSION], &len.to_le_bytes()].concat();
        bytes.extend(&checksum(&bytes)[..2]);
        bytes.extend(body);
        bytes.extend(checksum(&bytes));
        bytes
    }

    pub(super) fn whole_len(&self, prefix: &[u8; PREFIX_LEN]) -> Result<usize> {
        let len = usize::from(u16::from_le_bytes([prefix[4], prefix[5]]));
        if prefix[..3] != self.magic {
            Err(Error::new(self.kind, self.foreign))
        } else if prefix[3] != VERSION {
            Err(Error::new(self.kind, self.other_version))
        } else if prefix[6..] != checksum(&prefix[..6])[..2]
            || !(PREFIX_LEN + CHECKSUM_LEN..=self.max_len).contains(&len)
        {
            Err(self.damage())
        } else {
            Ok(len)
        }
    }

    /// The body. Bytes after the stated length are ignored.
    pub(super) fn open<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let len = self.whole_len(bytes.first_chunk().ok_or(self.damage())?)?;
        let (covered, sum) = bytes.get(..len).ok_or(self.damage())?.split_at(len - CHECKSUM_LEN);
        if checksum(covered) == sum { Ok(&covered[PREFIX_LEN..]) } else { Err(self.damage()) }
    }

    pub(super) fn damage(&self) -> Error {
        Error::new(self.kind, self.damaged)
    }
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_LEN] {
    let [a, b, c, d, ..] = *blake3::hash(bytes).as_bytes();
    [a, b, c, d]
}
