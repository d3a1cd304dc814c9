//! Which messages the fast path takes, and which it leaves in their rings.

use std::mem::MaybeUninit;
use std::sync::Arc;

use super::*;
use crate::SendMode::{Standard, Synchronous};
use crate::wire::{Envelope, Frame};
use crate::worker::tests::{Bytes, at_once, link, receive, until, worker};
use crate::{Buffer, EndpointId, Engine, Error, ErrorKind, Event, Generic, OpId, Result, Started};

/// A generic datatype that takes nothing.
struct Full;

impl Generic for Full {
    fn pack(&self, _: &mut [MaybeUninit<u8>]) -> Result<usize> {
        Ok(0)
    }

    fn unpack(&self, _: &[u8], _: bool) -> Result<usize> {
        Err(Error::new(ErrorKind::Exhausted, "full"))
    }
}

#[test]
fn the_fast_path_unpacks_into_any_receive_that_a_message_fits() {
    let (mut receiver, mut sender) = (worker(), worker());
    let outward = link(&mut receiver, &mut sender);
    // The ring stays hot, however slowly this runs.
    receiver.proto.io.links.pace.next_tick = u64::MAX;
    let sent: Vec<u8> = (0..2000).map(|at| (at % 251) as u8).collect();
    let received = Arc::new(Bytes::default());
    let short = Arc::new(Bytes::default());
    let buffers = [
        Buffer::packed(sent.len() - 1, short.clone()),
        Buffer::packed(sent.len(), Arc::new(Full)),
        Buffer::packed(sent.len() + 1, received.clone()),
    ];
    for (tag, buffer) in buffers.into_iter().enumerate() {
        let _ = receiver.receive_tag(tag as u64, u64::MAX, buffer, Token(tag));
    }
    let mut arrive = |receiver: &mut Engine, tag| {
        // The turn in which the message is met must be neither one that asks the poller, nor part of a run.
        until(receiver, |engine| matches!(engine.fast_path(), FastPath::Idle).then_some(()));
        receiver.proto.io.links.pace.poll_at = u64::MAX;
        at_once(sender.send_tag(outward, tag, Buffer::owned(sent.clone()), Standard, Token(0)));
        receiver.fast_path()
    };
    let failure = |receiver: &mut Engine| match until(receiver, Engine::next_event) {
        Event::Done(token, done) => (token, done.result.unwrap_err().kind()),
        _ => panic!("no receive has ended"),
    };

    assert!(matches!(arrive(&mut receiver, 2), FastPath::Succeeded(Token(2), 2, 2000)));
    assert!(*received.0.lock().unwrap() == sent);
    assert!(matches!(arrive(&mut receiver, 1), FastPath::Kept));
    assert_eq!(failure(&mut receiver), (Token(1), ErrorKind::Exhausted));
    assert!(matches!(arrive(&mut receiver, 0), FastPath::Unfinished));
    assert_eq!(failure(&mut receiver), (Token(0), ErrorKind::Truncated));
    assert!(sent.starts_with(&short.0.lock().unwrap()));
}

/// The ring that was heard last is polled first, and a receive is posted past messages that it does not match.
#[test]
fn many_senders_are_heard_in_order_and_in_turn() {
    const SENT: u64 = 200;
    let (mut receiver, mut senders) = (worker(), [(); 5].map(|()| worker()));
    let endpoints = senders.each_mut().map(|sender| link(&mut receiver, sender));
    for ((rank, sender), outward) in (0..).zip(&mut senders).zip(endpoints) {
        for number in 0..SENT {
            let tags = [1 << 32, rank << 16 | number].into_iter().skip(usize::from(number != 7));
            tags.for_each(|tag| {
                at_once(sender.send_tag(outward, tag, <_>::default(), Standard, Token(0)))
            });
        }
    }
    let (mut heard, empty) = ([0; 5], Buffer::owned(vec![0]));
    while heard != [SENT; 5] {
        let posted = receiver.post_tag(0, 1 << 32, empty.host_bytes().unwrap(), Token(1));
        let general = || receiver.receive_tag(0, 1 << 32, Buffer::default(), Token(1));
        let tag = match posted.map_or_else(general, Started::Pending) {
            Started::Done(done) => done.tag,
            Started::Pending(_) => until(&mut receiver, |engine| match engine.next_event() {
                Some(Event::Done(Token(1), done)) => Some(done.tag),
                _ => None,
            }),
        };
        let count = &mut heard[tag as usize >> 16];
        assert_eq!(tag & 0xFFFF, *count);
        *count += 1;
        assert!(
            *count < SENT || !heard.contains(&0),
            "one has ended before another began: {heard:?}"
        );
    }
    assert_eq!(receiver.proto.receiver.store.iter_mut().count(), senders.len());
}

