//! TCP sockets that never block and never raise a signal.
#![allow(unsafe_code)]

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::error::{Error, Result};
use crate::os::fork::Uninherited;
use crate::os::host::Effort;
use crate::span::Span;

#[derive(Debug)]
pub(crate) struct TcpSocket(Uninherited<Socket>);

impl TcpSocket {
    /// The unspecified IPv6 address also takes IPv4 connections.
    pub(crate) fn listen(at: SocketAddr) -> Result<Self> {
        let listen = || {
            let socket = open(at)?;
            socket.set_reuse_address(true)?;
            if at.is_ipv6() {
                socket.set_only_v6(false)?;
            }
            socket.bind(&at.into())?;
            socket.listen(i32::MAX).map(|()| Self(socket))
        };
        listen().map_err(|error| Error::os("listening on a TCP port", error))
    }

    /// Starts to connect. The socket becomes writable when that has ended, either way.
    pub(crate) fn connect(to: SocketAddr, from: Option<SocketAddr>) -> Result<Self> {
        let connect = || {
            let socket = open(to)?;
            if let Some(from) = from {
                socket.bind(&from.into())?;
            }
            match socket.connect(&to.into()) {
                Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
                _ => Ok(Self(socket)),
            }
        };
        connect().map_err(|error| Error::os("connecting", error))
    }

    /// An error means that descriptors or memory have run out, and that the connection stays queued.
    pub(crate) fn accept(&self) -> Result<Option<(Self, SocketAddr)>> {
        let mut from = None;
        let accepted = Uninherited::open(|| {
            let (socket, address) = self.0.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?;
            from = address.as_socket().map(canonical);
            Ok(socket)
        });
        Ok(super::socket::accepted(accepted)?.map(Self).zip(from))
    }

    pub(crate) fn local_address(&self) -> Result<SocketAddr> {
        readable(self.0.local_addr())
    }

    pub(crate) fn peer_address(&self) -> Result<SocketAddr> {
        readable(self.0.peer_addr())
    }

    /// Its address here and at the other end, unless both are this host's.
    pub(crate) fn network_ends(&self) -> Option<(IpAddr, IpAddr)> {
        let (here, there) = (self.local_address().ok()?.ip(), self.peer_address().ok()?.ip());
        (here != there && !here.is_loopback()).then_some((here, there))
    }

    /// Loopback cannot be congested, and a default such as BBR adds 6% to its latency (tcp_lat_8).
    pub(crate) fn simplify_on_loopback(&self) {
        if self.local_address().is_ok_and(|address| address.ip().is_loopback()) {
            // Reno is always built in. If it is forbidden, the default stays.
            let _ = self.0.set_tcp_congestion(b"reno");
        }
    }

    /// Has the kernel notice, within `limit`, a host that goes silent while the connection is idle.
    pub(crate) fn keep_alive(&self, limit: Duration) {
        let part = |divisor: u64| Duration::from_secs((limit.as_secs() / divisor).clamp(1, 30_000));
        let retries = (limit.as_secs() / 2).clamp(1, 3) as u32;
        let probes =
            TcpKeepalive::new().with_time(part(2)).with_interval(part(8)).with_retries(retries);
        if let Err(error) = self.0.set_tcp_keepalive(&probes) {
            log::debug!("no TCP keepalive: {error}");
        }
    }

    /// How long the other host has left bytes or window probes unanswered. `TCP_USER_TIMEOUT` cannot stand in for
    /// this, because it also ends the connection to a paused peer whose window is full.
    pub(crate) fn silence(&self) -> Duration {
        let info = self.info();
        let unanswered = info.tcpi_retransmits > 1 || info.tcpi_probes > 1;
        Duration::from_millis(if unanswered { info.tcpi_last_ack_recv.into() } else { 0 })
    }

    /// So far, without the time in which the peer's window was full. `None` if the connection has broken.
    pub(crate) fn effort(&self) -> Option<Effort> {
        const TCP_CLOSE: u8 = 7;
        let info = self.info();
        let time =
            Duration::from_micros(info.tcpi_busy_time.saturating_sub(info.tcpi_rwnd_limited));
        (info.tcpi_state != TCP_CLOSE).then_some(Effort { bytes: info.tcpi_bytes_acked, time })
    }

