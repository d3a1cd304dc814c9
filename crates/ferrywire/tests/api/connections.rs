//! Streams, listeners, closing and failure.

use std::sync::mpsc;

use ferrywire::{ErrorKind, Listener, Path};

use crate::pair::{EXACT, LARGE, Pair, assert_carried_by, context, pairs, pattern};

fn listen(pair: &Pair) -> Listener {
    pair.receiver.listen("127.0.0.1:0".parse().unwrap()).unwrap()
}

#[test]
fn a_stream_keeps_order_but_no_boundaries() {
    for pair in pairs() {
        let connected =
            (pair.link != Path::Loopback).then(|| pair.receiver.connect(&pair.sender.address()));
        let connected = connected.transpose().unwrap();
        let back = connected.as_ref().unwrap_or(&pair.endpoint);
        let bytes = pattern(LARGE + 4, 1);
        let sends = [&bytes[..3], &bytes[3..]].map(|part| pair.endpoint.send_stream(part.to_vec()));

        assert!(pair.finish(back.receive_stream_exact(vec![0u8; LARGE])) == bytes[..LARGE]);
        let rest = pair.outcome(back.receive_stream(vec![0u32; 8])).unwrap();
        assert_eq!((rest.len, &rest.buffer[0].to_ne_bytes()[..]), (4, &bytes[LARGE..][..4]));
        sends.into_iter().for_each(|send| drop(pair.finish(send)));
        pair.assert_path();
    }
}

#[test]
fn a_socket_connection_moves_to_the_best_link() {
    for pair in [Path::Shm, Path::Tcp].map(Pair::new) {
        let listener = listen(&pair);
        let taken = pair.receiver.listen(listener.local_address()).unwrap_err();
        assert_eq!(taken.kind(), ErrorKind::AddressInUse);

        let client = pair.sender.connect_socket(listener.local_address(), 42).unwrap();
        let send = client.send_stream(pattern(100, 2));
        let request = pair.until(|| listener.take());
        assert!(request.client_id() == 42 && request.client_address().ip().is_loopback());
        let server = pair.receiver.accept(request).unwrap();
        assert_eq!(pair.finish(server.receive_stream_exact(vec![0u8; 100])), pair.finish(send));

        let send = server.send(1, pattern(100, 3));
        assert_eq!(pair.finish(pair.sender.receive(1, EXACT, vec![0u8; 100])), pair.finish(send));
        assert_carried_by(&server, pair.link);
    }
}

#[test]
fn a_dropped_request_rejects_its_client() {
    let pair = Pair::new(Path::Shm);
    let listener = listen(&pair);
    let client = pair.sender.connect_socket(listener.local_address(), 0).unwrap();
    drop(pair.until(|| listener.take()));
    assert_eq!(pair.until(|| client.failure()).kind(), ErrorKind::Rejected);
}

#[test]
fn close_delivers_and_abort_cancels() {
    for pair in pairs() {
        let connect = || pair.sender.connect(&pair.receiver.address()).unwrap();
        let endpoint = connect();
        let send = endpoint.send(1, pattern(LARGE, 4));
        let closed = endpoint.close();
        assert!(
            pair.finish(pair.receiver.receive(1, EXACT, vec![0u8; LARGE])) == pair.finish(send)
        );
        pair.finish(closed);

        let endpoint = connect();
        let send = endpoint.send_sync(2, pattern(8, 5));
        endpoint.abort();
        let failed = pair.outcome(send).unwrap_err();
        assert_eq!((failed.error.kind(), failed.buffer), (ErrorKind::Canceled, pattern(8, 5)));
    }
}

#[test]
fn a_lost_peer_fails_its_operations_and_calls_back_once() {
    for pair in [Path::Shm, Path::Tcp].map(Pair::new) {
        let doomed = context(pair.link).worker().unwrap();
        let endpoint = pair.sender.connect_now(&doomed.address()).unwrap();
        let (notify, failures) = mpsc::channel();
        let notify_late = notify.clone();
        endpoint.on_failure(move |error| notify.send(error.kind()).unwrap());
        let send = endpoint.send_sync(1, pattern(8, 6));
        pair.until(|| (doomed.progress(), doomed.probe(1, EXACT)).1);
        drop(doomed);

        let failed = pair.outcome(send).unwrap_err();
        assert_eq!(
            (failed.error.kind(), failed.buffer),
            (ErrorKind::ConnectionReset, pattern(8, 6))
        );
        assert_eq!(pair.until(|| failures.try_recv().ok()), ErrorKind::ConnectionReset);
        endpoint.on_failure(move |error| notify_late.send(error.kind()).unwrap());
        assert_eq!(failures.try_iter().collect::<Vec<_>>(), [ErrorKind::ConnectionReset]);

        pair.finish(pair.endpoint.send(1, vec![1u8]));
        assert_eq!(pair.finish(pair.receiver.receive(1, EXACT, vec![0u8])), [1]);
        pair.assert_path();
    }
}
