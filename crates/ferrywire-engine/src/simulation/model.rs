//! The promises of `docs/reliability.md`, checked against everything that the applications do and hear.
//!
//! Workers, endpoints, operations and windows are named by their place in a list here. A message has its send's name.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::net::SocketAddr;

use super::Summary;
use super::memory::{Lent, Window, pattern};
use crate::error::{ErrorKind, Result};
use crate::policy::tuning::MOST_PACKED_AHEAD;
use crate::proto::Completion;
use crate::wire::Address;

/// A tag has two bits that receives choose by, and above them the name of its message.
pub(super) const CLASS_BITS: u32 = 2;

#[derive(Default)]
pub(super) struct Model {
    pub(super) traces: bool,
    pub(super) summary: Summary,
    pub(super) workers: Vec<Worker>,
    pub(super) endpoints: Vec<Endpoint>,
    pub(super) operations: Vec<Operation>,
    pub(super) windows: Vec<Window>,
    /// The links that have had a reason to fail.
    disturbed: BTreeSet<Link>,
    /// The links that a worker has closed by force, and those whose clients did so before they were up.
    cut: BTreeSet<(Link, usize)>,
    stillborn: BTreeSet<Link>,
    /// The old values that additions have fetched, with their windows.
    fetched: BTreeSet<(usize, u64)>,
}

pub(super) struct Worker {
    pub(super) address: Address,
    pub(super) listener: SocketAddr,
    pub(super) window: usize,
    /// The endpoints that it has yet to open. Both sides open theirs in one order, which is what pairs them.
    pub(super) to_open: VecDeque<usize>,
    pub(super) is_gone: bool,
    /// Whether a flush has succeeded since the last step, which makes this the worst moment to die.
    pub(super) has_flushed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Link {
    /// Between two workers, lowest first.
    Shared(usize, usize),
    /// Made through a listener, by this endpoint.
    Private(usize),
}

pub(super) struct Endpoint {
    pub(super) worker: usize,
    pub(super) peer: usize,
    pub(super) counterpart: usize,
    link: Link,
    is_closed: bool,
    operations: Vec<usize>,
    /// Puts before the last fence that no message has vouched for yet, and later ones.
    fenced: Vec<usize>,
    unfenced: Vec<usize>,
    last_active: Option<usize>,
    pub(super) streamed: usize,
    /// The stream bytes that it has received, and the endpoints that they can have come from.
    received: usize,
    sources: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Tag {
        class: u64,
    },
    Active,
    Receive {
        class: u64,
        mask: u64,
    },
    /// Of an active message's payload.
    Fetch {
        message: usize,
    },
    StreamSend,
    StreamReceive,
    Put {
        window: usize,
        offset: usize,
    },
    Get {
        window: usize,
        offset: usize,
    },
    Add {
        window: usize,
    },
    Flush,
    Close {
        forced: bool,
    },
}

pub(super) struct Operation {
    worker: usize,
    endpoint: Option<usize>,
    pub(super) kind: Kind,
    len: usize,
    pub(super) memory: Lent,
    result: Option<Result<()>>,
    /// Whether it was cancelled, or given a deadline.
    pub(super) may_be_taken_back: bool,
    /// Whether the application has been told that it arrives, should it succeed.
    is_promised: bool,
    /// For a message: the puts that land before it, and the receive that has met it.
    behind: Vec<usize>,
    receive: Option<usize>,
    /// Once it has arrived, how many of its bytes were taken.
    arrived: Option<usize>,
}

impl Operation {
    /// A receive with no room does not ask the sender, and so ends as truncated even if that has given up.
    fn has_expired_unread(&self) -> bool {
        let has_expired =
            matches!(self.result, Some(Err(error)) if error.kind() == ErrorKind::Expired);
        has_expired && self.arrived == Some(0) && self.len != 0
    }
}

impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { worker, endpoint, kind, len, result, .. } = self;
        write!(f, "{kind:?} of {len} bytes by worker {worker} on {endpoint:?}: {result:?}")
    }
}

impl Endpoint {
    pub(super) fn is_private(&self) -> bool {
        matches!(self.link, Link::Private(_))
    }
}

