//! Doorbells, which ring at once.

use std::os::fd::{AsFd, BorrowedFd};

use super::socket::{Handle, Name};
use super::{is_short, preempt, with};
use crate::error::Result;

#[derive(Debug)]
pub(crate) struct Doorbell(Handle);

impl Doorbell {
    pub(crate) fn open(worker: u64) -> Result<Self> {
        Ok(Self(with(|kernel| kernel.listen(Name::Doorbell(worker)))))
    }

    pub(crate) fn ring(&self, worker: u64) {
        with(|kernel| {
            if let Some(&socket) = kernel.listeners.get(&Name::Doorbell(worker)) {
                kernel.sockets[socket].packets = [(Vec::new(), None)].into();
            }
        });
    }

    pub(crate) fn silence(&self) {
        preempt();
        with(|kernel| kernel.sockets[self.0.0].packets.clear());
    }

    pub(crate) fn probe() -> impl Fn(u64) -> bool {
        let works = !is_short();
        move |worker| {
            works && !with(|kernel| kernel.listeners.contains_key(&Name::Doorbell(worker)))
        }
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.descriptor()
    }
}
