//! A link over libfabric.
//!
//! A worker has one reliable-datagram endpoint for all its peers. Frames are packed into segments, each of which is one
//! numbered datagram. A provider may deliver those in any order, and one whose send fails is sent again, so the receiver
//! sorts them and drops repeats. The TCP connection that the link was paired through stays open and silent: its end is
//! how the peer's death is noticed.

mod jobs;
mod link;
mod pairing;
mod pool;
mod shared;
mod station;
mod window;

pub(crate) use jobs::FabricJob;
pub(crate) use link::FabricLink;
pub(crate) use pairing::Verdict;
pub(crate) use shared::Fabric;
pub(crate) use station::{Ended, Purpose, Station};
