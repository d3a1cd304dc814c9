//! A queue pair's states, and what may be posted in each.

use std::collections::VecDeque;
use std::time::Instant;

use ferrywire_sys::verbs::*;

use super::model::{Fabric, Owner, QueuePair};
use super::protocol::*;

/// What `ibv_modify_qp(3)` requires for a change of state, beside the state itself. `None` if there is no such change.
fn required(is_datagram: bool, from: u32, to: u32) -> Option<i32> {
    let place = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
    let receiving = IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    let sending = IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
    let [reliable, datagram] = match (from, to) {
        (_, IBV_QPS_ERR) => [0, 0],
        (IBV_QPS_RESET, IBV_QPS_INIT) => [place | IBV_QP_ACCESS_FLAGS, place | IBV_QP_QKEY],
        (IBV_QPS_INIT, IBV_QPS_RTR) => [path | receiving, 0],
        (IBV_QPS_RTR, IBV_QPS_RTS) => [IBV_QP_SQ_PSN | sending, IBV_QP_SQ_PSN],
        _ => return None,
    };
    Some(IBV_QP_STATE | if is_datagram { datagram } else { reliable })
}

impl Fabric {
    pub fn add_queue_pair(&mut self, owner: Owner, shape: Shape) -> Result<Handle> {
        if shape.sends.max(shape.receives) > MAX_REQUESTS || shape.inline > MAX_INLINE {
            return Err(libc::EINVAL);
        }
        let parents = [shape.domain, shape.send_completions, shape.receive_completions];
        let handle = self.add(owner, parents.into_iter().chain(shape.shared_receives).collect())?;
        if shape.shared_receives.is_none() {
            self.receives.insert(handle, (VecDeque::new(), shape.receives));
        }
        let (attributes, requests, occupied, unreported, silences, refusals) = Default::default();
        let queue =
            QueuePair { shape, attributes, requests, occupied, unreported, silences, refusals };
        self.queue_pairs.insert(handle, queue);
        Ok(handle)
    }

    pub fn modify(&mut self, handle: Handle, mask: i32, to: Attributes) -> Result {
        let Owner { pid, card, .. } = self.owner(handle);
        let QueuePair { shape, attributes: at, .. } =
            self.queue_pairs.get_mut(&handle).ok_or(libc::EINVAL)?;
        let (from, card) = (at.state, &self.cards[card]);
        let is_valid = match to.state {
            _ if required(shape.is_datagram, from, to.state)
                .is_none_or(|all| mask & all != all) =>
            {
                false
            }
            IBV_QPS_INIT => {
                to.port == 1
                    && card.pkeys.get(usize::from(to.pkey_index)).is_some_and(|&key| key != 0)
            }
            IBV_QPS_RTR if !shape.is_datagram => {
                let Address { is_global, gid_index, service_level, .. } = to.address;
                let has_source = if is_global {
                    usize::from(gid_index) < card.gids.len()
                } else {
                    card.lid != 0
                };
                has_source && service_level < 16 && to.reads_served <= MAX_READS
            }
            IBV_QPS_RTS => {
                to.reads_issued <= MAX_READS
                    && to.timeout < 32
                    && to.retries.max(to.rnr_retries) < 8
            }
            _ => true,
        };
        if !is_valid {
            let to = to.state;
            return Err(self.misuse(format_args!(
                "these attributes lead no queue pair from state {from} to {to}"
            )));
        }
        let Attributes {
            state,
            access,
            pkey_index,
            port,
            address,
            peer,
            receive_psn,
            reads_served,
            ..
        } = if to.state == IBV_QPS_RTS { Attributes { state: to.state, ..*at } } else { to };
        let noted = match state {
            IBV_QPS_INIT => {
                *at = Attributes { state, access, pkey_index, port, ..*at };
                vec![("pkey", card.pkeys[usize::from(pkey_index)].into())]
            }
            IBV_QPS_RTR => {
                *at = Attributes { state, address, peer, receive_psn, reads_served, ..*at };
                let Address { gid_index, service_level, traffic_class, .. } = address;
                let all = [
                    ("gid index", gid_index),
                    ("service level", service_level),
                    ("traffic class", traffic_class),
                ];
                all.map(|(name, value)| (name, value.into())).into()
            }
            IBV_QPS_RTS => {
                *at = Attributes {
                    state,
                    access,
                    pkey_index,
                    port,
                    address,
                    peer,
                    receive_psn,
                    reads_served,
                    ..to
                };
                vec![("timeout", to.timeout.into()), ("retries", to.retries.into())]
            }
            _ => {
                self.stop(handle, None);
                Vec::new()
            }
        };
        noted.into_iter().for_each(|(name, value)| *self.counter(pid, name) = value);
        Ok(())
    }

