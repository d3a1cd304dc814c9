//! A reliable-datagram endpoint, with its own domain, addresses and completion queue.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::ptr::null_mut;
use std::sync::Arc;

use ferrywire_sys::fabric::*;
use slotmap::DefaultKey;

use super::object::{call, checked, failure, opened};
use super::pin::{Pin, Table};
use super::provider::Provider;
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::Location;
use crate::ids::Id;
use crate::os::lock;
use crate::span::Span;
use crate::verbs::{Object, Rights};
use crate::wire::fabric::{Name, Remote};

/// With resource management, a provider holds back what would overrun this.
const COMPLETIONS: usize = 8192;
const BATCH: usize = 32;

/// The fields are dropped in order.
pub(crate) struct Endpoint {
    endpoint: Object<fid_ep>,
    registrations: Registrations,
    queue: Object<fid_cq>,
    addresses: Object<fid_av>,
    domain: Object<fid_domain>,
    fabric: Object<fid_fabric>,
    /// By the slot of a request's id.
    #[expect(clippy::vec_box, reason = "the provider keeps their addresses")]
    contexts: Vec<Box<UnsafeCell<Context>>>,
    pub(crate) provider: Arc<Provider>,
    pub(crate) name: Name,
    waker: Option<RawFd>,
    takes_gpu: bool,
    /// Whether peers may put and get on their own.
    pub(crate) is_one_sided: bool,
}

// SAFETY: the domain is thread-safe, and only the provider follows the pointers in a context.
unsafe impl Send for Endpoint {}

struct Registrations(Table);

impl Drop for Registrations {
    fn drop(&mut self) {
        lock(&self.0).clear();
    }
}

/// The provider's own room for a request under way, and the request's id.
#[derive(Default)]
#[repr(C)]
struct Context(fi_context2, DefaultKey);

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) operation: Operation,
    /// It stays valid until the request's completion, or the endpoint's end.
    pub(crate) local: Span,
    /// See [`Pin::descriptor`].
    pub(crate) descriptor: usize,
}

/// Each has the number that [`Endpoint::insert`] gave its peer.
#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Receive,
    /// Completes when the peer's endpoint has the datagram.
    Send(u64),
    Read(u64, Remote),
    /// Completes when the peer would see the bytes.
    Write(u64, Remote),
}

/// A request's id, with the length that a receive has got.
pub(crate) type Completion = (DefaultKey, Result<usize>);

/// Becomes readable when an armed endpoint needs polling. It is dropped before the endpoint.
pub(crate) struct Waker(RawFd);

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the completion queue keeps it open.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

impl Endpoint {
    pub(crate) fn open(provider: &Arc<Provider>) -> Result<Self> {
        Self::waiting_by(provider, FI_WAIT_FD).or_else(|_| Self::waiting_by(provider, FI_WAIT_NONE))
    }

