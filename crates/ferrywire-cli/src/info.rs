//! `ferrywire info`: the version, devices and settings, in the shapes that `ucx_info` prints.

use std::env;
use std::io::{self, Write};

use anyhow::Result;
use ferrywire::{Context, Setting};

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
    /// Show the settings, and where each value came from
    #[arg(short = 'c')]
    config: bool,
    #[arg(skip)]
    like_ucx_info: bool,
}

impl Options {
    /// Scripts cut up that tool's settings, so no comment comes between them.
    pub fn like_ucx_info(self) -> Self {
        Self { like_ucx_info: true, ..self }
    }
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
        config(&mut out, !options.like_ucx_info)?;
    }
    Ok(())
}

/// What it prints is itself a `ucx.conf`.
fn config(out: &mut impl Write, with_sources: bool) -> Result<()> {
    let config = settings::load()?;
    for setting @ Setting { name, value, source, has_effect, .. } in &config.sources() {
        if with_sources && !setting.is_default() {
            let effect = if *has_effect { "" } else { ", and has no effect" };
            writeln!(out, "# UCX_{name} is from {source}{effect}")?;
        }
        writeln!(out, "UCX_{name}={value}")?;
    }
    if with_sources {
        writeln!(out, "# Those with no source above have their default.")?;
        for (name, default) in settings::OWN {
            match env::var_os(name).filter(|value| !value.is_empty()) {
                Some(value) => {
                    writeln!(out, "# {name}={} is from the environment", value.display())?
                }
                None => writeln!(out, "# {name}={default} is the default")?,
            }
        }
        // For its warnings.
        Context::new(config)?;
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
