//! The engine under Ferrywire's Rust API and C ABI. This crate is internal, and its interface changes freely.
//!
//! The modules below are listed from the bottom layer up, and each imports only from those before it.
//! `docs/architecture.md` describes the layers.

mod error;
mod ids;
mod kinds;
pub mod snapshot;
mod span;

pub mod config;
mod os;

mod policy;
mod wire;

pub mod logging;
mod report;

mod gpu;
mod verbs;

mod fabric;

mod memory;

mod advice;
mod context;
mod matching;
mod transport;

mod mover;

mod proto;

mod worker;

mod service;

mod front;

#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
#[cfg(feature = "simulation")]
pub mod simulation;

pub use context::{Context, Resource};
pub use error::{Error, ErrorKind, Result};
pub use front::Callbacks;
pub use gpu::{Counter, GpuEvent, GpuInfo, GpuStream, Window, gpu_vendors, gpus};
pub use ids::{EndpointId, ListenerId, MessageId, Token};
pub use kinds::{Access, Atomic, AtomicOp, MemoryKind, Path, Vendor};
pub use memory::{
    Allocation, Blocks, Buffer, Generic, HostBytes, Layer, Registration, RemoteKey, Unlocated,
};
pub use os::poller::Signal;
pub use proto::{
    ActiveMessage, AmOptions, Completion, Event, Joining, OpId, Probed, Protocol, SendMode, Started,
};
pub use report::Traffic;
pub use service::{EngineGuard, Worker, inspect, inspectable};
pub use transport::ConnectionRequest;
pub use wire::Address;
pub use wire::MAX_AM_HEADER;
pub use worker::{Channel, ChannelOptions, EndpointInfo, Engine, Explanation, Obstacle, Tiny};
