//! `ordinary [--keep-capabilities] PROGRAM [ARGUMENT]...` becomes a program that has an ordinary
//! user's means: no capabilities, and `ulimit -n 1024`.
//!
//! Capabilities exempt root from limits that users meet, such as that on descriptors in flight.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

const DESCRIPTORS: Option<u64> = Some(1024);

fn main() -> Result<()> {
    let mut words = env::args_os().skip(1).peekable();
    let keeps_capabilities = words.next_if(|word| word == "--keep-capabilities").is_some();
    let program = words.next().context("usage: ordinary [--keep-capabilities] PROGRAM...")?;
    setrlimit(Resource::Nofile, Rlimit { current: DESCRIPTORS, maximum: DESCRIPTORS })
        .context("cannot set the limit on descriptors")?;
    if !keeps_capabilities {
        drop_capabilities().context("cannot give up capabilities")?;
    }
    let error = Command::new(&program).args(words).exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}

/// Any user may do this.
fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    // Root would otherwise regain them all at each exec.
    Ok(set_no_new_privs(true)?)
}
