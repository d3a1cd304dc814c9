//! `ferrywire report`: the sum of the files that a job's processes wrote under `FERRYWIRE_REPORT`.

mod files;
mod summary;
mod table;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use self::summary::Summary;

#[derive(clap::Args)]
pub struct Options {
    /// The folder that FERRYWIRE_REPORT named, or several
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Fails if anything was skipped, but only after printing the sum of the rest.
pub fn run(options: &Options) -> Result<()> {
    let (processes, skipped) = files::read(&options.folders);
    for skipped in &skipped {
        eprintln!("ferrywire: {}: {}", skipped.file, skipped.cause);
    }
    let summary = Summary::new(&processes, skipped);
    let mut out = io::stdout().lock();
    if options.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&summary)?)?;
    } else if !processes.is_empty() {
        table::print(&mut out, &summary)?;
    }
    ensure!(!processes.is_empty(), "no report could be read");
    ensure!(summary.skipped.is_empty(), "the sum leaves out what is named above");
    Ok(())
}
