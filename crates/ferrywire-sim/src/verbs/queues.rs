//! Entry points that make, change and destroy queues and address handles.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;

use ferrywire_sys::verbs::*;

use super::connection::{Context, Object, entry_points};
use super::events::Channel;
use crate::fabric::protocol::*;

/// The fabric sets the flag while completions wait.
pub type Completions = Object<ibv_cq, AtomicBool>;
pub type AddressHandle = Object<ibv_ah, Address>;
/// With what `ibv_query_qp` answers.
type QueuePair = Object<ibv_qp, (ibv_qp_attr, ibv_qp_init_attr)>;

fn address(at: &ibv_ah_attr) -> Address {
    Address {
        lid: at.dlid,
        is_global: at.is_global != 0,
        gid: std::array::from_fn(|index| at.grh.dgid[index / 8].to_ne_bytes()[index % 8]),
        gid_index: at.grh.sgid_index,
        service_level: at.sl,
        traffic_class: at.grh.traffic_class,
    }
}

entry_points! {
    fn ibv_create_cq(context: *mut ibv_context, cqe: c_int, cq_context: *mut c_void, channel: *mut ibv_comp_channel, _vector: c_int) -> *mut ibv_cq {
        let mut queue = Completions::new(ibv_cq { context, channel, cq_context, handle: 0, cqe }, false.into());
        let (cookie, flag) = (&raw const *queue as u64, queue.own.as_ptr() as u64);
        let channel = channel.cast::<Channel>().as_ref().map(|channel| channel.own.1);
        queue.public.handle = Context::of(context).ask(&Call::NewCompletions { size: cqe as u32, channel, cookie, flag })?;
        Ok(queue.hand_out())
    }

    fn ibv_destroy_cq(queue: *mut ibv_cq) -> () {
        Context::of((*queue).context).destroy((*queue).handle, queue.cast::<Completions>())
    }

    fn ibv_create_srq(pd: *mut ibv_pd, wanted: *mut ibv_srq_init_attr) -> *mut ibv_srq {
        let ibv_pd { context, handle: domain } = *pd;
        let handle = Context::of(context).ask(&Call::NewSharedReceives { domain, size: (*wanted).max_wr })?;
        Ok(Object::new(ibv_srq { context, srq_context: (*wanted).srq_context, pd, handle }, ()).hand_out())
    }

    fn ibv_destroy_srq(queue: *mut ibv_srq) -> () {
        Context::of((*queue).context).destroy((*queue).handle, queue.cast::<Object<ibv_srq>>())
    }

    fn ibv_create_qp(pd: *mut ibv_pd, wanted: *mut ibv_qp_init_attr) -> *mut ibv_qp {
        let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } = *wanted;
        (qp_type == IBV_QPT_RC || qp_type == IBV_QPT_UD).then_some(()).ok_or(libc::EOPNOTSUPP)?;
        (cap.max_send_sge <= MAX_PIECES).then_some(()).ok_or(libc::EINVAL)?;
        let (context, state) = ((*pd).context, IBV_QPS_RESET);
        let public = ibv_qp { context, qp_context, pd, send_cq, recv_cq, srq, handle: 0, qp_num: 0, state, qp_type };
        let mut queue = QueuePair::new(public, (ibv_qp_attr::default(), *wanted));
        let handle = Context::of(context).ask(&Call::NewQueuePair(Shape {
            cookie: &raw const *queue as u64,
            domain: (*pd).handle,
            is_datagram: qp_type == IBV_QPT_UD,
            send_completions: (*send_cq).handle,
            receive_completions: (*recv_cq).handle,
            shared_receives: srq.as_ref().map(|shared| shared.handle),
            sends: cap.max_send_wr,
            receives: cap.max_recv_wr,
            inline: cap.max_inline_data,
            signals_all: sq_sig_all != 0,
        }))?;
        (queue.public.handle, queue.public.qp_num) = (handle, handle);
        Ok(queue.hand_out())
    }

    fn ibv_modify_qp(queue: *mut ibv_qp, at: *mut ibv_qp_attr, mask: c_int) -> () {
        let at = *at;
        let to = Attributes {
            state: at.qp_state,
            access: at.qp_access_flags,
            pkey_index: at.pkey_index,
            port: at.port_num,
            address: address(&at.ah_attr),
            peer: at.dest_qp_num,
            receive_psn: at.rq_psn,
            send_psn: at.sq_psn,
            reads_served: at.max_dest_rd_atomic,
            reads_issued: at.max_rd_atomic,
            timeout: at.timeout,
            retries: at.retry_cnt,
            rnr_retries: at.rnr_retry,
        };
        Context::of((*queue).context).ask::<()>(&Call::Modify { queue: (*queue).handle, mask, to })?;
        (*queue).state = at.qp_state;
        if mask & IBV_QP_AV != 0 {
            (*queue.cast::<QueuePair>()).own.0 = at;
        }
        Ok(())
    }

    fn ibv_query_qp(queue: *mut ibv_qp, at: *mut ibv_qp_attr, _mask: c_int, first: *mut ibv_qp_init_attr) -> () {
        (*at, *first) = (*queue.cast::<QueuePair>()).own;
        ((*at).qp_state, (*at).cap) = ((*queue).state, (*first).cap);
        Ok(())
    }

    fn ibv_destroy_qp(queue: *mut ibv_qp) -> () {
        Context::of((*queue).context).destroy((*queue).handle, queue.cast::<QueuePair>())
    }

    fn ibv_create_ah(pd: *mut ibv_pd, at: *mut ibv_ah_attr) -> *mut ibv_ah {
        Ok(AddressHandle::new(ibv_ah { context: (*pd).context, pd, handle: 0 }, address(&*at)).hand_out())
    }

    fn ibv_destroy_ah(handle: *mut ibv_ah) -> () {
        drop(Box::from_raw(handle.cast::<AddressHandle>()));
        Ok(())
    }
}