/// What the applications do.
impl Model {
    pub(super) fn note(&self, step: fmt::Arguments<'_>) {
        if self.traces {
            println!("{:>6} ms  {step}", crate::os::clock::now());
        }
    }

    /// Plans an endpoint from `worker` to `peer`, and its counterpart. That of a private one is opened by accepting it.
    pub(super) fn pair(&mut self, worker: usize, peer: usize, is_private: bool) {
        let first = self.endpoints.len();
        let shared = Link::Shared(worker.min(peer), worker.max(peer));
        let link = if is_private { Link::Private(first) } else { shared };
        let last = first + usize::from(is_private || worker != peer);
        for (name, (worker, peer)) in (first..=last).zip([(worker, peer), (peer, worker)]) {
            self.note(format_args!("endpoint {name} is from worker {worker} to {peer}: {link:?}"));
            self.workers[worker].to_open.extend((name == first || !is_private).then_some(name));
            self.endpoints.push(Endpoint {
                worker,
                peer,
                counterpart: first + last - name,
                link,
                is_closed: false,
                operations: Vec::new(),
                fenced: Vec::new(),
                unfenced: Vec::new(),
                last_active: None,
                streamed: 0,
                received: 0,
                sources: Vec::new(),
            });
        }
    }

    /// Records an operation that is about to start, and gives it its memory.
    pub(super) fn begin(
        &mut self,
        worker: usize,
        endpoint: Option<usize>,
        kind: Kind,
        len: usize,
    ) -> usize {
        let (name, mut behind) = (self.operations.len(), Vec::new());
        let mut payload = None;
        if let Some(index) = endpoint {
            let at = &mut self.endpoints[index];
            at.operations.push(name);
            match kind {
                Kind::Tag { .. } | Kind::Active => {
                    (payload, behind) =
                        (Some(pattern(name, 0, len)), std::mem::take(&mut at.fenced));
                }
                Kind::StreamSend => {
                    payload = Some(pattern(index, at.streamed, len));
                    at.streamed += len;
                }
                Kind::Put { .. } => {
                    payload = Some(pattern(name, 0, len));
                    at.unfenced.push(name);
                }
                Kind::Close { forced } => {
                    at.is_closed = true;
                    self.cut.extend(forced.then_some((at.link, worker)));
                    self.disturbed.extend((forced || at.is_private()).then_some(at.link));
                }
                _ => {}
            }
        }
        self.operations.push(Operation {
            worker,
            endpoint,
            kind,
            len,
            memory: payload.map_or_else(|| Lent::blank(len), Lent::holding),
            result: None,
            may_be_taken_back: false,
            is_promised: false,
            behind,
            receive: None,
            arrived: None,
        });
        self.note(format_args!("start {name}: {:?}", self.operations[name]));
        name
    }

    /// A client gives up its connection before it has heard that the server accepted it.
    pub(super) fn abandon(&mut self, endpoint: usize) {
        self.stillborn.insert(self.endpoints[endpoint].link);
    }

    pub(super) fn fence(&mut self, worker: usize) {
        self.note(format_args!("worker {worker} fences"));
        for at in self.endpoints.iter_mut().filter(|at| at.worker == worker) {
            at.fenced.append(&mut at.unfenced);
        }
    }

    /// A worker has been destroyed in order, which hands all its buffers back.
    pub(super) fn on_destroyed(&mut self, worker: usize) {
        self.note(format_args!("worker {worker} is destroyed"));
        for operation in self.operations.iter_mut().filter(|operation| operation.worker == worker) {
            operation.is_promised |= operation.result == Some(Ok(()));
            if operation.result.is_none() {
                operation.memory.take_back();
            }
        }
    }
}

