//! RDMA NICs through libibverbs: owners for its objects, and what the machine and the settings say of its ports.
//!
//! Each object keeps alive what it was made from, so they can be dropped in any order. A forked child shares its
//! parent's objects in the kernel, so it neither uses nor destroys them.
#![allow(unsafe_code)]

mod addresses;
mod completions;
mod events;
mod nic;
mod object;
mod pin;
mod port;
mod queue_pair;
mod topology;

pub(crate) use completions::{CHAIN, Completion, Completions, SharedReceives};
pub(crate) use events::Events;
pub(crate) use object::Object;
pub(crate) use pin::{Keys, LOCK_LIMIT, Pin, Rights, may_lock_freely};
pub(crate) use port::Port;
pub(crate) use queue_pair::{Operation, QueuePair, Request, Route};
pub(crate) use topology::{Ports, Ranking};
