//! Says which path a message would take, and why not a faster one.
//!
//! The receiver has the last word, and its buffer is not known here. So the answer is for a receive buffer like the
//! sender's, and for a peer that behaves as it last did.

use crate::config::Scheme;
use crate::error::Result;
use crate::kinds::Path;
use crate::memory::Buffer;
use crate::os::clock;
use crate::policy::plan::{Load, Memory, Reason, Side, Situation, choose};
use crate::policy::tuning::WORTH_BOUNCING;
use crate::state::{EndpointId, Engine, Notify, Peer, Send};
use crate::wire::Envelope;

const STREAMS: &str = "UCX_RNDV_SCHEME asks for streaming";

/// The way that a message would go.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The path that would carry its payload.
    pub path: Path,
    /// The faster paths for this kind of memory, fastest first.
    pub ruled_out: Vec<Obstacle>,
}

/// Why a path is not taken.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Obstacle {
    /// The path.
    pub path: Path,
    /// The reason, for people to read. Its wording may change.
    pub reason: String,
}

impl std::fmt::Display for Explanation {
    /// The path's name, and then a line for each obstacle.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.path.name())?;
        self.ruled_out
            .iter()
            .try_for_each(|at| write!(f, "\nnot {}: {}", at.path.name(), at.reason))
    }
}

impl Engine {
    /// The way that a tagged send of `buffer` would go now. Nothing is sent, and the bytes are not touched.
    pub fn explain(&self, endpoint: EndpointId, buffer: Buffer) -> Result<Explanation> {
        let id = self.peer_of(endpoint)?;
        buffer.check(0, buffer.len())?;
        let envelope = Envelope::Tag { tag: 0, ticket: 0 };
        let (peer, send) =
            (&self.peers[id], Send::new(id, Some(endpoint), envelope, buffer, Notify::Nobody));
        let on_one_machine: &[Path] = match send.buffer.gpu() {
            Some(_) => &[Path::GpuIpc, Path::GpuBounce, Path::Shm],
            None => &[Path::Cma, Path::Shm],
        };
        let faster = on_one_machine.iter().chain(&[Path::VerbsRdma, Path::Verbs]);
        let mut ruled_out = Vec::new();
        for &path in faster.filter(|_| peer.path != Path::Loopback) {
            match self.obstacle(path, &send, peer) {
                Some(reason) => ruled_out.push(Obstacle { path, reason }),
                None => return Ok(Explanation { path, ruled_out }),
            }
        }
        Ok(Explanation { path: peer.path, ruled_out })
    }

    fn obstacle(&self, path: Path, send: &Send, peer: &Peer) -> Option<String> {
        let link =
            if matches!(path, Path::VerbsRdma | Path::Verbs) { Path::Verbs } else { Path::Shm };
        match path {
            _ if path == peer.path => None,
            Path::Shm => Some(self.against_shm(peer)),
            Path::Verbs => Some(self.against_verbs(peer)),
            _ if link != peer.path => Some(format!("it needs {}", link.name())),
            _ if self.is_eager(send, peer) => Some(self.against_rendezvous(send, peer)),
            Path::VerbsRdma => self.against_rdma(send, peer).or_else(|| declined(path, send, peer)),
            _ => self.against_plan(path, send, peer),
        }
    }

    /// Has the receiver's planner choose, and puts its reason against `path` into words.
    fn against_plan(&self, path: Path, send: &Send, peer: &Peer) -> Option<String> {
        let (gpu, hidden) = (send.buffer.gpu(), self.why_hidden(send, peer));
        let memory = if gpu.is_some() && hidden.is_none() { Memory::Gpu } else { Memory::Pageable };
        let unreachable = hidden.or_else(|| self.why_unreachable(send, peer));
        let (side, refused) =
            (Side { memory, visible: unreachable.is_none() }, why_refused(path, send, peer));
        let choice = choose(&Situation {
            source: side,
            sink: side,
            len: send.len,
            scheme: self.context.config().rendezvous_scheme,
            may_read: refused.is_none(),
            may_write: refused.is_none(),
            may_bounce: refused.is_none(),
            bounces_any_length: gpu.is_some_and(|at| at.driver.exports_are_scarce()),
            sender_leads: false,
            load: Load::Alone,
        });
        match if path == Path::GpuBounce { choice.against_bounce } else { choice.against_direct }? {
            Reason::Scheme => Some(STREAMS.into()),
            Reason::OutOfReach => unreachable,
            Reason::TooShort => {
                Some(format!("under {WORTH_BOUNCING} bytes, staging through the host is faster"))
            }
            Reason::Refused => refused,
        }
    }

