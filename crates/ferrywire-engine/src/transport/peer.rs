//! Another worker, and the link to it.

use std::ops::Range;
use std::sync::Arc;

use super::contract::Outbound;
use super::link::{Link, capabilities};
use super::shm::{End, Share};
use crate::error::{Error, Result};
use crate::kinds::Path;
use crate::memory::Part;
use crate::policy::Capabilities;
use crate::policy::tuning::BYTES_PER_TURN;
use crate::report::Ledger;
use crate::wire::words::Writer;
use crate::wire::{Address, Frame, Kind};

pub(crate) struct Peer {
    pub(crate) link: Link,
    /// Those of the link, or of the one expected while there is none.
    pub(crate) capabilities: Capabilities,
    pub(crate) ledger: Arc<Ledger>,

    /// Whether it is listed as busy, as hot, and whether its link has carried anything since the last tick.
    pub(super) busy: bool,
    pub(super) hot: bool,
    pub(crate) active: bool,
    /// The last turn in which its ring had something.
    pub(crate) read_in_turn: u64,
    /// Whether a system call was made for it since the last progress, so that the next ones are worth merging.
    pub(super) burst: bool,

    /// The worker's id, or 0 until a listener's worker has answered.
    pub(crate) worker: u64,
    /// Its entry in the directory.
    pub(super) listed_as: Option<u64>,
    pub(super) address: Option<Address>,
    /// Whether the link was made through a listener, and so belongs to one endpoint and ends with it.
    pub(crate) private: bool,
    /// Set when it is doomed, or when this side cuts the link.
    pub(crate) failure: Option<Error>,
    pub(crate) failure_detail: String,
    /// Whether it was doomed, so that nothing more is to come through the link.
    pub(crate) broken: bool,
    pub(crate) ending: Ending,
}

/// How far a failed peer has been dealt with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    NotBegun,
    /// This side has shut the link down, and reads on until the peer has too.
    Draining,
    /// The link and all operations are gone.
    Ended,
}

impl Peer {
    pub(super) fn new(worker: u64, path: Path) -> Self {
        Self {
            link: Link::Down,
            capabilities: capabilities(path),
            ledger: Ledger::open(worker),
            busy: false,
            hot: false,
            active: false,
            read_in_turn: 0,
            burst: false,
            worker,
            listed_as: None,
            address: None,
            private: false,
            failure: None,
            failure_detail: String::new(),
            broken: false,
            ending: Ending::NotBegun,
        }
    }

    #[inline]
    pub(crate) fn path(&self) -> Path {
        self.capabilities.path
    }

    pub(super) fn expect(&mut self, path: Path) {
        self.capabilities = capabilities(path);
    }

    /// For a peer that was known only by its socket address.
    pub(super) fn name(&mut self, worker: u64) {
        self.worker = worker;
        self.ledger.name_peer(worker);
    }

    /// False if the link has no room.
    pub(crate) fn write(&mut self, frame: &Frame, extra: &[u8], payload: Option<Part<'_>>) -> bool {
        let head = Writer::of(frame);
        self.link.write(&Outbound { kind: Kind::Frame, head: head.bytes(), extra, payload })
    }

    /// The bytes that the link has taken and not written.
    #[inline]
    pub(crate) fn unwritten(&self) -> u64 {
        let (written, queued) = self.link.marks();
        queued - written
    }

    pub(crate) fn is_in_this_process(&self) -> bool {
        self.link.rings().is_some_and(|rings| rings.same_process)
    }

    /// The process for cross-memory attach to name.
    pub(crate) fn pid(&self) -> Result<i32> {
        self.link.rings().and_then(|rings| rings.pid).ok_or(Error::UNSEEN)
    }

    /// Fails if it has taken back the buffers that it has shown.
    pub(crate) fn check_buffers(&self) -> Result<()> {
        self.link.rings().map_or(Ok(()), |rings| rings.check_buffers())
    }

    /// The next of a transfer's `len` bytes for this side to copy by `path`: those that it can claim at its `end`, or with no
    /// share in a claim, those from `cursor` on.
    #[inline]
    pub(crate) fn next_chunk(
        &self,
        share: &mut Option<Share>,
        cursor: &mut usize,
        (len, path): (usize, Path),
        end: End,
    ) -> Option<Range<usize>> {
        if let Some(share) = share {
            return self.link.rings()?.take_chunk(share, len, end);
        }
        let most = if path == Path::Cma && end != End::All { BYTES_PER_TURN } else { len };
        let start = std::mem::replace(cursor, len.min(*cursor + most));
        Some(start..*cursor).filter(|range| !range.is_empty())
    }

    /// Whether it could still be copying into buffers that it was shown. Nothing here can stop such a copy.
    pub(crate) fn may_write_here(&self) -> bool {
        self.link.rings().is_some_and(|rings| !rings.has_hung_up())
    }
}
