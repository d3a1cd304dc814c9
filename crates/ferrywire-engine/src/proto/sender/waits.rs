//! What each send waits for, for a snapshot.

use super::sends::{Outgoing, Phase, Send, Sender};
use crate::ids::SendId;
use crate::proto::io::{Io, Notify};
use crate::snapshot::{Bits, Pending, Queue};
use crate::wire::Envelope;

impl Sender {
    /// Puts are left to their initiator.
    pub(crate) fn list_pending(&self, io: &Io, pending: &mut Queue<Pending>) {
        let sends = self.sends.iter();
        for (id, send) in sends.filter(|(_, at)| !matches!(at.message.notify, Notify::Access(_))) {
            let (operation, tag) = match send.message.envelope {
                Envelope::Tag { tag, .. } => ("tag_send", Some(Bits(tag))),
                Envelope::Active { .. } => ("am_send", None),
                Envelope::Stream { .. } => ("stream_send", None),
                Envelope::Put { .. } | Envelope::Reply { .. } => ("answer", None),
            };
            pending.add(|| Pending {
                tag,
                bytes: Some(send.message.buffer.len()),
                ..io.pending(operation, send.message.peer, self.obstacle(io, id, send))
            });
        }
    }

    fn obstacle(&self, io: &Io, id: SendId, send: &Send) -> &'static str {
        let message = &send.message;
        match (&send.phase, message.envelope) {
            _ if send.life.is_over() => "the link, a copy or the peer to let go of its buffer",
            _ if send.withdrawn.is_some() => "the peer to confirm that it is cancelled",
            _ if send.staged.iter().any(|staged| !staged.ready) => "a copy from the GPU",
            (Phase::Queued, _) => self.obstacle_in_queue(io, id, send),
            (Phase::Sent, _) if send.receive != 0 => "the peer to finish its copy",
            (Phase::Sent, Envelope::Tag { .. }) => "the peer to receive it",
            (Phase::Sent, Envelope::Active { .. }) => "the peer's handler to take its payload",
            (Phase::Sent, _) => "the peer to take its payload",
            (Phase::Recalled | Phase::Streaming, _) => "the peer to read from the link",
            (Phase::Bouncing(_), _) => "the peer to empty the GPU ring",
            (Phase::Writing(..), _) => "its copy into the peer's buffer",
        }
    }

    fn obstacle_in_queue(&self, io: &Io, id: SendId, Send { message, .. }: &Send) -> &'static str {
        let (outbox, peer) = (&self.outboxes[message.peer], &io.links[message.peer]);
        let is_it = |at: &Outgoing| matches!(at, &Outgoing::Send(other) if other == id);
        if !peer.link.can_write() {
            "the link to come up"
        } else if outbox.fenced.iter().flatten().any(is_it) {
            "the accesses before a fence"
        } else if !outbox.backlog.front().is_some_and(is_it) {
            "earlier sends to the same peer"
        } else if message.envelope.needs_credit()
            && !outbox.credit.is_within(peer.capabilities.window)
        {
            "credit, which the peer gives as it progresses"
        } else {
            "the peer to read from the link"
        }
    }
}
