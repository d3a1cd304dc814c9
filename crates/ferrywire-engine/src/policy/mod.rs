//! Chooses how bytes travel. Everything here is a constant or a pure function.
#![forbid(unsafe_code)]

pub(crate) mod capabilities;
pub(crate) mod plan;
pub(crate) mod tuning;
