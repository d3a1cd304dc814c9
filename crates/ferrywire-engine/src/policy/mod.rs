//! Chooses how bytes travel. Everything here is a constant or a pure function.
#![forbid(unsafe_code)]

mod capabilities;
mod plan;
pub(crate) mod tuning;

pub(crate) use capabilities::{Capabilities, Reach};
pub(crate) use plan::{Memory, Plan, Reason, Side, Situation, choose, chunk_of, direct_path};
