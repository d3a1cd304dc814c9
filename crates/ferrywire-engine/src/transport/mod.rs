//! Links: ordered, reliable carriers of frames between two workers. They know nothing of what the frames mean.

mod claims;
mod distance;
mod link;
mod ring;
mod shm;
pub(crate) mod tcp;
mod tickets;
pub(crate) mod verbs;

pub(crate) use claims::End;
pub(crate) use link::{Link, Outbound, Payload};
pub(crate) use shm::{ShmLink, ring_file};
pub(crate) use tickets::Ticket;