/// The fast path of a turn that does not ask the poller.
fn turn(engine: &mut Engine) -> FastPath {
    let pace = &mut engine.proto.io.links.pace;
    (pace.now, pace.poll_at) = (clock::now(), u64::MAX);
    engine.fast_path()
}

/// The same for one that is no part of a run.
fn lone_turn(engine: &mut Engine) -> FastPath {
    engine.proto.io.links.pace.turn += 1;
    turn(engine)
}

/// The tag of the receive that waits for the second sender throughout.
const AWAITED: u64 = 9;

/// A receiver whose rings from two senders stay hot, and that asks the poller only when told to.
struct Trio {
    receiver: Engine,
    senders: [(Engine, EndpointId); 2],
    /// One for each tag.
    sinks: [Buffer; AWAITED as usize + 1],
}

impl Trio {
    fn new() -> Self {
        let mut receiver = worker();
        let senders = [(); 2].map(|()| {
            let mut sender = worker();
            let outward = link(&mut receiver, &mut sender);
            (sender, outward)
        });
        receiver.proto.io.links.pace.next_tick = u64::MAX;
        let sinks = std::array::from_fn(|_| Buffer::owned(vec![0; 100]));
        let mut trio = Self { receiver, senders, sinks };
        trio.post(AWAITED);
        trio
    }

    /// One in whose first ring a turn has left the message with tag 1.
    fn with_early_message() -> Self {
        // A turn in which the clock happens to move stores it.
        let tries = std::iter::repeat_with(Self::new).take(100).find_map(|mut trio| {
            until(&mut trio.receiver, |at| matches!(at.fast_path(), FastPath::Idle).then_some(()));
            trio.send(0, 1);
            matches!(trio.turn(), FastPath::Idle).then_some(trio)
        });
        tries.filter(|trio| trio.stored() == 0).expect("the message never stays in its ring")
    }

    fn send(&mut self, from: usize, tag: u64) {
        let (sender, outward) = &mut self.senders[from];
        let buffer = Buffer::owned(vec![tag as u8; 100]);
        at_once(sender.send_tag(*outward, tag, buffer, Standard, Token(0)));
    }

    fn post(&mut self, tag: u64) -> OpId {
        let sink = self.sinks[tag as usize].host_bytes().unwrap().into();
        match self.receiver.receive_tag(tag, u64::MAX, sink, Token(tag as usize)) {
            Started::Pending(op) => op,
            Started::Done(_) => panic!("the message has been stored"),
        }
    }

    fn turn(&mut self) -> FastPath {
        turn(&mut self.receiver)
    }

    fn stored(&self) -> usize {
        self.receiver.proto.receiver.store.iter().count()
    }

    fn has_received(&self, tag: u64) -> bool {
        self.sinks[tag as usize].simple().unwrap().bytes() == [tag as u8; 100]
    }

    /// One whose first sender hears answers on a ring that stays hot.
    fn with_answers() -> Self {
        let mut trio = Self::new();
        trio.senders[0].0.proto.io.links.pace.next_tick = u64::MAX;
        trio.send_synchronous(0, 1);
        receive(&mut trio.receiver, &mut trio.senders[0].0, 0);
        until(&mut trio.senders[0].0, Engine::next_event);
        trio
    }

    fn send_synchronous(&mut self, tag: u64, len: usize) -> OpId {
        let (sender, outward) = &mut self.senders[0];
        let buffer = Buffer::owned(vec![tag as u8; len]);
        match sender.send_tag(*outward, tag, buffer, Synchronous, Token(tag as usize)) {
            Started::Pending(op) => op,
            Started::Done(done) => panic!("{done:?} before its match"),
        }
    }

