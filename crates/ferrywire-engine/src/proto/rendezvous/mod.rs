//! Moves an offered payload once its receive is known.
//!
//! The receiver picks a [`crate::policy::plan::Plan`] and asks the sender for its part. A plan that fails, even half way, costs
//! only time: when both sides have stopped, the receiver starts again with the next. The last is to stream through the
//! link, which works for any memory.

mod at_once;
mod bounce;
mod direct;
mod receiver;
mod sender;

pub(super) use at_once::HostOffer;
