//! `ferrywire perf`: latency and bandwidth between two ranks.
//!
//! The leader (the client, or the command itself) tells the follower (the server, or a child
//! process) each test, and prints the results. Every test checks the bytes that it moved.

mod bench;
mod control;
mod cpus;
mod meter;
mod options;
mod output;
mod pairs;
mod plan;
mod rank;
mod survey;

use std::io::{self, Write};
use std::net::TcpListener;

use anyhow::{Context as _, Result};
use ferrywire::{Config, Context};

use self::control::Control;
pub use self::options::Options;
use self::output::Printer;
use self::rank::Rank;
use crate::settings;

pub fn run(options: &Options) -> Result<()> {
    let config = settings::load()?;
    let cpus = cpus::checked(&options.cpus)?;
    if options.child {
        let control = Control::on_standard_input()?;
        return Rank::new(Context::new(on_loopback(config)?)?, cpus, Some(control)).follow();
    }
    if options.server {
        return Rank::new(Context::new(config)?, cpus, Some(await_client(options)?)).follow();
    }

    // Read before any rank starts, so that a mistake in the last line costs nothing.
    let tests = options.tests()?;
    let rank = if let Some(host) = &options.host {
        Rank::new(Context::new(config)?, cpus, Some(Control::to_server(host, options.port)?))
    } else if options.loopback {
        Rank::new(Context::new(on_loopback(config)?)?, cpus, None)
    } else if options.sibling {
        Rank::new(Context::new(on_loopback(config)?)?, cpus, Some(Control::on_standard_input()?))
    } else {
        let [mine, theirs] = cpus::for_two_ranks(&cpus)?;
        Rank::new(Context::new(on_loopback(config)?)?, mine, Some(Control::to_child(&theirs)?))
    };

    let printer = Printer::new(options);
    if options.gpu_pairs {
        return pairs::run(&rank, options, &printer);
    }
    if tests.is_empty() {
        return survey::run(&rank, options, &printer);
    }
    for (label, test) in &tests {
        printer.begin(label, test)?;
        let report =
            rank.lead(test, &|thread, sample| printer.progress(label, test, thread, sample))?;
        printer.finish(label, test, &report)?;
    }
    Ok(())
}

/// Ranks on one machine have no reason to listen on its other interfaces.
fn on_loopback(config: Config) -> Result<Config> {
    let chosen = config.sources().iter().any(|at| at.name == "NET_DEVICES" && !at.is_default());
    Ok(if chosen { config } else { config.with("NET_DEVICES", "lo")? })
}

fn await_client(options: &Options) -> Result<Control> {
    let address = options.listen_address();
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    writeln!(io::stdout(), "Waiting for connection on {}", listener.local_addr()?)?;
    let (stream, client) = listener.accept().context("cannot accept a client")?;
    writeln!(io::stdout(), "Accepted connection from {client}")?;
    Control::over_tcp(stream)
}
