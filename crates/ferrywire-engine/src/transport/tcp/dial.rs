//! Finds the one of a peer's addresses that works.
//!
//! Addresses are tried best first, each after a short head start for the one before, and none is given up because
//! another was started. An address counts only when what answers there is the peer: two hosts often share a private
//! bridge address.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use super::greeter::{Greeter, SILENT_HOST};
use crate::error::{Error, ErrorKind, Result};
use crate::os::clock::Millis;
use crate::os::poller::Poller;
use crate::os::tcp_socket::TcpSocket;
use crate::wire::greeting::Greeting;

const HEAD_START: Millis = 100;
/// For a host to take the connection. Once it has, a paused peer may take any time to answer.
const CONNECT_LIMIT: Millis = 10_000;
/// A worker drops a socket that stays silent, as ours does if its owner stops progressing while it connects.
const TRIES: u8 = 4;

pub(crate) struct Dial {
    pub(crate) greeting: Greeting,
    /// What a client says once the listener has proved the shared secret.
    pub(crate) knock: Option<Greeting>,
    label: u64,
    keepalive: Option<Duration>,
    untried: VecDeque<(SocketAddr, u8)>,
    attempts: Vec<Attempt>,
    next_start: Millis,
    answered_at: Option<SocketAddr>,
    failures: Vec<(SocketAddr, Error)>,
}

struct Attempt {
    greeter: Greeter,
    to: SocketAddr,
    tries: u8,
    /// Absent once the greeting is sent.
    deadline: Option<Millis>,
}

/// How a dial stands.
#[expect(clippy::large_enum_variant, reason = "it is only returned")]
pub(crate) enum Dialled {
    Pending,
    Answered(Greeter, Greeting),
    /// With each address and what went wrong there.
    Failed(Error, String),
}

impl Dial {
    /// Every socket will say `greeting`, and be reported by the poller as `label`.
    pub(crate) fn new(
        addresses: Vec<SocketAddr>,
        greeting: Greeting,
        label: u64,
        keepalive: Option<Duration>,
    ) -> Box<Self> {
        let untried = addresses.into_iter().map(|address| (address, 1)).collect();
        Box::new(Self {
            greeting,
            knock: None,
            label,
            keepalive,
            untried,
            attempts: Vec::new(),
            next_start: 0,
            answered_at: None,
            failures: Vec::new(),
        })
    }

    /// Adds a socket that is connecting to `to`.
    pub(crate) fn add(
        &mut self,
        poller: &Poller,
        socket: TcpSocket,
        to: SocketAddr,
        tries: u8,
        now: Millis,
    ) -> Result<()> {
        self.keepalive.inspect(|&limit| socket.keep_alive(limit));
        let greeter = Greeter::new(poller.watch(socket, self.label)?);
        greeter.socket.relabel(self.label, true);
        self.attempts.push(Attempt { greeter, to, tries, deadline: Some(now + CONNECT_LIMIT) });
        self.next_start = now + HEAD_START;
        Ok(())
    }

    /// The same for a socket that no other could stand in for.
    pub(crate) fn add_once(
        &mut self,
        poller: &Poller,
        socket: TcpSocket,
        to: SocketAddr,
        now: Millis,
    ) -> Result<()> {
        self.add(poller, socket, to, TRIES, now)
    }

    /// Carries on with the socket that has answered, which is to say [`Self::knock`] next.
    pub(crate) fn go_on_to_knock(&mut self, greeter: Greeter) {
        self.greeting = self.knock.take().unwrap_or(self.greeting);
        self.untried.clear();
        let Some(to) = self.answered_at else { return };
        // No second try, for another socket would have proved nothing.
        self.attempts = vec![Attempt { greeter, to, tries: TRIES, deadline: Some(0) }];
    }

    /// Whether it needs calling as time passes, and not only when a socket is ready.
    pub(crate) fn needs_time(&self) -> bool {
        !self.untried.is_empty()
            || self.attempts.iter().any(|attempt| {
                attempt.deadline.is_some() || attempt.greeter.socket.unacknowledged() != 0
            })
    }

    /// `is_peer` judges an answer.
    pub(crate) fn advance(
        &mut self,
        poller: &Poller,
        now: Millis,
        is_peer: impl Fn(&Greeting) -> bool,
    ) -> Dialled {
        let mut index = 0;
        loop {
            while index < self.attempts.len() {
                match self.attempts[index].advance(&self.greeting, self.label, now) {
                    Ok(None) => index += 1,
                    Ok(Some(answer)) if is_peer(&answer) => {
                        let Attempt { greeter, to, .. } = self.attempts.remove(index);
                        self.answered_at = Some(to);
                        return Dialled::Answered(greeter, answer);
                    }
                    Ok(Some(_)) => self.give_up(
                        index,
                        Error::new(ErrorKind::Unreachable, "something else than the peer answered"),
                    ),
                    Err(error) => self.give_up(index, error),
                }
            }
            let due = self.attempts.is_empty() || now >= self.next_start;
            let Some((to, tries)) = due.then(|| self.untried.pop_front()).flatten() else { break };
            if let Err(error) = TcpSocket::connect(to, None)
                .and_then(|socket| self.add(poller, socket, to, tries, now))
            {
                self.failures.push((to, error));
            }
        }
        if self.attempts.is_empty() { self.verdict() } else { Dialled::Pending }
    }

    fn give_up(&mut self, index: usize, error: Error) {
        let Attempt { to, tries, .. } = self.attempts.remove(index);
        if error.kind() == ErrorKind::ConnectionReset && tries < TRIES {
            self.untried.push_back((to, tries + 1));
        } else {
            self.failures.push((to, error));
        }
        self.next_start = 0;
    }

    fn verdict(&self) -> Dialled {
        let exhausted = self
            .failures
            .iter()
            .map(|&(_, error)| error)
            .find(|error| error.kind() == ErrorKind::Exhausted);
        let error = exhausted.unwrap_or(Error::new(
            ErrorKind::Unreachable,
            "none of the peer's addresses led to it",
        ));
        let each: Vec<_> =
            self.failures.iter().map(|(to, error)| format!("{to}: {error}")).collect();
        Dialled::Failed(error, each.join("; "))
    }
}

impl Attempt {
    fn advance(
        &mut self,
        greeting: &Greeting,
        label: u64,
        now: Millis,
    ) -> Result<Option<Greeting>> {
        let Some(deadline) = self.deadline else {
            // The kernel's keepalive does not run while the greeting is unacknowledged.
            let silent = self.greeter.socket.silence() >= Duration::from_millis(CONNECT_LIMIT);
            return if silent { Err(SILENT_HOST) } else { self.greeter.read() };
        };
        if self.greeter.write(greeting)? {
            self.greeter.socket.relabel(label, false);
            self.deadline = None;
        } else if now >= deadline {
            return Err(Error::new(ErrorKind::TimedOut, "no host took the connection within 10 s"));
        }
        Ok(None)
    }
}
