//! The receiving side of every message, whatever its envelope.

mod arrivals;
mod receives;
mod tag;
mod transfer;
mod waits;

pub(crate) use receives::{Arrival, PostedReceive, Receive, Receiver, Sink};
