//! What frames mean.
//!
//! Everything that carries a payload is a message: an envelope that says whom it is for, and a body that is either
//! sent at once (eager) or offered and then fetched (rendezvous). Tags, active messages, streams and one-sided access
//! differ only in how the receiver turns an envelope into a buffer, so every one of them works on every path and with
//! every kind of memory.
#![forbid(unsafe_code)]

mod active;
mod cancel;
mod copy;
mod credit;
mod dispatch;
mod explain;
mod ordered;
mod receive;
mod rendezvous;
mod rma;
mod send;
mod settle;
mod short;
mod stream;
mod tag;
mod transmit;
mod verbs;

pub use active::AmOptions;
pub use explain::{Explanation, Obstacle};
pub use short::{ShortReceive, Shortcut, Tiny};
