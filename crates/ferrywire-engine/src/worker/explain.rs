//! Says which path a message would take, and why not a faster one.

use crate::error::Result;
use crate::ids::{EndpointId, Token};
use crate::kinds::Path;
use crate::memory::Buffer;
use crate::proto::{Protocols, Sender};
use crate::wire::Envelope;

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

pub(super) fn explain(proto: &Protocols, to: EndpointId, buffer: Buffer) -> Result<Explanation> {
    let message = proto.message(to, Envelope::Tag { tag: 0, ticket: 0 }, buffer, Token(0))?;
    let (links, peer, buffer) = (&proto.io.links, message.peer, &message.buffer);
    buffer.check(0, buffer.len())?;
    let (on_gpu, mut ruled_out) = (buffer.gpu().is_some(), Vec::new());
    for (link, reason) in links.faster_links(peer) {
        let needs_it = |&path| Obstacle { path, reason: format!("it needs {}", link.path.name()) };
        let is_lost = |path: &&Path| !links[peer].capabilities.direct_paths(on_gpu).contains(path);
        ruled_out.extend(link.direct_paths(on_gpu).iter().filter(is_lost).map(needs_it));
        ruled_out.push(Obstacle { path: link.path, reason });
    }
    let limit = Sender::eager_limit(links, &message);
    let is_eager =
        proto.sender.is_eager(links, &message, 0) && !Sender::offers_briefly(&proto.io, &message);
    let eager = is_eager.then(|| match links.context.config().rendezvous_threshold {
        Some(_) => format!("UCX_RNDV_THRESH keeps it for messages of {limit} bytes or more"),
        None => {
            format!("messages under {limit} bytes go at once, without waiting for their receive")
        }
    });
    for &path in links[peer].capabilities.direct_paths(on_gpu) {
        match eager.clone().or_else(|| proto.io.movers.against(links, peer, path, buffer)) {
            Some(reason) => ruled_out.push(Obstacle { path, reason }),
            None => return Ok(Explanation { path, ruled_out }),
        }
    }
    Ok(Explanation { path: links[peer].path(), ruled_out })
}
