//! `ferrywire run` and `ferrywire env`: unmodified programs on Ferrywire instead of UCX.
//!
//! Both hand on the one environment that [`environment`] works out, so they cannot disagree.

mod clients;
mod environment;
pub mod search;
mod slurm;
mod tree;

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command};

use anyhow::{Context, Result};

pub use self::clients::Choices;
pub use self::tree::{LIBUCP, Tree};

/// A shell's exit statuses for a program that it cannot start.
const CANNOT_EXECUTE: i32 = 126;
const NOT_FOUND: i32 = 127;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    choices: Choices,
    /// The program or its launcher, such as mpirun, and then its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Becomes the program, which keeps this process's id, descriptors and place in the job.
pub fn run(options: &Options) -> Result<()> {
    let (program, arguments) = options.command.split_first().context("no program was named")?;
    let variables = environment::changes(&Tree::locate()?, &options.choices, Some(program));
    slurm::warn_of_option(program, arguments);
    let exec = |file: &OsStr| Command::new(file).args(arguments).envs(variables.clone()).exec();
    let mut error = exec(program);
    // Open MPI looks for a rank's program in the working directory after PATH.
    if error.kind() == io::ErrorKind::NotFound && env::var_os("OMPI_COMM_WORLD_RANK").is_some() {
        error = exec(Path::new(".").join(program).as_os_str());
    }
    eprintln!("ferrywire: cannot run {}: {error}", program.display());
    process::exit(if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_EXECUTE })
}

/// Prints what `run` would set, as commands of a POSIX shell.
pub fn print_environment(choices: &Choices) -> Result<()> {
    let mut out = io::stdout().lock();
    for (name, value) in environment::changes(&Tree::locate()?, choices, None) {
        out.write_all(&[b"export ", name.as_bytes(), b"=", &quoted(&value), b"\n"].concat())?;
    }
    Ok(out.flush()?)
}

fn quoted(value: &OsStr) -> Vec<u8> {
    let pieces: Vec<_> = value.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}
