//! Both ends of an inspection. The service thread answers, so the application may be hung, spinning or away.

use std::time::{Duration, Instant};

use crate::error::{Error, ErrorKind, Result};
use crate::os::biased::Borrower;
use crate::os::port::{self, Call};
use crate::os::{clock, job};
use crate::snapshot::{self, Process, worker_name};
use crate::wire::Request;
use crate::wire::words::Writer;
use crate::worker::Engine;

/// For the application to leave the calls that it is in. Meanwhile no other worker is served.
const PATIENCE_WITH_APPLICATION: Duration = Duration::from_secs(1);
/// For each worker, even if one before it has used that time up.
const LEAST_PATIENCE: Duration = Duration::from_millis(20);
const PATIENCE_WITH_PROCESS: Duration = Duration::from_secs(5);
/// A call is dropped if a thread that waits for a peer's GPU memory happens to take it.
const ATTEMPTS: usize = 3;

const SILENT: Error = Error::new(
    ErrorKind::TimedOut,
    "it does not answer: it may be stopped, in a debugger, out of descriptors, or without a worker",
);
const REFUSED: Error =
    Error::new(ErrorKind::Rejected, "it hung up: it may be exiting, or run another version");

/// Asks a process of this user, in this network namespace, how its workers stand.
pub fn inspect(pid: u32) -> Result<Process> {
    let port = port::of_process(pid)?;
    for _ in 0..ATTEMPTS {
        let call = Call::make(port, Writer::of(&Request::Inspect).bytes())?;
        let answer = call.receive_long(PATIENCE_WITH_PROCESS);
        let answer = answer.map_err(|at| if at.kind() == SILENT.kind() { SILENT } else { at })?;
        if let Some(json) = answer {
            let process = serde_json::from_slice(&json).map_err(|_| REFUSED)?;
            return Ok(Process { pid, ..process });
        }
    }
    Err(REFUSED)
}

/// The processes that [`inspect`] can ask.
pub fn inspectable() -> Vec<u32> {
    port::processes()
}

/// `workers` come with their ids.
pub(super) fn answer<'a>(call: &Call, workers: impl Iterator<Item = (u64, &'a Borrower<Engine>)>) {
    let deadline = Instant::now() + PATIENCE_WITH_APPLICATION;
    let workers = workers.map(|(id, engine)| {
        let deadline = deadline.max(Instant::now() + LEAST_PATIENCE);
        let seen = engine.visit_by(deadline, |engine, _| snapshot::Worker {
            idle_seconds: clock::now().saturating_sub(engine.proto.io.links.pace.now) as f64 / 1e3,
            ..engine.proto.snapshot()
        });
        seen.unwrap_or(snapshot::Worker { id: worker_name(id), busy: true, ..Default::default() })
    });
    let process = Process {
        host: job::host_name(),
        pid: std::process::id(),
        rank: job::rank(),
        program: job::program(),
        workers: workers.collect(),
    };
    let json = serde_json::to_vec(&process).unwrap_or_default();
    call.send_long(&json).unwrap_or_else(|error| log::info!("an inspection failed: {error}"));
}
