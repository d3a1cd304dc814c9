//! The queues that all of a worker's queue pairs on one port share: completions, and buffers to receive into.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ferrywire_sys::verbs::*;

use super::nic::Nic;
use super::object::{Object, checked};
use super::port::Port;
use crate::error::{Error, ErrorKind, Result};
use crate::span::Span;

/// The most requests for one ring of the doorbell.
pub(crate) const CHAIN: usize = 16;
/// Marks the ids of send-queue requests: a failed completion does not say which queue it is from.
pub(super) const SENT: u64 = 1 << 63;
const PER_POLL: usize = 16;

/// A request that has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Completion {
    /// `buffer` is the id that it was posted with. The rest means something only on success.
    Received { buffer: u32, queue: u32, len: usize, immediate: u32, result: Result<()> },
    /// Queue pair number `queue`, if it still has this `serial`, has finished its first `count` requests.
    Sent { queue: u32, serial: u32, count: u32, result: Result<()> },
}

/// A completion queue and its channel. An overrun would be fatal, so room is reserved for every request.
pub(crate) struct Completions {
    pub(super) queue: Object<ibv_cq>,
    channel: Object<ibv_comp_channel>,
    pub(super) nic: Arc<Nic>,
    reserved: AtomicUsize,
}

/// Room in a completion queue.
pub(super) struct Room(pub(super) Arc<Completions>, usize);

impl Completions {
    /// With room for `size` entries, or for as many as the NIC allows.
    pub(crate) fn new(port: &Port, size: usize) -> Result<Arc<Self>> {
        let (nic, verbs, context) = (port.nic.clone(), port.nic.verbs, port.nic.context.raw());
        const DOING: &str = "making a completion queue";
        nic.check_owner()?;
        // SAFETY: the context is open.
        let made = unsafe {
            let channel = (verbs.ibv_create_comp_channel)(context);
            let channel = Object::made(DOING, channel, verbs.ibv_destroy_comp_channel)?;
            let size = size.min(nic.limits.max_cqe as usize) as i32;
            // Spreads the interrupts of a machine's ranks.
            let vector = std::process::id() as i32 % (*context).num_comp_vectors.max(1);
            let queue = (verbs.ibv_create_cq)(context, size, null_mut(), channel.raw(), vector);
            let queue = Object::made(DOING, queue, verbs.ibv_destroy_cq)?;
            Self { nic, queue, channel, reserved: AtomicUsize::new(0) }
        };
        rustix::io::ioctl_fionbio(&made, true).map_err(|errno| Error::os(DOING, errno))?;
        Ok(Arc::new(made))
    }

    /// How many more entries can be reserved.
    pub(crate) fn room(&self) -> usize {
        // SAFETY: the queue lives.
        unsafe { (*self.queue.raw()).cqe as usize - self.reserved.load(Relaxed) }
    }

    pub(super) fn reserve(self: &Arc<Self>, entries: usize) -> Result<Room> {
        self.nic.check_owner()?;
        if entries > self.room() {
            return Err(Error::new(
                ErrorKind::Exhausted,
                "the RDMA card's completion queues are too short",
            ));
        }
        self.reserved.fetch_add(entries, Relaxed);
        Ok(Room(self.clone(), entries))
    }

    /// Appends the oldest few completions.
    #[inline]
    pub(crate) fn poll(&self, mut each: impl FnMut(Completion)) -> Result<()> {
        let mut entries = [MaybeUninit::<ibv_wc>::uninit(); PER_POLL];
        // SAFETY: there is room for so many entries.
        let count = self.nic.operations()?.poll_cq.map_or(-1, |poll| unsafe {
            poll(self.queue.raw(), PER_POLL as i32, entries.as_mut_ptr().cast())
        });
        let count = usize::try_from(count)
            .map_err(|_| Error::new(ErrorKind::Io, "the RDMA card's completion queue failed"))?;
        for entry in entries[..count].iter().map(MaybeUninit::as_ptr) {
            // SAFETY: these three fields are written whatever the status, and the others on success.
            let (id, queue, status) = unsafe { ((*entry).wr_id, (*entry).qp_num, (*entry).status) };
            let result = outcome(status);
            each(if id & SENT != 0 {
                Completion::Sent {
                    queue,
                    serial: ((id ^ SENT) >> 32) as u32,
                    count: id as u32,
                    result,
                }
            } else {
                // SAFETY: as above.
                let read = |()| unsafe { ((*entry).byte_len as usize, (*entry).imm_data) };
                let (len, immediate) = result.map_or((0, 0), read);
                let immediate = u32::from_be(immediate);
                Completion::Received { buffer: id as u32, queue, len, immediate, result }
            });
        }
        Ok(())
    }

