//! The connection to the doctor on another host.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;

const LONGEST_LINE: u64 = 16 << 20;
const GONE: &str = "the other doctor has gone, or does not answer";

pub struct Partner {
    stream: BufReader<TcpStream>,
    /// The server's.
    listener: Option<TcpListener>,
    patience: Duration,
}

impl Partner {
    /// Waits for one client, for any time.
    pub fn serve(address: SocketAddr, timeout: Duration) -> Result<Self> {
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        eprintln!("Waiting for the other doctor on {}", listener.local_addr()?);
        let (stream, _) = listener.accept().context("cannot accept a client")?;
        Self::new(stream, Some(listener), timeout)
    }

    pub fn call(host: &str, port: u16, timeout: Duration) -> Result<Self> {
        let connect = || {
            let mut outcome = Err(anyhow!("it has no address"));
            for address in (host, port).to_socket_addrs()? {
                outcome = outcome.or_else(|_| Ok(TcpStream::connect_timeout(&address, timeout)?));
            }
            outcome
        };
        let stream = connect().with_context(|| {
            format!("cannot reach `ferrywire doctor --server` at {host} port {port}")
        })?;
        Self::new(stream, None, timeout)
    }

    fn new(stream: TcpStream, listener: Option<TcpListener>, timeout: Duration) -> Result<Self> {
        // Between two swaps, the other side may wait out two children.
        let patience = 2 * timeout + Duration::from_secs(10);
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(patience))?;
        stream.set_write_timeout(Some(patience))?;
        Ok(Self { stream: BufReader::new(stream), listener, patience })
    }

    /// 0 on the client, and 1 on the server.
    pub fn index(&self) -> usize {
        self.listener.is_some().into()
    }

    /// The client's value and the server's.
    pub fn swap<T: Serialize + DeserializeOwned>(&mut self, ours: T) -> Result<[T; 2]> {
        let mut line = serde_json::to_vec(&ours)?;
        line.push(b'\n');
        self.stream.get_mut().write_all(&line).context(GONE)?;
        line.clear();
        let read = self.stream.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line);
        ensure!(read.context(GONE)? != 0, GONE);
        let theirs = serde_json::from_slice(&line);
        let mut both = [ours, theirs.ok().context("the other side is no `ferrywire doctor`")?];
        both.rotate_left(self.index());
        Ok(both)
    }

    /// One more connection between the same two hosts.
    pub fn connect_again(&self) -> Result<TcpStream> {
        let other = self.stream.get_ref().peer_addr().context(GONE)?;
        let stream = match &self.listener {
            None => TcpStream::connect_timeout(&other, self.patience).context(GONE)?,
            Some(listener) => loop {
                let mut waiting = [PollFd::new(listener, PollFlags::IN)];
                ensure!(poll(&mut waiting, Some(&Timespec::try_from(self.patience)?))? != 0, GONE);
                let (stream, from) = listener.accept().context(GONE)?;
                if from.ip() == other.ip() {
                    break stream;
                }
            },
        };
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}
