//! Two live workers that run any sequence of calls, while the second may also write any frames or bytes to its link.
//!
//! Whatever happens, every operation completes exactly once. While both keep to the protocol, no link breaks over it
//! and every tagged message has the right bytes.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use strum::VariantArray;

use super::forgery::Forger;
use super::{Input, SIZES, turn, worker};
use crate::transport::Outbound;
use crate::wire::words::Reader;
use crate::wire::{Frame, Kind, Target};
use crate::{
    Access, Allocation, AmOptions, Atomic, AtomicOp, Buffer, Completion, EndpointId, Engine,
    ErrorKind, Event, MemoryKind, OpId, Protocol, Registration, SendMode, Started, Token,
};

const WINDOW: usize = 512 << 10;

struct Side {
    /// First, so that it lets go of the buffers before they are freed.
    engine: Engine,
    endpoints: Vec<EndpointId>,
    operations: Vec<Operation>,
    registration: Option<Registration>,
    key: Vec<u8>,
    is_forged: bool,
}

struct Operation {
    bytes: Vec<u8>,
    is_tag_receive: bool,
    pending: Option<OpId>,
}

/// The first bytes choose the path and the settings, and the rest are steps.
pub fn frames(input: &[u8]) {
    run(Input(input));
}

/// Answers the numbers of the forged frames that were decoded, and taken by a worker that was listening.
fn run(mut input: Input<'_>) -> Vec<u8> {
    let mut reached = Vec::new();
    let is_forged = input.below(3) != 0;
    let settings = [
        ("TLS", input.pick(&["shm", "tcp", "posix"])),
        ("RNDV_THRESH", input.pick(&["auto", "64", "inf"])),
        ("RNDV_SCHEME", input.pick(&["auto", "get_zcopy", "am"])),
    ];
    let mut sides = [(); 2].map(|()| Side::new(&settings, is_forged));
    let addresses = sides.each_ref().map(|side| side.engine.address().clone());
    let keys = sides.each_ref().map(|side| side.key.clone());
    let target = crate::wire::key::Key::unpack(&keys[0]).expect("a key").start;
    for (side, other) in sides.iter_mut().zip(addresses.iter().rev()) {
        side.endpoints.extend(side.engine.connect(other, true));
    }
    (0..4).for_each(|_| sides.iter_mut().for_each(Side::turn));
    for _ in 0..64 {
        if input.0.is_empty() {
            break;
        }
        let at = input.below(2);
        match input.below(8) {
            0 | 1 => sides[at].turn(),
            2..5 if is_forged => {
                let (listens, frame) = (sides[0].is_linked(), sides[1].forge(&mut input, target));
                reached.extend(frame.filter(|_| listens));
                sides[0].turn();
            }
            _ => sides[at].call(&mut input, &addresses[1 - at], &keys[1 - at]),
        }
    }
    (0..4).for_each(|_| sides.iter_mut().for_each(Side::turn));
    // Whichever goes first, the other's operations must all end.
    let [first, second] = sides;
    let (mut survivor, leaver) =
        if input.below(2) == 0 { (first, second) } else { (second, first) };
    // A worker's end may wait for its peer, which here has no service thread.
    std::thread::scope(|scope| {
        let leaving = scope.spawn(|| drop(leaver));
        while !leaving.is_finished() {
            survivor.turn();
            std::thread::yield_now();
        }
    });
    survivor.wind_up();
    reached
}

impl Side {
    fn new(settings: &[(&str, &str)], is_forged: bool) -> Self {
        let engine = worker(settings, None);
        let memory = Arc::new(Allocation::new(MemoryKind::Host, None, WINDOW + 1).expect("memory"));
        let registration =
            engine.proto.io.links.context.register_part(memory, 0, WINDOW, Access::BOTH).ok();
        let key = registration.as_ref().expect("a registration").pack();
        Self { engine, endpoints: Vec::new(), operations: Vec::new(), registration, key, is_forged }
    }

