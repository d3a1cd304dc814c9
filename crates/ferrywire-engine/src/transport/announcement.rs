//! The log's line about the paths that a peer has got.

use super::peer::Peer;
use crate::config::Config;
use crate::gpu::gpu_vendors;
use crate::logging;
use crate::policy::Capabilities;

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