    /// How the next operation of the receiver ends, and that of the first sender.
    fn outcomes(&mut self) -> [std::result::Result<(), ErrorKind>; 2] {
        [&mut self.receiver, &mut self.senders[0].0].map(|at| match until(at, Engine::next_event) {
            Event::Done(_, done) => done.result.map_err(|error| error.kind()),
            _ => panic!("no operation has ended"),
        })
    }
}

/// More than a window of credit goes this way, and more messages than there are tickets.
#[test]
fn a_synchronous_message_and_its_answer_take_the_fast_path() {
    let (mut trio, mut fast) = (Trio::with_answers(), 0);
    const SENT: usize = 20_000;
    for tag in (1..AWAITED).cycle().take(SENT) {
        trio.sinks[tag as usize] = Buffer::owned(vec![0; 100]);
        trio.post(tag);
        trio.send_synchronous(tag, 100);
        assert!(!matches!(lone_turn(&mut trio.senders[0].0), FastPath::Succeeded(..)));
        // The end of a lap, and credit, take a whole turn.
        for (engine, len) in [(&mut trio.receiver, 100), (&mut trio.senders[0].0, 0)] {
            match lone_turn(engine) {
                FastPath::Succeeded(token, _, got) => {
                    assert_eq!((token.0 as u64, got), (tag, len));
                    fast += 1;
                }
                _ => assert!(matches!(until(engine, Engine::next_event), Event::Done(..))),
            }
        }
        assert!(trio.has_received(tag));
    }
    assert!(fast > 2 * SENT * 9 / 10, "only {fast} frames");
    // Only a send that has a ticket can be taken back without its receiver.
    let last = trio.send_synchronous(1, 100);
    let (sender, _) = &mut trio.senders[0];
    sender.withdraw(last);
    assert!(
        matches!(sender.next_event(), Some(Event::Done(_, done)) if done.result == Err(Error::CANCELED))
    );
}

#[test]
fn a_synchronous_message_that_was_taken_back_leaves_its_receive_posted() {
    let mut trio = Trio::with_answers();
    trio.post(1);
    let send = trio.send_synchronous(1, 50);
    trio.senders[0].0.withdraw(send);
    assert!(matches!(lone_turn(&mut trio.receiver), FastPath::Kept));
    trio.send(0, 1);
    assert_eq!(trio.outcomes(), [Ok(()), Err(ErrorKind::Canceled)]);
    assert!(trio.has_received(1));
}

#[test]
fn an_early_synchronous_message_is_answered_when_it_is_received() {
    for (len, outcome) in [(100, Ok(())), (101, Err(ErrorKind::Truncated))] {
        let mut trio = Trio::with_answers();
        trio.send_synchronous(1, len);
        assert!(matches!(lone_turn(&mut trio.receiver), FastPath::Kept));
        assert_eq!(trio.receiver.probe(1, u64::MAX).map(|message| message.len), Some(len));
        assert!(!matches!(lone_turn(&mut trio.senders[0].0), FastPath::Succeeded(..)));
        let sink = trio.sinks[1].host_bytes().unwrap().into();
        let Started::Done(done) = trio.receiver.receive_tag(1, u64::MAX, sink, Token(1)) else {
            panic!("the message has not been stored");
        };
        assert_eq!(done.result.map_err(|error| error.kind()), outcome);
        assert!(trio.has_received(1));
        let sent = until(&mut trio.senders[0].0, Engine::next_event);
        assert!(matches!(sent, Event::Done(Token(1), done) if done.result.is_ok()));
        let Protocols { io, receiver, .. } = &trio.receiver.proto;
        assert!(io.links.peers.keys().all(|peer| receiver.unanswered(peer) == 0));
    }
}

#[test]
fn an_early_synchronous_message_that_was_taken_back_is_not_received() {
    let mut trio = Trio::with_answers();
    let send = trio.send_synchronous(1, 50);
    assert!(matches!(lone_turn(&mut trio.receiver), FastPath::Kept));
    trio.senders[0].0.withdraw(send);
    trio.post(1);
    trio.send(0, 1);
    assert_eq!(trio.outcomes(), [Ok(()), Err(ErrorKind::Canceled)]);
    assert!(trio.has_received(1));
}

