//! Another worker, and the link to it.

use std::ops::Range;
use std::sync::Arc;

use super::contract::Outbound;
use super::link::{Link, capabilities};
use super::neighbour::Neighbour;
use super::shm::{End, Share};
use crate::error::{Error, Result};
use crate::kinds::Path;
use crate::memory::Part;
use crate::os::process;
use crate::policy::Capabilities;
use crate::policy::tuning::{RENDEZVOUS_BESIDE_TCP, RENDEZVOUS_GPU};
use crate::report::Ledger;
use crate::wire::{Address, Frame, Kind};

pub(crate) struct Peer {
    pub(crate) link: Link,
    /// Those of the link, or of the one expected while there is none.
    pub(crate) capabilities: Capabilities,
    pub(crate) ledger: Arc<Ledger>,

    /// Whether it is listed as busy, as unflushed, as hot, and whether its link has carried anything since the last tick.
    pub(super) busy: bool,
    pub(super) unflushed: bool,
    pub(super) hot: bool,
    pub(crate) active: bool,
    /// The last turn in which its ring had something.
    pub(crate) read_in_turn: u64,
    /// The last turn after which a system call was made for it, so that the next ones are worth merging.
    pub(super) called_after_turn: Option<u64>,

    /// The worker's id, or 0 until a listener's worker has answered.
    pub(crate) worker: u64,
    /// Its entry in the directory.
    pub(super) listed_as: Option<u64>,
    pub(super) address: Option<Address>,
    /// What would be near beside a network link: host memory, and GPU memory. See [`Capabilities::near`].
    pub(super) near: [bool; 2],
    pub(crate) neighbour: Option<Box<Neighbour>>,
    /// Whether the link was made through a listener, and so belongs to one endpoint and ends with it.
    pub(crate) private: bool,
    /// Whether this side dialled the connection of a network link.
    pub(super) has_dialled: bool,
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
            unflushed: false,
            hot: false,
            active: false,
            read_in_turn: 0,
            called_after_turn: None,
            worker,
            listed_as: None,
            address: None,
            near: [false; 2],
            neighbour: None,
            private: false,
            has_dialled: false,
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

    /// Known only from its address.
    pub(crate) fn rank(&self) -> Option<u32> {
        Some(self.address.as_ref()?.identity.rank).filter(|&rank| rank != u32::MAX)
    }

    pub(super) fn expect(&mut self, path: Path) {
        self.capabilities = capabilities(path);
        let (is_remote, has_card) = (self.capabilities.is_remote(), self.capabilities.has_card());
        let Capabilities { near, rendezvous, .. } = &mut self.capabilities;
        if is_remote {
            // A NIC is as fast as the kernel, and takes no core.
            *near = [self.near[0] && !has_card, self.near[1]];
            let beside = [RENDEZVOUS_BESIDE_TCP, RENDEZVOUS_GPU];
            *rendezvous =
                std::array::from_fn(|at| if near[at] { beside[at] } else { rendezvous[at] });
        }
    }

    /// For a peer that was known only by its socket address.
    pub(super) fn name(&mut self, worker: u64) {
        self.worker = worker;
        self.ledger.name_peer(worker);
    }

    /// What a peer on this machine has yet to be told beside a network link.
    #[inline]
    pub(crate) fn introduction(&mut self) -> Option<Frame> {
        let neighbour = self.neighbour.as_mut().filter(|_| self.capabilities.near != [false; 2])?;
        neighbour.introduction().map(|introduction| Frame::Neighbour { introduction })
    }

    /// False if the link has no room.
    pub(crate) fn write(&mut self, frame: &Frame, extra: &[u8], payload: Option<Part<'_>>) -> bool {
        frame.with_header(|head| match self.link.rings_mut() {
            Some(rings) if extra.is_empty() && payload.is_none() => rings.write_header(head),
            _ => self.link.write(&Outbound { kind: Kind::Frame, head, extra, payload }),
        })
    }

    /// The most that a frame of a longer payload should carry now.
    pub(crate) fn longest_payload(&self) -> usize {
        self.link.rings().map_or(self.capabilities.max_payload, |rings| rings.longest_payload())
    }

    /// See [`super::contract::Transport::marks`]. A ring holds nothing back, and is spared the call.
    #[inline]
    pub(crate) fn marks(&self) -> (u64, u64) {
        if self.link.rings().is_some() { (0, 0) } else { self.link.marks() }
    }

    /// The bytes that the link has taken and not written.
    #[inline]
    pub(crate) fn unwritten(&self) -> u64 {
        let (written, queued) = self.marks();
        queued - written
    }

    pub(crate) fn is_in_this_process(&self) -> bool {
        self.link
            .rings()
            .map_or_else(|| self.pid() == Ok(process::id()), |rings| rings.same_process)
    }

    /// Whether it is known to be a process of this machine, whose taking back of its buffers would be seen.
    pub(crate) fn is_local(&self) -> bool {
        self.link.rings().is_some() || self.pid().is_ok()
    }

    /// The process for cross-memory attach to name.
    pub(crate) fn pid(&self) -> Result<i32> {
        let beside = || self.neighbour.as_ref()?.pid();
        self.link.rings().map_or_else(beside, |rings| rings.pid).ok_or(Error::UNSEEN)
    }

    /// Checks that this is still the peer, as far as it has said who it is.
    pub(crate) fn verify(&self) -> Result<()> {
        let beside = || self.neighbour.as_ref().map_or(Ok(()), |neighbour| neighbour.verify());
        self.link.rings().map_or_else(beside, |rings| rings.verify_peer())
    }

    /// See [`super::contract::Transport::shut_down`].
    pub(crate) fn shut_down(&mut self) -> bool {
        self.neighbour.iter().for_each(|neighbour| neighbour.withdraw_buffers());
        self.link.shut_down()
    }

    /// Fails if it has taken back the buffers that it has shown.
    pub(crate) fn check_buffers(&self) -> Result<()> {
        let beside =
            || self.neighbour.as_ref().map_or(Ok(()), |neighbour| neighbour.check_buffers());
        self.link.rings().map_or_else(beside, |rings| rings.check_buffers())
    }

    /// The next of a transfer's `len` bytes for this side to copy: those that it can claim at its `end`, or with no share in a
    /// claim, the `most` from `cursor` on.
    #[inline]
    pub(crate) fn next_chunk(
        &self,
        share: &mut Option<Share>,
        cursor: &mut usize,
        (len, most): (usize, usize),
        end: End,
    ) -> Option<Range<usize>> {
        if let Some(share) = share {
            return self.link.rings()?.take_chunk(share, len, end);
        }
        let start = std::mem::replace(cursor, len.min(cursor.saturating_add(most)));
        Some(start..*cursor).filter(|range| !range.is_empty())
    }

    /// Whether it could still be copying into buffers that it was shown. Nothing here can stop such a copy.
    pub(crate) fn may_write_here(&self) -> bool {
        self.link.rings().is_some_and(|rings| !rings.has_hung_up())
    }
}
