//! What operations carry: vectors, allocations, foreign pointers, pieces and packed values.
//!
//! The crate's soundness rests on one invariant, which [`buffer`] states: a buffer's bytes stay
//! where they are, and nothing else can reach them, from when it is lent until it is handed back.

mod allocation;
mod buffer;
mod foreign;
mod packed;
mod region;

pub use allocation::Memory;
pub use buffer::{Number, Pieces, ReceiveBuffer, SendBuffer};
pub use foreign::Foreign;
pub use packed::{Pack, Packed, Unpack};
pub use region::{Access, Region};