    fn waiting_by(provider: &Arc<Provider>, wait: c_uint) -> Result<Self> {
        let (info, none) = (provider.info(), null_mut::<c_void>());
        let (mut table, mut completions) = (fi_av_attr::default(), fi_cq_attr::default());
        table.kind = FI_AV_TABLE;
        (completions.size, completions.format) = (COMPLETIONS, FI_CQ_FORMAT_MSG);
        completions.wait_obj = wait;
        // SAFETY: each object is made from ones that outlive it, and each call is given room for what it answers.
        unsafe {
            let fabric = opened("opening the fabric", |to| {
                (provider.library.fi_fabric)((*info).fabric_attr, to, none)
            })?;
            let domain = opened("opening the fabric's device", |to| {
                call!(fabric.raw(), ops.domain(fabric.raw(), info, to, none))
            })?;
            let parent: *mut fid_domain = domain.raw();
            let addresses = opened("making the fabric's table of addresses", |to| {
                call!(parent, ops.av_open(parent, &mut table, to, none))
            })?;
            let queue = opened("making the fabric's completion queue", |to| {
                call!(parent, ops.cq_open(parent, &mut completions, to, none))
            })?;
            const DOING: &str = "making an endpoint on the fabric";
            let endpoint = opened(DOING, |to| call!(parent, ops.endpoint(parent, info, to, none)))?;
            let (tables, own): (*mut fid_ep, *mut fid) = (endpoint.raw(), endpoint.raw().cast());
            let forbid = |option| {
                call!(tables, ops.setopt(own, FI_OPT_ENDPOINT, option, [false].as_ptr().cast(), 1))
            };
            // Local peers have our own rings, and EFA cannot sleep while it has its own.
            forbid(FI_OPT_SHARED_MEMORY_PERMITTED);
            // A provider's own CUDA copies would wait for the application's kernels.
            let takes_gpu =
                provider.has(FI_HMEM) && forbid(FI_OPT_CUDA_API_PERMITTED) != -FI_EOPNOTSUPP;
            checked(DOING, call!(own, ops.bind(own, addresses.raw().cast(), 0)))?;
            checked(DOING, call!(own, ops.bind(own, queue.raw().cast(), FI_SEND | FI_RECV)))?;
            checked(DOING, call!(own, ops.control(own, FI_ENABLE, none)))?;
            let (mut name, mut len) = (Name([0; 8]), size_of::<Name>());
            checked(DOING, call!(tables, cm.getname(own, name.0.as_mut_ptr().cast(), &mut len)))?;
            let (mut waker, waited): (RawFd, *mut fid) = (-1, queue.raw().cast());
            if wait == FI_WAIT_FD {
                let to = (&raw mut waker).cast();
                checked(DOING, call!(waited, ops.control(waited, FI_GETWAIT, to)))?;
            }
            let is_in_hardware = |option: c_int| {
                let (mut emulated, mut len) = (1u8, 1);
                let to = (&raw mut emulated).cast();
                call!(tables, ops.getopt(own, FI_OPT_ENDPOINT, option, to, &mut len)) == 0
                    && emulated == 0
            };
            let is_emulated = provider.name == "efa"
                && provider.one_sided.is_none()
                && ![FI_OPT_EFA_EMULATED_READ, FI_OPT_EFA_EMULATED_WRITE]
                    .into_iter()
                    .all(is_in_hardware);
            Ok(Self {
                endpoint,
                registrations: Registrations(Table::default()),
                queue,
                addresses,
                domain,
                fabric,
                contexts: Vec::new(),
                provider: provider.clone(),
                name,
                waker: (waker >= 0).then_some(waker),
                takes_gpu,
                is_one_sided: provider.may_be_one_sided() && !is_emulated,
            })
        }
    }

    /// `None` if the provider cannot end a sleep.
    pub(crate) fn waker(&self) -> Option<Waker> {
        self.waker.map(Waker)
    }

    /// Prepares the waker. False if the endpoint must be polled first.
    pub(crate) fn arm(&self) -> bool {
        let (fabric, mut queue) = (self.fabric.raw(), self.queue.raw().cast());
        // SAFETY: the queue has a wait object.
        self.waker.is_none()
            || unsafe { call!(fabric, ops.trywait(fabric, &mut queue, 1)) } != -FI_EAGAIN
    }

    /// The number by which requests name a peer.
    pub(crate) fn insert(&mut self, name: Name) -> Result<u64> {
        let (table, mut number) = (self.addresses.raw(), FI_ADDR_UNSPEC);
        // SAFETY: no provider's address is longer than a name, or ours would not have fitted.
        match unsafe {
            call!(table, ops.insert(table, name.0.as_ptr().cast(), 1, &mut number, 0, null_mut()))
        } {
            1 => Ok(number),
            _ => Err(Error::new(ErrorKind::Unreachable, "libfabric refuses the peer's address")),
        }
    }

    /// No request to that peer is under way.
    pub(crate) fn remove(&mut self, mut number: u64) {
        let table = self.addresses.raw();
        // SAFETY: it reads the one number.
        let _ = unsafe { call!(table, ops.remove(table, &mut number, 1, 0)) };
    }

    pub(crate) fn takes_gpu(&self) -> bool {
        self.takes_gpu
    }

