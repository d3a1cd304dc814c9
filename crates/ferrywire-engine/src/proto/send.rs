//! Starts messages, and writes each as eager frames or as an offer when its turn comes.

use std::collections::VecDeque;

use super::credit::MAX_EAGER;
use super::transmit::Step;
use crate::error::Result;
use crate::kinds::Path;
use crate::memory::{Buffer, Region};
use crate::os::process;
use crate::policy::tuning::{
    FRAGMENT, RENDEZVOUS_FAR_RING, RENDEZVOUS_GPU, RENDEZVOUS_NEAR_RING, RENDEZVOUS_RING,
    RENDEZVOUS_TCP, STAGED_AHEAD,
};
use crate::state::{
    After, EndpointId, Engine, Id, Life, Notify, Op, Outgoing, Peer, PeerId, Phase, Protocol, Send,
    SendId,
};
use crate::transport::{Outbound, Payload, ShmLink};
use crate::wire::frame::{Frame, Kind, MAX_PAYLOAD};
use crate::wire::{Envelope, Exposure};

/// The shortest host payload that goes by rendezvous on a ring.
pub(super) fn rendezvous_shm(link: Option<&ShmLink>) -> usize {
    match process::is_amd() {
        true if link.is_some_and(ShmLink::is_far) => RENDEZVOUS_FAR_RING,
        true => RENDEZVOUS_NEAR_RING,
        false => RENDEZVOUS_RING,
    }
}

impl Send {
    #[inline(always)]
    pub(super) fn new(
        peer: PeerId,
        endpoint: Option<EndpointId>,
        envelope: Envelope,
        buffer: Buffer,
        notify: Notify,
    ) -> Self {
        Self {
            peer,
            endpoint,
            envelope,
            extra: Vec::new(),
            memory: buffer.kind(),
            len: buffer.len(),
            buffer,
            protocol: Protocol::Auto,
            synchronous: false,
            shown: false,
            notify,
            life: Life::default(),
            phase: Phase::Queued,
            path: None,
            receive: 0,
            cursor: 0,
            staged: VecDeque::new(),
            lease: None,
            withdrawn: None,
            flushes: 0,
        }
    }

    /// Lets a tagged message that will await its match be taken back without the peer's help.
    fn take_ticket(&mut self, peer: &mut Peer) {
        if let (Envelope::Tag { ticket: ticket @ 0, .. }, Some(link), 0) =
            (&mut self.envelope, peer.link.shm_mut(), self.cursor)
        {
            *ticket = link.take_ticket();
        }
    }
}

impl Engine {
    pub(super) fn start_send(&mut self, send: Send) -> Result<Op> {
        send.buffer.check(0, send.len)?;
        let peer = &self.peers[send.peer];
        peer.failure.map_or(Ok(()), Err)?;
        let stage_now = send.buffer.gpu().is_some()
            && peer.backlog.len() < STAGED_AHEAD
            && self.is_eager(&send, peer);
        // An access has passed its barriers already, and the answer to a get has none.
        let is_message = matches!(send.notify, Notify::Application(_));
        let offer_now = peer.path == Path::Shm
            && peer.rma.fenced == 0
            && peer.link.can_write()
            && !peer.has_frames()
            && send.buffer.gpu().is_none()
            && !self.is_eager(&send, peer);
        let (peer, len) = (send.peer, send.len);
        self.peers[peer].rma.replies += usize::from(send.endpoint.is_none());
        let endpoint = send.endpoint.and_then(|id| self.endpoints.get_mut(id));
        let id = self.sends.insert(Send { flushes: self.flushes, ..send });
        if let Some(endpoint) = endpoint {
            endpoint.add_send(id, |send| self.sends.contains_key(send));
        }
        if stage_now && let Err(error) = self.download(id, 0, len) {
            self.abort_send(id, error);
        }
        if !(offer_now && self.write_offer(peer, id)) {
            let enqueue = if is_message { Self::enqueue_fenced } else { Self::enqueue };
            enqueue(self, peer, Outgoing::Send(id));
        }
        Ok(Op::Send(id))
    }

    /// The length from which a message like this one goes by rendezvous.
    pub(super) fn threshold(&self, send: &Send, peer: &Peer) -> usize {
        self.context.config().rendezvous_threshold.unwrap_or(match peer.path {
            Path::Tcp => RENDEZVOUS_TCP,
            _ if send.buffer.gpu().is_some() => RENDEZVOUS_GPU,
            Path::Verbs => self.nic_threshold(send),
            _ => rendezvous_shm(peer.link.shm()),
        })
    }

    pub(super) fn is_eager(&self, send: &Send, peer: &Peer) -> bool {
        match send.protocol {
            Protocol::Eager => true,
            Protocol::Rendezvous => false,
            Protocol::Auto if send.envelope.needs_credit() && peer.wants_offers => false,
            // Registered memory can be revoked between two fragments, and only an offer can be given up half way.
            Protocol::Auto
                if send.endpoint.is_none()
                    && send.len > peer.link.max_payload().max(MAX_PAYLOAD) =>
            {
                false
            }
            Protocol::Auto => {
                send.extra.len() + send.len < self.threshold(send, peer) && send.len <= MAX_EAGER
            }
        }
    }

