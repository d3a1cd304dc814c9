//! Cases run as an ordinary user's programs do, but for those that cannot.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::program::Program;
use crate::{Run, Stack};

/// The cases that make namespaces or act as another user, by the start of their names.
const PRIVILEGED: [&str; 5] =
    ["container_own_", "container_tiny_", "network_", "stranger_takes_", "stranger_may_not_"];

pub fn are_needed(Run { path, case, .. }: &Run) -> bool {
    path.options.contains(&"--namespaces")
        || PRIVILEGED.iter().any(|start| case.name.starts_with(start))
}

/// A command that becomes the program which is added to it.
pub fn launcher(privileged: bool) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ordinary"));
    command.args(privileged.then_some("--keep-capabilities"));
    command
}

/// Checks what the kernel says of a shell's child, where the shell is started as cases are.
pub fn check_dropped(program: &Program) -> Result<()> {
    let script = "grep -E '^Cap(Prm|Eff)' /proc/self/status; ulimit -Sn; ulimit -Hn";
    let mut shell = program.command(Stack::Host, false, &["sh", "-c", script].map(Into::into))?;
    let printed = String::from_utf8(shell.output()?.stdout)?;
    let expected = "CapPrm:\t0000000000000000\nCapEff:\t0000000000000000\n1024\n1024\n";
    ensure!(printed == expected, "a case has more than an ordinary user:\n{printed}");
    Ok(())
}
