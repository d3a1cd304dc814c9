//! The `ferrywire` command. Started as `ucx_perftest` or `ucx_info`, it stands in for that tool.

mod doctor;
mod info;
mod inspect;
mod launch;
mod perf;
mod report;
mod settings;
mod units;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// GPU-aware point-to-point communication
#[derive(Parser)]
#[command(name = "ferrywire", version)]
enum Command {
    /// Run an unmodified program on Ferrywire instead of UCX
    Run(launch::Options),
    /// Print the settings that `run` makes, for a job script: eval "$(ferrywire env)"
    Env(launch::Choices),
    /// Measure latency and bandwidth, on this machine or against a server
    Perf(Box<perf::Options>),
    /// Show the version, the transports and devices, and the settings
    Info(info::Options),
    /// Try each path on this machine or between two, and say how to mend what does not work
    Doctor(doctor::Options),
    /// Show what running processes have sent, and what they wait for
    Inspect(inspect::Options),
    /// Sum the files that a job wrote under FERRYWIRE_REPORT, by path
    Report(report::Options),
}

fn main() -> ExitCode {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let command = match program.file_name().and_then(|name| name.to_str()) {
        Some("ucx_perftest") => Command::Perf(Box::new(perf::Options::parse().like_ucx_perftest())),
        Some("ucx_info") => Command::Info(info::Options::parse().like_ucx_info()),
        _ => Command::parse(),
    };
    let outcome = match command {
        Command::Run(options) => launch::run(&options),
        Command::Env(choices) => launch::print_environment(&choices),
        Command::Perf(options) => perf::run(&options),
        Command::Info(options) => info::run(&options),
        Command::Doctor(options) => doctor::run(&options),
        Command::Inspect(options) => inspect::run(&options),
        Command::Report(options) => report::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if reader_left(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ferrywire: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Whether a write to standard output found it closed, as in `ferrywire info | head`.
/// Other I/O errors come with a context.
fn reader_left(error: &anyhow::Error) -> bool {
    let outermost = error.chain().next().and_then(|error| error.downcast_ref::<io::Error>());
    outermost.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
