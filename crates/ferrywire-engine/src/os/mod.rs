//! The operating system, behind safe types. Nothing here knows about messages.

pub(crate) mod clock;
pub(crate) mod cma;
pub(crate) mod host;
pub(crate) mod local_socket;
pub(crate) mod mapping;
pub(crate) mod poller;
pub(crate) mod span;
pub(crate) mod tcp_socket;
