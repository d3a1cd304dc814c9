//! What frames mean.
//!
//! Everything that carries a payload is a message: an envelope that says whom it is for, and a body that is either
//! sent at once (eager) or offered and then fetched (rendezvous). Tags, active messages, streams and one-sided access
//! differ only in how the receiver turns an envelope into a buffer, so every one of them works on every path and with
//! every kind of memory.
//!
//! Each protocol owns its state. It acts through [`io::Io`], calls the protocols below it, and leaves a [`io::Step`] for
//! those above. None reads a clock or makes a system call of its own.
#![forbid(unsafe_code)]

mod channels;
mod closing;
mod credit;
mod dispatch;
mod endpoints;
mod event;
mod io;
mod ordered;
mod protocols;
mod receiver;
mod rma;
mod sender;
mod snapshot;
mod store;
mod stream;

pub(crate) use endpoints::Owner;
pub(crate) use event::Op;
pub use event::{ActiveMessage, Completion, Event, OpId, Probed, Started};
pub(crate) use io::Io;
pub(crate) use ordered::Call;
pub(crate) use protocols::Protocols;
pub(crate) use receiver::PostedReceive;
pub use rma::Joining;
pub(crate) use rma::Listed;
pub use sender::{AmOptions, Protocol, SendMode};
pub(crate) use sender::{Message, Sender};
#[cfg(feature = "simulation")]
pub(crate) use store::Body;
