//! What the workers of one application share: settings and registered memory.

use std::env;
use std::ffi::OsString;
use std::io::Read;
use std::sync::Arc;

use crate::advice;
use crate::config::{Config, parse_size, parse_switch};
use crate::error::{Error, Result};
use crate::fabric::{Provider, choose};
use crate::gpu::{gpu_vendors, prepare_current_context};
use crate::kinds::{Access, Vendor};
use crate::memory::{Allocation, Registration, Registry};
use crate::os::host::{self, Interface};
use crate::os::{cma, fabric, huge_pages, job, port};
use crate::report;
use crate::span::Span;
use crate::verbs::Ports;
use crate::wire::{Secret, greeting::derive_secret};

/// Settings and registrations, shared by workers on any thread.
pub struct Context {
    config: Config,
    pub(crate) registry: Arc<Registry>,
    /// Those that TCP may use, best first.
    pub(crate) interfaces: Vec<Interface>,
    /// False if the settings leave TCP only the setting up of RDMA links.
    pub(crate) tcp_carries: bool,
    /// The RDMA ports that may be used, fastest first.
    pub(crate) ports: Arc<Ports>,
    /// The libfabric device that is to be used, if any.
    pub(crate) fabric: Option<Arc<Provider>>,
    /// What listeners and their clients must both know.
    pub(crate) shared_secret: Option<Secret>,
    /// Whether the service thread takes turns for an application that is away.
    pub(crate) async_progress: bool,
    /// Present if it does, or there is a GPU driver.
    pub(crate) port: Option<Arc<port::Port>>,
    /// The bytes that may wait in one worker for their receives.
    pub(crate) max_unexpected: usize,
    /// Whether the application's memory is promoted to huge pages.
    pub(crate) huge_pages: bool,
}

/// A way to move bytes, under the names that UCX's clients look for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    /// Such as `posix` or `tcp`.
    pub transport: &'static str,
    /// Such as `memory` or `eth0`.
    pub device: String,
}

impl Context {
    /// Finds the machine's interfaces and GPU drivers. No driver is initialised.
    pub fn new(config: Config) -> Result<Arc<Self>> {
        report::start();
        // Now, rather than inside the first send.
        prepare_current_context();
        if config.transports.cma {
            cma::admit_peers();
        }
        let (tcp, allowed) = (config.transports.tcp, |name: &str| config.net_devices.allows(name));
        let ports = if config.transports.verbs {
            Ports::find(config.rdma, allowed)
        } else {
            Arc::default()
        };
        let provider = choose(&config, !ports.is_empty())?;
        let has_cards = !ports.is_empty() || matches!(provider, Some(Ok(_)));
        let mut interfaces = if tcp || has_cards { host::interfaces(allowed) } else { Vec::new() };
        advice::give(&config, &interfaces, &ports, provider.as_ref());
        // A list of RDMA ports alone says nothing of how their links are set up.
        let only_ports = interfaces.is_empty() && has_cards;
        if only_ports && config.net_devices.is_positive() {
            let cards = fabric::active_ports().into_iter().map(|port| port.name);
            let cards = cards.filter(|name| allowed(name)).collect::<Vec<_>>();
            let names = ports.iter().map(|port| &port.name).chain(&cards);
            interfaces = interfaces_for_wireup(names.map(String::as_str));
        }
        let (registry, tcp_carries) = (Registry::new(ports.clone()), tcp && !only_ports);
        // Not through the settings, so that no program can leave it out by building its own.
        let file = env::var_os("FERRYWIRE_SECRET_FILE").filter(|file| !file.is_empty());
        let shared_secret = file.map(|file| read_secret(file.as_ref())).transpose()?;
        let max_unexpected = max_unexpected(env::var_os("FERRYWIRE_MAX_UNEXPECTED"))?;
        let async_progress = async_progress(env::var_os("FERRYWIRE_ASYNC_PROGRESS"))?;
        let huge_pages =
            huge_pages(env::var_os("FERRYWIRE_HUGE_PAGES"))? && huge_pages::are_on_request();
        let port = (async_progress || !gpu_vendors().is_empty()).then(port::Port::shared).and_then(
            |port| {
                port.inspect_err(|error| {
                    log::warn!("peers will need this process to progress: {error}")
                })
                .ok()
            },
        );
        Ok(Arc::new(Self {
            config,
            async_progress,
            port,
            shared_secret,
            max_unexpected,
            huge_pages,
            registry,
            interfaces,
            tcp_carries,
            ports,
            fabric: provider.and_then(|found| found.ok()).map(Arc::new),
        }))
    }

