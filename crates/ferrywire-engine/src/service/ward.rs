//! When the service thread visits one worker.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Instant;

use crate::os::alarm::Alarm;
use crate::os::biased::Borrower;
use crate::os::fork::Descriptor;
use crate::policy::tuning::{LEISURELY, PROMPTLY};
use crate::worker::{Engine, Need, Revisit, Summons};

pub(super) struct Ward {
    engine: Borrower<Engine>,
    summons: Arc<Summons>,
    pub(super) events: Arc<Descriptor>,
    label: u64,
    /// The end of the period in which the application must progress.
    due: Option<Instant>,
    /// Whether the alarm watches `events`, which is only while the application is away.
    is_watched: bool,
}

impl Ward {
    pub(super) fn new(borrower: Borrower<Engine>, engine: &Engine, label: u64) -> Self {
        let (summons, events) =
            (engine.summons.clone(), engine.proto.io.links.poller.shared_descriptor());
        Self { engine: borrower, summons, events, label, due: None, is_watched: false }
    }

    pub(super) fn on_dial(&self) {
        self.summons.call();
    }

    pub(super) fn on_event(&mut self) {
        self.due = Some(Instant::now());
    }

    /// Visits the worker if that is due. Answers when to call again at the latest.
    pub(super) fn tend(&mut self, alarm: &Alarm) -> Option<Instant> {
        let now = Instant::now();
        if self.due.take_if(|due| *due <= now).is_some() && self.is_away(alarm) {
            self.visit(alarm);
        }
        let patience = match self.summons.need() {
            Need::Never => None,
            Need::Eventually => Some(LEISURELY),
            Need::Soon => Some(PROMPTLY),
        };
        if let Some(due) = patience.map(|patience| now + patience)
            && self.due.is_none_or(|later| due < later)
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
            self.unwatch(alarm);
        }
        is_away
    }

    fn visit(&mut self, alarm: &Alarm) {
        match self.engine.visit(Engine::work_unattended) {
            Some(Revisit::AtOnce) => self.on_event(),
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
