//! libfabric, behind safe types: the way to EFA, Slingshot, Omni-Path and iWARP. Nothing here knows about messages.
//!
//! `docs/fabric.md` lists what the code asks of a provider.
#![allow(unsafe_code)]

mod choice;
mod endpoint;
mod object;
mod pin;
mod provider;

pub(crate) use choice::choose;
pub(crate) use endpoint::{Completion, Endpoint, Operation, Request, Waker};
pub(crate) use pin::{Pin, RegionPins};
pub(crate) use provider::Provider;
