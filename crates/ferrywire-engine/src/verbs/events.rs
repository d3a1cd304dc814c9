//! A NIC's asynchronous events, which tell of what no request has met yet.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ferrywire_sys::verbs::*;

use super::nic::{Health, Nic};
use super::port::Port;
use crate::error::{Error, Result};

/// Readable while events wait.
pub(crate) struct Events(Arc<Nic>);

impl Events {
    pub(crate) fn of(port: &Port) -> Result<Self> {
        let events = Self(port.nic.clone());
        let set = rustix::io::ioctl_fionbio(&events, true);
        set.map(|()| events).map_err(|errno| Error::os("watching the RDMA card's events", errno))
    }

    /// Leaves what they tell in the NIC's ports.
    pub(crate) fn read(&self) {
        let (Nic { verbs, context, .. }, mut event) = (&*self.0, ibv_async_event::default());
        // SAFETY: the context is open. Each event is acknowledged, or destroying what it names would wait for ever.
        unsafe {
            while context.is_ours() && (verbs.ibv_get_async_event)(context.raw(), &mut event) == 0 {
                self.note(event);
                (verbs.ibv_ack_async_event)(&mut event);
            }
        }
    }

    fn note(&self, ibv_async_event { element, event_type }: ibv_async_event) {
        let (name, Health { is_down, has_failed, alarms }) = (&self.0.name, &self.0.health);
        match event_type {
            IBV_EVENT_PORT_ERR | IBV_EVENT_PORT_ACTIVE => {
                let (number, goes_down) = (element as u8, event_type == IBV_EVENT_PORT_ERR);
                let flag = is_down.get(usize::from(number).wrapping_sub(1));
                if flag.is_some_and(|flag| flag.swap(goes_down, Relaxed) != goes_down) {
                    let state = if goes_down { "has gone down" } else { "is active again" };
                    log::warn!("the RDMA port {name}:{number} {state}");
                }
            }
            IBV_EVENT_DEVICE_FATAL | IBV_EVENT_CQ_ERR | IBV_EVENT_SRQ_ERR => {
                log::error!("the RDMA card {name} has failed, with event {event_type}");
                has_failed.store(true, Relaxed);
            }
            IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR => {
                log::info!("a queue pair of {name} has failed")
            }
            // Among these is a refused key, of which the peer will tell.
            _ => return log::debug!("the RDMA card {name} reports event {event_type}"),
        }
        alarms.fetch_add(1, Relaxed);
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps its descriptor open until it is closed.
        unsafe { BorrowedFd::borrow_raw((*self.0.context.raw()).async_fd) }
    }
}
