//! GPU-aware point-to-point communication: any buffer, any peer, no settings.
//!
//! A [`Context`] makes [`Worker`]s. Workers swap [`Address`]es by any means, or meet through a
//! [`Listener`], and talk through [`Endpoint`]s: tagged messages, active messages, byte streams,
//! and puts, gets and atomics on a peer's [`Region`].
//!
//! ```
//! use ferrywire::{Config, Context, Path};
//!
//! let context = Context::new(Config::from_env()?.with("NET_DEVICES", "lo")?)?;
//! let worker = context.worker()?;
//! let endpoint = worker.connect(&worker.address())?;
//!
//! let receive = worker.receive(7, u64::MAX, vec![0.0f32; 3]);
//! endpoint.send(7, vec![1.0f32, 2.0, 3.0]).wait()?;
//! assert_eq!(receive.wait()?.buffer, [1.0, 2.0, 3.0]);
//! assert_eq!(endpoint.traffic()[0].path, Path::Loopback);
//! # Ok::<(), ferrywire::Error>(())
//! ```
//!
//! # Buffers
//!
//! An operation takes its buffer by value, and its [`Request`] hands it back, also on failure.
//! Dropping or forgetting a request never frees memory that is in flight. [`SendBuffer`] lists
//! what can be sent: vectors, [`Memory`] of any [`MemoryKind`], [`Pieces`], [`Packed`] values and
//! [`Foreign`] pointers.
//!
//! # Progress
//!
//! Requests end only while some thread is in [`Worker::progress`], or waits for or awaits
//! something of that worker. Meanwhile a service thread moves the sends and accesses that have
//! been accepted. Most operations also need the peer to progress.

/// The hidden start of an example: a `context`, a `worker`, and an `endpoint` to that worker.
macro_rules! example_setup {
    () => {
        "# use ferrywire::*;
# let context = Context::new(Config::default().with(\"NET_DEVICES\", \"lo\")?)?;
# let worker = context.worker()?;
# let endpoint = worker.connect(&worker.address())?;"
    };
}

mod active;
mod address;
mod blocks;
mod channel;
mod config;
mod context;
mod endpoint;
mod error;
mod gpu_stream;
pub mod inspection;
mod listener;
mod memory;
mod remote;
mod request;
mod runtime;
mod stream;
mod tag;
mod worker;

pub use active::{ActiveMessage, ActiveOptions, Inbox};
pub use address::Address;
pub use blocks::Blocks;
pub use channel::{Channel, ChannelEnd};
pub use config::{Config, install_logger};
pub use context::{Context, Gpu, Resource, gpus};
pub use endpoint::{Endpoint, Traffic};
pub use error::{Error, Result};
pub use ferrywire_engine::config::Entry as Setting;
pub use ferrywire_engine::{ErrorKind, Explanation, MemoryKind, Obstacle, Path, Vendor};
pub use gpu_stream::{GpuEvent, GpuStream};
pub use listener::{ConnectionRequest, Listener};
pub use memory::{
    Access, Foreign, Memory, Number, Pack, Packed, Pieces, ReceiveBuffer, Region, SendBuffer,
    Unpack,
};
pub use remote::{Atomic, RemoteKey, Word};
pub use request::{Completed, Failed, Outcome, Request};
pub use runtime::{Local, Mode, Shared};
pub use tag::{Envelope, Message};
pub use worker::{SharedWorker, Signal, Worker};
