//! `ferrywire doctor`: what works on this machine or between two, and how to mend what does not.
//!
//! This process opens no driver and moves no bytes. Whatever could hang or crash runs in a
//! [`child`] with a deadline, so that every check ends in a [`Finding`].

mod child;
mod devices;
mod dial;
mod finding;
mod gpus;
mod host;
mod installed;
mod limits;
mod pair;
mod partner;
mod rdma;
mod settings;
mod trial;

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use self::child::Children;
use self::devices::Listing;
use self::finding::{Finding, Status};
use self::partner::Partner;

#[derive(clap::Args)]
pub struct Options {
    /// Check the network between this host and one that runs `doctor --server`
    #[arg(conflicts_with = "server")]
    host: Option<String>,
    /// Wait for one other host to check against
    #[arg(long)]
    server: bool,
    /// The server's TCP port
    #[arg(short = 'p', default_value_t = 13337)]
    port: u16,
    /// The address that the server listens on
    #[arg(long, value_name = "IP", requires = "server", default_value_t = Ipv4Addr::UNSPECIFIED.into())]
    listen: IpAddr,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Give up on a check after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Be the child that lists devices
    #[arg(long, hide = true)]
    list: Option<Listing>,
    /// Be a child that tries one direction between two hosts
    #[arg(long, hide = true)]
    dial: Option<dial::Side>,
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
    if let Some(side) = options.dial {
        return dial::run(side);
    }
    let timeout = Duration::from_secs(options.timeout.into());
    let children = Children::new(timeout)?;
    let mut findings = Findings { json: options.json, all: Vec::new() };
    if options.server || options.host.is_some() {
        let partner = match &options.host {
            Some(host) => Partner::call(host, options.port, timeout)?,
            None => Partner::serve(SocketAddr::new(options.listen, options.port), timeout)?,
        };
        pair::check(&children, partner, |finding| Ok(findings.add([finding])?))?;
        return findings.finish();
    }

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