/// What they hear.
impl Model {
    pub(super) fn on_done(&mut self, name: usize, Completion { result, tag, len }: Completion) {
        self.note(format_args!("end {name}: {result:?}, {len} bytes of {}", tag >> CLASS_BITS));
        let outcome = name as u64 ^ result.err().map_or(0, |error| error.kind() as u64) << 32;
        self.summary.digest = (self.summary.digest ^ outcome).wrapping_mul(0x100_0000_01b3);
        self.summary.count("operations that failed", result.is_err().into());
        let operation = &mut self.operations[name];
        assert!(operation.result.replace(result).is_none(), "{name} ends twice: {operation:?}");
        let (bytes, kind) = (operation.memory.take_back(), operation.kind);
        let (worker, endpoint) = (operation.worker, operation.endpoint);
        let is_truncated = result.is_err_and(|error| error.kind() == ErrorKind::Truncated);
        let mut message = None;
        match kind {
            Kind::Receive { class, mask } if tag != 0 => {
                assert_eq!((tag ^ class) & mask, 0, "receive {name} has met another tag");
                message = Some((tag >> CLASS_BITS) as usize - 1);
            }
            Kind::Fetch { message: fetched } => message = Some(fetched),
            Kind::StreamReceive => self.on_stream_bytes(endpoint.unwrap(), &bytes[..len]),
            Kind::Get { window, offset } if result.is_ok() => {
                let expected = pattern(window, offset - Window::SOURCE, bytes.len());
                assert!(bytes == expected, "get {name} has wrong bytes");
            }
            Kind::Add { window } if result.is_ok() && !bytes.is_empty() => {
                let old = u64::from_le_bytes(bytes.clone().try_into().unwrap());
                assert!(self.fetched.insert((window, old)), "two additions have fetched {old}");
            }
            Kind::Flush | Kind::Close { forced: false } if result.is_ok() => {
                self.workers[worker].has_flushed = true;
                self.on_flushed(name, worker, endpoint);
            }
            _ => {}
        }
        if let Some(message) = message {
            let sent = &mut self.operations[message];
            assert!(sent.receive.replace(name).is_none(), "message {message} arrives twice");
            if result.is_ok() || is_truncated {
                assert_eq!((len, is_truncated), (sent.len, sent.len > bytes.len()), "in {name}");
                self.on_payload(message, worker, &bytes[..len.min(bytes.len())]);
            }
        }
        if let Err(error) = result {
            let cause = message.unwrap_or(name);
            let is_excused = is_truncated || self.may_fail(cause, error.kind());
            assert!(is_excused, "{name} fails without a cause: {:?}", self.operations[name]);
        }
    }

    /// An active message has been announced, with its payload if that came along.
    pub(super) fn on_active(&mut self, message: usize, worker: usize, payload: Option<&[u8]>) {
        self.note(format_args!("worker {worker} hears active message {message}"));
        let from = self.operations[message].endpoint.unwrap();
        let before = self.endpoints[from].last_active.replace(message);
        assert!(before < Some(message), "active message {message} comes after {before:?}");
        if let Some(payload) = payload {
            assert_eq!(payload.len(), self.operations[message].len, "in message {message}");
            self.on_payload(message, worker, payload);
        }
    }

    pub(super) fn on_endpoint_failed(&mut self, endpoint: usize, error: crate::Error) {
        self.note(format_args!("endpoint {endpoint} fails: {error}"));
        assert!(self.is_disturbed(endpoint), "endpoint {endpoint} fails without a cause: {error}");
    }

    /// With shared memory alone, a shortage of descriptors turns a client away.
    pub(super) fn on_refused(&mut self, endpoint: usize) {
        self.disturbed.insert(self.endpoints[endpoint].link);
    }

    fn on_payload(&mut self, message: usize, worker: usize, bytes: &[u8]) {
        let sent = &mut self.operations[message];
        assert!(bytes == pattern(message, 0, bytes.len()), "{message} has wrong bytes: {sent:?}");
        assert_eq!(self.endpoints[sent.endpoint.unwrap()].peer, worker, "{message} goes astray");
        sent.arrived = Some(bytes.len());
        for put in std::mem::take(&mut sent.behind) {
            assert!(self.has_landed(put), "message {message} overtakes the fenced put {put}");
        }
    }

