//! The kinds of link. An enum rather than a box, so that the short path inlines. Only this folder can name it.

use std::ops::{Deref, DerefMut};

use super::contract::Transport;
use super::fabric::FabricLink;
use super::shm::Rings;
use super::tcp::{Dial, TcpLink};
use super::verbs::{Pairing, VerbsLink};
use crate::kinds::Path;
use crate::os::process;
use crate::policy::tuning::{
    NETWORK_WINDOW, RENDEZVOUS_AMD_RING, RENDEZVOUS_GPU, RENDEZVOUS_RING, RENDEZVOUS_TCP,
    RING_WINDOW, WORTH_PINNING,
};
use crate::policy::{Capabilities, Reach};
use crate::wire::MAX_PAYLOAD;

#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "a box would add a load to every short message")]
pub(crate) enum Link {
    /// Not needed yet, or gone.
    #[default]
    Down,
    Dialling(Box<Dial>),
    Shm(Rings),
    Tcp(Box<TcpLink>),
    /// A TCP connection through which RDMA is being tried.
    Pairing(Box<Pairing>),
    Verbs(Box<VerbsLink>),
    /// It takes no frames until it has paired.
    Fabric(Box<FabricLink>),
}

/// What the links that are reported as `path` can do.
pub(super) fn capabilities(path: Path) -> Capabilities {
    let ring = if process::is_amd() { RENDEZVOUS_AMD_RING } else { RENDEZVOUS_RING };
    let (reach, max_payload, window, rendezvous) = match path {
        Path::Loopback => (Reach::Worker, MAX_PAYLOAD, RING_WINDOW, [ring, RENDEZVOUS_GPU]),
        Path::Shm => (Reach::Host, MAX_PAYLOAD, RING_WINDOW, [ring, RENDEZVOUS_GPU]),
        Path::Verbs => (Reach::Nic, usize::MAX, NETWORK_WINDOW, [WORTH_PINNING, RENDEZVOUS_GPU]),
        Path::Fabric => {
            (Reach::Fabric, usize::MAX, NETWORK_WINDOW, [WORTH_PINNING, RENDEZVOUS_GPU])
        }
        _ => (Reach::Nothing, usize::MAX, NETWORK_WINDOW, [RENDEZVOUS_TCP; 2]),
    };
    Capabilities { path, reach, near: [reach == Reach::Host; 2], max_payload, window, rendezvous }
}

impl Link {
    /// The memory that the two workers share, if any. Frames can then be read where they lie.
    #[inline(always)]
    pub(crate) fn rings(&self) -> Option<&Rings> {
        if let Self::Shm(rings) = self { Some(rings) } else { None }
    }

    #[inline(always)]
    pub(crate) fn rings_mut(&mut self) -> Option<&mut Rings> {
        if let Self::Shm(rings) = self { Some(rings) } else { None }
    }

    /// The sockets, if frames must be read from those.
    #[inline(always)]
    pub(crate) fn sockets_mut(&mut self) -> Option<&mut TcpLink> {
        if let Self::Tcp(link) = self { Some(link) } else { None }
    }

    pub(crate) fn is_down(&self) -> bool {
        matches!(self, Self::Down)
    }

    /// Whether the other end has proved who it is.
    pub(crate) fn is_connected(&self) -> bool {
        !matches!(self, Self::Down | Self::Dialling(_))
    }

    /// Whether its frames are found by reading it, and not a queue that it shares.
    pub(super) fn is_pollable(&self) -> bool {
        matches!(self, Self::Shm(_) | Self::Tcp(_))
    }

    pub(super) fn is_remote(&self) -> bool {
        self.is_connected() && self.rings().is_none()
    }

    /// Writes bytes past the framing, as only a broken peer would.
    #[cfg(any(test, feature = "fuzz"))]
    pub(crate) fn scribble(&self, bytes: &[u8]) {
        match self {
            Self::Tcp(link) => link.scribble(bytes),
            Self::Shm(rings) => rings.scribble(bytes),
            _ => {}
        }
    }
}

struct NotUp;

impl Transport for NotUp {}

impl Deref for Link {
    type Target = dyn Transport;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        match self {
            Self::Shm(rings) => rings,
            Self::Tcp(link) => &**link,
            Self::Verbs(link) => &**link,
            Self::Fabric(link) => &**link,
            Self::Down | Self::Dialling(_) | Self::Pairing(_) => &NotUp,
        }
    }
}

impl DerefMut for Link {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Shm(rings) => rings,
            Self::Tcp(link) => &mut **link,
            Self::Verbs(link) => &mut **link,
            Self::Fabric(link) => &mut **link,
            // A box of nothing takes no memory.
            Self::Down | Self::Dialling(_) | Self::Pairing(_) => Box::leak(Box::new(NotUp)),
        }
    }
}
