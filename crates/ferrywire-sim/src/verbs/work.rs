//! The calls that post and poll, which programs find through the context.

use std::ffi::c_int;
use std::iter::successors;
use std::sync::atomic::Ordering::Acquire;

use ferrywire_sys::verbs::*;

use super::connection::{Context, entry_points};
use super::queues::{AddressHandle, Completions};
use crate::fabric::protocol::*;

/// # Safety
/// `list` has `count` entries.
unsafe fn pieces(list: *mut ibv_sge, count: c_int) -> Vec<Piece> {
    // SAFETY: the caller's promise.
    let entries = (0..count as usize).map(|index| unsafe { *list.add(index) });
    entries
        .map(|ibv_sge { addr, length, lkey }| Piece { address: addr, len: length, key: lkey })
        .collect()
}

/// # Safety
/// The request's pointers are valid, and so are its pieces if it is inline.
unsafe fn request(work: &ibv_send_wr, is_datagram: bool) -> Result<Request> {
    let (address, key) = (work.remote_addr, work.rkey);
    // An atomic keeps its first operand where the others have these two.
    let operand = u64::from(work.remote_qkey) << 32 | u64::from(work.rkey);
    // SAFETY: the caller's promise.
    unsafe {
        let operation = match work.opcode {
            IBV_WR_SEND if is_datagram => {
                Operation::Datagram { to: (*(address as *const AddressHandle)).own, queue: key }
            }
            IBV_WR_SEND => Operation::Send { immediate: None },
            IBV_WR_SEND_WITH_IMM => Operation::Send { immediate: Some(work.imm_data) },
            IBV_WR_RDMA_WRITE => Operation::Write { address, key },
            IBV_WR_RDMA_READ => Operation::Read { address, key },
            IBV_WR_ATOMIC_FETCH_AND_ADD => {
                Operation::Add { address, key: work.atomic_rkey, operand }
            }
            IBV_WR_ATOMIC_CMP_AND_SWP => {
                Operation::Swap { address, key: work.atomic_rkey, compare: operand, new: work.swap }
            }
            _ => return Err(libc::EINVAL),
        };
        let mut pieces = pieces(work.sg_list, work.num_sge);
        pieces.retain(|piece| piece.len != 0);
        let bytes = |piece: &Piece| {
            std::slice::from_raw_parts(piece.address as *const u8, piece.len as usize)
        };
        let inline = (work.send_flags & IBV_SEND_INLINE != 0)
            .then(|| pieces.iter().flat_map(bytes).copied().collect());
        let is_signalled = work.send_flags & IBV_SEND_SIGNALED != 0;
        Ok(Request { id: work.wr_id, operation, is_signalled, pieces, inline })
    }
}

/// # Safety
/// The context is open, and the chain is valid.
unsafe fn post_buffers(
    context: *mut ibv_context,
    queue: Handle,
    first: *mut ibv_recv_wr,
) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        let chain = successors(first.as_ref(), |work| work.next.as_ref());
        let buffers = chain
            .map(|work| Buffer { id: work.wr_id, pieces: pieces(work.sg_list, work.num_sge) })
            .collect();
        Context::of(context).ask(&Call::Receive { queue, buffers })
    }
}

/// A failed completion has only its id, status and queue pair, and the rest is rubbish.
fn entry(completion: Completion) -> ibv_wc {
    let mut at = ibv_wc::default();
    (at.wr_id, at.status, at.qp_num) = (completion.id, completion.status, completion.queue);
    let Completion { opcode, len, immediate, from, .. } = completion;
    let flags = immediate.map_or(0, |_| IBV_WC_WITH_IMM);
    let fields = [opcode, len, immediate.unwrap_or(0), from, flags];
    [at.opcode, at.byte_len, at.imm_data, at.src_qp, at.wc_flags] =
        if at.status == IBV_WC_SUCCESS { fields } else { [u32::MAX; 5] };
    at
}

entry_points! {
    fn ibv_post_send(queue: *mut ibv_qp, first: *mut ibv_send_wr, refused: *mut *mut ibv_send_wr) -> () {
        let chain = successors(first.as_ref(), |work| work.next.as_ref());
        let requests = chain.map(|work| request(work, (*queue).qp_type == IBV_QPT_UD)).collect::<Result<_>>();
        let post = |requests| Context::of((*queue).context).ask(&Call::Send { queue: (*queue).handle, requests });
        requests.and_then(post).inspect_err(|_| *refused = first)
    }

    fn ibv_post_recv(queue: *mut ibv_qp, first: *mut ibv_recv_wr, refused: *mut *mut ibv_recv_wr) -> () {
        post_buffers((*queue).context, (*queue).handle, first).inspect_err(|_| *refused = first)
    }

    fn ibv_post_srq_recv(queue: *mut ibv_srq, first: *mut ibv_recv_wr, refused: *mut *mut ibv_recv_wr) -> () {
        post_buffers((*queue).context, (*queue).handle, first).inspect_err(|_| *refused = first)
    }

    fn ibv_poll_cq(queue: *mut ibv_cq, most: c_int, entries: *mut ibv_wc) -> c_int {
        if !(*queue.cast::<Completions>()).own.load(Acquire) {
            return Ok(0);
        }
        let call = Call::Poll { queue: (*queue).handle, most: most as usize };
        let found: Vec<Completion> = Context::of((*queue).context).ask(&call)?;
        found.iter().enumerate().for_each(|(index, &completion)| entries.add(index).write(entry(completion)));
        Ok(found.len() as c_int)
    }

    fn ibv_req_notify_cq(queue: *mut ibv_cq, _solicited_only: c_int) -> () {
        Context::of((*queue).context).ask(&Call::Arm { queue: (*queue).handle })
    }
}
