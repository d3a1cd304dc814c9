//! A program that owns one worker, calls it at random, and tells the model what it does and hears.
//!
//! The model is never borrowed during a call, for other workers may run in the middle of one.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use super::memory::{SERVED, Window};
use super::model::{self, CLASS_BITS, Kind, Model};
use super::scenario::{Scenario, any};
use crate::context::Context;
use crate::ids::{EndpointId, MessageId, Token};
use crate::kinds::{Atomic, AtomicOp};
use crate::memory::{Buffer, RemoteKey};
use crate::os::simulated::{clock, happens, process};
use crate::proto::{AmOptions, Body, Event, OpId, Protocol, SendMode, Started};
use crate::worker::{Engine, Need, Revisit, Tiny};

pub(super) struct Application {
    pub(super) name: usize,
    pub(super) engine: Engine,
    model: Rc<RefCell<Model>>,
    scenario: Rc<Scenario>,
    /// The open ones, by the model's names.
    endpoints: BTreeMap<usize, EndpointId>,
    /// By endpoint and window.
    keys: BTreeMap<(usize, usize), RemoteKey>,
    /// The pending operations that can be taken back.
    pending: BTreeMap<usize, OpId>,
    /// Active messages whose payloads wait at their senders.
    offers: Vec<(MessageId, usize, usize)>,
    /// Whether it sleeps on the descriptor whenever it may, and whether it does now.
    sleeps: bool,
    is_asleep: bool,
    /// What the service thread was told at its last visit, if that was after the last progress.
    revisit: Revisit,
}

impl Application {
    /// Starts one in a new process, whose id is the worker's name.
    pub(super) fn new(model: Rc<RefCell<Model>>, scenario: Rc<Scenario>) -> Self {
        let name = process::spawn(!happens(150)) as usize;
        let (config, sleeps) = (scenario.config(), happens(300));
        model.borrow().note(format_args!("worker {name} sleeps: {sleeps}, {:?}", config.entries()));
        let mut engine = Engine::new(Context::bare(config, None)).expect("nothing is short yet");
        engine.proto.io.links.local.most_watched = any(&[0, 1, 4]);
        let (_, listener) = engine.listen((Ipv4Addr::LOCALHOST, 0).into()).expect("nor is this");
        let (address, to_open) = (engine.address().clone(), Default::default());
        let (is_gone, has_flushed) = (false, false);
        let worker = model::Worker { address, listener, window: 0, to_open, is_gone, has_flushed };
        model.borrow_mut().workers.push(worker);
        let (endpoints, keys, pending, offers) = Default::default();
        let is_asleep = false;
        let application = Self {
            name,
            engine,
            model,
            scenario,
            endpoints,
            keys,
            pending,
            offers,
            sleeps,
            is_asleep,
            revisit: Revisit::WhenNeeded,
        };
        application.open_window();
        application
    }

    /// One call of progress, if it is awake or has been woken. True if that had work.
    pub(super) fn progress(&mut self) -> bool {
        self.open_endpoints();
        if self.is_asleep && !self.engine.proto.io.links.poller.is_readable() {
            return false;
        }
        let moved = self.engine.progress();
        self.revisit = Revisit::WhenNeeded;
        self.hear();
        self.is_asleep = self.sleeps && !moved && self.engine.arm();
        moved
    }

    /// A visit of the service thread, if that has a reason to come. True if it has left work undone.
    pub(super) fn be_served(&mut self) -> bool {
        let is_woken =
            self.revisit == Revisit::OnEvent && self.engine.proto.io.links.poller.is_readable();
        if is_woken || self.engine.summons.need() != Need::Never {
            let flip = || SERVED.set(SERVED.get() ^ 1 << (self.name % 128));
            flip();
            self.revisit = self.engine.work_unattended(&|| false, false);
            flip();
        }
        matches!(self.revisit, Revisit::AtOnce | Revisit::WhenIdle)
    }

