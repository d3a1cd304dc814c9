//! Decides who runs when, strikes with faults, and at last lets everything come to rest.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::Summary;
use super::application::Application;
use super::model::Model;
use super::scenario::{Scenario, any};
use crate::os::simulated::{self as kernel, clock, happens, process, tcp_socket};
use crate::proto::{Owner, Protocols};
use crate::worker::{Engine, Leaving};

/// Rounds in which nothing happens, 5 ms apart, after which nothing will.
const QUIET_ROUNDS: usize = 120;

struct Scheduler {
    scenario: Rc<Scenario>,
    model: Rc<RefCell<Model>>,
    /// One that is borrowed has been preempted.
    seats: Vec<RefCell<Seat>>,
    /// Killed workers, which must not be dropped while anyone could notice.
    dead: RefCell<Vec<Application>>,
    step: Cell<usize>,
}

/// A place for one application. When that goes, another takes it.
struct Seat {
    application: Application,
    paused_until: usize,
    /// The peers that its worker's end waits for, once that has begun.
    leaving: Option<Leaving>,
}

pub(super) fn run(scenario: Scenario, traces: bool) -> Summary {
    let (scenario, model) = (Rc::new(scenario), Rc::<RefCell<Model>>::default());
    model.borrow_mut().traces = traces;
    model.borrow().note(format_args!("{scenario:?}"));
    let scheduler = Rc::new_cyclic(|scheduler: &std::rc::Weak<Scheduler>| {
        let scheduler = scheduler.clone();
        let run_others = move || scheduler.upgrade().iter().for_each(|at| at.run_others());
        kernel::boot(scenario.kernel, Rc::new(run_others));
        let seats = (0..scenario.workers).map(|_| Seat::new(&model, &scenario).into()).collect();
        let (dead, step) = Default::default();
        Scheduler { scenario, model: model.clone(), seats, dead, step }
    });
    while scheduler.step.get() < scheduler.scenario.steps {
        scheduler.take_step();
    }
    scheduler.wind_down();
    drop(scheduler);
    assert_eq!(kernel::open_sockets(), 0, "sockets are left open");
    let model = model.take();
    model.check_memory();
    Summary { operations: model.operations.len(), ..model.summary }
}

impl Seat {
    fn new(model: &Rc<RefCell<Model>>, scenario: &Rc<Scenario>) -> Self {
        let application = Application::new(model.clone(), scenario.clone());
        Self { application, paused_until: 0, leaving: None }
    }
}

impl Scheduler {
    /// Runs while a worker stands in the middle of a system call.
    fn run_others(&self) {
        self.strike("preemptions");
        (0..any(&[1, 5, 20, 100])).for_each(|_| self.take_step());
    }

    fn take_step(&self) {
        let (scenario, step) = (&*self.scenario, self.step.replace(self.step.get() + 1));
        if step >= scenario.steps {
            return;
        }
        if happens(scenario.network) {
            tcp_socket::carry(false);
        }
        clock::advance(Duration::from_micros(any(&[1, 1, 10, 1000])));
        if happens(scenario.pauses / 3) {
            while tcp_socket::carry(true) {}
            clock::advance(Duration::from_millis(1500));
        }
        let seat = fastrand::choice(&self.seats).and_then(|seat| seat.try_borrow_mut().ok());
        let Some(mut seat) = seat.filter(|seat| seat.paused_until <= step) else { return };
        process::switch_to(seat.application.name as i32);
        if seat.leaving.is_some() {
            self.go_on_leaving(&mut seat);
        } else if self.is_struck(&mut seat) {
        } else if happens(20) || seat.application.endpoint_count() == 0 {
            self.pair(&mut seat.application);
        } else if happens(scenario.zeal) {
            seat.application.act();
        } else {
            seat.application.progress();
        }
    }

    /// True if a fault has taken this step.
    fn is_struck(&self, seat: &mut Seat) -> bool {
        let (scenario, application) = (&*self.scenario, &mut seat.application);
        let name = application.name;
        let strikes = |fault, chance| happens(chance) && self.strike(fault);
        let has_flushed = std::mem::take(&mut self.model.borrow_mut().workers[name].has_flushed);
        // A revocation would wait for an access that has been preempted.
        let is_alone = || self.seats.iter().filter(|seat| seat.try_borrow().is_err()).count() == 1;
        if strikes("pauses", scenario.pauses) {
            seat.paused_until = self.step.get() + fastrand::usize(..300);
        } else if strikes("visits of the service thread", scenario.visits) {
            application.be_served();
        } else if strikes("withdrawals", scenario.withdrawals) {
            application.take_back();
        } else if is_alone() && strikes("revocations", scenario.revocations) {
            application.replace_window();
        } else if strikes("closes", scenario.closes) {
            application.close_any(false);
        } else if strikes("forced closes", scenario.forced_closes) {
            application.close_any(true);
        } else if !is_alone() && strikes("forced closes of all", scenario.forced_closes) {
            application.close_all(true);
        } else if strikes("departures", scenario.departures) {
            self.model.borrow_mut().workers[name].is_gone = true;
            seat.leaving = Some(Leaving::begin(&mut application.engine.proto));
            self.go_on_leaving(seat);
        } else if strikes("deaths", scenario.deaths * if has_flushed { 30 } else { 1 }) {
            self.model.borrow_mut().workers[name].is_gone = true;
            process::exit();
            let killed = std::mem::replace(seat, Seat::new(&self.model, &self.scenario));
            self.dead.borrow_mut().push(killed.application);
        } else {
            return false;
        }
        true
    }

