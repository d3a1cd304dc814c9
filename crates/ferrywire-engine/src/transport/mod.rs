//! Links: ordered, reliable carriers of frames between two workers. They know nothing of what the frames mean.

mod link;
mod shm;
pub(crate) mod tcp;
pub(crate) mod verbs;

pub(crate) use link::{Link, Outbound, Payload};
pub(crate) use shm::{Awaited, End, Share, ShmLink, Ticket, ring_file};
