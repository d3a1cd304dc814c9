//! A peer in words: the log's line about its paths, and its part of a snapshot.

use super::peer::Peer;
use crate::config::Config;
use crate::gpu::gpu_vendors;
use crate::logging;
use crate::policy::Capabilities;
use crate::snapshot::{self, Fallback, Traffic, worker_name};

/// For a peer of worker `own` whose link has just come up. `faster` gives the links that it has not got, with the reasons.
#[cold]
pub(super) fn announce(
    config: &Config,
    own: u64,
    peer: &Peer,
    faster: impl FnOnce() -> Vec<(Capabilities, String)>,
) {
    logging::tell_of_paths(config, || {
        let rank = peer.rank().map(|rank| format!(" (rank {rank})")).unwrap_or_default();
        let (worker, link) = (peer.worker, peer.path().name());
        let mut parts = vec![format!("worker {own:016x} reaches {worker:016x}{rank} by {link}")];
        for (on_gpu, memory) in [(false, "host"), (true, "GPU")] {
            let direct = peer.capabilities.direct_paths(on_gpu).iter().map(|path| path.name());
            let direct = direct.collect::<Vec<_>>().join(" or ");
            let usual = peer.capabilities.eager_limit(on_gpu, false);
            let from = config.rendezvous_threshold.unwrap_or(usual);
            if !(direct.is_empty() || from == usize::MAX || on_gpu && gpu_vendors().is_empty()) {
                parts.push(format!("{memory} memory from {from} bytes by {direct}"));
            }
        }
        let faster = faster().into_iter();
        parts.extend(faster.map(|(link, why)| format!("not by {}: {why}", link.path.name())));
        parts.join("; ")
    });
}

impl Peer {
    pub(crate) fn name_in_snapshot(&self) -> String {
        worker_name(self.worker)
    }

    pub(crate) fn snapshot(&self) -> snapshot::Peer {
        let state = match &self.link {
            _ if self.failure.is_some() => "failed",
            link if link.is_down() => "unused",
            link if link.can_write() || link.rings().is_some() => "up",
            _ => "connecting",
        };
        let mut direct = self.capabilities.direct_paths(false).to_vec();
        if !gpu_vendors().is_empty() {
            direct.extend(self.capabilities.direct_paths(true));
            direct.dedup();
        }
        let traffic = self.ledger.rows().map(|row| Traffic {
            path: row.path.name().into(),
            memory: row.memory.name().into(),
            messages: row.messages,
            bytes: row.bytes,
        });
        let fallbacks = self.ledger.fallbacks().into_iter().map(|(path, cause, count)| Fallback {
            path: path.name().into(),
            cause: cause.to_string(),
            count,
        });
        let failure = |error| format!("{error} {}", self.failure_detail).trim_end().into();
        snapshot::Peer {
            id: self.name_in_snapshot(),
            rank: self.rank(),
            link: self.path().name().into(),
            state: state.into(),
            failure: self.failure.map(failure),
            direct_paths: direct.iter().map(|path| path.name().into()).collect(),
            unread: self.link.rings().is_some_and(|rings| rings.poll().is_some()),
            traffic: traffic.collect(),
            fallbacks: fallbacks.collect(),
        }
    }
}
