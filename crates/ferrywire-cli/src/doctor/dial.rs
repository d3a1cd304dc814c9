//! A trial in which only one side dials. Both ranks of `perf` do, which hides a firewall that is closed in one direction.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use ferrywire::{Address, Context};
use serde_json::json;

use crate::settings;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Side {
    Caller,
    Callee,
}

/// The child's part. Its standard input is a connection to the other child, which carries the callee's address.
pub fn run(side: Side) -> Result<()> {
    let mut other = TcpStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let worker = Context::new(settings::load()?)?.worker()?;
    let bytes = Vec::from_iter((0..1 << 20).map(|index: u32| (index % 251) as u8));
    match side {
        Side::Caller => {
            let mut address = Vec::new();
            (&other).take(4096).read_to_end(&mut address)?;
            ensure!(!address.is_empty(), "the other host has no worker");
            let endpoint = worker.connect(&Address::from_bytes(&address)?)?;
            endpoint.send_sync(0, bytes).wait()?;
            let paths = Vec::from_iter(endpoint.traffic().iter().map(|row| row.path.name()));
            Ok(writeln!(io::stdout(), "{}", json!({"paths": paths}))?)
        }
        Side::Callee => {
            let receive = worker.receive(0, 0, vec![0; bytes.len()]);
            other.write_all(&worker.address().to_bytes())?;
            other.shutdown(Shutdown::Write)?;
            let caller = thread::spawn(move || other.read(&mut [0]));
            while !receive.done_within(Duration::from_millis(20)) {
                if caller.is_finished() {
                    // The caller says why it has given up.
                    return Ok(());
                }
            }
            ensure!(receive.wait()?.buffer == bytes, "wrong data");
            Ok(())
        }
    }
}
