//! A worker's life: its start, its turns, its sleep, its endpoints and its end.
#![forbid(unsafe_code)]

mod endpoints;
mod failure;
mod glance;
mod progress;
mod wake;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use endpoints::EndpointInfo;
pub use glance::Glance;
use hashbrown::HashMap;
use slotmap::SlotMap;

use crate::context::Context;
use crate::error::Result;
use crate::os::poller::Poller;
use crate::os::{clock, fork, host};
use crate::state::{Engine, Pace, Store, Work};
use crate::transport::Link;
use crate::wire::address::{Address, Identity};

/// The longest that a worker's end waits for its peers.
const LINGER: Duration = Duration::from_secs(1);

impl Engine {
    /// A worker that listens for peers wherever the settings allow.
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let (worker, secret) = (host::random()?, [host::random()?, host::random()?]);
        let namespace = host::network_namespace();
        let card = context.ports.first().is_some_and(|port| port.is_ours());
        let user = host::user_word(host::own_user());
        let identity = Identity { worker, secret, namespace, user, local: false, card };
        let mut engine = Self {
            lanes: Default::default(),
            exports: Default::default(),
            bounce: Default::default(),
            peers: SlotMap::default(),
            cards: Default::default(),
            directory: HashMap::new(),
            endpoints: SlotMap::default(),
            doors: SlotMap::default(),
            visitors: SlotMap::default(),
            posted: Default::default(),
            unexpected: Default::default(),
            store: Store::new(context.max_unexpected),
            sends: SlotMap::default(),
            receives: SlotMap::default(),
            run: None,
            ordered: Default::default(),
            deadlines: Default::default(),
            groups: SlotMap::default(),
            regions: HashMap::new(),
            received: VecDeque::new(),
            events: VecDeque::new(),
            spare_messages: Vec::new(),
            readable_streams: VecDeque::new(),
            inline_limit: Self::inline_limit(context.config().rendezvous_threshold),
            work: Work::default(),
            pace: Pace { now: clock::now(), generation: fork::generation(), ..Pace::default() },
            poller: Poller::new()?,
            address: Address { identity, sockets: Vec::new() },
            context,
        };
        engine.open_doors()?;
        Ok(engine)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.is_inherited() {
            return;
        }
        let deadline = Instant::now() + LINGER;
        self.stop_writers(None, deadline);
        self.leave_cards(deadline);
        self.release_gpu_streams();
        // Closing a socket that has unread bytes, or gets more, discards what the other host has not acknowledged.
        for peer in self.peers.values_mut() {
            let Link::Tcp(link) = &mut peer.link else { continue };
            while link.is_unacknowledged()
                && link.discard_input().is_ok()
                && Instant::now() < deadline
            {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
    }
}
