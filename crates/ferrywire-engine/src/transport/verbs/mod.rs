//! A link over RDMA NICs.
//!
//! Frames travel as sends on one queue pair, packed into segments that land in the port's shared receive queue. Each
//! segment costs a credit, for which a buffer stands ready, and each returns credits as its immediate data. Reads and writes
//! have queue pairs of their own, the rails, which are made when a transfer first needs them. A TCP connection only pairs
//! the two sides: the link's end and the peer's death both show on the queue pair.

mod buffers;
mod credits;
mod link;
mod liveness;
mod nics;
mod pairing;
mod port_queues;
mod rail;
mod rails;
mod routes;
mod wiring;

pub(crate) use link::VerbsLink;
pub(crate) use nics::{Nics, Segment};
pub(crate) use pairing::{Paired, Pairing, Terms};
pub(crate) use port_queues::Site;
pub(crate) use rail::{Job, Lane};
pub(crate) use rails::Rails;
