//! Sockets between workers on one machine. They pass shared memory, and tell of a peer's death.
//! Their names are abstract, so they vanish with the process and are seen only in its network namespace.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::error::{Error, Result};
use crate::os::fork::Uninherited;

const WORKER: &str = "ferrywire/";
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// A listening or connected socket that keeps packet boundaries and never blocks.
#[derive(Debug)]
pub(crate) struct LocalSocket(Uninherited<OwnedFd>);

/// What a socket held.
pub(crate) enum Packet {
    Nothing,
    /// A packet whose descriptor does not fit in this process. It stays queued.
    Starved,
    Closed,
    Bytes(usize, Option<OwnedFd>),
}

impl LocalSocket {
    pub(crate) fn listen(worker: u64) -> Result<Self> {
        Self::listen_as(WORKER, worker)
    }

    /// The same under a name that starts with `prefix`.
    pub(crate) fn listen_as(prefix: &str, word: u64) -> Result<Self> {
        let listen = || {
            let fd = open()?;
            net::bind(&fd, &name(prefix, word)?)?;
            net::listen(&fd, i32::MAX).map(|()| Self(fd))
        };
        listen().map_err(|errno| Error::os("listening for local peers", errno))
    }

    /// Succeeds without the listener's help. `None` means that its queue is full for now.
    pub(crate) fn connect(worker: u64) -> Result<Option<Self>> {
        Self::connect_to(WORKER, worker)
    }

    pub(crate) fn connect_to(prefix: &str, word: u64) -> Result<Option<Self>> {
        let connect = || {
            let fd = open()?;
            net::connect(&fd, &name(prefix, word)?).map(|()| Self(fd))
        };
        match connect() {
            Ok(socket) => Ok(Some(socket)),
            Err(Errno::AGAIN | Errno::INTR) => Ok(None),
            Err(errno) => Err(Error::os("connecting to the peer's local socket", errno)),
        }
    }

    /// An error means that descriptors or memory have run out, and that the connection stays queued.
    pub(crate) fn accept(&self) -> Result<Option<Self>> {
        let accepted = Uninherited::open(|| Ok(net::accept_with(&self.0, FLAGS)?));
        Ok(super::socket::accepted(accepted)?.map(Self))
    }

    /// The other process's id as the kernel attests it, unless it lies outside our PID namespace.
    pub(crate) fn peer_pid(&self) -> Option<i32> {
        Some(self.peer().pid).filter(|&pid| pid > 0)
    }

    /// Its user, as this user namespace names it.
    pub(crate) fn peer_user(&self) -> u32 {
        self.peer().uid
    }

    /// Through libc, because rustix's type cannot hold the 0 that stands for a process out of sight.
    #[allow(unsafe_code)]
    fn peer(&self) -> libc::ucred {
        let nobody = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
        // SAFETY: it holds only integers.
        unsafe { super::socket::option(self, libc::SOL_SOCKET, libc::SO_PEERCRED, nobody) }
    }

    pub(crate) fn send(&self, bytes: &[u8], file: Option<&OwnedFd>) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let file = file.map(AsFd::as_fd);
        if file.is_some() {
            control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        let sent = net::sendmsg(&self.0, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL);
        sent.map(drop).map_err(|errno| Error::os("writing to the peer's local socket", errno))
    }

    pub(crate) fn receive(&self, into: &mut [u8]) -> Packet {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::PEEK | RecvFlags::CMSG_CLOEXEC;
        let seen = match net::recvmsg(&self.0, &mut [IoSliceMut::new(into)], &mut control, flags) {
            // A reset is reported once, ahead of packets that are still queued.
            Err(Errno::CONNRESET) => return self.receive(into),
            Err(Errno::AGAIN | Errno::INTR) => return Packet::Nothing,
            Ok(seen) if seen.bytes > 0 => seen,
            _ => return Packet::Closed,
        };
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        if file.is_none() && seen.flags.contains(ReturnFlags::CTRUNC) {
            return Packet::Starved;
        }
        while net::recv(&self.0, &mut [0; 1], RecvFlags::empty()) == Err(Errno::CONNRESET) {}
        Packet::Bytes(seen.bytes, file)
    }
}

impl AsFd for LocalSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn open() -> rustix::io::Result<Uninherited<OwnedFd>> {
    Uninherited::open(|| net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None))
}

fn name(prefix: &str, word: u64) -> rustix::io::Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(format!("{prefix}{word:016x}").as_bytes())
}