    fn info(&self) -> libc::tcp_info {
        // SAFETY: it holds only integers.
        unsafe {
            super::socket::option(self, libc::IPPROTO_TCP, libc::TCP_INFO, std::mem::zeroed())
        }
    }

    /// Sends the acknowledgement that the kernel may be holding back.
    pub(crate) fn acknowledge_now(&self) {
        // If this fails, it goes a little later.
        let _ = self.0.set_tcp_quickack(true);
    }

    /// Bytes written that the other host has not acknowledged.
    pub(crate) fn unacknowledged(&self) -> usize {
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request writes one int. On failure it stays 0.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
        bytes as usize
    }

    /// Ends the stream behind what has been written. Reading goes on.
    pub(crate) fn shut_down(&self) {
        // It fails only if the connection has ended already.
        let _ = self.0.shutdown(std::net::Shutdown::Write);
    }

    /// Bytes written, or 0 if the socket is full or still connecting.
    pub(crate) fn send(&self, bytes: &[u8]) -> Result<usize> {
        let sent = rustix::net::send(&self.0, bytes, rustix::net::SendFlags::NOSIGNAL);
        Ok(outcome("writing to the peer", sent.map_err(Into::into))?.unwrap_or(0))
    }

    /// The same for several host spans.
    pub(crate) fn send_spans(&self, spans: &[Span]) -> Result<usize> {
        if let [only] = spans {
            return self.send(only.bytes());
        }
        // SAFETY: spans are laid out as `iovec` and valid by their own rule.
        let sent =
            unsafe { libc::sendmsg(self.0.as_raw_fd(), &message(spans), libc::MSG_NOSIGNAL) };
        Ok(outcome("writing to the peer", counted(sent))?.unwrap_or(0))
    }

    /// Bytes read, or 0 if none wait. The end of the stream is an error.
    pub(crate) fn receive(&self, into: &mut [u8]) -> Result<usize> {
        let read = rustix::net::recv(&self.0, into, rustix::net::RecvFlags::empty());
        received(read.map(|(len, _)| len).map_err(Into::into))
    }

    /// The same into several host spans.
    pub(crate) fn receive_spans(&self, spans: &[Span]) -> Result<usize> {
        // SAFETY: spans are laid out as `iovec` and valid by their own rule.
        received(counted(unsafe { libc::recvmsg(self.0.as_raw_fd(), &mut message(spans), 0) }))
    }
}

impl AsFd for TcpSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn open(address: SocketAddr) -> io::Result<Uninherited<Socket>> {
    let socket = Uninherited::open(|| {
        Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)
    })?;
    // Accepted sockets inherit this.
    socket.set_tcp_nodelay(true)?;
    Ok(socket)
}

fn canonical(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        ip if ip.is_ipv4() => SocketAddr::new(ip, address.port()),
        _ => address,
    }
}

fn message(spans: &[Span]) -> libc::msghdr {
    // SAFETY: all zeroes is an empty `msghdr`.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = spans.as_ptr().cast_mut().cast();
    message.msg_iovlen = spans.len() as _;
    message
}

fn counted(returned: isize) -> io::Result<usize> {
    usize::try_from(returned).map_err(|_| io::Error::last_os_error())
}

fn received(result: io::Result<usize>) -> Result<usize> {
    match outcome("reading from the peer", result)? {
        Some(0) => Err(Error::PEER_GONE),
        len => Ok(len.unwrap_or(0)),
    }
}

fn outcome(doing: &'static str, result: io::Result<usize>) -> Result<Option<usize>> {
    match result {
        Ok(len) => Ok(Some(len)),
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) => Ok(None),
        Err(error) => Err(Error::os(doing, error)),
    }
}

fn readable(address: io::Result<socket2::SockAddr>) -> Result<SocketAddr> {
    let address = address.and_then(|at| at.as_socket().ok_or(io::ErrorKind::InvalidData.into()));
    address.map(canonical).map_err(|error| Error::os("reading a socket's address", error))
}
