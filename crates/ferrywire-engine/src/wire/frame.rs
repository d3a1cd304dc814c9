//! The frames that links carry, in order and without loss.
//!
//! A link gives each frame a [`Kind`] and a length. Operations are named by their owner's ids, which carry a
//! generation: a frame for an operation that has ended finds nothing.

use super::channel::ChannelStep;
use super::envelope::{Envelope, MAX_AM_HEADER, Target};
use super::exposure::{DeviceId, Exposure};
use super::fabric;
use super::verbs::Notice;
use super::words::{Reader, Wire, Writer, wire_enum, wire_struct};
use crate::error::{Error, Result};
use crate::kinds::{Atomic, Path};
use crate::os::mapping::FileName;

/// The most payload in one frame, but for a TCP link's [`Kind::More`].
pub(crate) const MAX_PAYLOAD: usize = 32 << 10;
/// The longest frame: a header, an active message's header and a payload.
pub(crate) const MAX_FRAME: usize = Writer::CAPACITY + MAX_AM_HEADER + MAX_PAYLOAD;

/// A header that puts a payload at the start of a cache line, behind a ring's own word.
pub(crate) const LONG_HEADER: usize = 56;

/// What a frame's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
pub(crate) enum Kind {
    /// A tag and a whole eager payload. With the link's own word, 48 bytes of payload fill one cache line.
    Tag = 1,
    /// A [`Frame`]'s header, then the bytes that it announces.
    Frame = 2,
    /// More of the payload that the last `Message` or `Data` began. No other such frame comes before it is whole.
    More = 3,
    /// A [`ShortActive`], the application's header and a whole eager payload.
    Active = 4,
    /// The last byte of a payload that is void, because its memory was revoked while it was being sent. With no byte, it
    /// stands for all the rest of one that could not be packed.
    Void = 5,
    /// As `Tag`, with the payload at [`LONG_HEADER`].
    AlignedTag = 6,
}

impl Kind {
    #[inline]
    pub(crate) fn from_byte(byte: u8) -> Result<Self> {
        Self::from_repr(byte.into())
            .ok_or(Error::protocol("the peer sent a frame of an unknown kind"))
    }
}

/// The tag and payload of a frame whose `kind` is that of a whole tagged message, unless it is too short.
#[inline(always)]
pub(crate) fn split_tagged(kind: u8, frame: &[u8]) -> Option<(u64, &[u8])> {
    let (tag, rest) = frame.split_first_chunk()?;
    let payload = match Kind::from_repr(kind.into())? {
        Kind::Tag => rest,
        Kind::AlignedTag => frame.get(LONG_HEADER..)?,
        _ => return None,
    };
    Some((u64::from_le_bytes(*tag), payload))
}

/// An active message's envelope in one word, so that a short one fits a cache line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ShortActive {
    pub(crate) id: u16,
    /// At most [`MAX_AM_HEADER`].
    pub(crate) header_len: usize,
    pub(crate) reply: Option<u32>,
}

impl ShortActive {
    const HAS_REPLY: u64 = 1 << 31;

    #[inline]
    pub(crate) fn pack(self) -> u64 {
        let reply = self.reply.map_or(0, |ordinal| u64::from(ordinal) << 32 | Self::HAS_REPLY);
        reply | (self.header_len as u64) << 16 | u64::from(self.id)
    }

    #[inline]
    pub(crate) fn unpack(word: u64) -> Self {
        let reply = (word & Self::HAS_REPLY != 0).then_some((word >> 32) as u32);
        Self { id: word as u16, header_len: (word % Self::HAS_REPLY) as usize >> 16, reply }
    }
}

