//! Copies that a GPU makes: to and from a peer's own buffer, through bounce buffers, and through the host.

mod ipc;
mod local;

pub(crate) use local::Gpu;
