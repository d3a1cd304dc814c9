//! The sending side of every message, whatever its envelope.

mod bulk;
mod feed;
mod gpu;
mod packing;
mod sends;
mod start;
mod waits;

pub use sends::{AmOptions, Protocol, SendMode};
pub(crate) use sends::{Message, Outgoing, Sender};
