//! The C ABI of UCX 1.22 (`libucp.so.0`), as a thin layer over the engine.
//!
//! From the top: `api` holds the exported functions; `worker` owns the engine and turns its events
//! into callbacks; `request`, `datatype`, `memory` and `context` are the objects behind C's
//! handles; `abi` declares the C interface, for this library and for its headers.
//!
//! Two rules hold throughout:
//! - The application's code (callbacks, datatypes, request hooks) never runs while the engine or a
//!   table is borrowed, so it may call back in.
//! - Every pointer that C passes is null, which is checked, or valid as UCP documents. `Handle`,
//!   `Masked`, `Out` and `Data` stand for that promise, and SAFETY notes call it "UCP's contract".
//!
//! A panic aborts at the `extern "C"` boundary, since a half-updated engine cannot go on.

#![allow(unsafe_code, reason = "every module here handles C's pointers")]

mod abi;
mod api;
mod context;
mod datatype;
mod device_list;
mod memory;
mod pointer;
mod request;
mod status;
mod worker;
