//! One end of a reliable connection. Its requests end in order, so one completion speaks for all before it.

use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use ferrywire_sys::verbs::*;

use super::completions::{CHAIN, Completions, Room, SENT, SharedReceives};
use super::object::{Object, checked};
use super::port::Port;
use crate::config::Rdma;
use crate::error::Result;
use crate::span::Span;
use crate::wire::verbs::{Fabric, Gid};

/// No attribute tells how much a NIC takes inline, so these are tried in turn.
const INLINE_SIZES: [u32; 4] = [QueuePair::MAX_INLINE as u32, 64, 32, 0];
const RETRIES: u8 = 7;
/// DSCP 26 with congestion marks allowed. It is UCX's default on RoCE v2, so fabrics are set up for it.
const ROCE_CLASS: u8 = 106;
/// As a count of retries at a peer that has no buffer: it may be paused for any time.
const FOR_EVER: u8 = 7;
/// 0.64 ms between those retries.
const NOT_READY_DELAY: u8 = 12;

/// A local address, and the peer's that it talks to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) own: Gid,
    pub(crate) theirs: Gid,
}

impl Route {
    /// How many RDMA reads may be under way. With none, the route carries only frames.
    pub(crate) fn reads(&self) -> u8 {
        self.own.reads.min(self.theirs.reads).min(QueuePair::DEPTH as u32) as u8
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Operation {
    Send { immediate: u32 },
    Write { address: u64, key: u32 },
    Read { address: u64, key: u32 },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) operation: Operation,
    pub(crate) local: Span,
    /// Without one, the bytes are copied inline during the call.
    pub(crate) key: Option<u32>,
}

impl Request {
    /// A write of nothing, which the peer's NIC acknowledges without looking at the key.
    pub(crate) const PROBE: Self =
        Self { operation: Operation::Write { address: 0, key: 0 }, local: Span::EMPTY, key: None };
}

/// Once it is dropped, the NIC touches no memory on its behalf.
pub(crate) struct QueuePair {
    queue: Object<ibv_qp>,
    port: u8,
    settings: Rdma,
    pub(crate) number: u32,
    /// Unlike the number, not soon used again.
    pub(crate) serial: u32,
    /// The most bytes that a request may carry inline.
    pub(crate) inline: usize,
    depth: u32,
    /// Counts of requests, which wrap: posted, posted when one last asked for a completion, and ended.
    pub(crate) posted: u32,
    signalled: u32,
    pub(crate) ended: u32,
    room: Room,
    _receives: Option<Arc<SharedReceives>>,
}

impl QueuePair {
    /// With its headers, a request this long fills four cache lines of the send queue.
    pub(crate) const MAX_INLINE: usize = 220;
    /// The most requests under way.
    pub(crate) const DEPTH: usize = 64;

    /// With `receives` it is for sends, and without for RDMA reads and writes.
    pub(crate) fn new(
        port: &Port,
        completions: &Arc<Completions>,
        receives: Option<&Arc<SharedReceives>>,
    ) -> Result<Self> {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let (nic, depth) = (&port.nic, port.nic.limits.max_qp_wr.min(Self::DEPTH as i32) as u32);
        let room = completions.reserve(depth as usize)?;
        let mut wanted = ibv_qp_init_attr::default();
        (wanted.qp_type, wanted.send_cq) = (IBV_QPT_RC, completions.queue.raw());
        wanted.recv_cq = receives.map_or(completions, |receives| &receives.room.0).queue.raw();
        wanted.srq = receives.map_or(null_mut(), |receives| receives.queue.raw());
        let mut queue = null_mut();
        for max_inline_data in INLINE_SIZES {
            let own = receives.is_none().into();
            wanted.cap = ibv_qp_cap {
                max_send_wr: depth,
                max_recv_wr: own,
                max_send_sge: 1,
                max_recv_sge: own,
                max_inline_data,
            };
            // SAFETY: the domain and the queues live, and the result keeps them.
            queue = unsafe { (nic.verbs.ibv_create_qp)(nic.domain.raw(), &mut wanted) };
            if !queue.is_null() {
                break;
            }
        }
        let queue = Object::made("making a queue pair", queue, nic.verbs.ibv_destroy_qp)?;
        let made = Self {
            // SAFETY: the library has just filled it in.
            number: unsafe { (*queue.raw()).qp_num },
            queue,
            port: port.number,
            settings: port.settings,
            serial: SERIAL.fetch_add(1, Relaxed) & u32::MAX >> 1,
            inline: Self::MAX_INLINE.min(wanted.cap.max_inline_data as usize),
            depth,
            posted: 0,
            signalled: 0,
            ended: 0,
            room,
            _receives: receives.cloned(),
        };
        let mut at = ibv_qp_attr::default();
        (at.port_num, at.pkey_index) = (port.number, port.pkey_index);
        // A probe is a write.
        at.qp_access_flags =
            IBV_ACCESS_REMOTE_WRITE | receives.map_or(IBV_ACCESS_REMOTE_READ, |_| 0);
        made.enter(IBV_QPS_INIT, at, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)?;
        Ok(made)
    }

