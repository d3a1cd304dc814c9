//! Lets two processes of one machine read each other's buffers although a network link joins them.
//!
//! Each makes a page and tells the other where it is. The first word is a hash of the connection's two addresses, and so
//! shows that the process is the one at the other end. The second says that it has taken its buffers back.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Error, ErrorKind, Result};
use crate::os::cma::{Guard, Trust};
use crate::os::mapping::{SharedFile, WordArray};
use crate::os::tcp_socket::TcpSocket;
use crate::os::{process, revocable};
use crate::wire::Introduction;
use crate::wire::greeting::{Purpose, prove};

const WORDS: usize = 512;
const WITHDRAWN: usize = 8;
const IMPOSTOR: Error = Error::new(
    ErrorKind::Rejected,
    "the peer's process cannot be shown to be the one that the link leads to",
);

/// The addresses of a connection: this side's, and the other's.
#[derive(Clone, Copy)]
pub(super) struct Ends([u64; 2]);

#[derive(Default)]
pub(crate) struct Neighbour {
    pub(super) ends: Option<Ends>,
    /// Absent until the peer has been told of it.
    own: Option<Result<(SharedFile, WordArray<WORDS>)>>,
    theirs: Option<Result<Met>>,
}

struct Met {
    pid: i32,
    page: WordArray<WORDS>,
    guard: Guard,
    trust: Trust,
}

impl Ends {
    pub(super) fn of(socket: &TcpSocket) -> Option<Self> {
        let word = |address: SocketAddr| {
            let hash = blake3::hash(format!("{} {}", address.ip(), address.port()).as_bytes());
            u64::from_le_bytes(hash.as_bytes().as_chunks().0[0])
        };
        Some(Self([socket.local_address().ok()?, socket.peer_address().ok()?].map(word)))
    }
}

fn proof(nonce: u64, from: u64, to: u64) -> u64 {
    prove([nonce, 0], Purpose::Neighbour, from, to)[0]
}

impl Neighbour {
    /// What the peer is to be told, once the link is up and unless it has been.
    pub(crate) fn introduction(&mut self) -> Option<Introduction> {
        let Ends([own, theirs]) = self.ends.filter(|_| self.own.is_none())?;
        let made = SharedFile::create("ferrywire-link", WORDS * 8).and_then(|file| {
            let (page, nonce) =
                (WordArray::new(file.map_uninherited()?).ok_or(IMPOSTOR)?, process::random()?);
            page.words()[0].store(proof(nonce, own, theirs), Relaxed);
            let (pid, address) = (process::id() as u32, page.span().address() as u64);
            Ok((Introduction { pid, file: file.name()?, address, nonce }, (file, page)))
        });
        let introduction = made.as_ref().ok().map(|(introduction, _)| *introduction);
        self.own = Some(made.map(|(_, own)| own));
        introduction
    }

    pub(super) fn meet(
        &mut self,
        Introduction { pid, file, address, nonce }: Introduction,
    ) -> Result<()> {
        let (pid, Some(Ends([own, theirs]))) = (pid as i32, self.ends) else { return Ok(()) };
        let met = self.theirs.get_or_insert_with(|| {
            let page = WordArray::new(SharedFile::open(pid, file, true)?.map_uninherited()?);
            let guard = Guard { address, value: proof(nonce, theirs, own) };
            let page =
                page.filter(|page| page.words()[0].load(Relaxed) == guard.value).ok_or(IMPOSTOR)?;
            Ok(Met { pid, page, guard, trust: Trust::default() })
        });
        met.as_ref().map(drop).map_err(|&error| error)
    }

    fn met(&self) -> Option<&Met> {
        self.theirs.as_ref()?.as_ref().ok()
    }

    pub(super) fn pid(&self) -> Option<i32> {
        self.met().map(|met| met.pid)
    }

    /// Checks that the id is still the peer's.
    pub(super) fn verify(&self) -> Result<()> {
        self.met().map_or(Ok(()), |met| met.trust.check(met.pid, met.guard))
    }

    pub(super) fn check_buffers(&self) -> Result<()> {
        let stands = |met: &Met| revocable::stands(&met.page.words()[WITHDRAWN], 0);
        self.met().is_none_or(stands).then_some(()).ok_or(Error::REVOKED)
    }

    pub(super) fn withdraw_buffers(&self) {
        self.own
            .iter()
            .flatten()
            .for_each(|(_, page)| revocable::revoke(&page.words()[WITHDRAWN], 1));
    }
}

impl Drop for Neighbour {
    fn drop(&mut self) {
        self.withdraw_buffers();
    }
}
