//! Bytes at each of a live worker's sockets, and in answer to its own dial, from someone who knows no secret.

use std::net::SocketAddr;

use super::{Input, turn, worker};
use crate::os::local_socket::LocalSocket;
use crate::os::tcp_socket::TcpSocket;
use crate::transport::Connection;
use crate::wire::Address;
use crate::wire::greeting::Greeting;
use crate::{Engine, Event};

/// Nothing that the input says may get it a link, or past a listener that has a secret.
pub fn connections(input: &[u8]) {
    let mut input = Input(input);
    let secret = input.pick(&[None, Some([1, 2])]);
    let mut engine = worker(&[("TLS", "shm,tcp")], secret);
    let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
    let (own, acceptor) = (engine.address().worker_id(), engine.address().sockets[0]);
    let (_, listener) = engine.listen(any_port).expect("a listener");
    let mut sockets: Vec<TcpSocket> = Vec::new();
    for _ in 0..16 {
        let action = input.below(7);
        let bytes = if input.below(4) == 0 {
            let len = input.below(200);
            input.bytes(len).to_vec()
        } else {
            let mut bytes = [&Greeting::Rejected.encode()[..8], &input.words(&[own])].concat();
            bytes.resize(Greeting::LEN, 0);
            bytes
        };
        match action {
            0 => break,
            1 => sockets.extend(TcpSocket::connect(acceptor, None)),
            2 => sockets.extend(TcpSocket::connect(listener, None)),
            3 => sockets.extend(dialled_by(&mut engine, any_port)),
            4 => {
                let ring = Connection::create().ok().filter(|_| input.below(4) != 0);
                let socket = LocalSocket::connect(own).ok().flatten().expect("a local socket");
                let _ = socket.send(&bytes, ring.as_ref().map(|(_, file)| file.descriptor()));
            }
            5 => drop(sockets.pop()),
            _ => {}
        }
        if let Some(socket) = sockets.last().filter(|_| action != 4) {
            let _ = socket.send(&bytes);
        }
        turn(&mut engine);
        while let Some(event) = engine.next_event() {
            assert!(secret.is_none() || !matches!(event, Event::ConnectionRequest(..)));
        }
        assert!(engine.proto.io.links.peers.values().all(|peer| !peer.link.is_connected()));
    }
}

/// The far end of a connection that the worker makes to an address that now leads to someone else.
fn dialled_by(engine: &mut Engine, at: SocketAddr) -> Option<TcpSocket> {
    let impostor = TcpSocket::listen(at).ok()?;
    let mut address =
        Address { sockets: vec![impostor.local_address().ok()?], ..engine.address().clone() };
    address.identity.worker = crate::os::process::random().ok()?;
    engine.connect(&address, true).ok()?;
    impostor.accept().ok()?.map(|(socket, _)| socket)
}
