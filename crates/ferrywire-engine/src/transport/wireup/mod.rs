//! Makes links, at their first use or when a peer dials in.
//!
//! Nothing from a socket is acted on before its sender has shown that it knows this worker's secret, or has been
//! accepted by the application at a listener. Until then it is a pending connection, which holds one socket and a few bytes.
#![forbid(unsafe_code)]

mod acceptors;
mod changes;
mod fabric;
mod flows;
mod listener;
mod local;
mod network;
mod open;
mod routes;
mod sockets;
mod tcp;

pub use sockets::ConnectionRequest;
pub(crate) use sockets::{News, Wireup};
