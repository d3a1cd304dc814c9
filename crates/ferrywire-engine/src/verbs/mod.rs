//! RDMA NICs through libibverbs: owners for its objects, and no policy.
//!
//! Each object keeps alive what it was made from, so they can be dropped in any order. A forked child shares its
//! parent's objects in the kernel, so it neither uses nor destroys them.
#![allow(unsafe_code)]

mod completions;
mod object;
mod pin;
mod port;
mod queue_pair;

pub(crate) use completions::{CHAIN, Completion, Completions, SharedReceives};
pub(crate) use object::Object;
pub(crate) use pin::{Keys, LOCK_LIMIT, Pin, Rights};
pub(crate) use port::{Port, ports};
pub(crate) use queue_pair::{Operation, QueuePair, Request, Route};
