//! The short path: a small host message on a ring, sent and received without an operation.
//!
//! Everything here passes plain words. Building a larger value and then moving it makes the CPU load what it has just
//! stored in narrower pieces. Such a load waits for every earlier store, and so for the previous message's cache line,
//! which alone halves the message rate (shm_rate_8).

mod in_place;
mod receive;
mod send;

pub use receive::ShortReceive;
pub use send::{Shortcut, Tiny};
