//! Settings, under the names that UCX gives them, from the environment or set one by one.
//!
//! Letter case and surrounding spaces never matter in a value, device names aside. A rejected
//! value leaves the configuration as it was. `docs/settings.md` is the reference for users.

mod devices;
mod inert;
#[cfg(test)]
mod tests;
mod transports;
mod values;

use std::collections::BTreeMap;
use std::time::Duration;

pub use devices::Devices;
use log::LevelFilter;
pub use transports::Transports;
use values::DEFAULT_KEEPALIVE;
pub(crate) use values::parse_switch;
pub use values::{Scheme, size as parse_size};

/// The settings of one context. The default allows every path.
#[derive(Clone, Debug)]
pub struct Config {
    /// `UCX_TLS`: the ways in which bytes may travel between peers.
    pub transports: Transports,
    /// `UCX_NET_DEVICES`: the network interfaces that may be used.
    pub net_devices: Devices,
    /// `UCX_RNDV_THRESH`: messages of at least this many bytes use rendezvous.
    /// `None` is `auto`, and `inf` is `usize::MAX`.
    pub rendezvous_threshold: Option<usize>,
    /// `UCX_RNDV_SCHEME`: how the payload of a rendezvous moves.
    pub rendezvous_scheme: Scheme,
    /// `UCX_KEEPALIVE_INTERVAL`: a silent link fails within this time. `None` is `inf`.
    pub keepalive: Option<Duration>,
    /// `UCX_LOG_LEVEL`, for a front end that installs a logger.
    pub log_level: LevelFilter,
    /// Each accepted value as it was typed, because clients expect to read back their own words.
    pub(crate) typed: BTreeMap<String, String>,
}

/// A setting that was refused. It names the variable, the value and what is allowed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid setting {variable}={value:?}: expected {expected}")]
pub struct ConfigError {
    variable: String,
    value: String,
    expected: &'static str,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            transports: Transports::default(),
            net_devices: Devices::default(),
            rendezvous_threshold: None,
            rendezvous_scheme: Scheme::Auto,
            keepalive: Some(DEFAULT_KEEPALIVE),
            log_level: LevelFilter::Warn,
            typed: SETTINGS.iter().map(|s| (s.name.to_owned(), s.default.to_owned())).collect(),
        }
    }
}

impl Config {
    /// The defaults, overridden by `UCX_NAME` and then by `PREFIX_UCX_NAME` in the environment.
    pub fn from_env(prefix: Option<&str>) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        config.apply_env(prefix)?;
        Ok(config)
    }

    /// Applies the variables of the environment, as [`apply`](Self::apply) does.
    pub fn apply_env(&mut self, prefix: Option<&str>) -> Result<(), ConfigError> {
        let text = |os: std::ffi::OsString| os.to_string_lossy().into_owned();
        self.apply(prefix, std::env::vars_os().map(|(name, value)| (text(name), text(value))))
    }

    /// Applies the variables named `UCX_NAME`, or `PREFIX_UCX_NAME` where both are given.
    ///
    /// An empty value counts as unset. Only a setting that has an effect can be an error:
    /// job scripts are full of the others.
    pub fn apply(
        &mut self,
        prefix: Option<&str>,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Result<(), ConfigError> {
        let long_prefix = prefix.filter(|p| !p.is_empty()).map(|p| format!("{p}_UCX_"));
        let mut chosen = BTreeMap::new();
        for (variable, value) in variables.into_iter().filter(|(_, v)| !v.trim().is_empty()) {
            if let Some(name) = long_prefix.as_ref().and_then(|p| variable.strip_prefix(p)) {
                chosen.insert(name.to_owned(), (variable, value));
            } else if let Some(name) = variable.strip_prefix("UCX_") {
                chosen.entry(name.to_owned()).or_insert((variable, value));
            }
        }
        let mut next = self.clone();
        for (name, (variable, value)) in chosen {
            match next.set(&name, &value) {
                Err(error) if setting(&name).is_some() => {
                    return Err(ConfigError { variable, ..error });
                }
                _ => {}
            }
        }
        *self = next;
        Ok(())
    }

    /// Changes one setting, named without `UCX_`.
    ///
    /// A setting of UCX that has no effect here is checked and remembered. Any other name is an
    /// error.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        let (name, value) = (name.trim().to_ascii_uppercase(), value.trim());
        let outcome = if value.contains(['\n', '\r']) {
            Err("a value on one line")
        } else if let Some(setting) = setting(&name) {
            (setting.parse)(self, value).ok_or(setting.expected)
        } else {
            inert::check(&name, value)
        };
        outcome.map_err(|expected| ConfigError {
            variable: format!("UCX_{name}"),
            value: value.to_owned(),
            expected,
        })?;
        self.typed.insert(name, value.to_owned());
        Ok(())
    }

    /// The name (without `UCX_`) and value of each setting, as it was last read or [`set`].
    ///
    /// [`set`]: Self::set
    pub fn entries(&self) -> Vec<(String, String)> {
        self.typed.clone().into_iter().collect()
    }
}

/// A setting that has an effect.
struct Setting {
    name: &'static str,
    default: &'static str,
    expected: &'static str,
    parse: fn(&mut Config, &str) -> Option<()>,
}

const SETTINGS: [Setting; 6] = [
    Setting {
        name: "TLS",
        default: "all",
        expected: transports::EXPECTED,
        parse: |config, text| Transports::parse(text).map(|value| config.transports = value),
    },
    Setting {
        name: "NET_DEVICES",
        default: "all",
        expected: "all, or interface names such as eth0,ib[0-3], after ^ to exclude them",
        parse: |config, text| Devices::parse(text).map(|value| config.net_devices = value),
    },
    Setting {
        name: "RNDV_THRESH",
        default: "auto",
        expected: "auto, inf or a size such as 8192, 8k or 1MB, optionally after intra: or inter:",
        parse: |config, text| values::threshold(text).map(|v| config.rendezvous_threshold = v),
    },
    Setting {
        name: "RNDV_SCHEME",
        default: "auto",
        expected: "auto, get_zcopy, get_ppln, put_zcopy, put_ppln, am or rkey_ptr",
        parse: |config, text| values::scheme(text).map(|value| config.rendezvous_scheme = value),
    },
    Setting {
        name: "KEEPALIVE_INTERVAL",
        default: "20s",
        expected: "auto, inf or a positive time such as 500ms, 20s or 2m",
        parse: |config, text| values::keepalive(text).map(|value| config.keepalive = value),
    },
    Setting {
        name: "LOG_LEVEL",
        default: "warn",
        expected: "fatal, error, warn, diag, info, debug, trace, req, data, async, func or poll",
        parse: |config, text| values::log_level(text).map(|value| config.log_level = value),
    },
];

fn setting(name: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.name == name)
}
