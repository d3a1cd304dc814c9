//! A strict simulated GPU driver, for tests only. `docs/simulated-driver.md` says what it models.
//!
//! `gpu` is the vendor-neutral model, and `cuda` and `hip` export it under the vendors' names. Tests load
//! a copy of the shared library as `libcuda.so.1` or `libamdhip64.so.6`, and link this crate only for
//! [`install`] and [`Hooks`].

mod calls;
mod cuda;
mod entry;
mod gpu;
mod harness;
mod hip;

pub use harness::{Hooks, install};
