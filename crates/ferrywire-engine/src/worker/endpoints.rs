//! The calls that open and close endpoints and listeners.

use std::net::SocketAddr;

use super::engine::Engine;
use super::explain::{Explanation, explain};
use super::failure::reap;
use crate::error::{Error, Result};
use crate::ids::{EndpointId, ListenerId, PeerId, Token};
use crate::kinds::Path;
use crate::memory::Buffer;
use crate::proto::{Completion, Event, Op, Owner, Protocols, Started};
use crate::report::Traffic;
use crate::transport::ConnectionRequest;
use crate::wire::Address;

/// How an endpoint stands.
#[derive(Clone, Debug)]
pub struct EndpointInfo {
    /// The link in use, or the one expected before the first operation.
    pub link: Path,
    /// The peer's worker id.
    pub peer: u64,
    /// The local and remote socket, for an endpoint that was made through a listener.
    pub sockets: Option<(SocketAddr, SocketAddr)>,
    /// Why it has failed, in short and at length.
    pub failure: Option<(Error, String)>,
    /// What this worker has sent to that peer.
    pub traffic: Vec<Traffic>,
}

impl Engine {
    /// An endpoint to the worker at `address`. The link is made at the first operation, or at once if `watch` asks for
    /// the peer's death to be noticed from now on.
    pub fn connect(&mut self, address: &Address, watch: bool) -> Result<EndpointId> {
        self.call(|Protocols { io, endpoints, streams, .. }| {
            let peer = io.links.peer_at(address)?;
            endpoints.open(io, streams, peer, false).inspect(|_| {
                if watch {
                    io.wireup.watch(&mut io.links, peer);
                }
            })
        })
    }

    /// An endpoint to this worker that is paired with another such endpoint, and not with itself.
    pub fn connect_twin(&mut self) -> Result<EndpointId> {
        self.call(|Protocols { io, endpoints, streams, .. }| {
            let peer = io.links.peer_at(&io.links.address.clone())?;
            endpoints.open(io, streams, peer, true)
        })
    }

    /// Listens for clients. Returns the address in use, with its port if `at` had none.
    pub fn listen(&mut self, at: SocketAddr) -> Result<(ListenerId, SocketAddr)> {
        self.proto.io.wireup.listen(&self.proto.io.links, at)
    }

    /// Stops listening, and rejects the clients that the application has not heard of.
    pub fn close_listener(&mut self, id: ListenerId) {
        self.proto.io.wireup.close_listener(id);
        let is_knock =
            |event: &Event| matches!(event, Event::ConnectionRequest(at, _) if *at == id);
        self.proto.io.events.queue.retain(|event| !is_knock(event));
    }

    /// Connects to a listener. The endpoint can be used at once, and fails if the connection does.
    pub fn connect_socket(
        &mut self,
        to: SocketAddr,
        from: Option<SocketAddr>,
        client_id: u64,
    ) -> Result<EndpointId> {
        let dialled =
            self.proto.io.wireup.connect_socket(&mut self.proto.io.links, to, from, client_id)?;
        self.open_private(dialled)
    }

    /// Takes a client on, whichever worker's listener it came to.
    pub fn accept(&mut self, request: ConnectionRequest) -> Result<EndpointId> {
        let accepted = self.proto.io.links.accept(request)?;
        self.open_private(accepted)
    }

    fn open_private(
        &mut self,
        (peer, sockets): (PeerId, (SocketAddr, SocketAddr)),
    ) -> Result<EndpointId> {
        self.call(|Protocols { io, endpoints, streams, .. }| {
            let id = endpoints.open(io, streams, peer, false)?;
            // If the link has failed already, an event is to say so.
            (endpoints.all[id].sockets, endpoints.all[id].failure) =
                (Some(Box::new(sockets)), None);
            Ok(id)
        })
    }

    /// How an endpoint stands.
    pub fn endpoint_info(&self, endpoint: EndpointId) -> Result<EndpointInfo> {
        let endpoint = self.proto.endpoints.all.get(endpoint).ok_or(Error::CLOSED)?;
        let peer = &self.proto.io.links[endpoint.peer];
        let explain = |error: Error| match &*peer.failure_detail {
            "" => (error, error.to_string()),
            detail => (error, format!("{error} ({detail})")),
        };
        Ok(EndpointInfo {
            link: peer.path(),
            peer: peer.worker,
            sockets: endpoint.sockets.as_deref().copied(),
            failure: endpoint.failure.map(explain),
            traffic: peer.ledger.traffic(),
        })
    }

    /// The way that a tagged send of `buffer` would go now. Nothing is sent, and the bytes are not touched.
    pub fn explain(&self, endpoint: EndpointId, buffer: Buffer) -> Result<Explanation> {
        explain(&self.proto, endpoint, buffer)
    }

    /// Closes an endpoint. Unless `force`, it completes as a flush does, and sends that await a receive carry on.
    /// With `force` it waits for nothing. Either way, the operations that it ends at once complete before it does.
    pub fn close(&mut self, id: EndpointId, force: bool, token: Token) -> Started {
        self.notice_fork();
        let (is_inherited, proto) = (self.is_inherited(), &mut self.proto);
        if proto.endpoints.all.get(id).is_none_or(|at| matches!(at.owner, Owner::Nobody { .. })) {
            return Started::OK;
        }
        let (events, place) = (proto.io.events.queue.len(), proto.endpoints.closing.len());
        let failed = proto.begin_close(id, force);
        let started = match failed {
            Some(result) => Started::Done(Completion::of(result)),
            None if force => {
                proto.abandon(id);
                reap(proto, is_inherited);
                Started::OK
            }
            None => self.started(token, |proto| {
                proto.close_in_order(id, token);
                Ok(Op::Other)
            }),
        };
        self.call(|proto| proto.finish_closing(place));
        // Event loops count on one more turn after a forced close.
        let is_late = self.proto.io.events.queue.len() != events || (force && failed.is_none());
        if is_late { self.postpone(token, started) } else { started }
    }
}
