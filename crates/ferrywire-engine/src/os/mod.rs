//! The operating system, behind safe types. Nothing here knows about messages.

pub(crate) mod alarm;
pub(crate) mod biased;
mod card_pages;
pub(crate) mod cma;
pub(crate) mod fabric;
pub(crate) mod fork;
pub(crate) mod hint;
pub(crate) mod host;
pub(crate) mod huge_pages;
pub(crate) mod job;
#[cfg_attr(feature = "simulation", allow(dead_code))]
mod linux;
mod lock;
pub(crate) mod mapping;
pub(crate) mod port;
pub(crate) mod revocable;
#[cfg(feature = "simulation")]
pub(crate) mod simulated;
pub(crate) mod thread;
pub(crate) mod unmapping;
pub(crate) mod unwind;
pub(crate) mod word;

#[cfg(not(feature = "simulation"))]
pub(crate) use linux::{clock, doorbell, local_socket, poller, process, tcp_socket};
pub(crate) use lock::lock;
#[cfg(feature = "simulation")]
pub(crate) use simulated::{clock, doorbell, local_socket, poller, process, tcp_socket};
