//! All that the layers above know of the link to a peer.

use super::tuning::WORTH_READING;
use crate::kinds::Path;

/// What can get at the peer's own buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// They are this worker's.
    Worker,
    /// This machine's kernel and GPUs.
    Host,
    /// RDMA NICs.
    Nic,
    /// A libfabric provider.
    Fabric,
    Nothing,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    /// The name under which its traffic is reported.
    pub(crate) path: Path,
    pub(crate) reach: Reach,
    /// Whether the peer's host memory, and its GPU memory, can be copied as on one machine. Beside any link but a ring,
    /// that is only by reading it.
    pub(crate) near: [bool; 2],
    /// The longest payload that one write takes.
    pub(crate) max_payload: usize,
    /// The eager bytes that may be sent ahead of the receiver's credits.
    pub(crate) window: usize,
    /// The shortest payloads that wait for their receives: in host memory, and on a GPU.
    pub(crate) rendezvous: [usize; 2],
}

impl Capabilities {
    /// Whether frames cross a network, and so are not safe with the peer as soon as they are written.
    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.reach, Reach::Nic | Reach::Fabric | Reach::Nothing)
    }

    /// Whether a card may read and write the peer's buffers.
    pub(crate) fn has_card(&self) -> bool {
        matches!(self.reach, Reach::Nic | Reach::Fabric)
    }

    /// The length from which a payload goes by rendezvous, unless a setting says otherwise.
    pub(crate) fn eager_limit(&self, on_gpu: bool, is_registered: bool) -> usize {
        if is_registered && !on_gpu { WORTH_READING } else { self.rendezvous[usize::from(on_gpu)] }
    }

    pub(crate) fn is_near(&self, on_gpu: bool) -> bool {
        self.near[usize::from(on_gpu)]
    }

    /// The paths that take a payload past the link, fastest first.
    pub(crate) fn direct_paths(&self, on_gpu: bool) -> &'static [Path] {
        match self.reach {
            _ if on_gpu && self.is_near(true) => &[Path::GpuIpc, Path::GpuBounce],
            _ if !on_gpu && self.is_near(false) => &[Path::Cma],
            Reach::Nic => &[Path::VerbsRdma],
            Reach::Fabric => &[Path::FabricRma],
            _ => &[],
        }
    }
}
