//! The RDMA cards of one machine and the network between them, as strict as the specification allows.
//!
//! The model runs in a process of its own and reaches the programs' memory by cross-memory attach, so a card works on while its
//! program is paused, and stops when that dies. Handles are numbers that are looked up and never followed.

mod control;
mod machine;
mod memory;
mod model;
mod objects;
pub mod protocol;
mod queue_pair;
mod server;
mod transport;

pub use server::Server;
