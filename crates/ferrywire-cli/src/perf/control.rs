//! The socket on which two ranks agree on tests and swap addresses, in lines of JSON.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::plan::Test;

/// Enough for a test with a million pieces.
const LONGEST_LINE: u64 = 16 << 20;

/// For each test: `Test`, an `Address` each way for each thread, and the follower's `Verdict`.
#[derive(Serialize, Deserialize)]
pub enum Message {
    Test(Test),
    /// Or why the thread has no worker.
    Address(Result<Vec<u8>, String>),
    Verdict(Result<(), String>),
}

pub struct Control {
    // Declared first: closing it is what tells the child to leave.
    socket: BufReader<File>,
    _child: Option<Reaped>,
}

struct Reaped(Child);

impl Control {
    pub fn to_server(host: &str, port: u16) -> Result<Self> {
        let stream = TcpStream::connect((host, port));
        Self::over_tcp(
            stream.with_context(|| format!("cannot reach a server at {host} port {port}"))?,
        )
    }

    pub fn over_tcp(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self::new(stream.into(), None))
    }

    /// Starts this program again, as the follower, with the socket as its standard input.
    pub fn to_child(cpus: &[usize]) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg0("ferrywire").args(["perf", "--child"]).stdin(OwnedFd::from(theirs));
        if !cpus.is_empty() {
            command.arg("-c").arg(cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(","));
        }
        let child = command.spawn().context("cannot start the second rank")?;
        Ok(Self::new(ours.into(), Some(Reaped(child))))
    }

    pub fn on_standard_input() -> Result<Self> {
        Ok(Self::new(io::stdin().as_fd().try_clone_to_owned()?, None))
    }

    pub fn send(&mut self, message: &Message) -> Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.socket.get_mut().write_all(&line).context("the other rank has gone")
    }

    /// The next message, or `None` if the other rank has left.
    pub fn receive(&mut self) -> Result<Option<Message>> {
        let mut line = Vec::new();
        let read = self.socket.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line);
        if read.context("the other rank has gone")? == 0 {
            return Ok(None);
        }
        let Ok(message) = serde_json::from_slice(&line) else {
            bail!(
                "the other rank is not this version of `ferrywire perf`: both must run Ferrywire"
            );
        };
        Ok(Some(message))
    }

    fn new(socket: OwnedFd, child: Option<Reaped>) -> Self {
        Self { socket: BufReader::new(socket.into()), _child: child }
    }
}

impl Drop for Reaped {
    fn drop(&mut self) {
        // Its failures have come as verdicts, or on standard error.
        let _ = self.0.wait();
    }
}