    fn on_stream_bytes(&mut self, endpoint: usize, bytes: &[u8]) {
        let Endpoint { worker, peer, received, .. } = self.endpoints[endpoint];
        let mut sources = std::mem::take(&mut self.endpoints[endpoint].sources);
        if received == 0 {
            sources = (0..self.endpoints.len()).collect();
        }
        sources.retain(|&source| {
            let from = &self.endpoints[source];
            (from.worker, from.peer) == (peer, worker)
                && from.streamed >= received + bytes.len()
                && bytes == pattern(source, received, bytes.len())
        });
        assert!(!sources.is_empty(), "endpoint {endpoint} has wrong stream bytes at {received}");
        let at = &mut self.endpoints[endpoint];
        (at.received, at.sources) = (received + bytes.len(), sources);
    }

    fn on_flushed(&mut self, flush: usize, worker: usize, endpoint: Option<usize>) {
        for index in 0..self.endpoints.len() {
            if endpoint.map_or(self.endpoints[index].worker != worker, |only| only != index) {
                continue;
            }
            // A worker's flush passes over the links that have failed, and so does the close of an endpoint on one.
            let vouches = !self.is_disturbed(index)
                || (endpoint.is_some() && self.operations[flush].kind == Kind::Flush);
            let earlier = self.endpoints[index].operations.extract_if(.., |&mut name| name < flush);
            for name in earlier.collect::<Vec<_>>() {
                self.operations[name].is_promised = true;
                assert!(!vouches || self.has_landed(name), "flush {flush} is ahead of put {name}");
            }
        }
    }

    /// Also true of whatever is no put, or need not land.
    fn has_landed(&self, name: usize) -> bool {
        let Operation { kind: Kind::Put { window, offset }, len, result, .. } =
            self.operations[name]
        else {
            return true;
        };
        let window = &self.windows[window];
        window.is_revoked()
            || result.is_some_and(|result| result.is_err())
            || window.bytes()[offset..][..len] == *pattern(name, 0, len)
    }

    pub(super) fn is_disturbed(&self, endpoint: usize) -> bool {
        let Endpoint { worker, peer, link, .. } = self.endpoints[endpoint];
        self.disturbed.contains(&link) || self.workers[worker].is_gone || self.workers[peer].is_gone
    }

    fn may_fail(&self, name: usize, error: ErrorKind) -> bool {
        let Operation { worker, endpoint, kind, may_be_taken_back, .. } = self.operations[name];
        let is_closed = |at: &Endpoint| at.is_closed || self.endpoints[at.counterpart].is_closed;
        match (kind, error) {
            (_, ErrorKind::Canceled | ErrorKind::Expired) if may_be_taken_back => true,
            _ if endpoint.is_some_and(|endpoint| self.is_disturbed(endpoint)) => true,
            (Kind::StreamReceive, _) => is_closed(&self.endpoints[endpoint.unwrap()]),
            (Kind::Put { window, .. } | Kind::Get { window, .. } | Kind::Add { window }, _) => {
                error == ErrorKind::InvalidKey && self.windows[window].is_revoked()
            }
            (Kind::Flush | Kind::Close { .. }, ErrorKind::InvalidKey) => {
                self.windows.iter().any(Window::is_revoked)
            }
            (Kind::Flush, _) if endpoint.is_none() => (0..self.endpoints.len())
                .any(|at| self.endpoints[at].worker == worker && self.is_disturbed(at)),
            _ => false,
        }
    }
}

/// What must hold when all has come to rest.
impl Model {
    /// What a worker has accepted has moved, although its application has made no call since.
    pub(super) fn check_unattended(&self, worker: usize) {
        // Only the application packs, and a fence holds others back behind that.
        let packs =
            |at: &Operation| at.worker == worker && at.result.is_none() && at.memory.is_packed();
        let operations = self
            .operations
            .iter()
            .enumerate()
            .take_while(|(_, at)| !(packs(at) && at.endpoint.is_some()));
        // An eager message that stops half way holds its link, even against an earlier put that a flush has delayed.
        let may_stop = |at: &&Operation| packs(at) && at.len > MOST_PACKED_AHEAD;
        let stopping = self.operations.iter().filter(may_stop).filter_map(|at| at.endpoint);
        let held: BTreeSet<_> = stopping.map(|endpoint| self.endpoints[endpoint].link).collect();
        for (name, operation) in operations {
            let Some(endpoint) = operation.endpoint else { continue };
            let is_due = operation.worker == worker
                && self.endpoints[endpoint].peer != worker
                && !held.contains(&self.endpoints[endpoint].link)
                && !(operation.may_be_taken_back || self.is_disturbed(endpoint));
            let is_message = matches!(operation.kind, Kind::Tag { .. } | Kind::Active);
            let has_moved =
                || if is_message { operation.arrived.is_some() } else { self.has_landed(name) };
            assert!(!is_due || has_moved(), "{name} waits for its application: {operation:?}");
        }
    }

