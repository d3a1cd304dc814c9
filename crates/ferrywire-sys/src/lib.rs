//! Driver function tables, opened at run time. This crate holds declarations and no policy.

pub mod channel_kernel;
pub mod copy_kernel;
pub mod cuda;
pub mod fabric;
pub mod hip;
pub mod step_kernel;
mod table;
pub mod verbs;

pub use table::{Library, LoadError};