    /// Starts an operation. If the application is asleep, another of its threads does.
    pub(super) fn act(&mut self) {
        self.open_endpoints();
        let len = self.scenario.length();
        match (fastrand::u32(..100), self.any_endpoint()) {
            (..18, _) | (_, None) => self.receive(fastrand::u64(..4), fastrand::u64(..4), len),
            (18..26, _) => _ = self.receive_probed(fastrand::u64(..4), fastrand::u64(..4)),
            (26..30, _) => _ = self.fetch(),
            (30..55, Some(endpoint)) => self.send_tag(endpoint, len),
            (55..63, Some(endpoint)) => self.send_active(endpoint, len),
            (63..69, Some(endpoint)) => {
                self.start(Some(endpoint), Kind::StreamSend, len, Engine::send_stream);
            }
            (69..75, Some(endpoint)) => self.receive_stream(endpoint, len, fastrand::bool()),
            (75..89, Some(endpoint)) => self.access(endpoint, len),
            (89..93, _) => {
                self.model.borrow_mut().fence(self.name);
                self.engine.fence();
            }
            (93..95, _) => {
                self.start(None, Kind::Flush, 0, |engine, _, _, token| engine.flush(None, token));
            }
            (95.., Some(endpoint)) => {
                let flush = |engine: &mut Engine, id, _, token| engine.flush(Some(id), token);
                self.start(Some(endpoint), Kind::Flush, 0, flush);
            }
        }
    }

    /// Gives whatever has arrived a place. True if anything had.
    pub(super) fn receive_all(&mut self) -> bool {
        let mut any = false;
        while self.receive_probed(0, 0) || self.fetch() {
            any = true;
        }
        while let Some(id) = self.engine.next_readable_stream() {
            let Some(endpoint) = self.name_of(id) else { continue };
            while self.has_unread_stream(id) {
                self.receive_stream(endpoint, 64 << 10, false);
                any = true;
            }
        }
        any
    }

    /// Cancels a pending operation, or gives it a deadline.
    pub(super) fn take_back(&mut self) {
        let Some((&name, &op)) = fastrand::choice(&self.pending) else { return };
        if happens(700) {
            return self.cancel(name, op);
        }
        self.model.borrow().note(format_args!("{name} gets a deadline"));
        self.model.borrow_mut().operations[name].may_be_taken_back = true;
        let time = clock::precise() + Duration::from_millis(fastrand::u64(..50));
        self.engine.expire_at(op, Token(name), time);
    }

    /// Cancels the receives that no message has come for.
    pub(super) fn cancel_all(&mut self) {
        for (name, op) in self.pending.clone() {
            self.cancel(name, op);
        }
    }

    pub(super) fn close_any(&mut self, forced: bool) {
        self.any_endpoint().into_iter().for_each(|endpoint| self.close(endpoint, forced));
    }

    /// Closes those by force that have had a reason to fail, or all.
    pub(super) fn close_all(&mut self, forced: bool) {
        while let Some((&endpoint, _)) = self.endpoints.first_key_value() {
            let forced = forced || self.model.borrow().is_disturbed(endpoint);
            self.close(endpoint, forced);
        }
    }

    pub(super) fn replace_window(&mut self) {
        let mut model = self.model.borrow_mut();
        let window = model.workers[self.name].window;
        model.note(format_args!("worker {} revokes window {window}", self.name));
        model.windows[window].revoke();
        drop(model);
        self.open_window();
    }

    pub(super) fn endpoint_count(&self) -> usize {
        self.endpoints.len()
    }

    fn open_window(&self) {
        let mut model = self.model.borrow_mut();
        let name = model.windows.len();
        model.windows.push(Window::new(&self.engine.proto.io.links.context, name));
        model.workers[self.name].window = name;
    }

    fn open_endpoints(&mut self) {
        loop {
            let mut model = self.model.borrow_mut();
            let Some(endpoint) = model.workers[self.name].to_open.pop_front() else { return };
            let peer = &model.workers[model.endpoints[endpoint].peer];
            let listener = model.endpoints[endpoint].is_private().then_some(peer.listener);
            let address = peer.address.clone();
            drop(model);
            let id = match listener {
                Some(listener) => self.engine.connect_socket(listener, None, endpoint as u64),
                None => self.engine.connect(&address, fastrand::bool()),
            };
            self.endpoints.insert(endpoint, id.expect("a path leads to every worker"));
        }
    }

    /// A message that was lost stays at the front, so that every later receive fails.
    fn has_unread_stream(&mut self, id: EndpointId) -> bool {
        let stream = &self.engine.proto.streams.streams[id];
        let next = stream.arrivals.front().filter(|_| !stream.is_awaited());
        let next = next.and_then(|&message| self.engine.proto.receiver.store.get_mut(message));
        next.is_some_and(|held| !matches!(held.body, Body::Lost(_)))
    }

