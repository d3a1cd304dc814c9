//! Tag matching with MPI's ordering: a message takes the oldest receive that fits it, and a receive the oldest message.
//!
//! Both sides are a queue in order of arrival. Most traffic matches near the front, and that costs no hashing. When
//! it does not, the queue is indexed, once for each entry and mask, so that the time stays flat however long it is.
#![forbid(unsafe_code)]

mod index;
mod posted;
mod queue;
#[cfg(test)]
mod tests;
mod unexpected;

pub(crate) use posted::Posted;
pub(crate) use queue::Position;
pub(crate) use unexpected::Unexpected;
