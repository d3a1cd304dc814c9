//! Whatever makes one run differ from the next: time, chance, sockets and other processes. `os::simulated` has the same
//! modules.

pub(crate) mod clock;
pub(crate) mod doorbell;
pub(crate) mod local_socket;
pub(crate) mod poller;
pub(crate) mod process;
mod socket;
pub(crate) mod tcp_socket;
