//! The exported functions, a file for each family. `abi` declares them and says what they mean, and
//! `docs/ucx-differences.md` says where we depart from UCX.

mod am;
mod atomic;
mod blocks;
mod channel;
mod compat;
mod config;
mod context;
mod datatype;
mod device;
mod endpoint;
mod extensions;
mod listener;
mod memory;
mod request;
mod rma;
mod socket;
mod stream;
mod tag;
mod ucs;
mod worker;
