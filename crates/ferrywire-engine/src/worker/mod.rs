//! A worker's life: its start, its calls, its turns, its sleep and its end.
#![forbid(unsafe_code)]

mod channels;
mod deadlines;
mod endpoints;
mod engine;
mod explain;
mod failure;
mod fast_path;
mod leaving;
mod operations;
mod progress;
mod reading;
mod short;
mod summons;
#[cfg(test)]
mod tests;
mod unattended;
mod wake;
mod window;

pub use channels::{Channel, ChannelOptions};
pub use endpoints::EndpointInfo;
pub use engine::Engine;
pub use explain::{Explanation, Obstacle};
pub(crate) use fast_path::FastPath;
#[cfg(feature = "simulation")]
pub(crate) use leaving::Leaving;
pub use short::Tiny;
pub(crate) use summons::{Need, Summons};
pub(crate) use unattended::Revisit;
