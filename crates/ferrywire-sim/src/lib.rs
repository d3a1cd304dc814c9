//! A strict simulated GPU driver, for tests only. `docs/simulated-driver.md` says what it models.
//!
//! `gpu` is the vendor-neutral model, and `cuda` exports it under the CUDA driver's names. Tests load
//! the shared library as `libcuda.so.1`, and link this crate only for [`install`] and [`Hooks`].

mod calls;
mod cuda;
mod gpu;
mod harness;

pub use harness::{Hooks, install};
