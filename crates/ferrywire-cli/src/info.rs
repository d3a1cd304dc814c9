//! `ferrywire info`: the version, devices and settings, in the shapes that `ucx_info` prints.

use std::io::{self, Write};

use anyhow::Result;
use ferrywire::Context;

use crate::settings;

/// The UCX release whose interface Ferrywire has. Build scripts compare against this line.
const UCX_VERSION: &str = "1.22.0";

/// Show the version, the transports and devices, and the settings; with no flag, all three
#[derive(clap::Parser)]
pub struct Options {
    /// Show the version
    #[arg(short = 'v')]
    version: bool,
    /// Show the transports and devices that the settings allow, and the GPUs
    #[arg(short = 'd')]
    devices: bool,
    /// Show the settings
    #[arg(short = 'c')]
    config: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let all = !(options.version || options.devices || options.config);
    let mut out = io::stdout().lock();
    if all || options.version {
        writeln!(out, "# Library version: {UCX_VERSION}")?;
        writeln!(out, "# Provided by: Ferrywire {}", env!("CARGO_PKG_VERSION"))?;
    }
    if all || options.devices {
        devices(&mut out)?;
    }
    if all || options.config {
        for (name, value) in settings::load()?.entries() {
            writeln!(out, "UCX_{name}={value}")?;
        }
    }
    Ok(())
}

fn devices(out: &mut impl Write) -> Result<()> {
    for resource in Context::new(settings::load()?)?.resources() {
        writeln!(out, "#\n#      Transport: {}", resource.transport)?;
        writeln!(out, "#         Device: {}", resource.device)?;
    }
    writeln!(out, "#")?;
    match ferrywire::gpus() {
        Ok(gpus) => {
            for gpu in gpus {
                writeln!(
                    out,
                    "#          GPU {}: {} ({})",
                    gpu.index,
                    gpu.name,
                    gpu.vendor.name()
                )?;
            }
        }
        Err(why) => writeln!(out, "#         No GPU: {why}")?,
    }
    Ok(())
}
