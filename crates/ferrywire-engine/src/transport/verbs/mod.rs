//! A link over RDMA NICs.
//!
//! Frames travel as sends on one queue pair, packed into segments that land in the port's shared receive queue. Each
//! segment costs a credit, so that one peer cannot take every buffer, and each returns credits as its immediate data.
//! Reads and writes have queue pairs of their own, the rails. The TCP connection that the link was paired through
//! stays open and silent: its end is how the peer's death is noticed.

mod link;
mod nics;
mod pairing;
mod port_queues;
mod rails;
mod routes;

pub(crate) use link::VerbsLink;
pub(crate) use nics::{Nics, Segment};
pub(crate) use pairing::{Paired, Pairing, Site};
pub(crate) use rails::{Job, Rails};