    /// The operations have ended: `all`, or those that can without being cancelled.
    pub(super) fn check_ended(&self, all: bool) {
        for (name, operation) in self.operations.iter().enumerate() {
            let may_wait = || match operation.kind {
                Kind::Receive { .. } | Kind::StreamReceive => true,
                // Endpoints that were opened around a failure need not be paired.
                Kind::StreamSend => self.is_disturbed(operation.endpoint.unwrap()),
                _ => false,
            };
            let has_ended = operation.result.is_some() || self.workers[operation.worker].is_gone;
            assert!(has_ended || (!all && may_wait()), "{name} never ends: {operation:?}");
        }
    }

    /// The endpoints that must have received the whole of their counterparts' streams.
    pub(super) fn sound_endpoints(&self) -> Vec<usize> {
        let is_sound = |&name: &usize| !(self.endpoints[name].is_closed || self.is_disturbed(name));
        (0..self.endpoints.len()).filter(is_sound).collect()
    }

    pub(super) fn check_stream(&self, name: usize) {
        let Endpoint { counterpart, received, ref sources, .. } = self.endpoints[name];
        let sent = self.endpoints[counterpart].streamed;
        let is_whole = received == sent && (sent == 0 || sources.contains(&counterpart));
        assert!(is_whole, "endpoint {name} has {received} of {sent} stream bytes");
    }

    pub(super) fn check_deliveries(&self) {
        let mut last_receives = BTreeMap::<(usize, u64), usize>::new();
        for (name, sent) in self.operations.iter().enumerate() {
            let Some(endpoint) = sent.endpoint else { continue };
            let Endpoint { peer, link, .. } = self.endpoints[endpoint];
            // A forced close ends the receives that are under way.
            let is_declined = self.stillborn.contains(&link)
                || (sent.receive.is_some() && self.cut.contains(&(link, peer)));
            let is_owed = sent.result == Some(Ok(()))
                && (sent.is_promised || !self.is_disturbed(endpoint))
                && !(self.workers[peer].is_gone || is_declined);
            match sent.kind {
                Kind::Tag { .. } | Kind::Active if sent.arrived.is_some() => {
                    let is_definite = sent.result == Some(Ok(()))
                        || self.is_disturbed(endpoint)
                        || sent.has_expired_unread();
                    assert!(is_definite, "message {name} has failed and arrived: {sent:?}");
                }
                Kind::Tag { .. } | Kind::Active => assert!(!is_owed, "{name} is lost: {sent:?}"),
                _ => assert!(!is_owed || self.has_landed(name), "{name} is lost: {sent:?}"),
            }
            if let (Kind::Tag { class }, Some(receive)) = (sent.kind, sent.receive)
                && let Kind::Receive { class: wanted, mask } = self.operations[receive].kind
            {
                let overtaken = last_receives.range((endpoint, 0)..(endpoint + 1, 0)).any(
                    |(&(_, other), &earlier)| (other ^ wanted) & mask == 0 && earlier > receive,
                );
                assert!(!overtaken, "message {name} overtakes another on its way to {receive}");
                last_receives.insert((endpoint, class), receive);
            }
        }
    }

    pub(super) fn check_memory(&self) {
        for (name, operation) in self.operations.iter().enumerate() {
            assert!(!operation.memory.is_written_late(), "{name} is written after its end");
        }
        for (name, window) in self.windows.iter().enumerate() {
            assert!(!window.is_written_late(), "window {name} is written after its revocation");
        }
    }
}