    fn turn(&mut self) {
        self.distrust();
        turn(&mut self.engine);
        while let Some(event) = self.engine.next_event() {
            match event {
                Event::Done(token, completion) => self.complete(token, completion),
                Event::ActiveMessage(message) => match message.rendezvous {
                    Some((id, _)) if message.id == 0 => self.engine.discard_message(id),
                    Some((id, len)) => self
                        .start(vec![0; len.min(WINDOW)], |engine, buffer, token| {
                            engine.receive_message(id, buffer, token)
                        }),
                    None => self.engine.recycle(message),
                },
                Event::EndpointFailed(_, error) => {
                    assert!(self.is_forged || error.kind() != ErrorKind::Protocol, "{error}");
                }
                Event::ConnectionRequest(..) => {}
            }
        }
    }

    /// A forged frame may name any address of its sender's, which here is this very process.
    fn distrust(&mut self) {
        for link in
            self.engine.proto.io.links.peers.values_mut().filter_map(|peer| peer.link.rings_mut())
        {
            link.peer_guard.take_if(|_| self.is_forged);
        }
    }

    fn complete(&mut self, Token(index): Token, completion: Completion) {
        let operation = &mut self.operations[index];
        assert!(operation.pending.take().is_some(), "an operation completed twice");
        self.check(index, completion);
    }

    fn check(&mut self, index: usize, Completion { result, tag, len }: Completion) {
        let operation = &mut self.operations[index];
        if operation.is_tag_receive && result.is_ok() && !self.is_forged {
            assert!(operation.bytes[..len] == vec![tag as u8 + 1; len], "wrong bytes arrived");
        }
    }

    fn start(&mut self, bytes: Vec<u8>, call: impl FnOnce(&mut Engine, Buffer, Token) -> Started) {
        self.start_noting(bytes, false, call);
    }

    fn start_noting(
        &mut self,
        mut bytes: Vec<u8>,
        is_tag_receive: bool,
        call: impl FnOnce(&mut Engine, Buffer, Token) -> Started,
    ) {
        // SAFETY: the bytes outlive the engine, and are read only once the operation has completed.
        let buffer = unsafe { Buffer::host(bytes.as_mut_ptr(), bytes.len()) }.expect("a buffer");
        let index = self.operations.len();
        self.operations.push(Operation { bytes, is_tag_receive, pending: None });
        match call(&mut self.engine, buffer, Token(index)) {
            Started::Done(completion) => self.check(index, completion),
            Started::Pending(op) => self.operations[index].pending = Some(op),
        }
    }

    fn call(&mut self, input: &mut Input<'_>, other: &crate::Address, key: &[u8]) {
        self.distrust();
        if self.endpoints.is_empty() {
            return self.endpoints.extend(self.engine.connect(other, true));
        }
        let (action, choice, len) = (input.below(14), input.below(12), input.pick(&SIZES));
        let (at, tag, flag) = (choice % self.endpoints.len(), choice as u64 % 3, choice >= 6);
        let (to, bytes) = (self.endpoints[at], vec![tag as u8 + 1; len]);
        match action {
            0 | 1 => {
                let mode =
                    [SendMode::Standard, SendMode::Blocking, SendMode::Synchronous][choice / 4];
                self.start(bytes, |e, buffer, token| e.send_tag(to, tag, buffer, mode, token))
            }
            2 | 3 => self.start_noting(vec![0; len], true, |e, buffer, token| {
                e.receive_tag(tag, if flag { 0 } else { u64::MAX }, buffer, token)
            }),
            4 => {
                let protocol = input.pick(&[Protocol::Auto, Protocol::Eager, Protocol::Rendezvous]);
                let options = AmOptions { reply: flag, protocol };
                self.start(bytes, |e, buffer, token| {
                    e.send_am(to, tag as u16, b"head", buffer, options, token)
                });
            }
            5 => self.start(bytes, |e, buffer, token| e.send_stream(to, buffer, token)),
            6 if tag == 0 => drop(self.engine.take_stream_data(to)),
            6 => self.start(bytes, |e, buffer, token| e.receive_stream(to, buffer, 4, flag, token)),
            7 | 8 => {
                let opened = if flag {
                    self.engine.unpack_key(to, key)
                } else {
                    crate::RemoteKey::decode(key)
                };
                let Ok(key) = opened else { return };
                let atomic =
                    Atomic { op: input.pick(AtomicOp::VARIANTS), width: 8, operand: 1, compare: 0 };
                self.start(bytes, |e, buffer, token| match tag {
                    0 => e.put(to, buffer, key.address(), &key, token),
                    1 => e.get(to, buffer, key.address(), &key, token),
                    _ => e.atomic(
                        to,
                        atomic,
                        key.address(),
                        &key,
                        (len == 8).then_some(buffer),
                        token,
                    ),
                });
            }
            9 if tag == 0 => self.engine.fence(),
            9 => self.start(Vec::new(), |e, _, token| e.flush(flag.then_some(to), token)),
            10 => self.take_back(choice),
            11 => {
                self.endpoints.remove(at);
                self.start(Vec::new(), |e, _, token| e.close(to, flag, token));
            }
            12 => self.endpoints.extend(self.engine.connect(other, flag)),
            _ if tag == 0 => self.registration = None,
            _ => _ = self.engine.arm(),
        }
    }