    /// Writes the next frame of the message at the front of the backlog.
    pub(super) fn write_message(&mut self, peer: PeerId, id: SendId) -> Step {
        let Some(send) = self.sends.get(id).filter(|send| !send.life.is_over()) else {
            self.peers[peer].backlog.pop_front();
            return Step::Moved;
        };
        let written = if send.cursor != 0 {
            Ok(self.write_fragment(peer, id))
        } else if let Err(error) = send.buffer.check(0, send.len) {
            Err(error)
        } else if send.staged.front().is_some_and(|staged| !staged.ready) {
            Ok(Step::Stuck)
        } else if let Some(staged) = self.sends[id].staged.pop_front() {
            self.sends[id].buffer = staged.buffer;
            Ok(Step::Moved)
        } else if !self.is_eager(&self.sends[id], &self.peers[peer]) {
            let written = self.write_offer(peer, id);
            self.peers[peer].backlog.pop_front_if(|_| written);
            Ok(if written { Step::Moved } else { Step::Stuck })
        } else if self.sends[id].buffer.gpu().is_some() {
            self.download(id, 0, self.sends[id].len).map(|()| Step::Moved)
        } else {
            let region = self.sends[id].buffer.region().cloned();
            let entered = region.as_deref().map(Region::enter).transpose();
            entered.map(|_entered| self.write_fragment(peer, id))
        };
        written.unwrap_or_else(|error| {
            self.abort_send(id, error);
            Step::Moved
        })
    }

    /// False if the link is full.
    fn write_offer(&mut self, peer: PeerId, id: SendId) -> bool {
        let source = self.expose_source(id);
        if matches!(source, Exposure::Gpu { .. }) {
            self.peers[peer].gpu_traffic.offered(self.pace.now);
        }
        let send = &mut self.sends[id];
        send.take_ticket(&mut self.peers[peer]);
        send.shown = source.is_reachable();
        let offer =
            Frame::Offer { envelope: send.envelope, len: send.len, send: id.word(), source };
        let written = self.peers[peer].write(&offer, &send.extra, None);
        if written {
            send.phase = Phase::Sent;
        }
        written
    }

    fn write_fragment(&mut self, peer_id: PeerId, id: SendId) -> Step {
        let (peer, send) = (&mut self.peers[peer_id], &mut self.sends[id]);
        let most = match peer.backlog.len() {
            _ if matches!(peer.path, Path::Tcp | Path::Verbs) || send.endpoint.is_none() => {
                usize::MAX
            }
            1 => (send.len / 4).clamp(FRAGMENT, MAX_PAYLOAD),
            // The reader is behind, so the copies overlap anyway.
            _ => MAX_PAYLOAD,
        };
        if send.synchronous {
            send.take_ticket(peer);
        }
        let len = (send.len - send.cursor).min(most);
        let payload = Some(Payload { buffer: &send.buffer, offset: send.cursor, len });
        let (first, needs_credit) = (send.cursor == 0, send.envelope.needs_credit());
        let written = match send.envelope {
            _ if !first => {
                peer.link.write(&Outbound { kind: Kind::More, head: &[], extra: &[], payload })
            }
            _ if needs_credit && !peer.has_credit() => false,
            Envelope::Tag { tag, .. }
                if len == send.len && len <= FRAGMENT && !send.synchronous =>
            {
                peer.link.write(&Outbound {
                    kind: Kind::Tag,
                    head: &tag.to_le_bytes(),
                    extra: &[],
                    payload,
                })
            }
            envelope => {
                let message = Frame::Message {
                    envelope,
                    len: send.len,
                    send: if send.synchronous { id.word() } else { 0 },
                };
                peer.write(&message, &send.extra, payload)
            }
        };
        if !written {
            return Step::Stuck;
        }
        if first && needs_credit {
            peer.spend_credit(send.len);
        }
        if send.endpoint.is_some() {
            peer.last_payload = peer.link.queued();
        }
        send.cursor += len;
        if send.cursor == send.len {
            peer.backlog.pop_front();
            self.await_written(id);
        }
        Step::Moved
    }

    /// The link has taken the whole of an eager message.
    fn await_written(&mut self, id: SendId) {
        let send = &mut self.sends[id];
        send.phase = Phase::Sent;
        send.life.holds += 1;
        if !send.synchronous {
            send.life.end(Ok(()));
        }
        let peer = send.peer;
        self.once_written(peer, After::Send(id));
    }

    /// Ends a send whose own side has failed, and tells a receive that awaits it.
    pub(super) fn abort_send(&mut self, id: SendId, error: crate::error::Error) {
        let Some(send) = self.sends.get(id) else { return };
        let (peer, receive) = match send.envelope {
            Envelope::Reply { receive } => (send.peer, receive),
            _ => (send.peer, send.receive),
        };
        self.end_send(id, Err(error));
        if receive != 0 {
            self.answer(peer, Frame::Abort { receive, result: Err(error) });
        }
    }
}
