//! The socket at which other processes of this user call the service thread, for what cannot wait for the application.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::linux::local_socket::{LocalSocket, Packet};
use super::linux::process::random;
use super::{fork, host, lock};
use crate::error::{Error, ErrorKind, Result};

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
        let listener = LocalSocket::listen(name)?;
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
        let call = Self(LocalSocket::connect(port)?.ok_or(NO_ANSWER)?);
        if call.0.peer_user() != host::own_user() {
            return Err(Error::new(ErrorKind::Rejected, "the peer runs as another user"));
        }
        call.send(request, None).map(|()| call)
    }

    pub(crate) fn send(&self, bytes: &[u8], file: Option<&OwnedFd>) -> Result<()> {
        self.0.send(bytes, file)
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
