//! Races that need a worker to stand still at a chosen point, and so one without a service thread.

use std::time::{Duration, Instant};

use crate::config::Config;
use crate::os::local_socket::LocalSocket;
use crate::{AmOptions, Buffer, Context, Engine, Event, Path, Started, Token};

fn worker() -> Engine {
    let mut config = Config::default();
    config.set("TLS", "shm").unwrap();
    Engine::new(Context::bare(config, None)).unwrap()
}

fn until<T>(engine: &mut Engine, mut found: impl FnMut(&mut Engine) -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        engine.progress();
        if let Some(found) = found(engine) {
            return found;
        }
        assert!(Instant::now() < deadline, "still waiting at the deadline");
    }
}

fn at_once(started: Started) {
    assert!(matches!(started, Started::Done(done) if done.result.is_ok()), "{started:?}");
}

#[test]
fn a_departed_sender_is_heard_behind_a_crowd() {
    let (mut receiver, mut sender) = (worker(), worker());
    let inward = receiver.connect(&sender.address().clone(), true).unwrap();
    let crowd = (0..300).map(|_| LocalSocket::connect(receiver.address().worker_id()).unwrap());
    crowd.for_each(drop);
    let outward = sender.connect(receiver.address(), true).unwrap();
    sender.progress();
    at_once(sender.send_tag(outward, 1, Buffer::owned(b"tag".to_vec()), false, Token(1)));
    at_once(sender.send_stream(outward, Buffer::owned(b"stream".to_vec()), Token(2)));
    assert_eq!(sender.endpoint_info(outward).unwrap().link, Path::Shm);
    drop(sender);
    until(&mut receiver, |engine| engine.endpoint_info(inward).unwrap().failure);
    assert_eq!(receiver.probe(1, u64::MAX).map(|message| message.len), Some(3));
    assert_eq!(receiver.take_stream_data(inward), Ok(Some(b"stream".to_vec())));
}

/// The sender answers a link that the receiver has given up, through a ring that the receiver's next link adopts.
#[test]
fn a_ring_that_answers_a_closed_link_is_still_read() {
    let (mut receiver, mut sender) = (worker(), worker());
    let first = receiver.connect(&sender.address().clone(), true).unwrap();
    let unwanted = Buffer::owned(vec![0; 1 << 20]);
    let _ = receiver.send_am(first, 0, &[], unwanted, Default::default(), Token(1));
    let _ = receiver.close(first, true, Token(2));
    receiver.connect(&sender.address().clone(), true).unwrap();
    let outward = sender.connect(receiver.address(), true).unwrap();
    at_once(sender.send_tag(outward, 0, Buffer::default(), false, Token(1)));
    let (peer, io) = (sender.proto.endpoints.all[outward].peer, &mut sender.proto.io);
    io.wireup.collect_ring(&mut io.links, peer);
    sender.proto.route();
    at_once(sender.send_tag(outward, 1, Buffer::owned(b"tag".to_vec()), false, Token(1)));
    let message = until(&mut receiver, |engine| engine.probe(1, u64::MAX));
    assert_eq!(message.len, 3);
}

/// The active message makes a reply endpoint in the place of the closed one, which no application will read.
#[test]
fn a_stream_to_a_closed_endpoint_is_not_kept() {
    let (mut receiver, mut sender) = (worker(), worker());
    let inward = receiver.connect(&sender.address().clone(), false).unwrap();
    at_once(receiver.close(inward, false, Token(1)));
    let outward = sender.connect(receiver.address(), true).unwrap();
    let options = AmOptions { reply: true, ..Default::default() };
    at_once(sender.send_am(outward, 0, &[], Buffer::default(), options, Token(2)));
    let _ = sender.send_stream(outward, Buffer::owned(vec![0; 2 << 20]), Token(3));
    let event = until(&mut receiver, |_| {
        sender.progress();
        sender.next_event()
    });
    assert!(matches!(event, Event::Done(Token(3), done) if done.result.is_ok()));
    assert_eq!(receiver.proto.receiver.store.iter_mut().count(), 0);
}

/// A ring measures its reader's distance as it fills, and no program may notice.
#[test]
fn the_eager_limit_stays_where_it_is() {
    let (mut receiver, mut sender) = (worker(), worker());
    let outward = sender.connect(receiver.address(), true).unwrap();
    let paths = |sender: &Engine| {
        let path = |kib: usize| sender.explain(outward, Buffer::owned(vec![0; kib << 10]));
        [8, 16, 32, 64, 96, 192].map(|kib| path(kib).unwrap().path)
    };
    let first = paths(&sender);
    assert_eq!((first[0], first[5]), (Path::Shm, Path::Cma));
    for round in 0..400 {
        let sent = vec![round as u8; 8 << 10];
        let _ =
            sender.send_am(outward, 0, &[], Buffer::owned(sent.clone()), <_>::default(), Token(1));
        let event = until(&mut receiver, |engine| {
            sender.progress();
            engine.next_event()
        });
        assert!(matches!(event, Event::ActiveMessage(message) if message.data == sent));
        assert_eq!(paths(&sender), first);
    }
}
