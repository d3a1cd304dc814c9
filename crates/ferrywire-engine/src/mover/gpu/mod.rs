//! Copies that a GPU makes: to and from a peer's own buffer, through the device ring, and through the host.

mod burst;
mod channel;
mod ipc;
mod local;
mod pair;
mod ring;

pub(crate) use local::Gpu;
pub(crate) use ring::StandIn;
