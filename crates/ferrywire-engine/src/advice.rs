//! What a user should hear as a context is made: settings that do not fit this machine, and a fabric that stays idle.

use std::sync::Arc;

use crate::config::{Config, Means};
use crate::fabric::Provider;
use crate::gpu::gpu_vendors;
use crate::os::host::{self, Interface};
use crate::os::{fabric, job};
use crate::report::warn_once;
use crate::verbs::Port;

/// `interfaces` and `ports` are those that will carry messages. `provider` is libfabric's, if one was looked for.
pub(crate) fn give(
    config: &Config,
    interfaces: &[Interface],
    ports: &[Arc<Port>],
    provider: Option<&Result<Provider, String>>,
) {
    let has_cards = !ports.is_empty() || matches!(provider, Some(Ok(_)));
    let lacks = |means| match means {
        Means::Interface => {
            interfaces.is_empty().then_some("UCX_NET_DEVICES leaves no interface that is up")
        }
        Means::Port => (!has_cards).then_some("no RDMA port can be used: see ferrywire doctor"),
        Means::Driver(vendor) => {
            (!gpu_vendors().contains(&vendor)).then_some("this machine has no such GPU driver")
        }
    };
    let devices = || {
        let mut names: Vec<_> = host::interfaces(|_| true).into_iter().map(|at| at.name).collect();
        names.extend(fabric::active_ports().into_iter().map(|port| port.name));
        names.extend(ports.iter().map(|port| port.name.to_string()));
        names.sort();
        names.dedup();
        names
    };
    config.warnings(lacks, devices).iter().for_each(|warning| warn_once(warning));
    // One rank speaks for its host.
    let cause = provider.and_then(|found| found.as_ref().err());
    let is_idle = cause.is_some() || (config.transports.verbs && !has_cards);
    if is_idle && job::local_rank().unwrap_or(0) == 0 {
        warn_of_idle_fabric(config, cause, if has_cards { "plain verbs" } else { "TCP" });
    }
}

/// `cause` is what keeps libfabric from being used.
fn warn_of_idle_fabric(config: &Config, cause: Option<&String>, instead: &str) {
    let mut idle = fabric::active_ports();
    idle.retain(|port| config.net_devices.allows(&port.name));
    idle.sort_by_key(|port| port.foreign.is_none());
    let Some(first) = idle.first() else {
        return cause.into_iter().for_each(|cause| {
            warn_once(&format!("FERRYWIRE CANNOT USE THE PROVIDER IN FERRYWIRE_FABRIC: {cause}"))
        });
    };
    let names = idle.iter().map(|port| &*port.name).collect::<Vec<_>>().join(", ");
    let (fabric, advice) = match (first.foreign, cause) {
        (fabric, Some(cause)) => (fabric.unwrap_or("RDMA"), format!("It needs libfabric: {cause}")),
        (Some(fabric), None) => (fabric, "UCX_TLS or FERRYWIRE_FABRIC leaves libfabric out".into()),
        (None, None) => ("RDMA", "ferrywire doctor says why".into()),
    };
    warn_once(&format!(
        "FERRYWIRE CANNOT USE THIS MACHINE'S {fabric} FABRIC ({names}), so messages to other hosts go \
         by {instead}, which is much slower. {advice}. UCX_TLS=^ib accepts TCP and ends this warning"
    ));
}
