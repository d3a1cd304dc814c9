//! `ferrywire doctor`: what works on this machine, and how to mend what does not.
//!
//! This process opens no driver and moves no bytes. Whatever could hang or crash runs in a
//! [`child`] with a deadline, so that every check ends in a [`Finding`].

mod child;
mod devices;
mod finding;
mod gpus;
mod host;
mod installed;
mod limits;
mod rdma;
mod settings;
mod trial;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use self::child::Children;
use self::devices::Listing;
use self::finding::{Finding, Status};

#[derive(clap::Args)]
pub struct Options {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Give up on a check after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Be the child that lists devices
    #[arg(long, hide = true)]
    list: Option<Listing>,
}

/// The findings so far. As text, each is printed when it is made.
struct Findings {
    json: bool,
    all: Vec<Finding>,
}

/// Fails if a check does. A warning is no failure: the bytes arrive, though perhaps slowly.
pub fn run(options: &Options) -> Result<()> {
    if let Some(listing) = options.list {
        return devices::print(listing);
    }
    let children = Children::new(Duration::from_secs(options.timeout.into()))?;
    let mut findings = Findings { json: options.json, all: Vec::new() };

    findings.add(host::check(&children))?;
    let (gpus, driver) = gpus::find(&children);
    findings.add([driver])?;
    findings.add(gpus::check(&children, &gpus, !findings.has("shm", Status::Failed)))?;
    let (ports, unusable) = rdma::find(&children);
    findings.add(unusable)?;
    findings.add(rdma::check(&children, &ports, &gpus))?;

    let needs = limits::Needs { gpu: !gpus.is_empty(), rdma: !ports.is_empty() };
    findings.add(limits::check(needs, findings.has("cma", Status::Warning)))?;
    findings.add([settings::check(&children)])?;
    findings.add(installed::check(&children))?;
    findings.finish()
}

impl Findings {
    fn add(&mut self, findings: impl IntoIterator<Item = Finding>) -> io::Result<()> {
        let mut out = io::stdout();
        for finding in findings {
            if !self.json {
                if self.all.last().is_none_or(|last| last.group != finding.group) {
                    writeln!(out, "{}", finding.group.title())?;
                }
                write!(out, "{finding}")?;
            }
            self.all.push(finding);
        }
        Ok(())
    }

    fn has(&self, name: &str, status: Status) -> bool {
        self.all.iter().any(|finding| finding.name == name && finding.status == status)
    }

    fn finish(self) -> Result<()> {
        let [ok, warnings, failed] = [Status::Ok, Status::Warning, Status::Failed]
            .map(|status| self.all.iter().filter(|finding| finding.status == status).count());
        if self.json {
            let all = json!({"version": env!("CARGO_PKG_VERSION"), "checks": self.all});
            writeln!(io::stdout(), "{all:#}")?;
        } else {
            writeln!(io::stdout(), "\n{ok} ok, {warnings} with a warning, {failed} failed")?;
        }
        ensure!(failed == 0, "{failed} of the checks failed");
        Ok(())
    }
}