    /// Joins it to the peer's queue pair number `theirs`. A request fails if it goes unanswered for about `patience`,
    /// unless the settings say otherwise.
    pub(crate) fn connect(&self, route: &Route, theirs: u32, patience: Duration) -> Result<()> {
        let mut at = ibv_qp_attr::default();
        at.ah_attr = address(route, self.port, &self.settings);
        at.path_mtu = route.own.mtu.min(route.theirs.mtu).clamp(IBV_MTU_256, IBV_MTU_4096);
        at.dest_qp_num = theirs;
        // Both sides know both numbers, and stray packets of an earlier connection are unlikely to fit.
        (at.rq_psn, at.sq_psn) =
            (first_packet(theirs, self.number), first_packet(self.number, theirs));
        (at.max_rd_atomic, at.max_dest_rd_atomic) = (route.reads(), route.reads());
        (at.min_rnr_timer, at.rnr_retry) = (NOT_READY_DELAY, FOR_EVER);
        (at.timeout, at.retry_cnt) = retry_plan(&self.settings, patience);
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        let receiving = IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        self.enter(IBV_QPS_RTR, at, path | receiving)?;
        let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        self.enter(IBV_QPS_RTS, at, IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | retries)
    }

    /// Ends all its work. What was under way completes with an error.
    pub(crate) fn stop(&self) {
        // Any state leads to this one.
        let _ = self.enter(IBV_QPS_ERR, ibv_qp_attr::default(), 0);
    }

    fn enter(&self, state: u32, mut at: ibv_qp_attr, mask: i32) -> Result<()> {
        self.room.0.nic.check_owner()?;
        at.qp_state = state;
        let modify = self.room.0.nic.verbs.ibv_modify_qp;
        // SAFETY: the queue pair lives.
        let code = unsafe { modify(self.queue.raw(), &mut at, mask | IBV_QP_STATE) };
        checked("connecting a queue pair", code)
    }

    /// How many more requests it takes.
    #[inline]
    pub(crate) fn room(&self) -> usize {
        (self.depth - self.posted.wrapping_sub(self.ended)) as usize
    }

    /// Whether the first `count` requests are known to have ended.
    #[inline]
    pub(crate) fn has_ended(&self, count: u32) -> bool {
        self.ended.wrapping_sub(count) as i32 >= 0
    }

    /// Whether a completion will come for the last request.
    pub(crate) fn is_signalled(&self) -> bool {
        self.signalled == self.posted
    }

