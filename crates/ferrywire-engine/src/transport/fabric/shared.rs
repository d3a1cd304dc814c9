//! What a worker keeps for its libfabric links, beyond the links themselves.

use super::jobs::Jobs;
use super::pool::Buffer;
use super::station::Station;
use crate::ids::PeerId;
use crate::os::clock::Millis;
use crate::policy::tuning::TICK;
use crate::span::Span;

pub(crate) struct Fabric {
    /// First, so that the provider has let go of the jobs' memory before their registrations close.
    pub(crate) station: Station,
    pub(crate) jobs: Jobs,
    /// Peers that are being paired, and those whose next segment may have come early.
    pub(crate) pairing: Vec<PeerId>,
    pub(crate) ripe: Vec<PeerId>,
    /// The rest of a segment whose frames are being handed out, and the buffer or the bytes that hold it.
    pub(crate) reading: Option<(PeerId, Span, Result<Buffer, Vec<u8>>)>,
}

impl Fabric {
    pub(crate) fn new(station: Station) -> Box<Self> {
        let (jobs, pairing, ripe, reading) = Default::default();
        Box::new(Self { station, jobs, pairing, ripe, reading })
    }

    /// For a peer whose link has gone, or is not to be.
    pub(crate) fn forget(&mut self, peer: PeerId) {
        self.pairing.retain(|&other| other != peer);
        self.station.withdraw(peer, |_| true);
    }

    /// How long the worker may sleep before time alone gives these links something to do.
    pub(crate) fn next_duty(&self) -> Millis {
        self.station.next_duty().min(if self.pairing.is_empty() { Millis::MAX } else { TICK })
    }
}
