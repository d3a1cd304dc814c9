//! Strict simulated GPU drivers and RDMA cards, for tests only. `docs/simulated-driver.md` and `docs/simulated-cards.md` say
//! what they model.
//!
//! `gpu` is the vendor-neutral model, and `cuda` and `hip` export it under the vendors' names. `fabric` is the model of the
//! cards, which runs in a process of its own, and `verbs` exports the calls that reach it. Tests load a copy of the shared
//! library as `libcuda.so.1`, `libamdhip64.so.6` or `libibverbs.so.1`, and link this crate only for [`install`] and [`Hooks`].

mod calls;
mod cuda;
mod entry;
mod fabric;
mod gpu;
mod harness;
mod hip;
mod verbs;

pub use fabric::Server;
pub use harness::{Hooks, install};