    pub fn post_sends(&mut self, handle: Handle, requests: Vec<Request>) -> Result {
        let pid = self.owner(handle).pid;
        *self.counter(pid, "posts") += 1;
        *self.counter(pid, "requests") += requests.len() as u64;
        let hops = self.processes[&pid].hops;
        let queue = self.queue_pairs.get_mut(&handle).ok_or(libc::EINVAL)?;
        let (Attributes { state, reads_issued, .. }, shape) = (queue.attributes, queue.shape);
        let is_invalid = |request: &Request| {
            let fetches = !matches!(
                request.operation,
                Operation::Send { .. } | Operation::Datagram { .. } | Operation::Write { .. }
            );
            let overflows = |bytes: &Vec<u8>| fetches || bytes.len() > shape.inline as usize;
            request.inline.as_ref().is_some_and(overflows)
                || (fetches && reads_issued == 0 && state == IBV_QPS_RTS)
        };
        let fault = match state {
            _ if queue.occupied as usize + requests.len() > shape.sends as usize => {
                "a full send queue"
            }
            _ if requests.iter().any(is_invalid) => {
                "a queue pair that was not made for such a request"
            }
            IBV_QPS_RTS | IBV_QPS_ERR => "",
            _ => "a queue pair that is not ready to send",
        };
        if !fault.is_empty() {
            return Err(self.misuse(format_args!("a request was posted to {fault}")));
        }
        let was_idle = queue.requests.is_empty();
        queue.occupied += requests.len() as u32;
        queue.requests.extend(requests.into_iter().map(|request| (request, hops)));
        if state == IBV_QPS_ERR {
            self.flush(handle);
        } else if was_idle {
            self.agenda.insert((
                Instant::now() + self.rules.delay.mul_f64(0.5 + fastrand::f64() / 2.0),
                handle,
            ));
        }
        Ok(())
    }

    pub fn post_receives(&mut self, handle: Handle, buffers: Vec<Buffer>) -> Result {
        let Some((queue, _)) = self
            .receives
            .get_mut(&handle)
            .filter(|(queue, size)| queue.len() + buffers.len() <= *size as usize)
        else {
            return Err(self.misuse(format_args!("a buffer was posted to a full receive queue")));
        };
        queue.extend(buffers);
        Ok(())
    }

    /// Takes a queue pair to the error state. `cause` is the event for an error that no completion tells of.
    pub fn stop(&mut self, handle: Handle, cause: Option<u32>) {
        let Some(queue) = self.queue_pairs.get_mut(&handle) else { return };
        if std::mem::replace(&mut queue.attributes.state, IBV_QPS_ERR) != IBV_QPS_ERR {
            let Shape { cookie, shared_receives, .. } = queue.shape;
            self.flush(handle);
            let last = shared_receives.map(|_| IBV_EVENT_QP_LAST_WQE_REACHED);
            cause.into_iter().chain(last).for_each(|sort| self.raise_for(handle, cookie, sort));
        }
    }

    fn flush(&mut self, handle: Handle) {
        while !self.queue_pairs[&handle].requests.is_empty() {
            self.end_request(handle, IBV_WC_WR_FLUSH_ERR);
        }
        let queue = self.queue_pairs[&handle].shape.receive_completions;
        while let Some(Buffer { id, .. }) =
            self.receives.get_mut(&handle).and_then(|at| at.0.pop_front())
        {
            let completion =
                Completion { id, status: IBV_WC_WR_FLUSH_ERR, queue: handle, ..Default::default() };
            self.complete(queue, completion, 0, 0);
        }
    }

    /// Ends the oldest request.
    pub fn end_request(&mut self, handle: Handle, status: u32) {
        let Some(queue) = self.queue_pairs.get_mut(&handle) else { return };
        let Some((Request { id, operation, is_signalled, .. }, hops)) = queue.requests.pop_front()
        else {
            return;
        };
        (queue.unreported, queue.silences, queue.refusals) = (queue.unreported + 1, 0, 0);
        if status == IBV_WC_SUCCESS && !is_signalled && !queue.shape.signals_all {
            return;
        }
        let opcode = match operation {
            Operation::Send { .. } | Operation::Datagram { .. } => IBV_WC_SEND,
            Operation::Write { .. } => IBV_WC_RDMA_WRITE,
            Operation::Read { .. } => IBV_WC_RDMA_READ,
            Operation::Add { .. } => IBV_WC_FETCH_ADD,
            Operation::Swap { .. } => IBV_WC_COMP_SWAP,
        };
        let completion = Completion { id, status, opcode, queue: handle, ..Default::default() };
        let (to, frees) = (queue.shape.send_completions, std::mem::take(&mut queue.unreported));
        let round_trip = if queue.shape.is_datagram { 0 } else { 2 };
        self.complete(to, completion, hops + round_trip, frees);
    }
}
