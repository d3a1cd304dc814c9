//! Channels: a send buffer and a receive buffer that are matched once, and then started by GPU streams.

mod carrier;
mod matching;
mod table;

pub(crate) use table::Channels;
