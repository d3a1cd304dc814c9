//! What local and TCP sockets have in common.

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use super::{Kernel, is_short, with};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Name {
    Worker(u64),
    Doorbell(u64),
    Port(u16),
}

#[derive(Default)]
pub(super) struct Socket {
    pub(super) owner: usize,
    /// Where it listens, or has been accepted.
    pub(super) name: Option<Name>,
    pub(super) backlog: VecDeque<usize>,
    /// The port that it has yet to reach.
    pub(super) dialling: Option<u16>,
    pub(super) peer: Option<usize>,
    pub(super) packets: VecDeque<(Vec<u8>, Option<OwnedFd>)>,
    /// Bytes that the other host has not acknowledged, and those that this one has.
    pub(super) in_flight: VecDeque<u8>,
    pub(super) received: VecDeque<u8>,
    pub(super) is_shut: bool,
    pub(super) is_closed: bool,
    /// Whether the end of the peer's stream has arrived.
    pub(super) has_ended: bool,
    pub(super) error: Option<i32>,
}

impl Socket {
    pub(super) fn is_readable(&self) -> bool {
        self.has_ended
            || self.error.is_some()
            || self.backlog.len() + self.packets.len() + self.received.len() != 0
    }
}

impl Kernel {
    pub(super) fn open(&mut self, socket: Socket) -> usize {
        self.sockets.push(Socket { owner: self.current, ..socket });
        self.sockets.len() - 1
    }

    pub(super) fn listen(&mut self, name: Name) -> Handle {
        let socket = self.open(Socket { name: Some(name), ..Socket::default() });
        self.listeners.insert(name, socket);
        Handle(socket)
    }

    /// Gives `socket` a peer in the queue of the listener called `name`, if there is one.
    pub(super) fn connect(&mut self, socket: usize, name: Name) -> Option<()> {
        let listener = *self.listeners.get(&name)?;
        let peer = self.open(Socket { name: Some(name), peer: Some(socket), ..Socket::default() });
        self.sockets[peer].owner = self.sockets[listener].owner;
        self.sockets[socket].peer = Some(peer);
        self.sockets[listener].backlog.push_back(peer);
        Some(())
    }

    /// As on Linux, closing a TCP socket that has unread bytes resets the connection.
    pub(super) fn close(&mut self, index: usize) {
        let socket = &mut self.sockets[index];
        (socket.is_closed, socket.is_shut) = (true, true);
        socket.packets.clear();
        let (peer, name, backlog) = (socket.peer, socket.name, std::mem::take(&mut socket.backlog));
        if !std::mem::take(&mut socket.received).is_empty() {
            self.reset(index);
        }
        if let Some(peer) = peer.filter(|&peer| self.is_local(index) || self.is_local(peer)) {
            self.sockets[peer].has_ended = true;
        }
        if let Some(name) = name.filter(|name| self.listeners.get(name) == Some(&index)) {
            self.listeners.remove(&name);
        }
        backlog.into_iter().for_each(|waiting| self.close(waiting));
    }

    /// Nothing more passes either way. What has been received can still be read.
    pub(super) fn reset(&mut self, index: usize) {
        for end in [index].into_iter().chain(self.sockets[index].peer) {
            self.sockets[end].error = Some(libc::ECONNRESET);
        }
    }

    fn is_local(&self, index: usize) -> bool {
        matches!(self.sockets[index].name, Some(Name::Worker(_)))
    }
}

/// A socket that is closed when this is dropped.
#[derive(Debug)]
pub(super) struct Handle(pub(super) usize);

impl Handle {
    /// Above any descriptor that Linux hands out.
    const FIRST_DESCRIPTOR: usize = 1 << 30;

    #[allow(unsafe_code)]
    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the number names no file and never will, so a system call on it can only fail.
        unsafe { BorrowedFd::borrow_raw((Self::FIRST_DESCRIPTOR + self.0) as _) }
    }

    pub(super) fn index_of(descriptor: BorrowedFd<'_>) -> usize {
        descriptor.as_raw_fd() as usize - Self::FIRST_DESCRIPTOR
    }

    pub(super) fn accept(&self) -> Result<Option<Self>> {
        if is_short() {
            return Err(failure(libc::EMFILE));
        }
        Ok(with(|kernel| kernel.sockets[self.0].backlog.pop_front()).map(Self))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        with(|kernel| kernel.close(self.0));
    }
}

pub(super) fn failure(errno: i32) -> Error {
    Error::os("in the simulated kernel", std::io::Error::from_raw_os_error(errno))
}
