//! The settings that have an effect: their names, defaults and values.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use log::LevelFilter;

use super::devices::Devices;
use super::inert;
use super::rdma::{self, Rdma};
use super::transports::{self, Means, Transports};
use super::values::{self, DEFAULT_KEEPALIVE, Scheme, or_auto, parse_switch};
use super::variable::{ConfigError, Source, Variable};

/// The settings of one context. The default allows every path.
#[derive(Clone, Debug)]
pub struct Config {
    /// `UCX_TLS`: the ways in which bytes may travel between peers.
    pub transports: Transports,
    /// `UCX_NET_DEVICES`: the network interfaces that may be used.
    pub net_devices: Devices,
    /// `UCX_TCP_PORT_RANGE`: where workers listen. `None` leaves it to the kernel.
    pub tcp_ports: Option<RangeInclusive<u16>>,
    /// `UCX_IB_*`, `UCX_RC_*` and the numbers of rails.
    pub rdma: Rdma,
    /// `UCX_RNDV_THRESH`: messages of at least this many bytes use rendezvous.
    /// `None` is `auto`, and `inf` is `usize::MAX`.
    pub rendezvous_threshold: Option<usize>,
    /// `UCX_RNDV_SCHEME`: how the payload of a rendezvous moves.
    pub rendezvous_scheme: Scheme,
    /// `UCX_KEEPALIVE_INTERVAL`: a silent link fails within this time. `None` is `inf`.
    pub keepalive: Option<Duration>,
    /// `UCX_LOG_LEVEL`, for a front end that installs a logger.
    pub log_level: LevelFilter,
    /// `UCX_LOG_FILE`, for the same.
    pub log_file: String,
    /// `UCX_PROTO_INFO`: whether each peer's paths are logged. `None` leaves it to the log level.
    pub proto_info: Option<bool>,
    warns_of_unknown: bool,
    warns_of_absent: bool,
    /// By name without `UCX_`, as typed, because clients expect to read back their own words.
    given: BTreeMap<String, Variable>,
    /// Warnings about variables that name no setting.
    pub(super) unknown: Vec<String>,
    /// Warnings about files and values that could not be read.
    pub(super) unread: Vec<String>,
}

/// A setting's value, and where that came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Without `UCX_`.
    pub name: String,
    /// As it was typed.
    pub value: String,
    /// Such as `the default`, `the environment` or `/etc/ucx/ucx.conf:3, as UCX_RC_SL`.
    pub source: String,
    /// False for a setting of UCX's that is only accepted.
    pub has_effect: bool,
}

const DEFAULT: &str = "the default";

impl Entry {
    /// Whether nothing has set it.
    pub fn is_default(&self) -> bool {
        self.source == DEFAULT
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            transports: Transports::default(),
            net_devices: Devices::default(),
            tcp_ports: None,
            rdma: Rdma::default(),
            rendezvous_threshold: None,
            rendezvous_scheme: Scheme::Auto,
            keepalive: Some(DEFAULT_KEEPALIVE),
            log_level: LevelFilter::Warn,
            log_file: "stderr".into(),
            proto_info: None,
            warns_of_unknown: true,
            warns_of_absent: true,
            given: BTreeMap::new(),
            unknown: Vec::new(),
            unread: Vec::new(),
        }
    }
}