    /// One that looks at nothing of the machine, and whose workers listen on loopback alone.
    #[cfg(any(test, feature = "fuzz", feature = "simulation"))]
    pub(crate) fn bare(config: Config, shared_secret: Option<Secret>) -> Arc<Self> {
        let (registry, tcp_carries) = (Arc::default(), config.transports.tcp);
        Arc::new(Self {
            config,
            registry,
            interfaces: Vec::new(),
            tcp_carries,
            ports: Arc::default(),
            fabric: None,
            shared_secret,
            async_progress: true,
            port: None,
            max_unexpected: 1 << 20,
            huge_pages: false,
        })
    }

    /// Where local peers can call the service thread, or 0.
    pub(crate) fn port_name(&self) -> u64 {
        self.port.as_ref().map_or(0, |port| port.name)
    }

    /// Whether workers listen and dial on TCP, be it only to set up RDMA links.
    pub(crate) fn uses_sockets(&self) -> bool {
        self.tcp_carries || !self.ports.is_empty() || self.fabric.is_some()
    }

    /// Whether the settings allow direct copies of host memory, and of this machine's GPU memory.
    pub(crate) fn near(&self) -> [bool; 2] {
        let allowed = self.config.transports;
        [allowed.cma, gpu_vendors().into_iter().any(|vendor| allowed.ipc_of(vendor))]
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What the settings and the machine allow.
    pub fn resources(&self) -> Vec<Resource> {
        let allowed = self.config.transports;
        let mut found =
            vec![("self", "memory", allowed.loopback), ("posix", "memory", allowed.shm)];
        found.push(("cma", "memory", allowed.cma));
        for vendor in gpu_vendors() {
            let (copy, ipc, device) = match vendor {
                Vendor::Cuda => ("cuda_copy", "cuda_ipc", "cuda"),
                Vendor::Rocm => ("rocm_copy", "rocm_ipc", "rocm"),
            };
            found.extend([(copy, device, true), (ipc, device, allowed.ipc_of(vendor))]);
        }
        found.extend(self.ports.iter().map(|port| ("rc_verbs", &*port.name, true)));
        found.extend(self.fabric.iter().map(|provider| ("ofi", &*provider.device, true)));
        for interface in self.interfaces.iter().filter(|_| self.tcp_carries) {
            if !found.contains(&("tcp", &interface.name, true)) {
                found.push(("tcp", &interface.name, true));
            }
        }
        let usable = found.into_iter().filter(|&(_, _, usable)| usable);
        usable.map(|(transport, device, _)| Resource { transport, device: device.into() }).collect()
    }

    /// Opens memory of any kind to the peers that get its key. Null is allowed with a length of 0.
    ///
    /// # Safety
    /// The memory stays valid until the registration is dropped, and peers may read or write it at any time until then.
    #[allow(unsafe_code)]
    pub unsafe fn register(
        &self,
        address: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Registration> {
        if (address.is_null() && len != 0) || len > isize::MAX as usize {
            return Err(Error::argument(
                "the memory to register is null, or its length is impossible",
            ));
        }
        // SAFETY: the caller's promise. Transfers check for revocation before each access.
        self.registry.register(unsafe { Span::new(address as usize, len) }, None, access)
    }

    /// Opens an allocation to peers. It stays allocated for as long as a transfer uses it.
    pub fn register_allocation(
        &self,
        allocation: Arc<Allocation>,
        access: Access,
    ) -> Result<Registration> {
        self.registry.register(allocation.span(), Some(allocation), access)
    }

    /// The same for `len` bytes at `offset`. Peers map only a whole allocation.
    pub fn register_part(
        &self,
        allocation: Arc<Allocation>,
        offset: usize,
        len: usize,
        access: Access,
    ) -> Result<Registration> {
        let outside = crate::Error::argument("the range lies outside the allocation");
        let span = allocation.span().get(offset, len).ok_or(outside)?;
        self.registry.register(span, Some(allocation), access)
    }
}

/// Those of the ports' own cards, if they have an address.
fn interfaces_for_wireup<'a>(ports: impl Iterator<Item = &'a str>) -> Vec<Interface> {
    let names: Vec<_> = ports.flat_map(fabric::interfaces_of).collect();
    let own = host::interfaces(|name| names.iter().any(|own| own == name));
    if !own.is_empty() {
        return own;
    }
    if job::local_rank().unwrap_or(0) == 0 {
        report::warn_once(
            "UCX_NET_DEVICES names only cards that have no IP address, so workers listen on every \
             interface to set their links up: add one interface to the list",
        );
    }
    host::interfaces(|_| true)
}

fn max_unexpected(setting: Option<OsString>) -> Result<usize> {
    const DEFAULT: usize = 256 << 20;
    const BAD: Error =
        Error::argument("FERRYWIRE_MAX_UNEXPECTED must be auto, inf or a size such as 512m or 2GB");
    match setting.unwrap_or_default().to_string_lossy().trim() {
        "" => Ok(DEFAULT),
        text => Ok(parse_size(text).ok_or(BAD)?.unwrap_or(DEFAULT)),
    }
}

fn async_progress(setting: Option<OsString>) -> Result<bool> {
    is_on(setting).ok_or(Error::argument("FERRYWIRE_ASYNC_PROGRESS must be y or n"))
}

fn huge_pages(setting: Option<OsString>) -> Result<bool> {
    is_on(setting).ok_or(Error::argument("FERRYWIRE_HUGE_PAGES must be y or n"))
}

/// For a switch that is on by default.
fn is_on(setting: Option<OsString>) -> Option<bool> {
    match setting.unwrap_or_default().to_string_lossy().trim() {
        "" => Some(true),
        text => parse_switch(text),
    }
}

fn read_secret(file: &std::path::Path) -> Result<Secret> {
    const LONGEST: usize = 4096;
    let mut text = Vec::new();
    std::fs::File::open(file)
        .and_then(|file| file.take(LONGEST as u64 + 1).read_to_end(&mut text))
        .map_err(|error| Error::os("reading the file that FERRYWIRE_SECRET_FILE names", error))?;
    if text.trim_ascii().len() < 16 || text.len() > LONGEST {
        return Err(Error::argument(
            "the file that FERRYWIRE_SECRET_FILE names must hold 16 to 4,096 bytes",
        ));
    }
    Ok(derive_secret(text.trim_ascii()))
}

impl Drop for Context {
    fn drop(&mut self) {
        report::write();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_on_unexpected_messages_is_a_size() {
        let read = |text: &str| max_unexpected(Some(text.into()));
        assert_eq!(["1g", " 1024 MB\r", "1GiB"].map(read), [Ok(1 << 30); 3]);
        assert_eq!(["", " ", "AUTO"].map(read), [max_unexpected(None); 3]);
        assert_eq!(read("inf"), Ok(usize::MAX));
        assert!(read("lots").unwrap_err().to_string().contains("FERRYWIRE_MAX_UNEXPECTED"));
    }

    #[test]
    fn switches_are_on_unless_turned_off() {
        let names = ["FERRYWIRE_ASYNC_PROGRESS", "FERRYWIRE_HUGE_PAGES"];
        for (name, switch) in names.into_iter().zip([async_progress, huge_pages]) {
            let read = |text: &str| switch(Some(text.into()));
            assert_eq!(["", "Y", " on\r", "1", "auto"].map(read), [Ok(true); 5]);
            assert_eq!(["n", "No", "OFF ", "0", "false"].map(read), [Ok(false); 5]);
            assert!(read("never").unwrap_err().to_string().contains(name));
        }
    }
}
