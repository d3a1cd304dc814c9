//! GPU memory and copies, for any vendor.
//!
//! The library is a guest here. It does not initialise a driver or create a context unless the application asks it
//! to allocate, it puts work on no stream of the application's unasked, and it leaves the caller's current context as it was.
//! Only [`preparation`], [`release`] and [`imports`] make calls that wait for the application's kernels.

mod bounce;
mod context;
mod cuda;
mod driver;
mod exports;
mod gate;
mod hip;
mod imports;
mod installed;
mod issue;
mod lane;
mod lanes;
mod locate;
mod memory;
mod preparation;
mod release;
mod staging;
mod stream;

pub(crate) use bounce::BouncePool;
pub(crate) use context::GpuContext;
pub(crate) use driver::{Location, Piece};
pub(crate) use exports::Exports;
pub(crate) use gate::{Gates, Turn};
pub(crate) use imports::{Foreign, Revocable};
pub(crate) use installed::TWO_VENDORS;
pub use installed::{GpuInfo, gpu_vendors, gpus};
pub(crate) use issue::Route;
pub(crate) use lane::Lane;
pub(crate) use lanes::Lanes;
pub(crate) use locate::{is_plain, locate, span_at};
pub(crate) use memory::GpuMemory;
pub(crate) use preparation::prepare_current_context;
pub(crate) use staging::{BLOCK as STAGING_BLOCK, Chunk};
pub use stream::GpuStream;
