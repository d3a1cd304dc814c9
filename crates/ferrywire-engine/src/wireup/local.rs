//! Shared-memory links: each side posts its ring through a local socket.

use std::os::fd::OwnedFd;

use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Path;
use crate::os::clock::{self, Millis};
use crate::os::cma::{Guard, GuardWord};
use crate::os::local_socket::{LocalSocket, Packet};
use crate::os::mapping::{Mapping, SharedFile};
use crate::os::{host, process};
use crate::state::{Acceptor, Engine, PeerId, PendingConnection, PendingId, Source};
use crate::transport::{Link, ShmLink, ring_file};
use crate::wire::address::Identity;
use crate::wire::frame::Frame;
use crate::wire::greeting::{Greeting, Proof, Purpose, channel_secret, prove, same};

/// Doorbells that are read from one socket in one turn.
const PACKETS_PER_TURN: usize = 64;
/// Enough turns to empty the longest queue of connections, and few enough that a flood cannot keep us accepting.
const LAST_ACCEPTS: usize = 1024;

impl Engine {
    /// Connects and posts a ring, which can be written at once. The link stays down if the peer's queue is full.
    pub(super) fn dial_local(&mut self, id: PeerId, to: &Identity, channel: u64) -> Result<()> {
        let (file, ring) = ring_file()?;
        let Some(socket) = LocalSocket::connect(to.worker)? else { return Ok(()) };
        // Anyone can take a dead worker's name, and the listener cannot be asked for a proof, since it need not be
        // progressing. So the kernel must attest that it is the peer's user, or ours, who can read our memory anyway.
        let user = socket.peer_user();
        if user != host::own_user() && (to.user == 0 || to.user != host::user_word(user)) {
            let cause =
                "the peer's local socket belongs to a user who cannot be shown to be the peer's";
            return Err(Error::new(ErrorKind::Rejected, cause));
        }
        let socket = self.poller.watch(socket, Source::Peer(id).label())?;
        let proof = prove(to.secret, Purpose::Ring, self.address.worker_id(), channel);
        let mut link = ShmLink::default();
        link.add_socket(socket);
        self.post(&mut link, (file, ring), channel, proof)?;
        self.set_link(id, Link::Shm(link));
        Ok(())
    }

    /// Runs `post`, or leaves the link as it is for a later turn. The kernel holds only as many descriptors on their way
    /// for one user as a process may have open, which an all-to-all of a few dozen ranks exceeds until peers take theirs.
    pub(super) fn post_when_possible(
        &mut self,
        post: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        const WORTH_A_WARNING: Millis = 5000;
        let now = clock::now();
        if self.pace.crowded.is_some_and(|(until, _)| now < until) {
            return Ok(());
        }
        let since = self.pace.crowded.take().map_or(now, |(_, since)| since);
        match post(self) {
            Err(error) if error.errno() == Some(libc::ETOOMANYREFS) => {
                self.pace.crowded = Some((now + 1, since));
                if now >= since + WORTH_A_WARNING {
                    crate::report::warn_starved();
                }
                Ok(())
            }
            posted => posted,
        }
    }

    /// Posts a ring through the socket that the peer dialled, which needs no proof.
    pub(super) fn post_ring(&mut self, id: PeerId) -> Result<()> {
        let Link::Shm(mut link) = std::mem::take(&mut self.peers[id].link) else { return Ok(()) };
        let posted = ring_file().and_then(|ring| self.post(&mut link, ring, 0, Proof::default()));
        self.peers[id].link = Link::Shm(link);
        posted
    }

    fn post(
        &self,
        link: &mut ShmLink,
        (file, ring): (SharedFile, Mapping),
        channel: u64,
        proof: Proof,
    ) -> Result<()> {
        let guard = GuardWord::new(process::random()?);
        let greeting =
            Greeting::Ring { from: self.address.worker_id(), channel, guard: guard.guard(), proof };
        link.sockets[0].send(&greeting.encode(), Some(file.descriptor()))?;
        link.set_outbound(ring, guard);
        Ok(())
    }

    pub(super) fn hear_local_connection(&mut self, id: PendingId) -> Result<()> {
        let Some(PendingConnection::Local { socket, since }) = self.pending.get_mut(id) else {
            return Ok(());
        };
        let mut bytes = [0; Greeting::LEN];
        let (len, file) = match socket.receive(&mut bytes) {
            Packet::Nothing => return Ok(()),
            Packet::Starved => {
                *since = None;
                self.starve(Source::PendingConnection(id));
                return Ok(());
            }
            Packet::Closed => return Err(Error::PEER_GONE),
            Packet::Bytes(len, file) => (len, file),
        };
        let (Greeting::Ring { from, channel, guard, proof }, Some(file)) =
            (Greeting::decode(&bytes[..len])?, file)
        else {
            return Err(Error::protocol("a local connection did not begin with its ring"));
        };
        let secret = channel_secret(self.address.identity.secret, channel);
        if !same(proof, prove(secret, Purpose::Ring, from, channel)) || from == 0 {
            return Err(Error::protocol("a local connection does not know this worker's secret"));
        }
        let peer =
            if channel == 0 { self.peer_to_hear(from) } else { self.welcomed(channel, from)? };
        let Some(PendingConnection::Local { socket, .. }) = self.pending.remove(id) else {
            return Ok(());
        };
        socket.relabel(Source::Peer(peer).label(), false);
        match &mut self.peers[peer].link {
            Link::Shm(link) => link.add_socket(socket),
            _ => {
                let mut link = ShmLink::default();
                link.add_socket(socket);
                self.set_link(peer, Link::Shm(link));
            }
        }
        match self.adopt_ring(peer, file, guard) {
            Ok(()) if self.peers[peer].link.can_write() => {
                self.answer(peer, Frame::Paired { ring: guard.value });
            }
            Ok(()) => {}
            Err(error) => self.doom(peer, error, String::new()),
        }
        Ok(())
    }

