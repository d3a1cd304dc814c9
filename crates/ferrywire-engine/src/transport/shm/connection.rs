//! What one dial makes: the dialler's ring, a ring for the answer, and a few words in which each side says how it stands.
//!
//! The socket that carried them is needed no more. A worker with few peers keeps it all the same, as a lifeline, since its
//! end tells at once of a death.
#![forbid(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::ring;
use crate::error::{Error, Result};
use crate::os::cma::Guard;
use crate::os::local_socket::{LocalSocket, Packet};
use crate::os::mapping::{SharedFile, WordArray};
use crate::os::poller::Watched;

pub(super) type Ring = WordArray<{ ring::SIZE / 8 }>;

/// Each side has a line in the header of the dialler's ring.
#[derive(Clone, Copy)]
enum Side {
    Dialler = 40,
    Acceptor = 48,
}

/// The words of such a line.
#[derive(Clone, Copy)]
enum Says {
    /// It writes no more, be it frames or into the other side's buffers.
    HungUp,
    /// It has closed the socket, and lives.
    LetGo,
    HasMailbox,
    /// The acceptor writes to the second ring.
    Answered,
    GuardAddress,
    GuardValue,
    /// The name of its service port, or 0.
    Port,
}

/// A ring that the peer writes, and what vouches for the buffers that it offers there.
pub(crate) struct Inbound {
    pub(super) ring: Ring,
    pub(crate) guard: Guard,
}

/// What the peer has done since the last look.
pub(crate) enum Change {
    Answered(Inbound),
    Ended,
}

pub(crate) struct Connection {
    dialled: Ring,
    /// Until it is in use.
    answer: Option<Ring>,
    sides: [Side; 2],
    lifeline: Option<Watched<LocalSocket>>,
    is_dead: bool,
    has_ended: bool,
}

impl Connection {
    /// The dialler's end, and the file that makes the other.
    pub(crate) fn create() -> Result<(Self, SharedFile)> {
        let file = SharedFile::create("ferrywire-ring", 2 * ring::SIZE)?;
        Ok((Self::map(&file, [Side::Dialler, Side::Acceptor])?, file))
    }

    /// The other end, and the ring that the dialler writes.
    pub(crate) fn accept(file: &SharedFile, guard: Guard) -> Result<(Self, Inbound)> {
        let connection = Self::map(file, [Side::Acceptor, Side::Dialler])?;
        let inbound = Inbound { ring: connection.dialled.clone(), guard };
        Ok((connection, inbound))
    }

    /// Tells the dialler that its file has been turned away.
    pub(crate) fn refuse(file: &SharedFile) {
        file.write_word(Side::Acceptor as usize + Says::HungUp as usize, 1);
    }

    fn map(file: &SharedFile, sides: [Side; 2]) -> Result<Self> {
        let [dialled, answer] = Ring::pair(file.map_uninherited()?)
            .ok_or(Error::protocol("the peer sent rings of the wrong size"))?;
        let (answer, lifeline) = (Some(answer), None);
        Ok(Self { dialled, answer, sides, lifeline, is_dead: false, has_ended: false })
    }

    fn peer_has_let_go(&self) -> bool {
        self.hear(Says::LetGo) != 0
    }

    pub(crate) fn keep(&mut self, socket: Watched<LocalSocket>) {
        self.lifeline = Some(socket).filter(|_| !self.peer_has_let_go());
    }

    pub(super) fn let_go(&mut self) {
        if self.lifeline.is_some() {
            self.say(Says::LetGo, 1);
            self.lifeline = None;
        }
    }

    pub(super) fn say_has_mailbox(&self, has: bool) {
        self.say(Says::HasMailbox, has.into());
    }

    pub(super) fn peer_has_mailbox(&self) -> bool {
        self.hear(Says::HasMailbox) != 0
    }

    pub(super) fn say_port(&self, port: u64) {
        self.say(Says::Port, port);
    }

    pub(super) fn peer_port(&self) -> u64 {
        self.hear(Says::Port)
    }

    /// The ring that this side writes. The acceptor says so here, and the dialler has in its greeting.
    pub(super) fn begin_writing(&mut self, guard: Guard) -> Option<Ring> {
        if let [Side::Dialler, _] = self.sides {
            return Some(self.dialled.clone());
        }
        self.say(Says::GuardAddress, guard.address);
        self.say(Says::GuardValue, guard.value);
        self.say(Says::Answered, 1);
        self.answer.take()
    }

    pub(super) fn hang_up(&self) {
        self.say(Says::HungUp, 1);
    }

    /// Looks whether the lifeline has ended. Nothing is ever sent through it.
    pub(super) fn check_lifeline(&mut self) {
        let has_ended = |socket: &mut Watched<LocalSocket>| {
            !matches!(socket.receive(&mut [0]), Packet::Nothing)
        };
        if self.lifeline.take_if(has_ended).is_some() && !self.peer_has_let_go() {
            self.is_dead = true;
        }
    }

    pub(super) fn note_death(&mut self) {
        self.is_dead = true;
    }

    /// Each is told once, and the answer before the end.
    pub(super) fn next_change(&mut self) -> Option<Change> {
        if self.has_ended {
            return None;
        }
        let ends = self.is_dead || self.hear(Says::HungUp) != 0;
        if matches!(self.sides, [Side::Dialler, _])
            && self.hear(Says::Answered) != 0
            && let Some(ring) = self.answer.take()
        {
            let [address, value] = [Says::GuardAddress, Says::GuardValue].map(|at| self.hear(at));
            return Some(Change::Answered(Inbound { ring, guard: Guard { address, value } }));
        }
        self.has_ended = ends;
        ends.then_some(Change::Ended)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether its lifeline would tell of the peer's death.
    pub(super) fn is_watched(&self) -> bool {
        self.lifeline.is_some() && !self.has_ended
    }

    fn say(&self, what: Says, value: u64) {
        self.word(self.sides[0], what).store(value, Release);
    }

    fn hear(&self, what: Says) -> u64 {
        self.word(self.sides[1], what).load(Acquire)
    }

    fn word(&self, side: Side, what: Says) -> &AtomicU64 {
        &self.dialled.words()[side as usize + what as usize]
    }
}
