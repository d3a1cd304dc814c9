//! The socket at which other processes of this user call the service thread, for what cannot wait for the application.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};

use super::linux::local_socket::{LocalSocket, Packet};
use super::linux::process::random;
use super::{fork, host, lock};
use crate::error::{Error, ErrorKind, Result};

/// Starts the name of every port, by which it is told from a process's other sockets.
const PREFIX: &str = "ferrywire/service-";
const NO_ANSWER: Error =
    Error::new(ErrorKind::TimedOut, "the peer's service thread does not answer");

static CURRENT: Mutex<Weak<Port>> = Mutex::new(Weak::new());

pub(crate) struct Port {
    listener: LocalSocket,
    pub(crate) name: u64,
    /// Known to this process alone.
    pub(crate) secret: [u64; 2],
    /// See [`fork::generation`].
    generation: u32,
}

/// Answers the calls that wait at a port.
pub(crate) type Serve = fn(&Port);

/// A connection to or from a port.
pub(crate) struct Call(LocalSocket);

impl Port {
    /// This process's, which is opened if it has none.
    pub(crate) fn shared() -> Result<Arc<Self>> {
        let (_no_fork, mut current) = (fork::hold_off(), lock(&CURRENT));
        if let Some(port) = current.upgrade().filter(|port| port.generation == fork::generation()) {
            return Ok(port);
        }
        let (name, secret) = (random()?, [random()?, random()?]);
        let listener = LocalSocket::listen_as(PREFIX, name)?;
        let port = Arc::new(Self { listener, name, secret, generation: fork::generation() });
        *current = Arc::downgrade(&port);
        Ok(port)
    }

    pub(crate) fn current() -> Option<Arc<Self>> {
        lock(&CURRENT).upgrade().filter(|port| port.generation == fork::generation())
    }

    /// The next call of this user's.
    pub(crate) fn accept(&self) -> Option<Call> {
        let mut calls = std::iter::from_fn(|| self.listener.accept().ok()?);
        calls.find(|socket| socket.peer_user() == host::own_user()).map(Call)
    }
}

impl AsFd for Port {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Call {
    pub(crate) fn make(port: u64, request: &[u8]) -> Result<Self> {
        let call = Self(LocalSocket::connect_to(PREFIX, port)?.ok_or(NO_ANSWER)?);
        if call.0.peer_user() != host::own_user() {
            return Err(Error::new(ErrorKind::Rejected, "the peer runs as another user"));
        }
        call.send(request, None).map(|()| call)
    }

    pub(crate) fn send(&self, bytes: &[u8], file: Option<&OwnedFd>) -> Result<()> {
        self.0.send(bytes, file)
    }

    /// Sends any number of bytes, in a file, so as not to wait for the reader.
    pub(crate) fn send_long(&self, bytes: &[u8]) -> Result<()> {
        let failed = |error: io::Error| Error::os("writing a long answer", error);
        let file = memfd_create("ferrywire-answer", MemfdFlags::CLOEXEC);
        let file = File::from(file.map_err(|errno| failed(errno.into()))?);
        file.write_all_at(bytes, 0).map_err(failed)?;
        self.send(&[0], Some(&file.into()))
    }

    /// What [`Self::send_long`] has sent, or `None` if the call has ended.
    pub(crate) fn receive_long(&self, patience: Duration) -> Result<Option<Vec<u8>>> {
        let Some((_, Some(file))) = self.receive(&mut [0], patience, None)? else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        let read = File::from(file).read_to_end(&mut bytes);
        read.map(|_| Some(bytes)).map_err(|error| Error::os("reading a long answer", error))
    }

    /// Waits for the next packet, and answers with its length and descriptor, or `None` if the call has ended. Meanwhile it
    /// gives `serve` each turn at a port that has a caller, so that two processes can wait for each other.
    pub(crate) fn receive(
        &self,
        into: &mut [u8],
        patience: Duration,
        serve: Option<(&Port, Serve)>,
    ) -> Result<Option<(usize, Option<OwnedFd>)>> {
        let deadline = std::time::Instant::now() + patience;
        loop {
            match self.0.receive(into) {
                Packet::Bytes(len, file) => return Ok(Some((len, file))),
                Packet::Closed => return Ok(None),
                Packet::Starved => {
                    return Err(Error::os(
                        "taking the peer's descriptor",
                        rustix::io::Errno::MFILE,
                    ));
                }
                Packet::Nothing => {}
            }
            let left =
                deadline.checked_duration_since(std::time::Instant::now()).ok_or(NO_ANSWER)?;
            let watched = [self.0.as_fd()].into_iter().chain(serve.map(|(port, _)| port.as_fd()));
            let mut watched: Vec<_> =
                watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            // An interruption only makes for another round.
            let _ = poll(&mut watched, Timespec::try_from(left).ok().as_ref());
            serve.into_iter().for_each(|(port, serve)| serve(port));
        }
    }
}

/// The name of the port of process `pid`.
pub(crate) fn of_process(pid: u32) -> Result<u64> {
    let refuse = |kind, cause| Err(Error::new(kind, cause));
    match fs::metadata(format!("/proc/{pid}")) {
        Err(_) => return refuse(ErrorKind::InvalidArgument, "there is no such process"),
        Ok(folder) if folder.uid() != host::own_user() => {
            return refuse(ErrorKind::Rejected, "it is another user's, and only that user may ask");
        }
        Ok(_) => {}
    }
    if let Some(port) = among(&ports_in_sight_of("self"), pid)? {
        Ok(port)
    } else if among(&ports_in_sight_of(&pid.to_string()), pid)?.is_some() {
        refuse(ErrorKind::Unreachable, "it is in another network namespace: ask from inside that")
    } else {
        let cause = "it has no Ferrywire context, or runs with FERRYWIRE_ASYNC_PROGRESS=n";
        refuse(ErrorKind::Unreachable, cause)
    }
}

/// This user's processes that have a port in this network namespace.
pub(crate) fn processes() -> Vec<u32> {
    let (ports, entries) = (ports_in_sight_of("self"), fs::read_dir("/proc").into_iter().flatten());
    let own =
        entries.flatten().filter(|at| at.metadata().is_ok_and(|at| at.uid() == host::own_user()));
    let pids = own.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| matches!(among(&ports, pid), Ok(Some(_)))).collect()
}

/// The ports of a process's network namespace, by what a descriptor of theirs links to.
fn ports_in_sight_of(process: &str) -> BTreeMap<PathBuf, u64> {
    let table = fs::read(format!("/proc/{process}/net/unix")).unwrap_or_default();
    let port = |line: &str| {
        let (fields, name) = line.split_once(" @")?;
        let (inode, name) = (fields.split_whitespace().last()?, name.strip_prefix(PREFIX)?);
        Some((format!("socket:[{inode}]").into(), u64::from_str_radix(name, 16).ok()?))
    };
    String::from_utf8_lossy(&table).lines().filter_map(port).collect()
}

fn among(ports: &BTreeMap<PathBuf, u64>, pid: u32) -> Result<Option<u64>> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"));
    let descriptors = descriptors.map_err(|error| Error::os("listing its descriptors", error))?;
    Ok(descriptors.flatten().find_map(|at| ports.get(&fs::read_link(at.path()).ok()?).copied()))
}
