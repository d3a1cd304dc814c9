//! Local sockets, whose packets arrive at once.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::socket::{Handle, Name, Socket, failure};
use super::{is_short, preempt, with};
use crate::error::{Error, Result};
use crate::os::host;
pub(crate) use crate::os::linux::local_socket::Packet;

/// About as many as Linux queues.
const MOST_PACKETS: usize = 256;

#[derive(Debug)]
pub(crate) struct LocalSocket(Handle);

impl LocalSocket {
    pub(crate) fn listen(worker: u64) -> Result<Self> {
        Ok(Self(with(|kernel| kernel.listen(Name::Worker(worker)))))
    }

    pub(crate) fn connect(worker: u64) -> Result<Option<Self>> {
        if is_short() {
            return Ok(None);
        }
        let socket = Handle(with(|kernel| kernel.open(Socket::default())));
        let connected = with(|kernel| kernel.connect(socket.0, Name::Worker(worker)));
        connected.map(|()| Some(Self(socket))).ok_or(failure(libc::ECONNREFUSED))
    }

    pub(crate) fn accept(&self) -> Result<Option<Self>> {
        Ok(self.0.accept()?.map(Self))
    }

    pub(crate) fn peer_pid(&self) -> Option<i32> {
        self.with_peer(|_, peer| Some(peer.owner as i32))
    }

    pub(crate) fn peer_user(&self) -> u32 {
        host::own_user()
    }

    pub(crate) fn send(&self, bytes: &[u8], file: Option<&OwnedFd>) -> Result<()> {
        if file.is_some() && is_short() {
            return Err(failure(libc::ETOOMANYREFS));
        }
        let file = file.map(OwnedFd::try_clone).transpose();
        let file = file.map_err(|error| Error::os("copying a descriptor", error))?;
        self.with_peer(|own, peer| {
            if own.is_shut || peer.is_closed {
                return Err(failure(libc::EPIPE));
            }
            if peer.packets.len() == MOST_PACKETS {
                return Err(failure(libc::EAGAIN));
            }
            peer.packets.push_back((bytes.to_vec(), file));
            Ok(())
        })
    }

    pub(crate) fn receive(&self, into: &mut [u8]) -> Packet {
        preempt();
        let is_short = is_short();
        self.with_peer(|own, _| match own.packets.pop_front() {
            None if own.has_ended || own.is_closed => Packet::Closed,
            None => Packet::Nothing,
            Some(packet @ (_, Some(_))) if is_short => {
                own.packets.push_front(packet);
                Packet::Starved
            }
            Some((bytes, file)) => {
                into[..bytes.len()].copy_from_slice(&bytes);
                Packet::Bytes(bytes.len(), file)
            }
        })
    }

    fn with_peer<R>(&self, act: impl FnOnce(&mut Socket, &mut Socket) -> R) -> R {
        with(|kernel| {
            let peer = kernel.sockets[self.0.0].peer.expect("it is connected");
            let [own, peer] =
                kernel.sockets.get_disjoint_mut([self.0.0, peer]).expect("both exist");
            act(own, peer)
        })
    }
}

impl AsFd for LocalSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.descriptor()
    }
}
