//! `simulated-fabric [COMMAND]... -- PROGRAM [ARGUMENT]...` runs a program on simulated RDMA cards, and fails if it misuses them.

use std::env;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use ferrywire_sim::Server;

fn main() -> Result<ExitCode> {
    let mut words = env::args().skip(1);
    let commands: Vec<_> = words.by_ref().take_while(|word| word != "--").collect();
    let program = words.next().context("usage: simulated-fabric [COMMAND]... -- PROGRAM...")?;
    let server = Server::start(&commands)?;
    let library = env::current_exe()?.with_file_name("libibverbs.so.1");
    let folder = library.parent().filter(|_| library.exists());
    let folder = folder.context("the simulated libibverbs.so.1 must lie beside this program")?;
    let inherited = env::var_os("LD_LIBRARY_PATH");
    let others = inherited.iter().flat_map(env::split_paths);
    let libraries = env::join_paths([folder.into()].into_iter().chain(others))?;
    let mut command = Command::new(&program);
    command.args(words).env("LD_LIBRARY_PATH", libraries).env("SYSFS_PATH", server.folder());
    let status = command.status().with_context(|| format!("cannot start {program}"))?;
    ensure!(server.misuses() == 0, "the simulated cards were misused");
    Ok(ExitCode::from(status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1) as u8))
}
