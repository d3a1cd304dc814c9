//! The commands through which a test sets the fabric up, disturbs it and reads its counts.

use std::time::Duration;

use ferrywire_sys::verbs::*;

use super::machine;
use super::model::{Fabric, Pid};
use super::protocol::{Event, Handle};
use crate::gpu::DEVICES;

impl Fabric {
    /// Does what process `pid` asks, and answers the count if that is a question. `None` if it is no command.
    pub fn control(&mut self, pid: Pid, command: &str) -> Option<u64> {
        let (verb, rest) = command.split_once(' ').unwrap_or((command, ""));
        let card = self.cards.iter().position(|card| card.name == rest);
        match (verb, rest) {
            ("count", _) => return Some(self.count(pid, rest)),
            ("infiniband" | "roce", _) => {
                let cards = rest.parse().ok().filter(|&cards| cards <= DEVICES)?;
                self.cards = (0..cards).map(|index| machine::card(index, verb == "roce")).collect();
            }
            ("delay", _) => self.rules.delay = Duration::from_micros(rest.parse().ok()?),
            ("lateness", _) => self.rules.lateness = Duration::from_micros(rest.parse().ok()?),
            ("partition", "") => {
                self.cards.iter_mut().for_each(|card| card.pkeys = machine::PARTITIONED.into())
            }
            ("isolate", "rails") => self.rules.isolates_rails = true,
            ("enforce", "lock-limit") => self.rules.enforces_lock_limit = true,
            ("refuse", "dma-buf") => self.rules.refuses_dma_buf = true,
            ("refuse", "peer-memory") => self.rules.refuses_peer_memory = true,
            ("allow", "on-demand-paging") => {
                self.cards.iter_mut().for_each(|card| card.pages_on_demand = true)
            }
            ("down", _) => self.switch(card?, IBV_EVENT_PORT_ERR),
            ("up", _) => self.switch(card?, IBV_EVENT_PORT_ACTIVE),
            ("fail", _) => self.switch(card?, IBV_EVENT_DEVICE_FATAL),
            ("break", "queue pairs") => {
                let own: Vec<_> = self.owned(pid, self.queue_pairs.keys()).collect();
                own.into_iter().for_each(|queue| self.stop(queue, Some(IBV_EVENT_QP_FATAL)));
            }
            ("restart", "hops") => self.restart_hops(pid),
            ("replaced", _) => self.strand(pid, rest.parse().ok()?),
            _ => return None,
        }
        Some(0)
    }

    fn count(&mut self, pid: Pid, name: &str) -> u64 {
        match name {
            "hops" => self.processes.entry(pid).or_default().hops,
            "queue pairs" => self.owned(pid, self.queue_pairs.keys()).count() as u64,
            "registered bytes" => self
                .owned(pid, self.regions.keys())
                .map(|key| self.regions[&key].registration.len() as u64)
                .sum(),
            _ => *self.counter(pid, name),
        }
    }

    fn restart_hops(&mut self, pid: Pid) {
        self.processes.entry(pid).or_default().hops = 0;
        for queue in self.owned(pid, self.completions.keys()).collect::<Vec<_>>() {
            self.completions
                .entry(queue)
                .and_modify(|at| at.entries.iter_mut().for_each(|entry| entry.1 = 0));
        }
    }

    fn owned<'a>(
        &self,
        pid: Pid,
        all: impl Iterator<Item = &'a Handle>,
    ) -> impl Iterator<Item = Handle> {
        all.copied().filter(move |&object| self.owner(object).pid == pid)
    }

    fn switch(&mut self, card: usize, sort: u32) {
        self.cards[card].is_up = sort == IBV_EVENT_PORT_ACTIVE;
        let is_context = |handle: &Handle| {
            (self.owner(*handle).context, self.owner(*handle).card) == (*handle, card)
        };
        for context in self.objects.keys().copied().filter(is_context).collect::<Vec<_>>() {
            self.raise(context, Event { object: 0, cookie: 1, sort });
        }
    }

    /// Leaves the registrations that hold `address` with pages that the process no longer has. Nothing outside the kernel can
    /// see that happen, so the test says so.
    fn strand(&mut self, pid: Pid, address: u64) {
        for key in self.owned(pid, self.regions.keys()).collect::<Vec<_>>() {
            self.regions.entry(key).and_modify(|region| {
                let at = &region.registration;
                region.is_stale |=
                    at.locks_pages() && address.wrapping_sub(at.address) < at.len() as u64;
            });
        }
    }
}