    /// Makes the descriptor readable at the next completion. Those already queued do not count, so poll afterwards.
    pub(crate) fn arm(&self) {
        let Ok(operations) = self.nic.operations() else { return };
        let (verbs, mut queue, mut unused) = (self.nic.verbs, null_mut(), null_mut());
        // SAFETY: both objects live. Each event is acknowledged, or destroying the queue would wait for ever.
        unsafe {
            while (verbs.ibv_get_cq_event)(self.channel.raw(), &mut queue, &mut unused) == 0 {
                (verbs.ibv_ack_cq_events)(queue, 1);
            }
            operations.req_notify_cq.map(|notify| notify(self.queue.raw(), 0));
        }
    }
}

fn outcome(status: u32) -> Result<()> {
    Err(match status {
        IBV_WC_SUCCESS => return Ok(()),
        IBV_WC_RETRY_EXC_ERR => {
            Error::new(ErrorKind::TimedOut, "the peer's RDMA port stopped answering")
        }
        IBV_WC_REM_ACCESS_ERR | IBV_WC_LOC_PROT_ERR => Error::REVOKED,
        IBV_WC_WR_FLUSH_ERR => Error::new(ErrorKind::ConnectionReset, "the RDMA connection broke"),
        _ => Error::driver(ErrorKind::Io, "an RDMA request failed", status),
    })
}

impl AsFd for Completions {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps its descriptor open until it is destroyed.
        unsafe { BorrowedFd::borrow_raw((*self.channel.raw()).fd) }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.0.reserved.fetch_sub(self.1, Relaxed);
    }
}

/// A shared receive queue.
pub(crate) struct SharedReceives {
    pub(super) queue: Object<ibv_srq>,
    pub(super) room: Room,
    /// The most buffers that it holds.
    pub(crate) size: usize,
}

impl SharedReceives {
    /// The most buffers that one on `port` holds.
    pub(crate) fn limit(port: &Port) -> usize {
        port.nic.limits.max_srq_wr.min(port.nic.limits.max_cqe / 2) as usize
    }

    pub(crate) fn new(completions: &Arc<Completions>, buffers: usize) -> Result<Arc<Self>> {
        let (nic, room) = (&completions.nic, completions.reserve(buffers)?);
        let mut wanted = ibv_srq_init_attr::default();
        (wanted.max_wr, wanted.max_sge) = (buffers as u32, 1);
        // SAFETY: the domain lives.
        let queue = unsafe { (nic.verbs.ibv_create_srq)(nic.domain.raw(), &mut wanted) };
        let queue =
            Object::made("making a shared receive queue", queue, nic.verbs.ibv_destroy_srq)?;
        Ok(Arc::new(Self { queue, room, size: buffers }))
    }

    /// Gives the NIC `buffers`. `find` tells where each lies, and its key.
    pub(crate) fn post(&self, buffers: &[u32], find: impl Fn(u32) -> (Span, u32)) -> Result<()> {
        for buffers in buffers.chunks(CHAIN) {
            let mut chain = [(ibv_recv_wr::default(), ibv_sge::default()); CHAIN];
            let mut next = null_mut();
            for ((request, piece), &id) in chain.iter_mut().zip(buffers) {
                let (span, lkey) = find(id);
                *piece = ibv_sge { addr: span.address() as u64, length: span.len() as u32, lkey };
                *request = ibv_recv_wr { wr_id: id.into(), next, sg_list: piece, num_sge: 1 };
                next = request;
            }
            let post = self.room.0.nic.operations()?.post_srq_recv;
            // SAFETY: the chain is read only during the call, and the NIC checks each span against the key.
            let code = post.map(|post| unsafe { post(self.queue.raw(), next, &mut null_mut()) });
            checked("giving the RDMA card buffers", code.unwrap_or(libc::ENOSYS))?;
        }
        Ok(())
    }
}
