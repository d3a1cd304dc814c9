//! The end of sends and receives.

use crate::error::Result;
use crate::kinds::Path;
use crate::state::{After, Completion, Engine, Notify, PeerId, Phase, ReceiveId, SendId};
use crate::wire::frame::Frame;

impl Engine {
    /// Gives a send its outcome. It completes when nothing holds its buffer.
    pub(crate) fn end_send(&mut self, id: SendId, result: Result<()>) {
        if let Some(send) = self.sends.get_mut(id) {
            send.life.end(result);
            self.settle_send(id);
        }
    }

    /// Lets go of one hold, which ended with `result`.
    pub(crate) fn release_send(&mut self, id: SendId, result: Result<()>) {
        self.sends[id].life.release(result);
        self.settle_send(id);
    }

    fn settle_send(&mut self, id: SendId) {
        let Some(result) = self.sends[id].life.settled() else { return };
        let Some(send) = self.sends.remove(id) else { return };
        if let Some(peer) =
            self.peers.get_mut(send.peer).filter(|_| result.is_ok() && send.endpoint.is_some())
        {
            if send.shown {
                let streamed = matches!(send.phase, Phase::Streaming);
                peer.refusals.declined[usize::from(send.memory.on_gpu())] = streamed;
            }
            peer.ledger.count(send.path.unwrap_or(peer.path), send.memory, send.buffer.len());
        }
        self.store.recycle(send.extra);
        if let ticket @ 1.. = send.envelope.ticket() {
            let link = self.peers.get_mut(send.peer).and_then(|peer| peer.link.shm_mut());
            link.into_iter().for_each(|link| link.return_ticket(ticket));
        }
        if let (None, Some(peer)) = (send.endpoint, self.peers.get_mut(send.peer)) {
            peer.rma.replies -= 1;
        }
        match send.notify {
            Notify::Application(token) => self.complete(token, Completion::of(result)),
            Notify::Access(token) => self.access_done(send.peer, token, result),
            _ => {}
        }
    }

    /// Gives a receive its outcome. It completes when nothing holds its buffer and its sender has been told.
    pub(crate) fn end_receive(&mut self, id: ReceiveId, result: Result<()>) {
        if let Some(receive) = self.receives.get_mut(id) {
            receive.life.end(result);
            self.stop_sharing(id);
            self.settle_receive(id);
        }
    }

    pub(crate) fn release_receive(&mut self, id: ReceiveId, result: Result<()>) {
        self.receives[id].life.release(result);
        self.settle_receive(id);
    }

    pub(crate) fn settle_receive(&mut self, id: ReceiveId) {
        let Some(receive) = self.receives.get_mut(id) else { return };
        let Some(result) = receive.life.settled() else { return };
        let peer = self.peers.get(receive.peer);
        let path = peer.map(|peer| receive.path.unwrap_or(peer.path));
        if let Some(path) = path.filter(|_| receive.send != 0) {
            // The application may never progress again once this completes, so the answer is written first.
            let (peer, send) = (receive.peer, std::mem::take(&mut receive.send));
            let done = || Frame::Done { send, result, path };
            if !self.peers[peer].write_line(done()) {
                receive.life.holds += 1;
                return self.answer_then(peer, done(), Some(After::Receive(id)));
            }
        }
        let Some(receive) = self.receives.remove(id) else { return };
        match receive.notify {
            Notify::Application(token) => {
                let received = Completion::received(receive.tag, receive.sent, receive.len);
                self.complete(
                    token,
                    Completion { result: result.and(received.result), ..received },
                );
            }
            Notify::Access(token) => {
                if let Some((peer, path)) =
                    self.peers.get(receive.peer).zip(path).filter(|_| result.is_ok())
                {
                    peer.ledger.count(path, receive.buffer.kind(), receive.len);
                }
                self.access_done(receive.peer, token, result);
            }
            Notify::Put => self.put_landed(receive.peer, result),
            Notify::Nobody => {}
            Notify::Stream(endpoint) => {
                self.stream_landed(endpoint, receive.buffer, result.map(|()| receive.len))
            }
            Notify::Fetched(endpoint, message) => {
                self.stream_fetched(endpoint, message, result.map(|()| receive.buffer.into_vec()))
            }
        }
    }

    /// Does what waited for a frame to be written to `peer`, or for that to fail.
    pub(crate) fn after(&mut self, peer: PeerId, after: After, result: Result<()>) {
        match after {
            After::Send(id) => self.release_send(id, result),
            After::Short { token, memory, len } => {
                if result.is_ok() {
                    self.peers[peer].ledger.count(Path::Tcp, memory, len);
                }
                self.complete(token, Completion::of(result));
            }
            // The bytes have arrived, whether or not their sender hears of it.
            After::Receive(id) => self.release_receive(id, Ok(())),
            After::Access(token) => self.access_done(peer, token, result),
            After::Barrier => self.pass_barrier(peer, result),
            After::Drop { .. } => {}
        }
    }
}
