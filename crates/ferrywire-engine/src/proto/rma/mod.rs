//! Put, get and atomics on registered memory.
//!
//! Where the initiator can reach the memory by itself it does, and the target need not progress. Otherwise the access
//! travels as a message. Accesses are unordered among themselves; only fences and flushes order them.

mod initiator;
mod lists;
mod tables;
mod target;

pub(super) use initiator::Initiator;
pub use lists::Joining;
pub(crate) use lists::Listed;
pub(super) use tables::Tables;
pub(super) use target::Target;