wire_enum! {
    enum Frame {
        /// An eager message of `len` bytes. If `send` is not 0, the sender awaits a `Done` at the match.
        1 Message { envelope: Envelope, len: usize, send: u64 },
        /// A message whose payload waits at the sender.
        2 Offer { envelope: Envelope, len: usize, send: u64, source: Exposure },
        /// The receiver wants the first `len` bytes of an offer. A later `Accept` starts the transfer afresh.
        3 Accept { send: u64, receive: u64, len: usize, method: Method },
        /// The next `len` bytes of an accepted offer.
        4 Data { receive: u64, len: usize },
        /// The sender has dealt with `len` bytes of a `Write` or `Bounce`: written them, or given them up.
        5 Wrote { receive: u64, len: usize, written: bool },
        /// The next `len` bytes wait in the sender's device ring, lent until `Returned`.
        6 Bounced { receive: u64, len: usize, slot: u32, buffer: Exposure },
        7 Returned { slot: u32 },
        /// The receiver has finished with a send.
        8 Done { send: u64, result: Result<()>, path: Path },
        /// The sender cannot supply what a receive awaits.
        9 Abort { receive: u64, result: Result<()> },
        /// The sender wants an offer back, unless it has matched.
        10 Withdraw { send: u64, ticket: u32 },
        /// Credit for more eager bytes, and whether the receiver is so full that it wants offers instead.
        11 Credit { bytes: usize, full: bool },
        /// An exported GPU allocation was freed.
        12 Retire { export: u64 },
        /// A list of places follows if the bytes are to come from several.
        13 Get { target: Target, len: usize, receive: u64 },
        /// `receive` is 0 if the old value is not wanted.
        14 Atomic { target: Target, atomic: Atomic, receive: u64 },
        /// Asks for a `Flushed` once every put and atomic before it has landed.
        15 Flush,
        /// Carries the first refusal since the last flush.
        16 Flushed { result: Result<()> },
        /// The endpoint with this ordinal was closed.
        17 Closed { ordinal: u32, forced: bool },
        /// Asks for a `Credit` now. Its packet brings the acknowledgement that the receiver's kernel would delay.
        18 Ping,
        /// The sender has recalled a brief offer. Its payload follows, unless that could not be read.
        19 Recalled { send: u64, ticket: u32, result: Result<()> },
        /// As `Data`, with all its bytes in this frame.
        20 Piece { receive: u64 },
        /// The old value of an atomic's word.
        21 Fetched { receive: u64, old: u64 },
        /// From the channel's end `from` to the end `to`, which is 0 until the two have been matched.
        22 Channel { from: u64, to: u64, step: ChannelStep },
        /// Where both sides dialled, comes before any answer. `ring` is the guard's value of the ring that is answered.
        29 Paired { ring: u64 },
        /// The GPU that this side now uses for its traffic with the peer.
        30 Gpu { device: DeviceId },
        /// On a network link between two processes of one machine, comes before any offer.
        31 Neighbour { introduction: Introduction },
        32 Rdma { notice: Notice },
        40 Fabric { notice: fabric::Notice },
    }
}

impl Frame {
    /// Lends the header to `take`, since returning it would copy all of its room.
    #[inline(always)]
    pub(crate) fn with_header<T>(&self, take: impl FnOnce(&[u8]) -> T) -> T {
        let mut header = Writer::EMPTY;
        self.put(&mut header);
        header.pad_to(self.header_len(header.bytes().len()));
        take(header.bytes())
    }

    /// What follows the header that `reader` has just taken from `bytes`.
    #[inline(always)]
    pub(crate) fn rest<'a>(&self, bytes: &'a [u8], reader: &Reader<'_>) -> &'a [u8] {
        bytes.get(self.header_len(bytes.len() - reader.0.len())..).unwrap_or_default()
    }

    /// Whole words, since Open MPI packs several times slower at an odd address. Behind a ring's own word, a long payload
    /// then begins a cache line, which spares 7% of its packing (mpi/strided). No header takes just half a line, since the next
    /// would then lie across two (shm_lat_64k).
    #[inline(always)]
    fn header_len(&self, fields: usize) -> usize {
        let is_long = matches!(self, Self::Piece { .. } | Self::Message { len: 4096.., .. });
        fields.next_multiple_of(8).max(if is_long { LONG_HEADER } else { 32 })
    }
}

wire_enum! {
    /// What a receiver asks of a sender.
    enum Method {
        /// Send `Data`.
        1 Stream,
        /// Copy into `sink`: the chunks that you can claim, or everything if there is no claim.
        2 Write { sink: Exposure, claim: Option<Claim> },
        /// Copy into your device ring.
        3 Bounce,
        /// Copy into your ring in host memory.
        4 Stage,
    }
}

/// A transfer whose chunks go to whichever side claims them first, through a word beside the sender's ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub(crate) slot: u32,
    pub(crate) generation: u32,
    pub(crate) chunk: usize,
}

wire_struct!(Claim { slot, generation, chunk });

/// How to find a page that the sender has made for this link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Introduction {
    pub(crate) pid: u32,
    pub(crate) file: FileName,
    pub(crate) address: u64,
    pub(crate) nonce: u64,
}

wire_struct!(Introduction { pid, file, address, nonce });