    fn against_shm(&self, peer: &Peer) -> String {
        let address = peer.address.as_ref();
        match peer.ledger.cause_against(Path::Shm) {
            Some(cause) => return cause.to_string(),
            None if !self.context.config().transports.shm => "UCX_TLS leaves it out",
            None if !self.address.identity.local => "this worker could not open a local socket",
            None if address.is_some_and(|address| !self.may_be_local(address)) => {
                "the peer is on another host, or in another network namespace"
            }
            None if address.is_some_and(|address| !address.identity.local) => {
                "the peer's settings leave it out"
            }
            None => "the peer is on another host or in another network namespace, or leaves it out",
        }
        .into()
    }

    fn against_verbs(&self, peer: &Peer) -> String {
        let cause = [Path::Verbs, Path::VerbsRdma]
            .into_iter()
            .find_map(|path| peer.ledger.cause_against(path));
        match cause {
            Some(cause) => return cause.to_string(),
            None if !self.context.config().transports.verbs => "UCX_TLS leaves it out",
            None if self.context.ports.is_empty() => {
                "no RDMA port is active here, or UCX_NET_DEVICES leaves them out"
            }
            None => "the peer has no RDMA port that it may use",
        }
        .into()
    }

    fn against_rendezvous(&self, send: &Send, peer: &Peer) -> String {
        let threshold = self.threshold(send, peer);
        match self.context.config().rendezvous_threshold {
            Some(_) => {
                format!("UCX_RNDV_THRESH keeps it for messages of {threshold} bytes or more")
            }
            None => format!(
                "messages under {threshold} bytes go at once, without waiting for their receive"
            ),
        }
    }

    fn against_rdma(&self, send: &Send, peer: &Peer) -> Option<String> {
        if self.context.config().rendezvous_scheme == Scheme::Stream {
            return Some(STREAMS.into());
        }
        if send.buffer.contiguous().is_none() {
            return Some("the buffer is in several pieces".into());
        }
        let reason = self.nics.pinner.obstacle(send.memory, send.len)?;
        let cause = peer.ledger.cause_against(Path::VerbsRdma);
        Some(cause.map_or(reason.into(), |cause| format!("{reason} ({cause})")))
    }

    /// Why an offer would not even say what memory the buffer is.
    fn why_hidden(&self, send: &Send, peer: &Peer) -> Option<String> {
        let allowed = self.context.config().transports;
        let reason = match send.buffer.gpu() {
            None if !allowed.cma => "UCX_TLS leaves it out",
            Some(at) if !allowed.ipc_of(at.driver.vendor()) => "UCX_TLS leaves out GPU IPC",
            Some(_) if peer.refusals.exports => "the peer's GPU is of another vendor",
            _ => return None,
        };
        Some(reason.into())
    }

    /// Why the peer could not address the buffer.
    fn why_unreachable(&self, send: &Send, peer: &Peer) -> Option<String> {
        if send.buffer.contiguous().is_none() {
            return Some("a buffer in several pieces needs a receive buffer in one".into());
        }
        let location = send.buffer.gpu().filter(|_| !peer.is_in_this_process())?;
        self.exports.obstacle(location, send.len)
    }
}

fn why_refused(path: Path, send: &Send, peer: &Peer) -> Option<String> {
    let noted = |stands: bool| peer.ledger.cause_against(path).filter(|_| stands);
    let cause = match path {
        // This reads a word of the peer's, and so finds a refusal before the first long message does.
        Path::Cma => {
            (peer.link.shm().and_then(|link| link.verify_peer().err())).or(noted(peer.refusals.cma))
        }
        Path::GpuBounce => noted(clock::now() < peer.refusals.bounce),
        _ => None,
    };
    cause.map(|cause| cause.to_string()).or_else(|| declined(path, send, peer))
}

fn declined(path: Path, send: &Send, peer: &Peer) -> Option<String> {
    peer.refusals.declined[usize::from(send.memory.on_gpu())].then(|| {
        peer.ledger.cause_against(path).map_or_else(
            || {
                "the peer could not use it for the last such message; its own report says why"
                    .into()
            },
            |cause| cause.to_string(),
        )
    })
}
