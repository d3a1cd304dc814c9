//! Decides whether a context uses libfabric, and which device. The library is loaded only for a fabric that the kernel
//! knows, or a provider that the user names: loading it starts every vendor's library that it was built with.
#![deny(unsafe_code)]

use std::env;

use super::provider::Provider;
use crate::config::{Config, Demand, parse_switch};
use crate::error::{Error, Result};
use crate::gpu::gpu_vendors;
use crate::os::fabric::{self, FabricPort};
use crate::os::{host, job};

/// A provider, or why the one that was wanted cannot be had.
type Found = std::result::Result<Provider, String>;

/// `None` if libfabric is not wanted. `has_ports` says that plain verbs has a card.
pub(crate) fn choose(config: &Config, has_ports: bool) -> Result<Option<Found>> {
    let setting =
        |name| env::var(name).unwrap_or_default().trim().trim_matches(['"', '\'']).to_lowercase();
    let one_sided = match &*setting("FERRYWIRE_FABRIC_ONE_SIDED") {
        "" | "auto" => None,
        text => Some(
            parse_switch(text)
                .ok_or(Error::argument("FERRYWIRE_FABRIC_ONE_SIDED must be auto, y or n"))?,
        ),
    };
    let named = setting("FERRYWIRE_FABRIC");
    if !config.transports.fabric || parse_switch(&named) == Some(false) {
        return Ok(None);
    }
    let mut ports = fabric::active_ports();
    ports.retain(|port| config.net_devices.allows(&port.name));
    let names = match named.is_empty() || parse_switch(&named) == Some(true) {
        true => providers_for(&ports, has_ports).to_vec(),
        false => vec![&*named],
    };
    let wants_gpu = config.rdma.gpu_direct != Demand::No && !gpu_vendors().is_empty();
    let mut causes = Vec::new();
    for name in names {
        match Provider::all(name, wants_gpu).and_then(|all| pick(all, config, &ports)) {
            Ok(mut provider) => {
                provider.one_sided = one_sided;
                return Ok(Some(Ok(provider)));
            }
            Err(cause) => causes.push(cause),
        }
    }
    causes.dedup();
    Ok((!causes.is_empty()).then(|| Err(causes.join("; "))))
}

/// Best first. An iWARP card is often just a machine's Ethernet, and so yields to InfiniBand and RoCE.
fn providers_for(ports: &[FabricPort], has_ports: bool) -> &'static [&'static str] {
    let has = |fabric| ports.iter().any(|port| port.foreign == Some(fabric));
    match () {
        () if has("Slingshot") => &["cxi"],
        () if has("EFA") => &["efa"],
        () if has("Omni-Path") => &["opx", "psm2"],
        () if has("iWARP") && !has_ports => &["verbs"],
        () => &[],
    }
}

/// Of the devices that the settings allow, the local ranks take the cards in turn, or else all take the best interface.
fn pick(mut all: Vec<Provider>, config: &Config, ports: &[FabricPort]) -> Found {
    // The others are the same devices under a slower layer.
    let best = all[0].name.clone();
    all.retain(|provider| provider.name == best);
    let is_card = |provider: &Provider, port: &FabricPort| {
        let card = port.name.split(':').next();
        Some(provider.device.trim_end_matches("-rdm")) == card
    };
    let cards: Vec<_> = ports
        .iter()
        .filter_map(|port| Some((all.iter().position(|at| is_card(at, port))?, Some(port))))
        .collect();
    let interfaces = host::interfaces(|name| config.net_devices.allows(name));
    let at = match cards.len() {
        // Omni-Path's providers name no card, and choose the nearest themselves.
        0 if all[0].ip.is_none() => Some((0, ports.iter().find(|port| port.foreign.is_some()))),
        0 => interfaces
            .iter()
            .find_map(|own| all.iter().position(|at| at.ip == Some(own.ip)))
            .map(|at| (at, None)),
        count => Some(cards[job::local_rank().unwrap_or(std::process::id()) as usize % count]),
    };
    let (at, port) =
        at.ok_or(format!("libfabric's {best} provider has no device that UCX_NET_DEVICES allows"))?;
    let mut provider = all.swap_remove(at);
    port.inspect(|port| provider.device.clone_from(&port.name));
    Ok(provider)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fabric_has_its_providers_and_plain_rdma_has_none() {
        let of = |fabrics: &[Option<&'static str>], has_ports| {
            let port = |&foreign| FabricPort { name: "card:1".into(), foreign };
            providers_for(&fabrics.iter().map(port).collect::<Vec<_>>(), has_ports).join(",")
        };
        assert_eq!(of(&[], false), "");
        assert_eq!(of(&[None], true), "");
        assert_eq!(of(&[Some("EFA")], false), "efa");
        assert_eq!(of(&[None, Some("Slingshot")], true), "cxi");
        assert_eq!(of(&[Some("Omni-Path")], true), "opx,psm2");
        assert_eq!(of(&[Some("iWARP")], false), "verbs");
        assert_eq!(of(&[Some("iWARP"), None], true), "");
    }
}