#[test]
fn a_synchronous_message_amid_another_payload_fails_its_link() {
    let mut trio = Trio::with_answers();
    trio.post(1);
    let (sender, outward) = &mut trio.senders[0];
    let peer = sender.proto.endpoints.all[*outward].peer;
    let begun = Frame::Message { envelope: Envelope::Tag { tag: 2, ticket: 0 }, len: 10, send: 0 };
    assert!(sender.proto.io.links[peer].write(&begun, &[], None));
    trio.send_synchronous(1, 100);
    let sent = until(&mut trio.senders[0].0, |sender| {
        trio.receiver.progress();
        sender.next_event()
    });
    assert!(matches!(sent, Event::Done(Token(1), done) if done.result.is_err()));
    assert!(!trio.has_received(1));
}

#[test]
fn a_synchronous_message_that_is_too_long_is_truncated() {
    let mut trio = Trio::with_answers();
    trio.post(1);
    trio.send_synchronous(1, 101);
    assert!(matches!(lone_turn(&mut trio.receiver), FastPath::Unfinished));
    assert_eq!(trio.outcomes(), [Err(ErrorKind::Truncated), Ok(())]);
    assert!(trio.has_received(1));
}

#[test]
fn an_early_message_goes_from_its_ring_straight_into_a_later_receive() {
    let mut trio = Trio::with_early_message();
    trio.post(1);
    assert!(matches!(trio.turn(), FastPath::Succeeded(Token(1), 1, 100)));
    assert!(trio.has_received(1));
}

#[test]
fn an_early_message_holds_up_none_from_any_peer() {
    for from in 0..2 {
        let mut trio = Trio::with_early_message();
        trio.send(from, AWAITED);
        (0..2).for_each(|_| _ = trio.receiver.progress());
        assert!(trio.has_received(AWAITED), "from sender {from}");
    }
}

#[test]
fn an_early_message_has_arrived_for_whoever_asks() {
    let found = Trio::with_early_message().receiver.probe(1, u64::MAX);
    assert_eq!(found.map(|message| message.len), Some(100));
    let claimed = Trio::with_early_message().receiver.claim(1, u64::MAX);
    assert_eq!(claimed.map(|(_, message)| message.len), Some(100));

    let mut trio = Trio::with_early_message();
    let receive = trio.post(1);
    assert!(trio.receiver.cancel(receive).is_none() && trio.has_received(1));
    assert!(matches!(trio.receiver.next_event(), Some(Event::Done(Token(1), _))));
}

#[test]
fn an_early_message_is_stored_after_a_while_and_before_a_sleep() {
    let whiles: [fn(&mut Pace); 2] = [|pace| pace.now -= 1, |pace| pace.poll_at = 0];
    for pass in whiles {
        let mut trio = Trio::with_early_message();
        pass(&mut trio.receiver.proto.io.links.pace);
        trio.receiver.progress();
        assert_eq!(trio.stored(), 1);
    }
    let mut trio = Trio::with_early_message();
    assert!(!trio.receiver.arm());
    assert!(matches!(trio.turn(), FastPath::Kept));
    assert!(trio.receiver.arm() && trio.stored() == 1);
}

#[test]
fn a_run_of_early_messages_holds_up_no_other_peer() {
    for flooding in 0..2 {
        let mut trio = Trio::new();
        trio.receiver.proto.io.links.pace.turn += 1;
        (0..20).for_each(|_| trio.send(flooding, 1));
        assert!(matches!(trio.turn(), FastPath::Kept));
        trio.send(1 - flooding, AWAITED);
        assert!(matches!(trio.turn(), FastPath::Succeeded(..)) && trio.has_received(AWAITED));
        assert_eq!(trio.stored(), 1);
    }
}

#[test]
fn a_run_of_early_messages_holds_up_no_answer_to_a_send() {
    let mut trio = Trio::new();
    trio.send(1, AWAITED);
    until(&mut trio.receiver, Engine::next_event);
    let back = trio.receiver.connect(trio.senders[1].0.address(), true).unwrap();
    let _ = trio.receiver.send_tag(back, 2, Buffer::owned(vec![2]), Synchronous, Token(2));
    (0..100).for_each(|_| trio.send(0, 1));
    (0..3).for_each(|_| _ = trio.receiver.progress());
    assert_eq!(receive(&mut trio.senders[1].0, &mut worker(), 2), [2]);
    assert!(matches!(until(&mut trio.receiver, Engine::next_event), Event::Done(Token(2), _)));
    assert!((3..FRAMES_READ / 2).contains(&trio.stored()), "{} are stored", trio.stored());
}