    fn any_endpoint(&self) -> Option<usize> {
        fastrand::choice(self.endpoints.keys()).copied()
    }

    fn name_of(&self, id: EndpointId) -> Option<usize> {
        self.endpoints.iter().find_map(|(&name, &open)| (open == id).then_some(name))
    }

    fn start(
        &mut self,
        endpoint: Option<usize>,
        kind: Kind,
        len: usize,
        call: impl FnOnce(&mut Engine, EndpointId, Buffer, Token) -> Started,
    ) {
        let name = self.model.borrow_mut().begin(self.name, endpoint, kind, len);
        let buffer = self.model.borrow_mut().operations[name].memory.buffer();
        let id = endpoint.map(|endpoint| self.endpoints[&endpoint]).unwrap_or_default();
        if let Kind::Close { .. } = kind {
            self.endpoints.retain(|_, open| *open != id);
        }
        let started = call(&mut self.engine, id, buffer, Token(name));
        let can_be_taken_back = matches!(
            kind,
            Kind::Tag { .. } | Kind::Active | Kind::Receive { .. } | Kind::StreamReceive
        );
        if let (Started::Pending(op), true) = (started, can_be_taken_back) {
            self.pending.insert(name, op);
        }
        self.hear();
        if let Started::Done(completion) = started {
            self.model.borrow_mut().on_done(name, completion);
        }
    }

    fn hear(&mut self) {
        while let Some(event) = self.engine.next_event() {
            match event {
                Event::Done(Token(name), completion) => {
                    self.pending.remove(&name);
                    self.model.borrow_mut().on_done(name, completion);
                }
                Event::ActiveMessage(mut message) => {
                    let name = usize::from_le_bytes(*message.header.first_chunk().unwrap());
                    let payload = message.rendezvous.is_none().then_some(&message.data[..]);
                    self.model.borrow_mut().on_active(name, self.name, payload);
                    self.offers.extend(message.rendezvous.take().map(|(id, len)| (id, name, len)));
                    self.engine.recycle(message);
                }
                Event::EndpointFailed(id, error) => {
                    let endpoint = self.name_of(id).expect("only an open endpoint fails");
                    self.model.borrow_mut().on_endpoint_failed(endpoint, error);
                }
                Event::ConnectionRequest(_, request) => {
                    let client = request.client_id() as usize;
                    let endpoint = self.model.borrow().endpoints[client].counterpart;
                    match self.engine.accept(*request) {
                        Ok(id) => _ = self.endpoints.insert(endpoint, id),
                        Err(_) if self.scenario.kernel.shortages != 0 => {
                            self.model.borrow_mut().on_refused(endpoint);
                        }
                        Err(error) => self.model.borrow_mut().on_endpoint_failed(endpoint, error),
                    }
                }
            }
        }
    }

    fn send_tag(&mut self, endpoint: usize, len: usize) {
        let (class, synchronous) = (fastrand::u64(..1 << CLASS_BITS), happens(150));
        let mode = match synchronous {
            true => SendMode::Synchronous,
            false if happens(300) => SendMode::Blocking,
            false => SendMode::Standard,
        };
        self.start(Some(endpoint), Kind::Tag { class }, len, |engine, id, buffer, token| {
            let tag = (token.0 as u64 + 1) << CLASS_BITS | class;
            let bytes = buffer.host_bytes().filter(|_| !synchronous && fastrand::bool());
            match bytes.map(|bytes| engine.send_tiny_tag(id, tag, bytes)) {
                Some(Tiny::Sent) => {}
                Some(Tiny::Unannounced) => engine.announce(id),
                _ => return engine.send_tag(id, tag, buffer, mode, token),
            }
            Started::OK
        });
    }

    fn send_active(&mut self, endpoint: usize, len: usize) {
        let protocol =
            any(&[Protocol::Auto, Protocol::Auto, Protocol::Eager, Protocol::Rendezvous]);
        let options = AmOptions { reply: happens(200), protocol };
        self.start(Some(endpoint), Kind::Active, len, |engine, id, buffer, token| {
            let mut header = token.0.to_le_bytes().to_vec();
            header.resize(any(&[8, 8, 100, 8000]), 0);
            engine.send_am(id, 0, &header, buffer, options, token)
        });
    }