impl Config {
    /// Changes one setting, named without `UCX_`.
    ///
    /// A setting of UCX that has no effect here is checked and remembered. Any other name is an
    /// error.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        let (name, value) = (name.trim().to_ascii_uppercase(), value.trim().into());
        self.take(&name, Variable { name: format!("UCX_{name}"), value, source: Source::Program })
    }

    pub(super) fn take(&mut self, name: &str, variable: Variable) -> Result<(), ConfigError> {
        let (value, setting) = (&*variable.value, find(name).map(|(setting, _)| setting));
        let outcome = if value.contains(['\n', '\r']) {
            Err("a value on one line")
        } else if let Some(setting) = setting {
            (setting.parse)(self, value).ok_or(setting.expected)
        } else {
            inert::check(name, value)
        };
        outcome.map_err(|expected| variable.refuse(expected))?;
        self.given.extend(setting.map(|setting| (setting.name().into(), variable.clone())));
        self.given.insert(name.into(), variable);
        Ok(())
    }

    /// The name (without `UCX_`) and value of each setting, as it was last read or [`set`].
    ///
    /// [`set`]: Self::set
    pub fn entries(&self) -> Vec<(String, String)> {
        self.sources().into_iter().map(|entry| (entry.name, entry.value)).collect()
    }

    /// The same, with where each value came from.
    pub fn sources(&self) -> Vec<Entry> {
        let entry = |name: &str, value: &str, source| {
            let has_effect = find(name).is_some();
            (name.to_owned(), Entry { name: name.into(), value: value.into(), source, has_effect })
        };
        let defaults = SETTINGS.iter().map(|at| entry(at.name(), at.default, DEFAULT.into()));
        let given = self.given.iter().map(|(name, Variable { name: spelt, value, source })| {
            let is_plain = spelt.strip_prefix("UCX_") == Some(name);
            let spelt = if is_plain { String::new() } else { format!(", as {spelt}") };
            entry(name, value, format!("{source}{spelt}"))
        });
        let mut all = BTreeMap::from_iter(defaults);
        all.extend(given);
        all.into_values().collect()
    }

    /// What the user should hear about these settings. `lacks` says why the machine has no such means, and `devices` are the
    /// names of its interfaces and RDMA ports.
    pub(crate) fn warnings(
        &self,
        lacks: impl Fn(Means) -> Option<&'static str>,
        devices: impl FnOnce() -> Vec<String>,
    ) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.warns_of_absent {
            warnings.extend_from_slice(&self.unread);
        }
        if self.warns_of_unknown {
            warnings.extend_from_slice(&self.unknown);
            for (name, variable) in self.given.iter().filter(|(name, _)| find(name).is_none()) {
                let loss = inert::loss(name, &variable.value, |at| self.given.contains_key(at));
                warnings.extend(loss.map(|loss| format!("{variable} has no effect: {loss}")));
            }
        }
        let list = |name| self.given.get(name).filter(|_| self.warns_of_absent);
        if let Some(variable) = list("TLS") {
            let faults = transports::faults(&variable.value, lacks);
            warnings.extend(faults.into_iter().map(|fault| format!("{variable}: {fault}")));
        }
        if let Some(variable) = list("NET_DEVICES") {
            let fault = self.net_devices.fault(devices);
            warnings.extend(fault.map(|fault| format!("{variable}: {fault}")));
        }
        warnings
    }
}

/// The setting that has this name, and how specific the name is.
pub(super) fn find(name: &str) -> Option<(&'static Setting, usize)> {
    SETTINGS.iter().find_map(|at| Some((at, at.spellings().position(|known| known == name)?)))
}

/// A setting that has an effect.
pub(super) struct Setting {
    /// From the general to the specific, which wins.
    names: &'static str,
    default: &'static str,
    expected: &'static str,
    parse: fn(&mut Config, &str) -> Option<()>,
}

impl Setting {
    pub(super) fn name(&self) -> &'static str {
        self.spellings().next().unwrap_or_default()
    }

    fn spellings(&self) -> impl Iterator<Item = &'static str> {
        self.names.split_ascii_whitespace()
    }
}

/// A row for a value that goes into one field.
macro_rules! setting {
    ($names:expr, $default:expr, $($field:ident).+ = $parse:expr, $expected:expr) => {
        Setting {
            names: $names,
            default: $default,
            expected: $expected,
            parse: |config, text| $parse(text).map(|value| config.$($field).+ = value),
        }
    };
}