    fn strike(&self, fault: &'static str) -> bool {
        let mut model = self.model.borrow_mut();
        model.note(format_args!("{fault}: worker {}", process::id()));
        model.summary.count(fault, 1);
        true
    }

    fn pair(&self, application: &mut Application) {
        let mut model = self.model.borrow_mut();
        let present = (0..model.workers.len()).filter(|&peer| !model.workers[peer].is_gone);
        let peer = any(&present.collect::<Vec<_>>());
        if application.endpoint_count() < 6 {
            model.pair(application.name, peer, peer != application.name && happens(250));
        }
        drop(model);
        application.progress();
    }

    fn go_on_leaving(&self, seat: &mut Seat) {
        let Seat { application, leaving: Some(awaited), .. } = seat else { return };
        if awaited.awaits(&mut application.engine.proto).is_none() {
            let name = application.name;
            let left = std::mem::replace(seat, Seat::new(&self.model, &self.scenario));
            process::switch_to(name as i32);
            drop(left);
            self.model.borrow_mut().on_destroyed(name);
            if fastrand::bool() {
                process::exit();
            }
        }
    }

    fn wind_down(&self) {
        self.model.borrow().note(format_args!("the faults end"));
        kernel::stop_faults();
        let away = self.seats[0].borrow().application.name;
        self.come_to_rest(Some(away));
        self.model.borrow().check_unattended(away);
        self.come_to_rest(None);
        self.model.borrow().check_ended(false);
        self.each(Application::cancel_all);
        let sound = self.model.borrow().sound_endpoints();
        self.each(|application| application.close_all(false));
        self.come_to_rest(None);
        self.model.borrow().check_ended(true);
        sound.into_iter().for_each(|endpoint| self.model.borrow().check_stream(endpoint));
        self.model.borrow().check_deliveries();
        self.each(|application| check_leaks(application.name, &application.engine));
        self.each(|_| process::exit());
    }

    /// Runs everyone until nothing happens any more. The application that is `away` leaves that to the service thread.
    fn come_to_rest(&self, away: Option<usize>) {
        let (mut quiet, mut rounds) = (0, 0);
        while quiet < QUIET_ROUNDS {
            rounds += 1;
            assert!(rounds < 1_000_000, "the workers never come to rest");
            let mut moved = tcp_socket::carry(true);
            for seat in &self.seats {
                let seat = &mut *seat.borrow_mut();
                process::switch_to(seat.application.name as i32);
                if seat.leaving.is_some() {
                    self.go_on_leaving(seat);
                } else if away == Some(seat.application.name) {
                    moved |= seat.application.be_served();
                } else {
                    moved |= seat.application.progress() | seat.application.receive_all();
                }
            }
            quiet = if moved { 0 } else { quiet + 1 };
            clock::advance(Duration::from_millis(if moved { 0 } else { 5 }));
        }
        let leaving = self.seats.iter().find(|seat| seat.borrow().leaving.is_some());
        assert_eq!(leaving.map(|seat| seat.borrow().application.name), None, "a worker cannot end");
    }

    fn each(&self, mut act: impl FnMut(&mut Application)) {
        for seat in &self.seats {
            let application = &mut seat.borrow_mut().application;
            process::switch_to(application.name as i32);
            act(application);
        }
    }
}

/// For a worker whose operations have all ended, and whose endpoints are all closed.
fn check_leaks(name: usize, engine: &Engine) {
    let Protocols { io, sender, receiver, initiator, endpoints, .. } = &engine.proto;
    let kept = [
        ("sends", sender.len()),
        ("receives", receiver.unfilled()),
        ("accesses or flushes", initiator.in_hand),
        ("connections", io.wireup.pending()),
        ("endpoints", endpoints.all.values().filter(|at| at.owner != Owner::Engine).count()),
        ("failed peers", io.links.peers.values().filter(|peer| peer.failure.is_some()).count()),
        ("links", io.links.peers.values().filter(|peer| peer.private).count()),
    ];
    for (what, count) in kept {
        assert_eq!(count, 0, "worker {name} keeps {what}");
    }
}
