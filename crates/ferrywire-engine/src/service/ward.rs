//! When the service thread visits one worker.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Instant;

use crate::os::alarm::{self, Alarm};
use crate::os::biased::Borrower;
use crate::os::fork::Descriptor;
use crate::policy::tuning::{AT_ONCE, LEISURELY, PROMPTLY};
use crate::worker::{Engine, Need, Revisit, Summons};

pub(super) struct Ward {
    pub(super) engine: Borrower<Engine>,
    /// Whether the thread may take its turns.
    pub(super) is_served: bool,
    summons: Arc<Summons>,
    pub(super) events: Arc<Descriptor>,
    label: u64,
    pub(super) worker: u64,
    /// Whether a peer has asked for a visit.
    is_called: bool,
    /// Whether there has been a visit since the application last progressed.
    is_left_to_us: bool,
    /// The end of the period in which the application must progress.
    due: Option<Instant>,
    /// Whether the last visit has left work that can wait for a free core.
    pub(super) gives_way: bool,
    /// Whether the alarm watches `events`, which is only while the application is away.
    is_watched: bool,
}

impl Ward {
    pub(super) fn new(
        borrower: Borrower<Engine>,
        engine: &Engine,
        label: u64,
        is_served: bool,
    ) -> Self {
        let (summons, events) =
            (engine.summons.clone(), engine.proto.io.links.poller.shared_descriptor());
        Self {
            engine: borrower,
            is_served,
            summons,
            events,
            label,
            worker: engine.address().worker_id(),
            is_called: false,
            is_left_to_us: false,
            due: None,
            gives_way: false,
            is_watched: false,
        }
    }

    pub(super) fn on_dial(&self) {
        self.summons.call();
    }

    /// A peer has called. The worker is visited unless its application progresses before the next [`Self::tend`].
    pub(super) fn on_call(&mut self, alarm: &Alarm) {
        self.is_away(alarm);
        self.is_called = true;
        self.on_event();
    }

    pub(super) fn on_event(&mut self) {
        self.due = Some(Instant::now());
    }

    /// Visits the worker if that is due. Answers when to call again at the latest.
    pub(super) fn tend(&mut self, alarm: &Alarm) -> Option<Instant> {
        let now = Instant::now();
        self.gives_way = false;
        if self.due.take_if(|due| *due <= now).is_some() && self.stays_away(alarm) {
            self.visit(alarm);
        }
        self.is_called = false;
        let patience = match self.summons.need() {
            Need::Never => None,
            Need::Eventually => Some(LEISURELY),
            Need::Soon => Some(PROMPTLY),
            Need::Now => Some(AT_ONCE),
        };
        if let Some((due, patience)) = patience.map(|patience| (alarm::beat(patience), patience))
            && self.due.is_none_or(|later| due + patience.min(PROMPTLY) / 2 < later)
        {
            // Only progress from now on counts.
            self.is_away(alarm);
            self.due = Some(due);
        }
        self.due
    }

    /// Whether the application has not progressed since the last call.
    fn is_away(&mut self, alarm: &Alarm) -> bool {
        let is_away = !self.summons.take_progress();
        if !is_away {
            self.is_left_to_us = false;
            self.unwatch(alarm);
        }
        is_away
    }

    /// The same, after the threads that wait for a core have had it: the application may be one of them.
    fn stays_away(&mut self, alarm: &Alarm) -> bool {
        if !self.is_away(alarm) {
            return false;
        }
        self.is_called || self.is_left_to_us || {
            std::thread::yield_now();
            self.is_away(alarm)
        }
    }

    fn visit(&mut self, alarm: &Alarm) {
        self.is_left_to_us = true;
        match self
            .engine
            .visit(|engine, is_wanted| engine.work_unattended(is_wanted, self.is_called))
        {
            Some(Revisit::AtOnce) => self.on_event(),
            Some(Revisit::WhenIdle) => (self.due, self.gives_way) = (Some(Instant::now()), true),
            Some(Revisit::WhenNeeded) => self.unwatch(alarm),
            Some(Revisit::OnEvent) if self.watch(alarm) => {}
            // The application is inside another call than progress, or the kernel is short of memory.
            Some(Revisit::OnEvent) | None => self.summons.call(),
        }
    }

    fn watch(&mut self, alarm: &Alarm) -> bool {
        self.is_watched = self.is_watched || alarm.watch(self.events.as_fd(), self.label).is_ok();
        self.is_watched
    }

    fn unwatch(&mut self, alarm: &Alarm) {
        if std::mem::take(&mut self.is_watched) {
            alarm.forget(self.events.as_fd());
        }
    }
}
