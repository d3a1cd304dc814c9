//! Serves the fabric on a socket: one thread for each connection, and one that keeps the time.

use std::collections::VecDeque;
use std::io::{BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use serde::Serialize;
use tempfile::TempDir;

use super::machine::write_sysfs;
use super::model::{Completions, Fabric, Owner, Pid};
use super::protocol::*;

const DEFAULTS: [&str; 3] = ["infiniband 2", "delay 20", "lateness 20000"];

/// A running fabric.
pub struct Server {
    shared: Arc<Shared>,
    folder: TempDir,
}

struct Shared {
    fabric: Mutex<Fabric>,
    /// Tells the timekeeper that the agenda has changed.
    changed: Condvar,
}

impl Server {
    /// Starts one that has obeyed `commands`.
    pub fn start(commands: &[String]) -> anyhow::Result<Self> {
        let (mut fabric, folder) = (Fabric::default(), tempfile::tempdir()?);
        for command in DEFAULTS.into_iter().chain(commands.iter().map(String::as_str)) {
            fabric
                .control(0, command)
                .with_context(|| format!("`{command}` is no command of the fabric"))?;
        }
        write_sysfs(folder.path())?;
        let listener = UnixListener::bind(folder.path().join(SOCKET))?;
        let shared = Arc::new(Shared { fabric: Mutex::new(fabric), changed: Condvar::new() });
        let (timekeeper, acceptor) = (shared.clone(), shared.clone());
        thread::spawn(move || timekeeper.keep_time());
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let shared = acceptor.clone();
                thread::spawn(move || shared.serve(&socket));
            }
        });
        Ok(Self { shared, folder })
    }

    /// What stands for `/sys`. It holds the socket too.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// How often programs have done what they must not.
    pub fn misuses(&self) -> u64 {
        self.shared.lock().misuses
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Fabric> {
        self.fabric.lock().expect("the model does not panic")
    }

    fn keep_time(&self) {
        let mut fabric = self.lock();
        loop {
            let pause = fabric
                .advance()
                .map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
            fabric = self.changed.wait_timeout(fabric, pause).expect("the model does not panic").0;
        }
    }

    fn serve(&self, mut socket: &UnixStream) {
        let Ok(caller) = rustix::net::sockopt::socket_peercred(socket) else { return };
        let (pid, mut reader, mut owner) = (caller.pid.as_raw_pid(), BufReader::new(socket), None);
        while let Ok(call) = bincode::deserialize_from(&mut reader) {
            let mut fabric = self.lock();
            let soonest = fabric.agenda.first().copied();
            let answer = match (call, owner) {
                (Call::Open { card }, None) => {
                    let context = fabric.open(pid, card);
                    owner = context.ok().map(|context| Owner { pid, card, context });
                    encode(context)
                }
                (Call::Listen { context, is_channel }, None) => {
                    let events =
                        socket.try_clone().and_then(|it| it.set_nonblocking(true).map(|()| it));
                    let source = events
                        .or(Err(libc::EMFILE))
                        .and_then(|to| fabric.listen(context, is_channel, to));
                    // While the fabric is locked, so that no event comes first.
                    return drop(socket.write_all(&encode(source)));
                }
                (call, None) => fabric.answer_anyone(pid, call),
                (call, Some(owner)) => fabric.answer(owner, call),
            };
            if fabric.agenda.first().copied() != soonest {
                self.changed.notify_one();
            }
            drop(fabric);
            // A caller that has died is noticed at the next read.
            let _ = socket.write_all(&answer);
        }
        owner.into_iter().for_each(|owner| self.lock().close(owner.context));
    }
}

fn encode<T: Serialize>(answer: Result<T>) -> Vec<u8> {
    bincode::serialize(&answer).expect("every answer has a form")
}

impl Fabric {
    fn answer_anyone(&mut self, pid: Pid, call: Call) -> Vec<u8> {
        match call {
            Call::Cards => encode(Ok(&self.cards)),
            Call::Control(command) => encode(self.control(pid, &command).ok_or(libc::EINVAL)),
            Call::OrderWrites => {
                self.land(|late| late.owner.pid == pid && late.memory != Memory::Host);
                encode(Ok(()))
            }
            _ => encode::<()>(Err(libc::EBADF)),
        }
    }

    fn answer(&mut self, owner: Owner, call: Call) -> Vec<u8> {
        use Call::*;
        if let Destroy(queue)
        | Modify { queue, .. }
        | Send { queue, .. }
        | Receive { queue, .. }
        | Poll { queue, .. }
        | Arm { queue } = call
            && let Err(errno) = self.check_owner(owner, queue)
        {
            return encode::<()>(Err(errno));
        }
        match call {
            NextEvent { source } => encode(Ok(self.next_event(source))),
            Acknowledge { object, events } => encode(self.acknowledge(object, events)),
            NewDomain => encode(self.add(owner, Vec::new())),
            Register { domain, registration } => encode(self.register(owner, domain, registration)),
            NewCompletions { size, channel, cookie, flag } => {
                let queue = Completions {
                    entries: VecDeque::new(),
                    size,
                    channel,
                    is_armed: false,
                    cookie,
                    flag,
                };
                encode(self.add_completions(owner, queue))
            }
            NewSharedReceives { domain, size } => {
                encode(self.add_shared_receives(owner, domain, size))
            }
            NewQueuePair(shape) => encode(self.add_queue_pair(owner, shape)),
            Modify { queue, mask, to } => encode(self.modify(queue, mask, to)),
            Destroy(object) => encode(self.destroy(object)),
            Send { queue, requests } => encode(self.post_sends(queue, requests)),
            Receive { queue, buffers } => encode(self.post_receives(queue, buffers)),
            Poll { queue, most } => encode(self.poll(queue, most)),
            Arm { queue } => encode(
                self.completions.get_mut(&queue).map(|at| at.is_armed = true).ok_or(libc::EINVAL),
            ),
            call => self.answer_anyone(owner.pid, call),
        }
    }
}
