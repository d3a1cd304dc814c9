//! What a user should hear as a context is made: settings that do not fit this machine, and a fabric that stays idle.

use std::sync::Arc;

use crate::config::{Config, Means};
use crate::gpu::gpu_vendors;
use crate::os::host::{self, Interface};
use crate::os::{fabric, job};
use crate::report::warn_once;
use crate::verbs::Port;

/// `interfaces` and `ports` are those that will carry messages.
pub(crate) fn give(config: &Config, interfaces: &[Interface], ports: &[Arc<Port>]) {
    let lacks = |means| match means {
        Means::Interface => {
            interfaces.is_empty().then_some("UCX_NET_DEVICES leaves no interface that is up")
        }
        Means::Port => ports.is_empty().then_some("no RDMA port can be used: see ferrywire doctor"),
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
    if config.transports.verbs && ports.is_empty() && job::local_rank().unwrap_or(0) == 0 {
        warn_of_idle_fabric(config);
    }
}

fn warn_of_idle_fabric(config: &Config) {
    let mut idle = fabric::active_ports();
    idle.retain(|port| config.net_devices.allows(&port.name));
    let Some(first) = idle.first() else { return };
    let names = idle.iter().map(|port| &*port.name).collect::<Vec<_>>().join(", ");
    let (fabric, advice) = match first.foreign {
        Some(fabric) => (fabric, "For speed between hosts, run without Ferrywire"),
        None => ("RDMA", "ferrywire doctor says why"),
    };
    warn_once(&format!(
        "FERRYWIRE CANNOT USE THIS MACHINE'S {fabric} FABRIC ({names}), so messages to other hosts go \
         by TCP, which is much slower. {advice}. UCX_TLS=^ib accepts TCP and ends this warning"
    ));
}
