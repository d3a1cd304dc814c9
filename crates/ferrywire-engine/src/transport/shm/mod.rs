//! A link between workers on one machine: a ring each way.
//!
//! The side that first has something to say makes both, and posts them through the peer's local socket. So a first send needs
//! nothing from the receiver. Two sides that dial at once need not agree on anything: each writes to the ring that it has made.

mod claims;
mod connection;
mod distance;
mod lap;
mod mailbox;
mod numbers;
mod read;
mod ring;
mod rings;
mod tickets;
mod write;

pub(crate) use claims::{End, Share};
pub(crate) use connection::{Change, Connection, Inbound};
pub(crate) use lap::Budget;
pub(crate) use mailbox::{DIALLED, Mailbox, bit_of};
pub(crate) use read::Awaited;
pub(crate) use rings::Rings;
pub(crate) use tickets::Ticket;
