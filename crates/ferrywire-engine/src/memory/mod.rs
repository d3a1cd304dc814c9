//! The application's memory: lent to one operation, allocated for it, or opened to its peers.

mod allocation;
mod arena;
mod blocks;
mod buffer;
mod fabric_pins;
mod generic;
mod host_bytes;
mod key_table;
mod lease;
mod pin_cache;
mod pinning;
mod region;
mod registry;
mod remote_key;
mod unlocated;

pub use allocation::Allocation;
pub use blocks::{Blocks, Layer};
pub use buffer::Buffer;
pub(crate) use buffer::{Part, Run};
pub(crate) use fabric_pins::FabricPinner;
pub use generic::Generic;
pub use host_bytes::HostBytes;
pub(crate) use key_table::{KeyInUse, KeyTableView};
pub(crate) use lease::{Lease, Life};
pub(crate) use pinning::{Pinned, Pinner, Wanted};
pub(crate) use region::Region;
pub use registry::Registration;
pub(crate) use registry::Registry;
pub use remote_key::RemoteKey;
pub use unlocated::Unlocated;
