//! A worker's snapshot, gathered from its protocols.

use super::protocols::Protocols;
use crate::snapshot::{self, worker_name};
use crate::transport::Peer;

impl Protocols {
    pub(crate) fn snapshot(&self) -> snapshot::Worker {
        let Self { io, sender, receiver, streams, endpoints, initiator, ordered, .. } = self;
        let mut worker = snapshot::Worker {
            id: worker_name(io.links.address.worker_id()),
            peers: io.links.peers.values().map(Peer::snapshot).collect(),
            ..Default::default()
        };
        receiver.describe(io, &mut worker);
        let pending = &mut worker.pending;
        sender.list_pending(io, pending);
        self.channels.list_pending(io, pending);
        for peer in io.links.peers.keys() {
            let unwritten = ("send", io.unwritten_sends(peer), "the peer to read from the link");
            let all = initiator.waits(peer).into_iter().chain([unwritten]);
            for (operation, count, obstacle) in all.filter(|&(_, count, _)| count != 0) {
                pending
                    .add(|| snapshot::Pending { count, ..io.pending(operation, peer, obstacle) });
            }
        }
        for (id, endpoint) in &endpoints.all {
            let (count, peer) = (streams.streams[id].receives(), endpoint.peer);
            if count != 0 {
                let one = || io.pending("stream_receive", peer, "the peer to send on the stream");
                pending.add(|| snapshot::Pending { count, ..one() });
            }
        }
        for endpoint in endpoints.closing.iter().filter_map(|&id| endpoints.all.get(id)) {
            pending.add(|| io.pending("close", endpoint.peer, "the endpoint's operations to end"));
        }
        for booking in ordered.calls.values() {
            let (Some(call), endpoint) = (&booking.call, endpoints.all.get(booking.endpoint))
            else {
                continue;
            };
            let operation = if call.mask.is_some() { "receive" } else { "tag_send" };
            let peer = endpoint.map(|endpoint| endpoint.peer).unwrap_or_default();
            pending.add(|| snapshot::Pending {
                tag: Some(snapshot::Bits(call.tag)),
                bytes: Some(call.buffer.len()),
                ..io.pending(operation, peer, "the GPU stream to reach it")
            });
        }
        worker
    }
}
