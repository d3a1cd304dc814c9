//! The receiving side of every message, whatever its envelope.

mod arrivals;
mod receives;
mod transfer;

pub(super) use receives::{Arrival, Sink};
pub(crate) use receives::{Receive, Receiver};
