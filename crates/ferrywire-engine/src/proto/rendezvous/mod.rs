//! Moves an offered payload once its receive is known.
//!
//! The receiver picks a [`select::Plan`] and asks the sender for its part. A plan that fails, even half way, costs
//! only time: when both sides have stopped, the receiver starts again with the next. The last is to stream through the
//! link, which works for any memory.

mod at_once;
mod bounce;
mod direct;
mod receiver;
mod select;
mod sender;

pub(super) use at_once::HostOffer;
pub(super) use select::WORTH_BOUNCING;

use crate::os::clock::Millis;

/// How long a GPU path that has failed with a peer is left alone.
pub(super) const RETRY_AFTER: Millis = 1000;
/// The most bytes that one transfer copies with the CPU in one turn.
const BYTES_PER_TURN: usize = 2 << 20;