    fn receive(&mut self, class: u64, mask: u64, len: usize) {
        self.start(None, Kind::Receive { class, mask }, len, |engine, _, buffer, token| {
            let bytes = buffer.host_bytes().filter(|_| fastrand::bool());
            match bytes.and_then(|bytes| engine.post_tag(class, mask, bytes, token)) {
                Some(op) => Started::Pending(op),
                None => engine.receive_tag(class, mask, buffer, token),
            }
        });
    }

    fn receive_probed(&mut self, class: u64, mask: u64) -> bool {
        let Some((message, probed)) = self.engine.claim(class, mask) else { return false };
        self.start(None, Kind::Receive { class, mask }, probed.len, |engine, _, buffer, token| {
            engine.receive_message(message, buffer, token)
        });
        true
    }

    fn fetch(&mut self) -> bool {
        fastrand::shuffle(&mut self.offers);
        let Some((id, message, len)) = self.offers.pop() else { return false };
        self.start(None, Kind::Fetch { message }, len, |engine, _, buffer, token| {
            engine.receive_message(id, buffer, token)
        });
        true
    }

    fn receive_stream(&mut self, endpoint: usize, len: usize, wait_all: bool) {
        self.start(Some(endpoint), Kind::StreamReceive, len, |engine, id, buffer, token| {
            engine.receive_stream(id, buffer, 1, wait_all, token)
        });
    }

    fn access(&mut self, endpoint: usize, len: usize) {
        let mut model = self.model.borrow_mut();
        let window = model.workers[model.endpoints[endpoint].peer].window;
        let memory = &mut model.windows[window];
        let place = fastrand::bool().then(|| memory.reserve(len)).flatten();
        let (kind, offset, len) = match place {
            Some(offset) => (Kind::Put { window, offset }, offset, len),
            None if happens(300) => (Kind::Add { window }, Window::COUNTER, any(&[0, 8])),
            None => {
                let len = len.min(Window::LONGEST_GET);
                let offset = Window::SOURCE + fastrand::usize(..=Window::LONGEST_GET - len);
                (Kind::Get { window, offset }, offset, len)
            }
        };
        let (address, packed) = (memory.address(offset), memory.key.clone());
        drop(model);
        if !self.keys.contains_key(&(endpoint, window)) {
            let Ok(key) = self.engine.unpack_key(self.endpoints[&endpoint], &packed) else {
                return;
            };
            self.keys.insert((endpoint, window), key);
        }
        let key = self.keys[&(endpoint, window)].clone();
        self.start(Some(endpoint), kind, len, |engine, id, buffer, token| match kind {
            Kind::Put { .. } => engine.put(id, buffer, address, &key, token),
            Kind::Get { .. } => engine.get(id, buffer, address, &key, token),
            _ => {
                let add = Atomic { op: AtomicOp::Add, width: 8, operand: 1, compare: 0 };
                engine.atomic(id, add, address, &key, (len != 0).then_some(buffer), token)
            }
        });
    }

    fn cancel(&mut self, name: usize, op: OpId) {
        self.model.borrow().note(format_args!("{name} is cancelled"));
        self.model.borrow_mut().operations[name].may_be_taken_back = true;
        self.engine.withdraw(op);
        if let Some(completion) = self.engine.cancel(op) {
            self.pending.remove(&name);
            self.model.borrow_mut().on_done(name, completion);
        }
        self.hear();
    }

    fn close(&mut self, endpoint: usize, forced: bool) {
        for traffic in self.engine.endpoint_info(self.endpoints[&endpoint]).unwrap().traffic {
            self.model.borrow_mut().summary.count(traffic.path.name(), 1);
        }
        let proto = &self.engine.proto;
        let peer = &proto.io.links[proto.endpoints.all[self.endpoints[&endpoint]].peer];
        if forced && peer.private && !peer.link.is_connected() {
            self.model.borrow_mut().abandon(endpoint);
        }
        let close = |engine: &mut Engine, id, _, token| engine.close(id, forced, token);
        self.start(Some(endpoint), Kind::Close { forced }, 0, close);
    }
}
