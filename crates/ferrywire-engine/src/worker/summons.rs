//! How a worker and the service thread tell each other whether the application is needed, and whether it is there.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};

use crate::os::alarm::Alarm;

/// How soon a worker needs a turn, if the application gives it none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Never,
    /// Peers may be waiting for it to read its network links.
    Eventually,
    /// It has work in hand.
    Soon,
    /// A GPU stream may be waiting for it.
    Now,
}

#[derive(Default)]
pub(crate) struct Summons {
    need: AtomicU8,
    /// Whether the application has progressed since the service thread last looked.
    progressed: AtomicBool,
    alarm: Option<Arc<Alarm>>,
}

impl Summons {
    pub(crate) fn by(alarm: Arc<Alarm>) -> Self {
        Self { alarm: Some(alarm), ..Self::default() }
    }

    pub(crate) fn need(&self) -> Need {
        [Need::Never, Need::Eventually, Need::Soon, Need::Now][usize::from(self.need.load(SeqCst))]
    }

    /// A system call if the need has grown.
    pub(crate) fn set(&self, need: Need) {
        if self.need.swap(need as u8, SeqCst) < need as u8 {
            self.alarm.iter().for_each(|alarm| alarm.ring());
        }
    }

    /// Sets `need` if that is more. While [`Need::Soon`] stands it costs one load, and only the holder of the worker ever
    /// lowers that.
    #[inline(always)]
    pub(crate) fn raise(&self, need: impl FnOnce() -> Need) {
        let known = self.need.load(Relaxed);
        if known < Need::Soon as u8
            && let need = need() as u8
            && need > known
            && self.need.fetch_max(need, SeqCst) < need
        {
            self.alarm.iter().for_each(|alarm| alarm.ring());
        }
    }

    #[inline(always)]
    pub(crate) fn call(&self) {
        self.raise(|| Need::Soon);
    }

    #[inline(always)]
    pub(crate) fn note_progress(&self) {
        self.progressed.store(true, Relaxed);
    }

    pub(crate) fn take_progress(&self) -> bool {
        self.progressed.swap(false, Relaxed)
    }
}
