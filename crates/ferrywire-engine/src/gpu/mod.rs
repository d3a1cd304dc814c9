//! GPU memory and copies, for any vendor.
//!
//! The library is a guest here. It does not initialise a driver or create a context unless the application asks it
//! to allocate, it puts work on no stream of the application's unasked, and it leaves the caller's current context as it was.
//! Only [`preparation`] and [`release`] make calls that wait for the application's kernels.

mod channel;
mod context;
mod counter;
mod cuda;
mod driver;
mod event;
mod exports;
mod extent;
mod gate;
mod handout;
mod hip;
mod imports;
mod installed;
mod issue;
mod kernel;
mod lane;
mod lanes;
mod locate;
mod mapping;
mod memory;
mod pinned;
mod preparation;
mod queue;
mod release;
mod ring;
mod staging;
mod starts;
mod stream;
mod window;
mod work;

pub(crate) use channel::{Arena, ChannelEnd, Direct, Mailbox, Relay};
pub(crate) use context::{Device, GpuContext};
pub use counter::Counter;
pub(crate) use driver::{Location, NO_PEER_ACCESS, Piece};
pub use event::GpuEvent;
pub(crate) use exports::Exports;
pub(crate) use extent::Extent;
pub(crate) use gate::{Gates, Turn, Unqueued};
pub(crate) use handout::serve as serve_port;
pub(crate) use imports::{Foreign, Revocable};
pub(crate) use installed::TWO_VENDORS;
pub use installed::{GpuInfo, gpu_vendors, gpus};
pub(crate) use issue::NOT_FILLED;
pub(crate) use lane::Lane;
pub(crate) use lanes::{Lanes, Local};
pub(crate) use locate::{is_plain, locate, span_at};
pub(crate) use memory::GpuMemory;
pub(crate) use preparation::prepare_current_context;
pub(crate) use queue::OpenBatch;
pub(crate) use ring::{Home, Ring};
pub(crate) use staging::{BLOCK as STAGING_BLOCK, Chunk};
pub use stream::GpuStream;
pub use window::Window;
pub(crate) use work::{BlockList, Route};