    fn take_back(&mut self, index: usize) {
        let Some(op) = self.operations.get(index).and_then(|operation| operation.pending) else {
            return;
        };
        self.engine.withdraw(op);
        if let Some(completion) = self.engine.cancel(op) {
            self.complete(Token(index), completion);
        }
    }

    fn is_linked(&self) -> bool {
        self.engine
            .proto
            .io
            .links
            .peers
            .values()
            .any(|peer| peer.failure.is_none() && peer.link.can_write())
    }

    /// Answers the frame's number, if one that can be decoded was written.
    fn forge(&mut self, input: &mut Input<'_>, start: Target) -> Option<u8> {
        use Kind::{Active, AlignedTag, Frame as Framed, More, Tag};
        let kind =
            input.pick(&[Framed, Framed, Framed, Framed, Framed, Tag, AlignedTag, More, Active]);
        let (is_raw, extra) = (input.below(16) == 15, vec![7; input.pick(&SIZES[..5])]);
        let mut head = if kind == Framed && !is_raw {
            Forger { input, window: (start, WINDOW) }.frame().with_header(<[u8]>::to_vec)
        } else {
            input.words(&[start.secret, start.address])
        };
        if input.below(8) == 7 {
            head.truncate(input.below(256));
        }
        let (mut written, links) = (false, &mut self.engine.proto.io.links);
        for id in links.peers.keys().collect::<Vec<_>>() {
            links.mark_unflushed(id);
            let peer = &mut links[id];
            if is_raw {
                peer.link.scribble(&head);
            } else {
                written |=
                    peer.link.write(&Outbound { kind, head: &head, extra: &extra, payload: None });
            }
            let _ = peer.link.transmit();
        }
        (written && kind == Framed && Reader(&head).take::<Frame>().is_ok()).then(|| head[0])
    }

    /// Ends what needs no peer, and waits for the rest to fail.
    fn wind_up(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(30);
        while self.operations.iter().any(|operation| operation.pending.is_some()) {
            assert!(Instant::now() < deadline, "an operation never completed");
            self.turn();
            (0..self.operations.len()).for_each(|index| self.take_back(index));
            if let Some(endpoint) = self.endpoints.pop() {
                self.start(Vec::new(), |engine, _, token| engine.close(endpoint, false, token));
            }
        }
        self.turn();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn forgeries_reach_every_sort_of_frame() {
        // Bytes of 1 are a valid value of every field, so this finds the sorts that the decoder knows.
        let decodes = |number| Reader(&[&[number][..], &[1; 200]].concat()).take::<Frame>().is_ok();
        let mut missing: BTreeSet<u8> = (0..=u8::MAX).filter(|&number| decodes(number)).collect();
        assert!(missing.len() > 20);
        for seed in 0..400u32 {
            let mut input = [0; 300];
            blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut input);
            run(Input(&input)).iter().for_each(|number| _ = missing.remove(number));
            if missing.is_empty() {
                return;
            }
        }
        panic!("no input reached the frames numbered {missing:?}");
    }
}
