//! Lists devices from a child process, since a driver can hang or crash as it starts.

use std::io::{self, Write};
use std::process::Command;

use anyhow::{Context as _, Result};
use ferrywire::Context;
use serde::{Deserialize, Serialize};

use super::child::{Children, Output};
use crate::settings;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Listing {
    Gpus,
    Resources,
}

#[derive(Serialize, Deserialize)]
pub struct Gpu {
    /// `cuda` or `rocm`.
    pub vendor: String,
    pub index: u32,
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub struct Resource {
    pub transport: String,
    pub device: String,
}

/// The inner error says why there is no GPU.
pub fn gpus(children: &Children) -> Result<Result<Vec<Gpu>, String>> {
    let mut command = children.unset_ferrywire();
    command.args(["doctor", "--list", "gpus"]);
    serde_json::from_str(&children.run(command)?.text).context("cannot read the list of GPUs")
}

/// What the settings of `command` allow, and what it logged on the way.
pub fn resources(children: &Children, mut command: Command) -> Result<(Vec<Resource>, Output)> {
    command.args(["doctor", "--list", "resources"]);
    let output = children.run(command)?;
    let resources =
        serde_json::from_str(&output.text).context("cannot read the list of devices")?;
    Ok((resources, output))
}

/// The child's part.
pub fn print(listing: Listing) -> Result<()> {
    let config = settings::load()?;
    let json = match listing {
        Listing::Gpus => {
            let gpu = |gpu: ferrywire::Gpu| Gpu {
                vendor: gpu.vendor.name().into(),
                index: gpu.index,
                name: gpu.name,
            };
            let gpus = ferrywire::gpus().map(|gpus| Vec::from_iter(gpus.into_iter().map(gpu)));
            serde_json::to_string(&gpus.map_err(|why| why.to_string()))
        }
        Listing::Resources => {
            let found = Context::new(config)?.resources().into_iter();
            let resources = found
                .map(|found| Resource { transport: found.transport.into(), device: found.device });
            serde_json::to_string(&Vec::from_iter(resources))
        }
    };
    Ok(writeln!(io::stdout(), "{}", json?)?)
}
