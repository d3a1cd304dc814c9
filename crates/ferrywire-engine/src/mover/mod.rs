//! Moves bulk bytes between two buffers, past the link. A mover is only ever a shortcut: when one fails, even half way,
//! the protocols try the next, and whatever error there is to report comes from the link.
#![forbid(unsafe_code)]

mod calls;
mod cma;
mod contract;
mod fabric;
mod gpu;
mod mapped;
mod movers;
mod promotion;
mod rdma;
mod situation;

pub(crate) use contract::{AccessKind, AccessOp, Copying, Crossing, Output, Pins, Waiter};
pub(crate) use gpu::{Gpu, StandIn};
pub(crate) use mapped::access as access_mapped;
pub(crate) use movers::Movers;
pub(crate) use situation::Tried;
