//! A worker's life: its start, its turns, its sleep, its endpoints and its end.
#![forbid(unsafe_code)]

mod endpoints;
mod failure;
mod fast_path;
mod leaving;
mod progress;
#[cfg(test)]
mod tests;
mod unattended;
mod wake;

use std::collections::VecDeque;
use std::sync::Arc;

pub use endpoints::EndpointInfo;
pub use fast_path::FastPath;
use hashbrown::HashMap;
use slotmap::SlotMap;
pub(crate) use unattended::Revisit;

use crate::context::Context;
use crate::error::Result;
use crate::os::poller::Poller;
use crate::os::{clock, fork, host, process};
use crate::state::{Engine, Pace, Store, Work};
use crate::wire::address::{Address, Identity};

impl Engine {
    /// A worker that listens for peers wherever the settings allow, and has no service thread yet.
    pub(crate) fn new(context: Arc<Context>) -> Result<Self> {
        let (worker, secret) = (process::random()?, [process::random()?, process::random()?]);
        let namespace = host::network_namespace();
        let nic = context.ports.first().is_some_and(|port| port.is_ours());
        let user = host::user_word(host::own_user());
        let identity = Identity { worker, secret, namespace, user, local: false, nic };
        let mut engine = Self {
            lanes: Default::default(),
            exports: Default::default(),
            bounce: Default::default(),
            peers: SlotMap::default(),
            nics: Default::default(),
            directory: HashMap::new(),
            endpoints: SlotMap::default(),
            acceptors: SlotMap::default(),
            pending: SlotMap::default(),
            posted: Default::default(),
            unexpected: Default::default(),
            store: Store::new(context.max_unexpected),
            sends: SlotMap::default(),
            receives: SlotMap::default(),
            run: None,
            ordered: Default::default(),
            deadlines: Default::default(),
            groups: SlotMap::default(),
            flushes: 0,
            regions: HashMap::new(),
            received: VecDeque::new(),
            events: VecDeque::new(),
            spare_messages: Vec::new(),
            readable_streams: VecDeque::new(),
            inline_limit: Self::inline_limit(context.config().rendezvous_threshold),
            work: Work::default(),
            pace: Pace { now: clock::now(), generation: fork::generation(), ..Pace::default() },
            summons: Arc::default(),
            poller: Poller::new()?,
            address: Address { identity, sockets: Vec::new() },
            context,
        };
        engine.open_acceptors()?;
        Ok(engine)
    }
}
