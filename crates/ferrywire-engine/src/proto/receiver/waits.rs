//! The receives and the messages that wait, for a snapshot.

use super::receives::{Receive, Receiver};
use crate::proto::io::{Io, Notify};
use crate::proto::store::{Body, Held};
use crate::snapshot::{self, Bits, Pending, Posted, Unexpected};

impl Receiver {
    /// Gets and atomics are left to their initiator.
    pub(crate) fn describe(&self, io: &Io, worker: &mut snapshot::Worker) {
        for (tag, mask, receive) in self.posted.iter() {
            let (bytes, memory) = (receive.buffer.len(), receive.buffer.kind().name());
            worker.posted.add(|| Posted {
                tag: Bits(tag),
                mask: Bits(mask),
                bytes,
                memory: memory.into(),
            });
        }
        worker.unexpected_bytes = self.store.bytes();
        self.store.iter().for_each(|held| worker.unexpected.add(|| unexpected(io, held)));
        for receive in self.receives.values() {
            let (operation, tag) = match receive.notify {
                // An active message's payload has no tag.
                Notify::Application(_) => {
                    ("receive", Some(Bits(receive.tag)).filter(|tag| tag.0 != 0))
                }
                Notify::Put => ("incoming_put", None),
                _ => continue,
            };
            worker.pending.add(|| Pending {
                tag,
                bytes: Some(receive.len),
                ..io.pending(operation, receive.peer, obstacle(receive))
            });
        }
    }
}

fn unexpected(io: &Io, held: &Held) -> Unexpected {
    let state = match held.body {
        _ if held.whole().is_some() => "arrived",
        Body::Eager(_) | Body::Fetching => "arriving",
        Body::Offer(_) => "offered",
        Body::Lost(_) => "lost",
    };
    Unexpected {
        peer: io.links.peers.get(held.peer).map(|peer| peer.name_in_snapshot()),
        tag: held.position.map(|_| Bits(held.tag)),
        bytes: held.len,
        state: state.into(),
    }
}

fn obstacle(receive: &Receive) -> &'static str {
    match &receive.transfer {
        _ if receive.is_shared() => "the sender to finish its copy",
        _ if receive.life.is_over() => "its last copy to end, or its answer to be written",
        Some(transfer) if transfer.pull.is_some() => "its copy from the sender's buffer",
        _ => "the sender to send the rest of the payload",
    }
}
