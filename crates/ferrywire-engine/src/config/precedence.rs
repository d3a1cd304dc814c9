//! Which of the variables that name one setting wins.
//!
//! As in UCX, a name with the client's prefix beats one without, and then a transport's own name beats a general one.
//! Only between equal names does the place decide: the environment, or else the last file.

use std::collections::BTreeMap;
use std::path::Path;

use super::files;
use super::names;
use super::settings::{self, Config};
use super::values;
use super::variable::{ConfigError, Source, Variable};

impl Config {
    /// The defaults, overridden by the `ucx.conf` files and then by the environment.
    pub fn from_env(prefix: Option<&str>) -> Result<Self, ConfigError> {
        Self::read(prefix, None)
    }

    /// The same with one more file, which is read last. It comes with its contents.
    pub fn read(prefix: Option<&str>, file: Option<(&Path, &[u8])>) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        let variables = gather(file, &mut config.unread);
        config.choose(prefix, variables).map(|()| config)
    }

    /// Only the settings of the log, and of those the valid ones, so that the log can tell what is wrong with the others.
    pub fn of_log() -> Self {
        let mut config = Self::default();
        for variable in gather(None, &mut Vec::new()) {
            if matches!(&*variable.name, "UCX_LOG_LEVEL" | "UCX_LOG_FILE") {
                let _ = config.choose(None, [variable]);
            }
        }
        config
    }

    /// Applies variables named `UCX_NAME` or `PREFIX_UCX_NAME`, as if they were the environment's.
    pub fn apply(
        &mut self,
        prefix: Option<&str>,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Result<(), ConfigError> {
        self.choose(prefix, variables.into_iter().map(of_environment))
    }

    /// An empty value counts as unset. Only a setting that has an effect can be an error: job scripts are full of the others.
    pub(super) fn choose(
        &mut self,
        prefix: Option<&str>,
        variables: impl IntoIterator<Item = Variable>,
    ) -> Result<(), ConfigError> {
        let long_prefix = prefix.filter(|p| !p.is_empty()).map(|p| format!("{p}_UCX_"));
        let (mut chosen, mut unknown) = (BTreeMap::new(), Vec::new());
        for variable in variables.into_iter().filter(|variable| !variable.value.is_empty()) {
            let own = long_prefix.as_ref().and_then(|p| variable.name.strip_prefix(p));
            let Some(name) = own.or(variable.name.strip_prefix("UCX_")) else {
                let meant = names::nearest_own(&variable.name);
                unknown.extend(meant.map(|meant| no_setting(&variable, Some(meant.into()))));
                continue;
            };
            let name = name.to_ascii_uppercase();
            let (setting, rank) =
                settings::find(&name).map_or((&*name, 0), |(setting, rank)| (setting.name(), rank));
            let (setting, rank) = (setting.to_owned(), (own.is_some(), rank));
            if chosen.get(&setting).is_none_or(|(best, _, _)| rank >= *best) {
                chosen.insert(setting, (rank, name, variable));
            }
        }
        let mut next = self.clone();
        for (_, name, variable) in chosen.into_values() {
            if settings::find(&name).is_some() {
                next.take(&name, variable)?;
            } else if names::is_known(&name) {
                let _ = next.take(&name, variable);
            } else if !names::describes_installation(&name) {
                let meant = names::nearest(&name).map(|name| format!("UCX_{name}"));
                unknown.push(no_setting(&variable, meant));
            }
        }
        next.unknown.extend(unknown);
        *self = next;
        Ok(())
    }
}

fn no_setting(variable: &Variable, meant: Option<String>) -> String {
    let guess = meant.map(|meant| format!("; did you mean {meant}?"));
    format!("{variable} is no setting{}", guess.unwrap_or_default())
}

/// Every variable in sight, the weakest place first.
fn gather(file: Option<(&Path, &[u8])>, warnings: &mut Vec<String>) -> Vec<Variable> {
    let mut variables = files::read_all(warnings);
    variables
        .extend(file.into_iter().flat_map(|(path, bytes)| files::parse(path, bytes, warnings)));
    let text = |os: std::ffi::OsString| os.to_string_lossy().into_owned();
    variables
        .extend(std::env::vars_os().map(|(name, value)| of_environment((text(name), text(value)))));
    variables
}

fn of_environment((name, value): (String, String)) -> Variable {
    Variable { name, value: values::unquoted(&value).into(), source: Source::Environment }
}