    /// `gpu` is the memory's location, if only the driver may touch it.
    pub(crate) fn pin(&self, span: Span, gpu: Option<&Location>, rights: Rights) -> Result<Pin> {
        if gpu.is_some() && !self.takes_gpu {
            let cause = "the libfabric provider cannot reach GPU memory";
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        let owner = (&*self.provider, &self.registrations.0);
        Pin::new(owner, (&self.domain, &self.endpoint), (span, gpu), rights)
    }

    pub(crate) fn owns(&self, pin: &Pin) -> bool {
        Arc::ptr_eq(&pin.table, &self.registrations.0)
    }

    /// False if the provider has no room now. No other request under way has the slot of `id`.
    pub(crate) fn post(&mut self, id: DefaultKey, request: &Request) -> Result<bool> {
        self.provider.check_owner()?;
        if self.contexts.len() <= id.slot() {
            self.contexts.resize_with(id.slot() + 1, Default::default);
        }
        self.contexts[id.slot()].get_mut().1 = id;
        let (endpoint, context) = (self.endpoint.raw(), self.contexts[id.slot()].get().cast());
        let (address, len) = (request.local.address() as *mut c_void, request.local.len());
        let mut descriptor = request.descriptor as *mut c_void;
        // SAFETY: the buffer is valid by the request's rule, and the context until the endpoint has closed. A span is laid
        // out as an `iovec`, which the provider copies.
        let code = unsafe {
            match request.operation {
                Operation::Receive => call!(
                    endpoint,
                    msg.recv(endpoint, address, len, descriptor, FI_ADDR_UNSPEC, context)
                ),
                Operation::Send(to) => {
                    call!(endpoint, msg.send(endpoint, address, len, descriptor, to, context))
                }
                Operation::Read(peer, remote) | Operation::Write(peer, remote) => {
                    let access = fi_msg_rma {
                        msg_iov: (&raw const request.local).cast(),
                        desc: &mut descriptor,
                        iov_count: 1,
                        addr: peer,
                        rma_iov: &fi_rma_iov { addr: remote.address, len, key: remote.key },
                        rma_iov_count: 1,
                        context,
                        data: 0,
                    };
                    if let Operation::Read(..) = request.operation {
                        call!(endpoint, rma.readmsg(endpoint, &access, FI_COMPLETION))
                    } else {
                        let flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
                        call!(endpoint, rma.writemsg(endpoint, &access, flags))
                    }
                }
            }
        };
        match code as c_int {
            code if code == -FI_EAGAIN => Ok(false),
            code => checked("starting a transfer on the fabric", code).and(Ok(true)),
        }
    }

    /// Lets the provider work, and hands on some of what has completed. True if there may be more.
    pub(crate) fn poll(&mut self, mut each: impl FnMut(Completion)) -> Result<bool> {
        const DOING: &str = "reading the fabric's completions";
        let (queue, mut entries) = (self.queue.raw(), [fi_cq_msg_entry::default(); BATCH]);
        // SAFETY: an entry gives back the context of a request of ours, or none for a peer's.
        let id =
            |context: *mut c_void| unsafe { context.cast::<Context>().as_ref() }.map(|at| at.1);
        // SAFETY: the queue has this format, and fills no more entries than there are.
        match unsafe { call!(queue, ops.read(queue, entries.as_mut_ptr().cast(), BATCH)) } as c_int
        {
            code if code == -FI_EAGAIN => Ok(false),
            code if code == -FI_EAVAIL => {
                let mut entry = fi_cq_err_entry::default();
                // SAFETY: it fills the one entry.
                if unsafe { call!(queue, ops.readerr(queue, &mut entry, 0)) } > 0
                    && let Some(id) = id(entry.op_context)
                {
                    each((id, Err(failure("a transfer on the fabric", entry.err))));
                }
                Ok(true)
            }
            count => {
                checked(DOING, count)?;
                let done = entries[..count as usize].iter();
                done.filter_map(|at| Some((id(at.op_context)?, Ok(at.len)))).for_each(each);
                Ok(count as usize == BATCH)
            }
        }
    }
}

impl Drop for Endpoint {
    /// Registrations that are bound to an endpoint keep it from closing. Others must outlast its receives.
    fn drop(&mut self) {
        if self.provider.requires(FI_MR_ENDPOINT) {
            lock(&self.registrations.0).clear();
        }
    }
}
