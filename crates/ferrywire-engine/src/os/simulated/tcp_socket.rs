//! TCP sockets, whose bytes arrive when the network carries them.

use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::socket::{Handle, Name, Socket, failure};
use super::{Kernel, preempt, with};
use crate::error::{Error, Result};
use crate::os::host::Effort;
use crate::span::Span;

#[derive(Debug)]
pub(crate) struct TcpSocket(Handle);

/// Carries some of what is on its way, or `all` that the receivers have room for. True if there was anything.
pub(crate) fn carry(all: bool) -> bool {
    with(|kernel| {
        let chosen = (0..kernel.sockets.len()).filter(|_| all || fastrand::bool());
        chosen.fold(false, |moved, socket| moved | kernel.carry(socket, all))
    })
}

/// How often any process has written to one.
pub(crate) fn writes() -> usize {
    with(|kernel| kernel.writes)
}

impl Kernel {
    fn carry(&mut self, index: usize, all: bool) -> bool {
        if let Some(port) = self.sockets[index].dialling.take() {
            let refused = self.connect(index, Name::Port(port)).is_none();
            self.sockets[index].error = refused.then_some(libc::ECONNREFUSED);
            return true;
        }
        let Some(peer) = self.sockets[index].peer else { return false };
        let [from, to] = self.sockets.get_disjoint_mut([index, peer]).expect("both exist");
        if from.error.is_some() || to.has_ended {
            return false;
        }
        if from.in_flight.is_empty() {
            to.has_ended = from.is_shut;
            return to.has_ended;
        }
        if to.is_closed {
            self.reset(index);
            return true;
        }
        let most = from.in_flight.len().min(self.faults.socket_buffer - to.received.len());
        let len = if all || fastrand::bool() { most } else { fastrand::usize(..=most) };
        to.received.extend(&from.in_flight.make_contiguous()[..len]);
        from.in_flight.drain(..len);
        len != 0
    }

    pub(super) fn room_to_write(&self, index: usize) -> usize {
        let socket = &self.sockets[index];
        if socket.dialling.is_some() {
            0
        } else {
            self.faults.socket_buffer - socket.in_flight.len()
        }
    }
}

impl TcpSocket {
    pub(crate) fn listen(_: SocketAddr) -> Result<Self> {
        Ok(Self(with(|kernel| kernel.listen(Name::Port(kernel.sockets.len() as u16)))))
    }

    pub(crate) fn connect(to: SocketAddr, _: Option<SocketAddr>) -> Result<Self> {
        let socket = Socket { dialling: Some(to.port()), ..Socket::default() };
        Ok(Self(Handle(with(|kernel| kernel.open(socket)))))
    }

    pub(crate) fn accept(&self) -> Result<Option<(Self, SocketAddr)>> {
        Ok(self.0.accept()?.map(Self).zip(self.local_address().ok()))
    }

    pub(crate) fn local_address(&self) -> Result<SocketAddr> {
        Ok((Ipv4Addr::LOCALHOST, self.0.0 as u16).into())
    }

    pub(crate) fn peer_address(&self) -> Result<SocketAddr> {
        let peer = with(|kernel| kernel.sockets[self.0.0].peer).ok_or(Error::PEER_GONE)?;
        Ok((Ipv4Addr::LOCALHOST, peer as u16).into())
    }

    /// Every connection crosses the network.
    pub(crate) fn network_ends(&self) -> Option<(IpAddr, IpAddr)> {
        Some((Ipv4Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST.into()))
    }

    pub(crate) fn effort(&self) -> Option<Effort> {
        with(|kernel| kernel.sockets[self.0.0].error.is_none().then(Effort::default))
    }

    pub(crate) fn acknowledge_now(&self) {}

    pub(crate) fn simplify_on_loopback(&self) {}

    pub(crate) fn keep_alive(&self, _: Duration) {}

    /// No host goes silent.
    pub(crate) fn silence(&self) -> Duration {
        Duration::ZERO
    }

    pub(crate) fn unacknowledged(&self) -> usize {
        with(|kernel| {
            let socket = &kernel.sockets[self.0.0];
            let owes_end = |peer: usize| socket.is_shut && !kernel.sockets[peer].has_ended;
            socket.in_flight.len() + usize::from(socket.peer.is_some_and(owes_end))
        })
    }

    pub(crate) fn shut_down(&self) {
        with(|kernel| kernel.sockets[self.0.0].is_shut = true);
    }

    pub(crate) fn send(&self, bytes: &[u8]) -> Result<usize> {
        with(|kernel| {
            let len = bytes.len().min(kernel.room_to_write(self.0.0));
            let socket = &mut kernel.sockets[self.0.0];
            if let Some(errno) = socket.error.or(socket.is_shut.then_some(libc::EPIPE)) {
                return Err(failure(errno));
            }
            socket.in_flight.extend(&bytes[..len]);
            kernel.writes += usize::from(len != 0);
            Ok(len)
        })
    }

    pub(crate) fn send_spans(&self, spans: &[Span]) -> Result<usize> {
        spans.iter().map(|span| self.send(span.bytes())).sum()
    }

    pub(crate) fn receive(&self, into: &mut [u8]) -> Result<usize> {
        preempt();
        with(|kernel| match &mut kernel.sockets[self.0.0] {
            Socket { received, .. } if !received.is_empty() => Ok(received.read(into).unwrap_or(0)),
            &mut Socket { error: Some(errno), .. } => Err(failure(errno)),
            socket if socket.has_ended || socket.is_closed => Err(Error::PEER_GONE),
            _ => Ok(0),
        })
    }

    pub(crate) fn receive_spans(&self, spans: &[Span]) -> Result<usize> {
        let mut bytes = vec![0; spans.iter().map(|span| span.len()).sum()];
        let len = self.receive(&mut bytes)?;
        let mut rest = &bytes[..len];
        for span in spans {
            span.write(rest.split_off(..rest.len().min(span.len())).unwrap_or_default());
        }
        Ok(len)
    }
}

impl AsFd for TcpSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.descriptor()
    }
}
