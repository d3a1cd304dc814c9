//! The Rust API, on each link: what arrives, and which path carried it.

mod active;
mod connections;
mod example;
mod gpu;
mod gpu_stream;
mod ownership;
mod pair;
mod remote;
mod tags;
mod waiting;
