//! Rendezvous by RDMA: the receiver reads the offered buffer, or the sender writes the receiver's.

use crate::config::Scheme;
use crate::error::{Error, Result};
use crate::kinds::Direction;
use crate::kinds::{Access, Path};
use crate::memory::{Buffer, Lease, Wanted};
use crate::policy::tuning::{WORTH_PINNING, WORTH_READING};
use crate::span::Span;
use crate::state::{Engine, Id, RdmaOp, Receive, ReceiveId, Send, SendId};
use crate::transport::verbs::Job;
use crate::verbs::Rights;
use crate::wire::Exposure;
use crate::wire::frame::{Frame, Method};
use crate::wire::verbs::PerRail;

const READABLE: Rights = Rights::of(Access::READ);
const WRITABLE: Rights = Rights::of(Access::WRITE);

/// `None` for a buffer that is not for a NIC: it is in pieces, or the settings say to stream.
fn wanted(
    buffer: &Buffer,
    base: usize,
    len: usize,
    rights: Rights,
    scheme: Scheme,
) -> Option<Wanted<'_>> {
    let span = buffer.contiguous().filter(|_| scheme != Scheme::Stream && len != 0)?;
    Some(Wanted { buffer, span: span.part(base, len), rights, forced: scheme != Scheme::Auto })
}

impl Engine {
    /// The length from which this send's host buffer goes by rendezvous.
    pub(in crate::proto) fn nic_threshold(&self, send: &Send) -> usize {
        let registered = (WORTH_READING..WORTH_PINNING).contains(&send.len)
            && wanted(&send.buffer, 0, send.len, READABLE, Scheme::Auto)
                .is_some_and(|wanted| self.context.registry.reusable(&wanted).is_some());
        if registered { WORTH_READING } else { WORTH_PINNING }
    }

    /// Opens a send's buffer to the peer's NIC until the send ends.
    pub(in crate::proto) fn expose_to_nic(&mut self, id: SendId) -> Exposure {
        let (send, scheme) = (&mut self.sends[id], self.context.config().rendezvous_scheme);
        let Some(wanted) = wanted(&send.buffer, 0, send.len, READABLE, scheme) else {
            return Exposure::Hidden;
        };
        // There is one already if the offer has found the link full.
        let lease = send.lease.get_or_insert_with(|| {
            Box::new(self.nics.lease(&self.context, &self.peers[send.peer], &wanted, self.pace.now))
        });
        match lease.is_empty() {
            true => Exposure::Hidden,
            false => Exposure::Nic { address: wanted.span.address() as u64, keys: lease.remote },
        }
    }

    /// Starts a read or a write for a receive, unless neither is left to try.
    pub(in crate::proto) fn attempt_by_nic(&mut self, id: ReceiveId) -> bool {
        let receive = &mut self.receives[id];
        let Some(transfer) = &mut receive.transfer else { return false };
        let Exposure::Nic { address, keys } = transfer.source else { return false };
        // A write that has failed leaves the buffer open to the peer until now.
        transfer.lease = None;
        let reads = !transfer.tried.read;
        let writes =
            !transfer.tried.write && self.context.config().rendezvous_scheme == Scheme::Put;
        (writes && self.ask_for_write(id)) || (reads && self.start_read(id, address, keys))
    }

    fn lease_sink(&mut self, id: ReceiveId, rights: Rights) -> Option<(Span, Lease)> {
        let (receive, scheme) = (&self.receives[id], self.context.config().rendezvous_scheme);
        let wanted = wanted(&receive.buffer, receive.base, receive.len, rights, scheme)?;
        let peer = &self.peers[receive.peer];
        Some((wanted.span, self.nics.lease(&self.context, peer, &wanted, self.pace.now)))
    }

    fn start_read(&mut self, id: ReceiveId, address: u64, remote_keys: PerRail) -> bool {
        let Some((local, lease)) = self.lease_sink(id, Rights::SINK) else { return false };
        let (direction, local_keys) = (Direction::Read, lease.local);
        let job = Job { ticket: 0, direction, local, local_keys, address, remote_keys };
        let Receive { peer, buffer, .. } = &self.receives[id];
        // The CPU must not copy into registered memory later on, for that may have been unmapped by then.
        let copyable = buffer.gpu().is_none() && buffer.region().is_none();
        if (lease.is_empty() && !copyable) || !self.can_carry(*peer, &job) {
            return false;
        }
        let (peer, receive) = (*peer, &mut self.receives[id]);
        receive.path = Some(Path::VerbsRdma);
        receive.life.holds += 1;
        self.start_rdma_op(peer, job, RdmaOp::Read(id), lease);
        true
    }

    pub(super) fn on_read(&mut self, id: ReceiveId, result: Result<()>) {
        let receive = &mut self.receives[id];
        let failure = self.peers[receive.peer].failure;
        match result.and(receive.buffer.check(receive.base, receive.len)) {
            _ if receive.life.is_over() => {}
            Ok(()) => receive.life.end(Ok(())),
            Err(error) if result.is_ok() || failure.is_some() => receive.life.end(Err(error)),
            Err(_) => {
                receive.transfer.iter_mut().for_each(|transfer| transfer.tried.read = true);
                self.attempt(id);
            }
        }
        self.release_receive(id, Ok(()));
    }

    /// The sender answers with `Wrote`, as it does on one machine.
    fn ask_for_write(&mut self, id: ReceiveId) -> bool {
        let leased = self.lease_sink(id, WRITABLE).filter(|(_, lease)| !lease.is_empty());
        let receive = &mut self.receives[id];
        let Some(((span, lease), transfer)) = leased.zip(receive.transfer.as_mut()) else {
            return false;
        };
        let sink = Exposure::Nic { address: span.address() as u64, keys: lease.remote };
        (transfer.shared, transfer.failed, transfer.lease) = (true, false, Some(lease));
        (receive.path, receive.cursor) = (Some(Path::VerbsRdma), 0);
        receive.life.holds += 1;
        let (peer, send, len) = (receive.peer, receive.send, receive.len);
        let method = Method::Write { sink, claim: None };
        self.answer(peer, Frame::Accept { send, receive: id.word(), len, method });
        true
    }

    /// Writes an accepted send into the peer's buffer.
    pub(in crate::proto) fn write_by_nic(
        &mut self,
        id: SendId,
        address: u64,
        remote_keys: PerRail,
    ) {
        let send = &self.sends[id];
        let leased = send.lease.as_ref().filter(|lease| !lease.is_empty());
        let job = leased.zip(send.buffer.contiguous()).map(|(lease, span)| {
            let (direction, local) = (Direction::Write, span.part(0, send.len));
            Job { ticket: 0, direction, local, local_keys: lease.local, address, remote_keys }
        });
        let (peer, job) = (send.peer, job.filter(|job| self.can_carry(send.peer, job)));
        self.sends[id].life.holds += 1;
        match job {
            Some(job) => self.start_rdma_op(peer, job, RdmaOp::Write(id), Lease::default()),
            None => self.on_written(id, Err(Error::CANCELED)),
        }
    }

    pub(super) fn on_written(&mut self, id: SendId, result: Result<()>) {
        let Send { peer, receive, len, .. } = self.sends[id];
        self.answer(peer, Frame::Wrote { receive, len, written: result.is_ok() });
        self.release_send(id, Ok(()));
    }
}
