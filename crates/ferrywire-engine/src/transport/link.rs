//! The link to one peer, whatever carries it. An enum rather than a trait, so that the short path inlines.

use super::shm::ShmLink;
use super::tcp::{Dial, TcpLink};
use super::verbs::{Pairing, VerbsLink};
use crate::error::Result;
use crate::memory::Buffer;
use crate::span::Span;
use crate::wire::frame::{Kind, MAX_PAYLOAD};

#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "a box would add a load to every short message")]
pub(crate) enum Link {
    /// Not needed yet, or gone.
    #[default]
    Down,
    Dialling(Box<Dial>),
    Shm(ShmLink),
    Tcp(Box<TcpLink>),
    /// A TCP connection through which RDMA is being tried.
    Pairing(Box<Pairing>),
    Verbs(Box<VerbsLink>),
}

/// A frame to write: its header, an active message's header, and a payload.
pub(crate) struct Outbound<'a> {
    pub(crate) kind: Kind,
    pub(crate) head: &'a [u8],
    pub(crate) extra: &'a [u8],
    pub(crate) payload: Option<Payload<'a>>,
}

/// Part of a host buffer.
#[derive(Clone, Copy)]
pub(crate) struct Payload<'a> {
    pub(crate) buffer: &'a Buffer,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

impl Outbound<'_> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.head.len() + self.extra.len() + self.payload.map_or(0, |payload| payload.len)
    }

    /// The header goes last: it shares the line that the reader is polling, which should change hands only once.
    #[inline]
    pub(super) fn copy_to(&self, to: Span, past_caches: bool) {
        let headers = self.head.len() + self.extra.len();
        if let Some(Payload { buffer, offset, len }) = self.payload {
            match buffer.contiguous().filter(|_| past_caches) {
                Some(whole) => to.part(headers, len).stream(whole.part(offset, len).bytes()),
                None => buffer.read(offset, to.part(headers, len)),
            }
        }
        to.part(self.head.len(), self.extra.len()).write(self.extra);
        to.write(self.head);
    }
}

impl Link {
    #[inline]
    pub(crate) fn shm(&self) -> Option<&ShmLink> {
        if let Self::Shm(link) = self { Some(link) } else { None }
    }

    #[inline]
    pub(crate) fn shm_mut(&mut self) -> Option<&mut ShmLink> {
        if let Self::Shm(link) = self { Some(link) } else { None }
    }

    #[inline]
    pub(crate) fn can_write(&self) -> bool {
        match self {
            Self::Shm(link) => link.can_write(),
            Self::Tcp(link) => !link.is_shut,
            Self::Verbs(link) => !link.is_shut,
            Self::Down | Self::Dialling(_) | Self::Pairing(_) => false,
        }
    }

    /// Whether the poller tells of its bytes.
    pub(crate) fn is_watched_socket(&self) -> bool {
        matches!(self, Self::Tcp(link) if link.watched)
    }

    pub(crate) fn uses_nics(&self) -> bool {
        matches!(self, Self::Pairing(_) | Self::Verbs(_))
    }

    /// The longest payload that one `write` takes.
    pub(crate) fn max_payload(&self) -> usize {
        if matches!(self, Self::Tcp(_) | Self::Verbs(_)) { usize::MAX } else { MAX_PAYLOAD }
    }

    /// Takes the whole frame, or nothing if there is no room. The link may read the payload until [`Self::written`]
    /// reaches what [`Self::queued`] says now.
    #[inline]
    pub(crate) fn write(&mut self, frame: &Outbound<'_>) -> bool {
        match self {
            Self::Shm(link) => link.write(frame),
            Self::Tcp(link) => link.write(frame),
            Self::Verbs(link) => link.write(frame),
            Self::Down | Self::Dialling(_) | Self::Pairing(_) => false,
        }
    }

    /// A mark for everything that `write` has taken.
    #[inline]
    pub(crate) fn queued(&self) -> u64 {
        match self {
            Self::Tcp(link) => link.queued(),
            Self::Verbs(link) => link.queued(),
            _ => 0,
        }
    }

    /// The mark up to which the kernel or the NIC has the frames, so that their payloads are free.
    #[inline]
    pub(crate) fn written(&self) -> u64 {
        match self {
            Self::Tcp(link) => link.written(),
            Self::Verbs(link) => link.written(),
            _ => 0,
        }
    }

    /// Whether the frames up to `mark` are with the peer's host, and so arrive even if this process exits.
    pub(crate) fn has_delivered(&mut self, mark: u64) -> bool {
        match self {
            Self::Tcp(link) => link.has_delivered(mark),
            Self::Verbs(link) => link.has_delivered(mark),
            _ => true,
        }
    }

    /// Drops what is not written, takes back the buffers that the peer was shown, and tells it that no more will come.
    /// Reading goes on. False for a link that has no other end to hear it.
    pub(crate) fn shut_down(&mut self) -> bool {
        match self {
            Self::Shm(link) if !link.is_loopback() => link.shut_down(),
            Self::Tcp(link) => link.shut_down(),
            Self::Verbs(link) => link.shut_down(),
            _ => return false,
        }
        true
    }

    /// The next frame that has arrived. Its bytes stay valid until the link is next read.
    #[inline]
    pub(crate) fn next(&mut self) -> Result<Option<(Kind, Span)>> {
        match self {
            Self::Shm(link) => link.next(),
            Self::Tcp(link) => link.next(),
            // An RDMA link's frames come through its port's completion queue.
            Self::Down | Self::Dialling(_) | Self::Pairing(_) | Self::Verbs(_) => Ok(None),
        }
    }

    /// Writes bytes past the framing, as only a broken peer would.
    #[cfg(any(test, feature = "fuzz"))]
    pub(crate) fn scribble(&self, bytes: &[u8]) {
        if let Self::Tcp(link) = self {
            link.scribble(bytes);
        } else if let Some(link) = self.shm() {
            link.scribble(bytes);
        }
    }

    /// Has the worker woken when a full link has room again.
    pub(crate) fn ask_for_room(&mut self) {
        match self {
            Self::Shm(link) => link.ask_for_room(),
            Self::Tcp(link) => link.ask_for_room(),
            Self::Down | Self::Dialling(_) | Self::Pairing(_) | Self::Verbs(_) => {}
        }
    }
}
