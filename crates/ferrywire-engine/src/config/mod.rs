//! Settings, under the names that UCX gives them, from its files, from the environment or set one by one.
//!
//! Letter case and surrounding spaces never matter in a value, device and file names aside. A rejected
//! value leaves the configuration as it was. Nothing here logs: what deserves a warning is kept until a context is made.
//! `docs/settings.md` is the reference for users.
#![forbid(unsafe_code)]

mod devices;
mod files;
mod inert;
mod machine;
mod names;
mod precedence;
mod rdma;
mod settings;
#[cfg(test)]
mod tests;
mod transports;
mod values;
mod variable;

pub use devices::Devices;
pub use rdma::{Demand, Rdma};
pub use settings::{Config, Entry};
pub(crate) use transports::Means;
pub use transports::Transports;
pub(crate) use values::parse_switch;
pub use values::{Scheme, size as parse_size};
pub use variable::ConfigError;
