//! Child processes that cannot hold this one up, even if they cannot be killed.

use std::env;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use ferrywire::Config;
use serde::{Deserialize, Serialize};

use crate::settings;

/// The time that a child gets to die, and its pipes to close. One that is stuck in a driver never does.
const GRACE: Duration = Duration::from_secs(1);
const POLL_EVERY: Duration = Duration::from_millis(2);
const LONGEST_OUTPUT: u64 = 4 << 20;

pub struct Children {
    command: PathBuf,
    timeout: Duration,
}

/// Dropping it kills the process.
pub struct Child {
    process: process::Child,
    /// Standard output and error, each when it has closed.
    output: [Receiver<String>; 2],
    timeout: Duration,
    started: Instant,
}

/// What a child that succeeded has printed.
#[derive(Serialize, Deserialize)]
pub struct Output {
    pub text: String,
    /// The lines of its standard error, without the prefixes that this command gives them.
    pub remarks: Vec<String>,
    /// Those that were logged as information. They are no fault, but may explain one.
    pub notes: Vec<String>,
}

impl Children {
    pub fn new(timeout: Duration) -> Result<Self> {
        let command = env::current_exe().context("cannot find the ferrywire command's own file")?;
        Ok(Self { command, timeout })
    }

    /// This command. It adds no file to the user's reports.
    pub fn ferrywire(&self) -> Command {
        let mut command = Command::new(&self.command);
        command.arg0("ferrywire").env_remove("FERRYWIRE_REPORT").env("UCX_LOG_LEVEL", "info");
        command.env("UCX_LOG_FILE", "stderr").env("UCX_PROTO_INFO", "n");
        command
    }

    /// This command without the user's choices, so that it shows what the machine can do. What the fabric needs stays.
    pub fn unset_ferrywire(&self) -> Command {
        let mut command = self.ferrywire();
        let is_kept =
            |name: &str| ["IB_", "RC_", "LOG_", "PROTO_"].iter().any(|kept| name.starts_with(kept));
        // The defaults are spelt out, as they have to win over the files.
        for (name, value) in Config::default().entries().into_iter().filter(|at| !is_kept(&at.0)) {
            command.env(format!("UCX_{name}"), value);
        }
        for (name, _) in settings::OWN {
            command.env_remove(name);
        }
        command.env("UCX_WARN_UNUSED_ENV_VARS", "n").env("UCX_WARN_INVALID_CONFIG", "n");
        command
    }

    pub fn run(&self, command: Command) -> Result<Output> {
        self.start(command, Stdio::null())?.finish()
    }

    /// Consumes the command, which would otherwise keep `input` open here.
    pub fn start(&self, mut command: Command, input: Stdio) -> Result<Child> {
        let (output, output_end) = collect()?;
        let (errors, errors_end) = collect()?;
        let process = command.stdin(input).stdout(output_end).stderr(errors_end).spawn();
        let process =
            process.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        let (timeout, started) = (self.timeout, Instant::now());
        Ok(Child { process, output: [output, errors], timeout, started })
    }
}

impl Child {
    /// The error has the child's own last words, if it left any.
    pub fn finish(mut self) -> Result<Output> {
        let Some(status) = self.wait_until(self.started + self.timeout) else {
            bail!("no answer within {} s", self.timeout.as_secs());
        };
        let [text, errors] =
            self.output.each_ref().map(|pipe| pipe.recv_timeout(GRACE).unwrap_or_default());
        let (notes, remarks) = errors.lines().partition(|line| line.contains("] ferrywire INFO "));
        let [notes, mut remarks] = [notes, remarks].map(|lines: Vec<_>| {
            let mut lines = Vec::from_iter(lines.into_iter().filter_map(remark));
            lines.dedup();
            lines
        });
        if status.success() {
            return Ok(Output { text, remarks, notes });
        }
        if status.code().is_none() || remarks.is_empty() {
            remarks.push(format!("ended with {status}"));
        }
        Err(anyhow!([notes, remarks].concat().join("; ")))
    }

    /// The same, for a child that has nothing left to do.
    pub fn finish_soon(mut self) -> Option<Result<Output>> {
        self.wait_until(Instant::now() + GRACE).map(|_| self.finish())
    }

    fn wait_until(&mut self, deadline: Instant) -> Option<ExitStatus> {
        loop {
            match self.process.try_wait() {
                Ok(None) if Instant::now() < deadline => thread::sleep(POLL_EVERY),
                ended => return ended.ok().flatten(),
            }
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.process.kill().is_ok() {
            self.wait_until(Instant::now() + GRACE);
        }
    }
}

/// A pipe, and all that was written to it. Its reader is never joined, as a grandchild may hold it open.
fn collect() -> Result<(Receiver<String>, Stdio)> {
    let (reader, writer) = std::io::pipe().context("cannot make a pipe")?;
    let (sender, receiver) = mpsc::channel();
    let read = move || {
        let mut bytes = Vec::new();
        // What came before a failure is still of use, and nobody may be left to take it.
        let _ = reader.take(LONGEST_OUTPUT).read_to_end(&mut bytes);
        let _ = sender.send(String::from_utf8_lossy(&bytes).into_owned());
    };
    thread::Builder::new().spawn(read).context("cannot start a thread")?;
    Ok((receiver, writer.into()))
}

fn remark(line: &str) -> Option<String> {
    let logged = line.split_once("] ferrywire ").and_then(|(_, rest)| rest.split_once(' '));
    let text =
        logged.map(|(_, text)| text).or(line.strip_prefix("ferrywire: ")).unwrap_or(line).trim();
    (!text.is_empty()).then(|| text.into())
}
