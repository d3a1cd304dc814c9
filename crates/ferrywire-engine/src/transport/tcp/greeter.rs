//! A TCP socket that is still exchanging greetings.

use crate::error::{Error, ErrorKind, Result};
use crate::os::poller::Watched;
use crate::os::tcp_socket::TcpSocket;
use crate::wire::greeting::Greeting;

pub(super) const SILENT_HOST: Error =
    Error::new(ErrorKind::TimedOut, "the peer's host stopped answering");

pub(crate) struct Greeter {
    pub(crate) socket: Watched<TcpSocket>,
    bytes: [u8; Greeting::LEN],
    len: usize,
}

impl Greeter {
    pub(crate) fn new(socket: Watched<TcpSocket>) -> Self {
        Self { socket, bytes: [0; Greeting::LEN], len: 0 }
    }

    /// The next greeting, once it is whole. Nothing beyond it is read, because frames may follow.
    pub(crate) fn read(&mut self) -> Result<Option<Greeting>> {
        self.len += self.socket.receive(&mut self.bytes[self.len..])?;
        if self.len < Greeting::LEN {
            return Ok(None);
        }
        self.len = 0;
        Greeting::decode(&self.bytes).map(Some)
    }

    /// False while the socket is still connecting.
    pub(crate) fn write(&self, greeting: &Greeting) -> Result<bool> {
        match self.socket.send(&greeting.encode())? {
            0 => Ok(false),
            Greeting::LEN => Ok(true),
            _ => Err(Error::new(ErrorKind::Io, "a new socket took only part of a greeting")),
        }
    }
}
