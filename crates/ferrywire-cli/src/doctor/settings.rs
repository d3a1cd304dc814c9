//! The user's settings, which the trials leave out: whether they are valid, and what they rule out.

use std::collections::BTreeSet;
use std::env;

use anyhow::Result;
use ferrywire::{Config, Setting};

use super::child::Children;
use super::devices;
use super::finding::{Finding, Group, Status};
use crate::settings;

const REMEDY: &str = "Correct or unset it: Ferrywire needs no settings";

pub fn check(children: &Children) -> Finding {
    let finding = |status, detail| Group::Settings.finding("environment", status, detail);
    let set = match Config::from_env() {
        Ok(config) => made(&config).join(" "),
        Err(error) => return finding(Status::Failed, error.to_string()).mend(REMEDY),
    };
    let set = if set.is_empty() { "no setting is made".into() } else { set };
    match objections(children) {
        Ok(objections) if objections.is_empty() => finding(Status::Ok, set),
        Ok(objections) => finding(Status::Warning, format!("{set}; {}", objections.join("; "))),
        Err(error) => finding(Status::Failed, format!("{error:#}")),
    }
    .mend(REMEDY)
}

/// The settings that have an effect and are not left to their defaults.
fn made(config: &Config) -> Vec<String> {
    let settings = config.sources().into_iter().filter(|at| at.has_effect && !at.is_default());
    let of_ucx = settings.map(|Setting { name, value, source, .. }| match &*source {
        "the environment" => format!("UCX_{name}={value}"),
        _ => format!("UCX_{name}={value} (from {source})"),
    });
    let own = settings::OWN.into_iter().filter_map(|(name, _)| {
        let value = env::var_os(name).filter(|value| !value.is_empty())?;
        Some(format!("{name}={}", value.display()))
    });
    of_ucx.chain(own).collect()
}

fn objections(children: &Children) -> Result<Vec<String>> {
    let (allowed, output) = devices::resources(children, children.ferrywire())?;
    let mut objections = output.remarks;
    let (all, _) = devices::resources(children, children.unset_ferrywire())?;
    let transports = all.iter().map(|resource| &*resource.transport);
    let lost: BTreeSet<_> =
        transports.filter(|name| allowed.iter().all(|kept| kept.transport != *name)).collect();
    if !lost.is_empty() {
        objections.push(format!("that rules out {}", Vec::from_iter(lost).join(", ")));
    }
    Ok(objections)
}
