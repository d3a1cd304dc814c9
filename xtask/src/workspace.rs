//! Where the workspace is, and how tasks run the tools that build it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The folder of the workspace's `Cargo.toml`.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a folder of the workspace")
}

/// The folder that builds go to.
pub fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// What Cargo has been told to build for, in place of this machine.
pub fn foreign_triple() -> Option<String> {
    env::var("CARGO_BUILD_TARGET").ok()
}

/// The processor that builds are for.
pub fn arch() -> String {
    let triple = foreign_triple().unwrap_or_else(|| env::consts::ARCH.into());
    triple.split('-').take(1).collect()
}

/// The Cargo that started this task, set to run in the workspace and build into [`target`].
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root()).env("CARGO_TARGET_DIR", target());
    cargo
}

/// The C compiler: `$CC`, which may carry a wrapper or flags, or else `cc`.
pub fn cc() -> Command {
    let line = env::var("CC").unwrap_or_default();
    let mut words = line.split_whitespace();
    let mut cc = Command::new(words.next().unwrap_or("cc"));
    cc.args(words);
    cc
}

/// Runs a command to its end. An error names the command.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}
