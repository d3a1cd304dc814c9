//! Links: ordered, reliable carriers of frames between two workers. They know nothing of what the frames mean.

mod contract;
mod datagrams;
mod description;
mod fabric;
mod link;
mod links;
mod locality;
mod neighbour;
mod nics;
mod pace;
mod peer;
mod polling;
mod segment;
mod shm;
mod tcp;
mod verbs;
mod wireup;

pub(crate) use contract::Outbound;
pub(crate) use datagrams::{endpoint_to, start_job};
pub(crate) use fabric::FabricJob;
pub(crate) use links::Links;
pub(crate) use pace::Pace;
pub(crate) use peer::{Ending, Peer};
#[cfg(any(test, feature = "fuzz"))]
pub(crate) use shm::Connection;
pub(crate) use shm::{Awaited, End, Rings, Share};
pub(crate) use verbs::{Job, Lane};
pub use wireup::ConnectionRequest;
pub(crate) use wireup::{News, Wireup};