    /// Two rings that came through different sockets need not belong together: either side may have dropped its link
    /// and made another meanwhile. Its messages are still good, but its answers are to requests that this link never made.
    pub(crate) fn on_paired(&mut self, id: PeerId, ring: u64) {
        if self.peers[id].link.shm().is_none_or(|link| link.name != ring) {
            self.mispair(id);
        }
    }

    fn mispair(&mut self, id: PeerId) {
        self.cut(id, Error::MISPAIRED);
        // It may have failed already, with its ring still to be read out.
        self.peers[id].failure = Some(Error::MISPAIRED);
    }

    /// The record that a worker's ring belongs to. A link that has none yet takes it even if it is doomed, for it holds
    /// the peer's last words. Any other link has been dropped by a worker that dials, though we may not have noticed.
    fn peer_to_hear(&mut self, worker: u64) -> PeerId {
        if let Some(&id) = self.directory.get(&worker) {
            self.on_local_sockets(id);
            match &self.peers[id].link {
                Link::Shm(link) if !link.can_read() && link.sockets.len() == 1 => return id,
                Link::Down | Link::Dialling(_) => {}
                _ => self.cut(id, Error::PEER_GONE),
            }
        }
        self.peer_named(worker, Path::Shm)
    }

    /// If both sides dialled, the ring of a link that is ending may still wait at our acceptor. It must end with this link:
    /// it holds the peer's last words, and would fail the next link.
    pub(crate) fn collect_ring(&mut self, id: PeerId) {
        let peer = &self.peers[id];
        if peer.private || peer.link.shm().is_none_or(ShmLink::can_read) {
            return;
        }
        let acceptor =
            self.acceptors.iter().find(|(_, acceptor)| matches!(acceptor, Acceptor::Local(_)));
        if let Some((acceptor, _)) = acceptor {
            (0..LAST_ACCEPTS).take_while(|_| self.on_acceptor(acceptor)).count();
        }
        self.tend_pending();
        self.wake_sleeper();
    }

    fn adopt_ring(&mut self, id: PeerId, file: OwnedFd, guard: Guard) -> Result<()> {
        if self.peers[id].link.shm().is_some_and(ShmLink::can_read) {
            // The peer has given up the link that its first ring was for, and taken our socket for a new one.
            self.read_out(id);
            self.peers[id].inbound = None;
            self.mispair(id);
        }
        let Some(link) = self.peers[id].link.shm_mut() else { return Ok(()) };
        link.set_inbound(&SharedFile::adopt(file)?, guard)?;
        if !self.pace.needs_doorbells() {
            link.keep_polling();
        }
        self.heat(id);
        Ok(())
    }

    /// Reads a link's sockets: doorbells, the peer's ring, or the news that it has gone.
    pub(crate) fn on_local_sockets(&mut self, id: PeerId) {
        let sockets = self.peers[id].link.shm().map_or(0, |link| link.sockets.len());
        for index in 0..sockets {
            if let Err(error) = self.read_local_socket(id, index) {
                self.doom(id, error, String::new());
            }
        }
    }

    fn read_local_socket(&mut self, id: PeerId, index: usize) -> Result<()> {
        let mut bytes = [0; Greeting::LEN];
        for _ in 0..PACKETS_PER_TURN {
            match self.peers[id]
                .link
                .shm_mut()
                .map_or(Packet::Nothing, |link| link.receive(index, &mut bytes))
            {
                Packet::Nothing => break,
                Packet::Starved => {
                    self.starve(Source::Peer(id));
                    break;
                }
                Packet::Closed => {
                    self.cut(id, Error::PEER_GONE);
                    break;
                }
                Packet::Bytes(_, None) => self.heat(id),
                Packet::Bytes(len, Some(file)) => match Greeting::decode(&bytes[..len])? {
                    Greeting::Ring { guard, .. } => self.adopt_ring(id, file, guard)?,
                    _ => {
                        return Err(Error::protocol(
                            "the peer sent a descriptor that is not its ring",
                        ));
                    }
                },
            }
        }
        Ok(())
    }
}