    /// Posts up to [`CHAIN`] requests, for which there is room. The last gets a completion if `signal`, and otherwise
    /// only often enough to free the queue.
    pub(crate) fn post(&mut self, requests: &[Request], signal: bool) -> Result<()> {
        let mut count = self.posted.wrapping_add(requests.len() as u32);
        let signal = signal || count.wrapping_sub(self.signalled) >= self.depth / 2;
        self.posted = count;
        if signal {
            self.signalled = count;
        }
        let mut chain = [MaybeUninit::<(ibv_send_wr, ibv_sge)>::uninit(); CHAIN];
        let mut next: *mut ibv_send_wr = null_mut();
        for (entry, request) in chain[..requests.len()].iter_mut().zip(requests).rev() {
            let (addr, length) = (request.local.address() as u64, request.local.len() as u32);
            let piece = ibv_sge { addr, length, lkey: request.key.unwrap_or(0) };
            let (work, piece) = entry.write((ibv_send_wr::default(), piece));
            work.wr_id = SENT | u64::from(self.serial) << 32 | u64::from(count);
            // To some NICs a piece of length 0 means 2 GiB.
            (work.next, work.sg_list, work.num_sge) = (next, piece, (length != 0).into());
            (work.opcode, work.imm_data, work.remote_addr, work.rkey) = match request.operation {
                Operation::Send { immediate } => (IBV_WR_SEND_WITH_IMM, immediate.to_be(), 0, 0),
                Operation::Write { address, key } => (IBV_WR_RDMA_WRITE, 0, address, key),
                Operation::Read { address, key } => (IBV_WR_RDMA_READ, 0, address, key),
            };
            if request.key.is_none() && length != 0 {
                work.send_flags |= IBV_SEND_INLINE;
            }
            if signal && next.is_null() {
                work.send_flags |= IBV_SEND_SIGNALED;
            }
            (next, count) = (work, count.wrapping_sub(1));
        }
        let post = self.room.0.nic.operations()?.post_send;
        // SAFETY: the chain is read only during the call, and the spans are valid by their own rule.
        let code = post.map(|post| unsafe { post(self.queue.raw(), next, &mut null_mut()) });
        checked("posting to the RDMA card", code.unwrap_or(libc::ENOSYS))
    }
}

fn address(Route { own, theirs }: &Route, port: u8, settings: &Rdma) -> ibv_ah_attr {
    let mut at = ibv_ah_attr::default();
    let global = match (own.fabric, theirs.fabric) {
        (Fabric::InfiniBand { global: ours, .. }, Fabric::InfiniBand { lid, global, .. }) => {
            at.dlid = lid as u16;
            ours || global
        }
        _ => true,
    };
    (at.port_num, at.is_global) = (port, global.into());
    (at.grh.dgid, at.grh.sgid_index) = (theirs.value.map(u64::to_be), own.index);
    (at.grh.hop_limit, at.sl) = (u8::MAX, settings.service_level.unwrap_or(0));
    let usual = if own.fabric == Fabric::RoceV2 { ROCE_CLASS } else { 0 };
    at.grh.traffic_class = settings.traffic_class.unwrap_or(usual);
    at
}

fn first_packet(from: u32, to: u32) -> u32 {
    (from.rotate_left(16) ^ to).wrapping_mul(0x9e37_79b9) >> 8
}

/// The timeout and the count of retries. A NIC waits 4.096 us times two to the first for each try, and for ever if that is 0.
fn retry_plan(settings: &Rdma, patience: Duration) -> (u8, u8) {
    let (retries, units) =
        (settings.retries.unwrap_or(RETRIES), |time: Duration| time.as_secs_f64() / 4.096e-6);
    let exponent = match settings.timeout {
        Some(Duration::MAX | Duration::ZERO) => 0.0,
        Some(time) => units(time).log2().round().clamp(1.0, 31.0),
        // Below 14, 67 ms, a busy fabric would pass for dead.
        None => units(patience / (u32::from(retries) + 1)).log2().clamp(14.0, 22.0),
    };
    (exponent as u8, retries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn infiniband_goes_by_lid_and_roce_by_gid() {
        let gid = |fabric| Gid {
            port: 0,
            rank: 0,
            is_near: true,
            index: 3,
            fabric,
            value: [1, 2],
            prefix: 64,
            is_confined: false,
            mtu: 5,
            reads: 16,
        };
        let between = |own, theirs| {
            address(&Route { own: gid(own), theirs: gid(theirs) }, 1, &Rdma::default())
        };
        let lid = |lid, global| Fabric::InfiniBand { lid, global, pkey: 0xffff };
        let local = between(lid(4, false), lid(9, false));
        assert_eq!((local.dlid, local.is_global), (9, 0));
        assert_eq!(between(lid(4, false), lid(9, true)).is_global, 1);
        let roce = between(Fabric::RoceV2, Fabric::RoceV2);
        assert_eq!((roce.dlid, roce.is_global, roce.grh.sgid_index), (0, 1, 3));
        assert_eq!(roce.grh.dgid[1].to_ne_bytes(), [0, 0, 0, 0, 0, 0, 0, 2]);
    }

    #[test]
    fn all_tries_fit_the_patience() {
        let patience = [Duration::from_secs(10), Duration::ZERO, Duration::MAX];
        assert_eq!(
            patience.map(|time| retry_plan(&Rdma::default(), time)),
            [(18, 7), (14, 7), (22, 7)]
        );
    }
}
