//! `ferrywire inspect`: what running processes have sent, and what they wait for.

mod mpi;
mod prometheus;
mod text;

use std::collections::HashMap;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use ferrywire::inspection::{self, Process};
use serde_json::json;

#[derive(clap::Args)]
pub struct Options {
    /// The processes [default: all of yours that run Ferrywire here]
    #[arg(value_name = "PID")]
    pids: Vec<u32>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print counters in Prometheus's text format
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

/// Fails if a process that was named does not answer, but only after printing the others.
pub fn run(options: &Options) -> Result<()> {
    let is_named = !options.pids.is_empty();
    let mut pids = if is_named { options.pids.clone() } else { inspection::inspectable() };
    pids.sort_unstable();
    pids.dedup();
    let (mut processes, mut skipped) = (Vec::new(), Vec::new());
    for pid in pids {
        match inspection::inspect(pid) {
            Ok(process) => processes.push(process),
            Err(error) => {
                eprintln!("ferrywire: process {pid}: {error}");
                skipped.push(json!({"pid": pid, "cause": error.to_string()}));
            }
        }
    }
    processes.sort_by_key(|process| process.rank);
    name_peers(&mut processes);
    let mut out = io::BufWriter::new(io::stdout().lock());
    if options.json {
        writeln!(out, "{:#}", json!({"processes": processes, "skipped": skipped}))?;
    } else if options.prometheus {
        prometheus::print(&mut out, &processes)?;
    } else {
        ensure!(
            processes.len() + skipped.len() != 0,
            "none of your processes in this network namespace runs Ferrywire"
        );
        processes.iter().try_for_each(|process| text::print(&mut out, process))?;
    }
    out.flush()?;
    ensure!(skipped.is_empty() || !is_named, "what is named above could not be inspected");
    Ok(())
}

/// A worker that was only dialled does not know its peer's rank, which the peer itself may have told us.
fn name_peers(processes: &mut [Process]) {
    let workers =
        processes.iter().flat_map(|at| at.workers.iter().map(|of| (of.id.clone(), at.rank)));
    let ranks: HashMap<_, _> = workers.collect();
    for peer in processes.iter_mut().flat_map(|at| &mut at.workers).flat_map(|at| &mut at.peers) {
        peer.rank = peer.rank.or_else(|| *ranks.get(&peer.id)?);
    }
}
