//! Shared-memory links: each side posts its ring through a local socket.

use std::os::fd::OwnedFd;

use super::sockets::{News, PendingConnection, Source, Wireup};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{PeerId, PendingId};
use crate::kinds::Path;
use crate::os::clock::{self, Millis};
use crate::os::cma::{Guard, GuardWord};
use crate::os::local_socket::{LocalSocket, Packet};
use crate::os::mapping::{Mapping, SharedFile};
use crate::os::{host, process};
use crate::transport::link::Link;
use crate::transport::links::Links;
use crate::transport::shm::{Rings, ring_file};
use crate::wire::Identity;
use crate::wire::greeting::{Greeting, Proof, Purpose, channel_secret, prove, same};

/// Doorbells that are read from one socket in one turn.
const PACKETS_PER_TURN: usize = 64;

impl Links {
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
        let mut link = Rings::default();
        link.add_socket(socket);
        self.post(&mut link, (file, ring), channel, proof)?;
        self.set_link(id, Path::Shm, Link::Shm(link));
        Ok(())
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
        link: &mut Rings,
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

    /// The client's record of the server that has dialled back on `channel`.
    fn welcomed(&mut self, channel: u64, worker: u64) -> Result<PeerId> {
        let waits = |&id: &_| self.sound(id).is_ok_and(|at| at.private && !at.link.is_connected());
        let id = self.directory.get(&channel).copied().filter(waits).ok_or(Error::CLOSED)?;
        self[id].name(worker);
        Ok(id)
    }

    fn adopt_ring(&mut self, id: PeerId, file: OwnedFd, guard: Guard) -> Result<()> {
        let Some(rings) = self.peers[id].link.rings_mut() else { return Ok(()) };
        rings.set_inbound(&SharedFile::adopt(file)?, guard)?;
        if !self.pace.needs_doorbells() {
            rings.keep_polling();
        }
        self.heat(id);
        Ok(())
    }
}

impl Wireup {
    /// Runs `post`, or leaves the link as it is for a later turn. The kernel holds only as many descriptors on their way
    /// for one user as a process may have open, which an all-to-all of a few dozen ranks exceeds until peers take theirs.
    pub(super) fn post_when_possible(&mut self, post: impl FnOnce() -> Result<()>) -> Result<()> {
        const WORTH_A_WARNING: Millis = 5000;
        let now = clock::now();
        if self.crowded.is_some_and(|(until, _)| now < until) {
            return Ok(());
        }
        let since = self.crowded.take().map_or(now, |(_, since)| since);
        match post() {
            Err(error) if error.errno() == Some(libc::ETOOMANYREFS) => {
                self.crowded = Some((now + 1, since));
                if now >= since + WORTH_A_WARNING {
                    crate::report::warn_starved();
                }
                Ok(())
            }
            posted => posted,
        }
    }

    pub(super) fn hear_local_connection(&mut self, links: &mut Links, id: PendingId) -> Result<()> {
        let Some(PendingConnection::Local { socket, since }) = self.pending.get_mut(id) else {
            return Ok(());
        };
        let mut bytes = [0; Greeting::LEN];
        let (len, file) = match socket.receive(&mut bytes) {
            Packet::Nothing => return Ok(()),
            Packet::Starved => {
                *since = None;
                self.starve(links, Source::PendingConnection(id));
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
        let secret = channel_secret(links.address.identity.secret, channel);
        if !same(proof, prove(secret, Purpose::Ring, from, channel)) || from == 0 {
            return Err(Error::protocol("a local connection does not know this worker's secret"));
        }
        let peer = if channel == 0 {
            self.peer_to_hear(links, from)
        } else {
            links.welcomed(channel, from)?
        };
        let Some(PendingConnection::Local { socket, .. }) = self.pending.remove(id) else {
            return Ok(());
        };
        socket.relabel(Source::Peer(peer).label(), false);
        match &mut links[peer].link {
            Link::Shm(link) => link.add_socket(socket),
            _ => {
                let mut link = Rings::default();
                link.add_socket(socket);
                links.set_link(peer, Path::Shm, Link::Shm(link));
            }
        }
        match links.adopt_ring(peer, file, guard) {
            Ok(()) if links[peer].link.can_write() => {
                self.news.push_back(News::Paired(peer, guard.value));
            }
            Ok(()) => {}
            Err(error) => links.doom(peer, error, String::new()),
        }
        Ok(())
    }

    /// The record that a worker's ring belongs to. A link that has none yet takes it even if it is doomed, for it holds
    /// the peer's last words. Any other link has been dropped by a worker that dials, though we may not have noticed.
    fn peer_to_hear(&mut self, links: &mut Links, worker: u64) -> PeerId {
        if let Some(&id) = links.directory.get(&worker) {
            self.read_local_sockets(links, id);
            match &links[id].link {
                Link::Shm(link) if !link.can_read() && link.sockets.len() == 1 => return id,
                Link::Down | Link::Dialling(_) => {}
                _ => links.cut(id, Error::PEER_GONE),
            }
        }
        links.peer_named(worker, Path::Shm)
    }

    /// A peer that has given up the link that its first ring was for, and taken our socket for a new one. That ring must be
    /// read out before [`Self::adopt_successor`].
    pub(crate) fn next_succeeded(&self) -> Option<PeerId> {
        self.successors.front().map(|&(id, ..)| id)
    }

    pub(crate) fn adopt_successor(&mut self, links: &mut Links) {
        let Some((id, file, guard)) = self.successors.pop_front() else { return };
        links.mispair(id);
        let adopted = links.adopt_ring(id, file, guard);
        links.doom_on(id, adopted);
    }

    /// Reads a link's sockets: doorbells, the peer's ring, or the news that it has gone.
    pub(crate) fn read_local_sockets(&mut self, links: &mut Links, id: PeerId) {
        let sockets = links[id].link.rings().map_or(0, |link| link.sockets.len());
        for index in 0..sockets {
            let read = self.read_local_socket(links, id, index);
            links.doom_on(id, read);
        }
    }

    fn read_local_socket(&mut self, links: &mut Links, id: PeerId, index: usize) -> Result<()> {
        let mut bytes = [0; Greeting::LEN];
        for _ in 0..PACKETS_PER_TURN {
            let Some(rings) = links[id].link.rings_mut() else { break };
            let has_ring = rings.can_read();
            match rings.receive_packet(index, &mut bytes) {
                Packet::Nothing => break,
                Packet::Starved => {
                    self.starve(links, Source::Peer(id));
                    break;
                }
                Packet::Closed => {
                    links.cut(id, Error::PEER_GONE);
                    break;
                }
                Packet::Bytes(_, None) => links.heat(id),
                Packet::Bytes(len, Some(file)) => match Greeting::decode(&bytes[..len])? {
                    Greeting::Ring { guard, .. } if has_ring => {
                        self.successors.push_back((id, file, guard))
                    }
                    Greeting::Ring { guard, .. } => links.adopt_ring(id, file, guard)?,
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