/// The names of a setting that UCX has for each of its reliable transports, after the given general ones.
macro_rules! per_transport {
    ($($general:literal)?, $name:literal) => {
        concat!($($general, $name,)? " RC_", $name, " RC_MLX5_", $name, " RC_VERBS_", $name)
    };
}

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    setting!("TLS", "all", transports = Transports::parse, transports::EXPECTED),
    setting!("NET_DEVICES", "all", net_devices = Devices::parse,
        "all, or interface names such as eth0,ib[0-3], after ^ to exclude them"),
    setting!("TCP_PORT_RANGE", "0", tcp_ports = values::ports,
        "a port or a range of ports such as 21000-21015, or 0 for any"),
    setting!("RNDV_THRESH", "auto", rendezvous_threshold = values::threshold,
        "auto, inf or a size such as 8192, 8k or 1MB, optionally after intra: or inter:"),
    setting!("RNDV_SCHEME", "auto", rendezvous_scheme = values::scheme,
        "auto, get_zcopy, get_ppln, put_zcopy, put_ppln, am or rkey_ptr"),
    setting!("KEEPALIVE_INTERVAL", "20s", keepalive = values::keepalive,
        "auto, inf or a positive time such as 500ms, 20s or 2m"),

    setting!("LOG_LEVEL", "warn", log_level = values::log_level,
        "fatal, error, warn, diag, info, debug, trace, req, data, async, func or poll"),
    setting!("LOG_FILE", "stderr", log_file = |text: &str| Some(text.into()), "a file's name"),
    setting!("PROTO_INFO", "auto", proto_info = values::proto_info, "y, n or auto"),
    setting!("WARN_UNUSED_ENV_VARS", "y", warns_of_unknown = parse_switch, "y or n"),
    setting!("WARN_INVALID_CONFIG", "y", warns_of_absent = parse_switch, "y or n"),

    setting!("IB_GID_INDEX", "auto", rdma.gid_index = or_auto(|text| rdma::at_most(255, text)),
        "auto, or an index from 0 to 255"),
    setting!(per_transport!("IB_", "PKEY"), "auto", rdma.pkey = or_auto(rdma::pkey),
        "auto, or a partition key in hexadecimal, such as 0x7fff"),
    setting!(per_transport!("IB_", "SL"), "auto",
        rdma.service_level = or_auto(|text| rdma::at_most(15, text)),
        "auto, or a service level from 0 to 15"),
    setting!(per_transport!("IB_", "TRAFFIC_CLASS"), "auto",
        rdma.traffic_class = or_auto(|text| rdma::at_most(255, text)),
        "auto, or a traffic class from 0 to 255"),
    setting!(per_transport!("IB_", "ROCE_LOCAL_SUBNET"), "n", rdma.local_subnet = parse_switch,
        "y or n"),
    setting!(per_transport!("IB_", "ROCE_REACHABILITY_MODE"), "route",
        rdma.local_subnet_mode = rdma::is_local_subnet, "route, local_subnet or all"),
    setting!(per_transport!("IB_", "ROCE_SUBNET_PREFIX_LEN"), "auto",
        rdma.subnet_prefix_len = or_auto(|text| rdma::capped(128, text)),
        "auto, inf or a number of bits"),
    setting!("IB_GPU_DIRECT_RDMA", "try", rdma.gpu_direct = rdma::demand, "y, n or try"),
    setting!("IB_PCI_RELAXED_ORDERING", "auto", rdma.relaxed_ordering = rdma::demand,
        "y, n, try or auto"),
    setting!("RCACHE_ENABLE", "try", rdma.cache = rdma::demand, "y, n or try"),
    setting!("MAX_RNDV_RAILS MAX_RNDV_LANES", "auto", rdma.rendezvous_rails = or_auto(rdma::rails),
        "auto, inf or a number of devices"),
    setting!("MAX_RMA_RAILS MAX_RMA_LANES", "auto", rdma.rma_rails = or_auto(rdma::rails),
        "auto, inf or a number of devices"),
    setting!(per_transport!(, "TIMEOUT"), "auto", rdma.timeout = or_auto(values::time),
        "auto, inf or a time such as 50ms or 1s"),
    setting!(per_transport!(, "RETRY_COUNT"), "auto",
        rdma.retries = or_auto(|text| rdma::capped(7, text)), "auto, or a number of retries"),
];
