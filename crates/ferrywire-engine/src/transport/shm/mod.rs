//! A link between workers on one machine: a ring each way, and a local socket beside them.
//!
//! Each side makes the ring that it writes, when it first has something to say, and posts it through the socket. So a
//! first send needs nothing from the receiver, and two sides that dial at once need not agree on anything.

mod claims;
mod distance;
mod numbers;
mod read;
mod ring;
mod rings;
mod tickets;
mod write;

pub(crate) use claims::{End, Share};
pub(crate) use read::Awaited;
pub(crate) use rings::{Rings, ring_file};
pub(crate) use tickets::Ticket;
