//! Races and orders that need a worker to stand still at a chosen point, and so one without a service thread.

use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Need;
use crate::SendMode::{Standard, Synchronous};
use crate::config::Config;
use crate::os::local_socket::LocalSocket;
use crate::policy::tuning::{BYTES_WRITTEN, MAX_HOT_SOCKETS};
use crate::wire::MAX_PAYLOAD;
use crate::{
    AmOptions, Buffer, Context, EndpointId, Engine, Event, Generic, Path, Result, Started, Token,
};

pub(super) fn worker() -> Engine {
    worker_on("shm")
}

fn worker_on(transport: &str) -> Engine {
    let mut config = Config::default();
    config.set("TLS", transport).unwrap();
    Engine::new(Context::bare(config, None)).unwrap()
}

pub(super) fn until<T>(engine: &mut Engine, mut found: impl FnMut(&mut Engine) -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        engine.progress();
        if let Some(found) = found(engine) {
            return found;
        }
        assert!(Instant::now() < deadline, "still waiting at the deadline");
    }
}

pub(super) fn at_once(started: Started) {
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
    at_once(sender.send_tag(outward, 1, Buffer::owned(b"tag".to_vec()), Standard, Token(1)));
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
    at_once(sender.send_tag(outward, 0, Buffer::default(), Standard, Token(1)));
    let (peer, io) = (sender.proto.endpoints.all[outward].peer, &mut sender.proto.io);
    io.wireup.collect_ring(&mut io.links, peer);
    sender.proto.route();
    at_once(sender.send_tag(outward, 1, Buffer::owned(b"tag".to_vec()), Standard, Token(1)));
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

/// A generic datatype that packs from the front of its bytes, and unpacks onto their end.
#[derive(Default)]
pub(super) struct Bytes(pub(super) Mutex<Vec<u8>>);

impl Generic for Bytes {
    fn pack(&self, room: &mut [MaybeUninit<u8>]) -> Result<usize> {
        let mut bytes = self.0.lock().unwrap();
        let len = room.len().min(bytes.len());
        room[..len].write_copy_of_slice(bytes.drain(..len).as_slice());
        Ok(len)
    }

    fn unpack(&self, bytes: &[u8], _keep: bool) -> Result<usize> {
        self.0.lock().unwrap().extend(bytes);
        Ok(0)
    }
}

/// Only its first piece is packed ahead, so it would stop half way if it went eagerly when the peer has room again.
#[test]
fn a_generic_message_to_a_throttling_peer_holds_no_other_back() {
    let (mut receiver, mut sender) = (worker(), worker());
    let outward = sender.connect(receiver.address(), true).unwrap();
    let send = |sender: &mut Engine, tag, buffer| {
        sender.send_tag(outward, tag, buffer, Standard, Token(0))
    };
    while let Started::Done(_) = send(&mut sender, 0, Buffer::owned(vec![0; 8 << 10])) {}
    let peer = sender.proto.endpoints.all[outward].peer;
    let sent: Vec<u8> = (0..60_000).map(|at| (at % 251) as u8).collect();
    sender.proto.sender.outboxes[peer].credit.take(0, true);
    let _ = send(&mut sender, 1, Buffer::packed(sent.len(), Arc::new(Bytes(sent.clone().into()))));
    sender.proto.sender.outboxes[peer].credit.take(0, false);
    let _ = send(&mut sender, 2, Buffer::owned(b"behind".to_vec()));
    until(&mut receiver, |engine| {
        sender.work_unattended(&|| false, false);
        engine.probe(2, u64::MAX)
    });

    let received = Arc::new(Bytes::default());
    let _ =
        receiver.receive_tag(1, u64::MAX, Buffer::packed(sent.len(), received.clone()), Token(1));
    let event = until(&mut receiver, |engine| {
        sender.progress();
        engine.next_event()
    });
    assert!(matches!(event, Event::Done(Token(1), done) if done.result.is_ok()));
    assert!(*received.0.lock().unwrap() == sent);
}

#[test]
fn a_turn_leaves_a_long_message_while_its_ring_still_has_room() {
    let (mut receiver, mut sender) = (worker(), worker());
    let outward = link(&mut receiver, &mut sender);
    let sent: Vec<u8> = (0..1 << 20).map(|at| (at % 251) as u8).collect();
    let (source, sink) = (Arc::new(Bytes(sent.clone().into())), Arc::new(Bytes::default()));
    let _ =
        sender.send_tag(outward, 1, Buffer::packed(1 << 20, source.clone()), Standard, Token(1));
    let _ = receiver.receive_tag(1, u64::MAX, Buffer::packed(1 << 20, sink.clone()), Token(1));
    let left = || source.0.lock().unwrap().len();
    until(&mut receiver, |engine| {
        let before = left();
        sender.progress();
        assert!(before - left() < BYTES_WRITTEN as usize + MAX_PAYLOAD, "{}", before - left());
        engine.next_event()
    });
    assert!(*sink.0.lock().unwrap() == sent);
}

#[test]
fn a_flush_of_the_worker_waits_for_whichever_peer_is_behind() {
    let (mut sender, mut receivers) = (worker(), [(); 2].map(|()| worker()));
    let endpoints = receivers.each_mut().map(|receiver| link(receiver, &mut sender));
    // Progresses in place of the sender, whose part is over once it has flushed.
    let mut bystander = worker();
    for behind in [0, 1, 0] {
        at_once(sender.flush(None, Token(1)));
        let mut send = |tag| {
            let buffer = Buffer::owned(vec![tag as u8; 4000]);
            sender.send_tag(endpoints[behind], tag, buffer, Standard, Token(0))
        };
        let last = (1..1000).find(|&tag| matches!(send(tag), Started::Pending(_))).unwrap();
        assert!(matches!(sender.flush(None, Token(1)), Started::Pending(_)));
        until(&mut sender, |engine| {
            receivers[behind].progress();
            engine.next_event().filter(|event| matches!(event, Event::Done(Token(1), _)))
        });
        for tag in 1..=last {
            assert!(receive(&mut receivers[behind], &mut bystander, tag) == [tag as u8; 4000]);
        }
    }
}

/// Receives the next message with `tag`, while `sender` progresses.
pub(super) fn receive(receiver: &mut Engine, sender: &mut Engine, tag: u64) -> Vec<u8> {
    let received = Arc::new(Bytes::default());
    let buffer = Buffer::packed(1 << 20, received.clone());
    if let Started::Pending(_) = receiver.receive_tag(tag, u64::MAX, buffer, Token(9)) {
        until(receiver, |engine| {
            sender.progress();
            engine.next_event()
        });
    }
    std::mem::take(&mut received.0.lock().unwrap())
}

/// An endpoint from `sender` to `receiver` that has carried a message, so that its link is up and hot.
pub(super) fn link(receiver: &mut Engine, sender: &mut Engine) -> EndpointId {
    let outward = sender.connect(receiver.address(), true).unwrap();
    let _ = sender.send_tag(outward, 0, Buffer::default(), Standard, Token(0));
    assert!(receive(receiver, sender, 0).is_empty());
    outward
}

#[test]
fn only_an_eager_message_in_an_exchange_goes_whole_beyond_a_fragment() {
    let mut config = Config::default();
    config.set("TLS", "shm").and(config.set("RNDV_THRESH", "20k")).unwrap();
    let (mut receiver, mut sender) = (worker(), Engine::new(Context::bare(config, None)).unwrap());
    let outward = sender.connect(receiver.address(), true).unwrap();
    let bytes = |len: usize| (0..len).map(|at| (at % 251) as u8).collect::<Vec<_>>();
    let goes_whole = |sender: &mut Engine, len| {
        let buffer = Buffer::owned(bytes(len));
        sender.try_send_tag(outward, 1, buffer.host_bytes().unwrap())
    };
    let idle = sender.receive_tag(2, u64::MAX, Buffer::default(), Token(2));
    let Started::Pending(idle) = idle else { panic!("nothing has been sent") };
    let _ = sender.send_tag(outward, 0, Buffer::default(), Standard, Token(0));
    assert!(receive(&mut receiver, &mut sender, 0).is_empty());
    assert!(!goes_whole(&mut sender, 16 << 10), "it has made a short lap longer");

    // Filling the ring makes its lap grow.
    let burst = (0..).take_while(|_| goes_whole(&mut sender, 8 << 10)).count();
    (0..burst).for_each(|_| assert!(receive(&mut receiver, &mut sender, 1) == bytes(8 << 10)));
    assert!(!goes_whole(&mut sender, 20 << 10));
    assert!(goes_whole(&mut sender, (20 << 10) - 1));
    assert!(receive(&mut receiver, &mut sender, 1) == bytes((20 << 10) - 1));
    assert!(sender.cancel(idle).is_some());
    assert!(!goes_whole(&mut sender, 16 << 10));
}

#[test]
fn a_message_to_the_worker_itself_skips_the_ring_unless_one_is_ahead() {
    let mut engine = worker_on("self");
    let own = engine.connect(&engine.address().clone(), true).unwrap();
    let send = |engine: &mut Engine, byte| {
        at_once(engine.send_tag(own, 1, Buffer::owned(vec![byte; 100]), Standard, Token(0)))
    };
    let sinks = [(); 3].map(|()| Buffer::owned(vec![0; 100]));
    let post = |engine: &mut Engine, nth: usize| {
        let plain = sinks[nth].host_bytes().unwrap().into();
        assert!(matches!(engine.receive_tag(1, u64::MAX, plain, Token(nth)), Started::Pending(_)));
    };
    send(&mut engine, 1);
    (0..3).for_each(|nth| post(&mut engine, nth));
    send(&mut engine, 2);
    assert!(engine.next_event().is_none());
    for nth in 0..2 {
        assert!(
            matches!(until(&mut engine, Engine::next_event), Event::Done(at, _) if at.0 == nth)
        );
    }
    send(&mut engine, 3);
    assert!(matches!(engine.next_event(), Some(Event::Done(Token(2), _))));
    assert_eq!(sinks.map(Buffer::into_vec), [1, 2, 3].map(|byte| vec![byte; 100]));
}

#[test]
fn a_send_needs_the_service_thread_unless_it_only_awaits_its_match() {
    let (mut receiver, mut sender) = (worker(), worker());
    let outward = sender.connect(receiver.address(), true).unwrap();
    for (len, need) in [(100, None), (100, Some(Need::Never)), (1 << 20, Some(Need::Soon))] {
        let sent = vec![7; len];
        let started =
            sender.send_tag(outward, 1, Buffer::owned(sent.clone()), Synchronous, Token(1));
        assert!(matches!(started, Started::Pending(_)));
        assert!(need.is_none_or(|need| sender.summons.need() == need), "{len} bytes");
        assert!(receive(&mut receiver, &mut sender, 1) == sent);
        assert!(matches!(until(&mut sender, Engine::next_event), Event::Done(Token(1), _)));
        until(&mut sender, |engine| (engine.summons.need() == Need::Never).then_some(()));
    }
}

#[test]
fn the_first_turn_after_a_compute_phase_leaves_the_probes_for_a_while() {
    let (mut receiver, mut sender) = (worker(), worker());
    link(&mut receiver, &mut sender);
    until(&mut receiver, |engine| (engine.summons.need() == Need::Never).then_some(()));
    let mut is_put_off = |last_turn, now| {
        (receiver.proto.io.links.pace.now, receiver.next_tidy) = (last_turn, 7_250);
        receiver.put_off_poll(now)
    };
    assert!(is_put_off(7_248, 7_249) && !is_put_off(7_249, 7_250));
    assert!(is_put_off(7_399, 7_499) && !is_put_off(7_400, 7_500));
}

/// A worker that sends numbers over TCP.
struct Dialler {
    engine: Engine,
    to: EndpointId,
    sent: u8,
}

impl Dialler {
    fn new(receiver: &mut Engine) -> Self {
        let mut engine = worker_on("tcp");
        let to = engine.connect(receiver.address(), false).unwrap();
        let mut dialler = Self { engine, to, sent: 0 };
        dialler.send();
        dialler.is_heard_by(receiver);
        assert_eq!(dialler.engine.endpoint_info(to).unwrap().link, Path::Tcp);
        dialler
    }

    fn send(&mut self) {
        self.sent += 1;
        let _ =
            self.engine.send_tag(self.to, 1, Buffer::owned(vec![self.sent]), Standard, Token(1));
    }

    fn is_heard_by(&mut self, receiver: &mut Engine) {
        assert_eq!(receive(receiver, &mut self.engine, 1), [self.sent]);
    }

    /// Leaves its link hot at the receiver, and out of that one's poller.
    fn suspend_at(&mut self, receiver: &mut Engine) {
        self.send();
        self.is_heard_by(receiver);
        receiver.proto.io.links.suspend_hot_sockets();
    }
}

#[test]
fn a_socket_returns_to_the_poller_when_it_falls_quiet() {
    let mut receiver = worker_on("tcp");
    let mut sender = Dialler::new(&mut receiver);
    sender.suspend_at(&mut receiver);
    until(&mut receiver, |engine| engine.proto.io.links.hot.is_empty().then_some(()));
    sender.send();
    sender.is_heard_by(&mut receiver);
}

#[test]
fn a_socket_returns_to_the_poller_when_that_leads() {
    let mut receiver = worker_on("tcp");
    let mut senders: Vec<_> = (0..=MAX_HOT_SOCKETS).map(|_| Dialler::new(&mut receiver)).collect();
    until(&mut receiver, |engine| engine.proto.io.links.hot.is_empty().then_some(()));
    // No tick may come to its rescue by cooling it.
    receiver.proto.io.links.pace.next_tick = u64::MAX;
    senders.iter_mut().for_each(|sender| sender.suspend_at(&mut receiver));
    assert!(receiver.proto.io.links.is_led_by_poller());
    senders[0].send();
    senders[0].is_heard_by(&mut receiver);
}

#[test]
fn a_socket_returns_to_the_poller_when_its_worker_sleeps() {
    let mut receiver = worker_on("tcp");
    let mut sender = Dialler::new(&mut receiver);
    sender.suspend_at(&mut receiver);
    receiver.proto.io.links.pace.next_tick = u64::MAX;
    until(&mut receiver, |engine| engine.arm().then_some(()));
    receiver.proto.io.links.suspend_hot_sockets();
    sender.send();
    let mut labels = Vec::new();
    until(&mut sender.engine, |_| {
        receiver.proto.io.links.poller.ready(&mut labels);
        labels.pop()
    });
    sender.is_heard_by(&mut receiver);
}
