//! Shared-memory links: how a connection is posted through a local socket, and taken.

use super::sockets::{News, PendingConnection, Source, Wireup};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{PeerId, PendingId};
use crate::kinds::Path;
use crate::os::clock::{self, Millis};
use crate::os::cma::GuardWord;
use crate::os::local_socket::{LocalSocket, Packet};
use crate::os::mapping::SharedFile;
use crate::os::{host, process};
use crate::transport::link::Link;
use crate::transport::links::Links;
use crate::transport::shm::{Connection, Rings};
use crate::wire::Identity;
use crate::wire::greeting::{Greeting, Purpose, channel_secret, prove, same};

impl Links {
    /// Connects and posts a ring, which can be written at once. The link stays down if the peer's queue is full.
    pub(super) fn dial_local(&mut self, id: PeerId, to: &Identity, channel: u64) -> Result<()> {
        let (mut connection, file) = Connection::create()?;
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
        let Identity { worker: from, mailbox, .. } = self.address.identity;
        let (proof, guard) =
            (prove(to.secret, Purpose::Ring, from, channel), GuardWord::new(process::random()?));
        let greeting = Greeting::Ring { from, channel, guard: guard.guard(), mailbox, proof };
        socket.send(&greeting.encode(), Some(file.descriptor()))?;
        // Mapping the mailbox takes a descriptor too.
        drop(file);
        let mut link = self.local.new_link(&socket, to.worker, to.mailbox);
        connection.keep(socket);
        link.add_connection(connection, self.context.port_name());
        link.begin_writing(guard);
        self.set_link(id, Path::Shm, Link::Shm(link));
        self.spare_descriptors(id);
        Ok(())
    }

    /// Follows a new connection to `id`.
    fn spare_descriptors(&mut self, id: PeerId) {
        if self.local.peers.len() > self.local.most_watched {
            // Only the oldest peers can have lifelines.
            let oldest = self.local.peers[..self.local.most_watched].iter().map(|&(_, id)| id);
            for id in oldest.chain([id]) {
                self.peers[id].link.rings_mut().into_iter().for_each(Rings::drop_lifelines);
            }
        }
    }

    /// Begins to write to the second ring of the peer's connection.
    pub(super) fn answer_dial(&mut self, id: PeerId) -> Result<()> {
        let guard = GuardWord::new(process::random()?);
        self[id].link.rings_mut().map(|rings| rings.begin_writing(guard)).ok_or(Error::CLOSED)
    }

    /// The client's record of the server that has dialled back on `channel`.
    fn welcomed(&mut self, channel: u64, worker: u64) -> Result<PeerId> {
        let waits = |&id: &_| self.sound(id).is_ok_and(|at| at.private && !at.link.is_connected());
        let id = self.directory.get(&channel).copied().filter(waits).ok_or(Error::CLOSED)?;
        self[id].name(worker);
        Ok(id)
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
        let (greeting @ Greeting::Ring { from, .. }, Some(file)) =
            (Greeting::decode(&bytes[..len])?, file)
        else {
            return Err(Error::protocol("a local connection did not begin with its ring"));
        };
        let file = SharedFile::adopt(file)?;
        self.accept_rings(links, id, greeting, &file).inspect_err(|_| {
            Connection::refuse(&file);
            links.local.wake(from);
        })
    }

    fn accept_rings(
        &mut self,
        links: &mut Links,
        id: PendingId,
        greeting: Greeting,
        file: &SharedFile,
    ) -> Result<()> {
        let Greeting::Ring { from, channel, guard, mailbox, proof } = greeting else {
            return Ok(());
        };
        let secret = channel_secret(links.address.identity.secret, channel);
        if !same(proof, prove(secret, Purpose::Ring, from, channel)) || from == 0 {
            return Err(Error::protocol("a local connection does not know this worker's secret"));
        }
        let (mut connection, inbound) = Connection::accept(file, guard)?;
        let peer = if channel == 0 {
            self.peer_to_hear(links, from)
        } else {
            links.welcomed(channel, from)?
        };
        let Some(PendingConnection::Local { socket, .. }) = self.pending.remove(id) else {
            return Ok(());
        };
        socket.relabel(Source::Peer(peer).label(), false);
        if links[peer].link.rings().is_none() {
            links.set_link(
                peer,
                Path::Shm,
                Link::Shm(links.local.new_link(&socket, from, mailbox)),
            );
        }
        connection.keep(socket);
        let port = links.context.port_name();
        links[peer].link.rings_mut().ok_or(Error::CLOSED)?.add_connection(connection, port);
        links.spare_descriptors(peer);
        links.adopt_ring(peer, inbound);
        if links[peer].link.can_write() {
            self.news.push_back(News::Paired(peer, guard.value));
        }
        // The peer may have hung up before there was a link for its bell to name.
        self.hear_connections(links, peer);
        Ok(())
    }

    /// The record that a worker's ring belongs to. A link that has none yet takes it even if it is doomed, for it holds
    /// the peer's last words. Any other link has been dropped by a worker that dials, though we may not have noticed.
    fn peer_to_hear(&mut self, links: &mut Links, worker: u64) -> PeerId {
        if let Some(&id) = links.directory.get(&worker) {
            self.check_connections(links, id);
            match &links[id].link {
                Link::Shm(link) if link.awaits_ring() => return id,
                Link::Down | Link::Dialling(_) => {}
                _ => links.cut(id, Error::PEER_GONE),
            }
        }
        links.peer_named(worker, Path::Shm)
    }
}
