//! The user's settings, which the trials leave out: whether they are valid, and what they rule out.

use std::collections::BTreeSet;
use std::env;

use anyhow::Result;
use ferrywire::Config;

use super::child::{Children, OWN_SETTINGS};
use super::devices;
use super::finding::{Finding, Group, Status};

pub fn check(children: &Children) -> Finding {
    let finding = |status, detail| Group::Settings.finding("environment", status, detail);
    let names = Config::default().entries().into_iter().map(|(name, _)| format!("UCX_{name}"));
    let names = names.chain(OWN_SETTINGS.map(String::from));
    let set = names.filter_map(|name| {
        let value = env::var_os(&name).filter(|value| !value.is_empty())?;
        Some(format!("{name}={}", value.display()))
    });
    let set = Vec::from_iter(set).join(" ");
    if set.is_empty() {
        return finding(Status::Ok, "no setting is made".into());
    }
    match objections(children) {
        Ok(objections) if objections.is_empty() => finding(Status::Ok, set),
        Ok(objections) => finding(Status::Warning, format!("{set}; {}", objections.join("; "))),
        Err(error) => finding(Status::Failed, format!("{error:#}")),
    }
    .mend("Correct or unset it: Ferrywire needs no settings")
}

fn objections(children: &Children) -> Result<Vec<String>> {
    // Here too, since a child is given its own log level.
    Config::from_env()?;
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
