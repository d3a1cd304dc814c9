//! Memory that is registered with a NIC. Once a [`Pin`] is dropped, the NIC no longer touches it.

use std::os::fd::AsRawFd;
use std::sync::Arc;

use ferrywire_sys::verbs::*;
use rustix::process::{Resource, getrlimit};

use super::nic::Nic;
use super::object::Object;
use super::port::Port;
use crate::config::Demand;
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::{GpuContext, Location};
use crate::kinds::Access;
use crate::span::Span;

pub(crate) const LOCK_LIMIT: Error = Error::new(
    ErrorKind::Exhausted,
    "the locked-memory limit (ulimit -l) is too low to register memory with the RDMA card",
);
const NO_GPU_DIRECT: Error = Error::new(
    ErrorKind::Unsupported,
    "the RDMA card cannot register this GPU memory, by dma-buf or through a peer-memory module",
);

const GPU_DIRECT_DEMANDED: Error = Error::new(
    ErrorKind::Unsupported,
    "UCX_IB_GPU_DIRECT_RDMA=y, but the RDMA card cannot register this GPU memory, by dma-buf or through a peer-memory module",
);

/// False under a locked-memory limit so low that the links' own buffers must come first.
pub(crate) fn may_lock_freely() -> bool {
    getrlimit(Resource::Memlock).current.is_none_or(|limit| limit >= 8 << 20)
}

/// What the NIC may do with memory, beyond reading it for this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rights {
    /// Write what this process reads from a peer.
    pub(crate) fill: bool,
    pub(crate) remote: Access,
}

impl Rights {
    pub(crate) const SOURCE: Self = Self::of(Access { read: false, write: false });
    pub(crate) const SINK: Self = Self { fill: true, ..Self::SOURCE };

    pub(crate) const fn of(remote: Access) -> Self {
        Self { fill: remote.write, remote }
    }

    pub(crate) fn covers(self, wanted: Self) -> bool {
        (self.fill || !wanted.fill) && self.remote.covers(wanted.remote)
    }

    /// Nothing counts on the order in which writes land, and a NIC or kernel that cannot relax it ignores the flag.
    fn flags(self, port: &Port) -> u32 {
        let flag = |set: bool, flag: u32| if set { flag } else { 0 };
        flag(port.settings.relaxed_ordering != Demand::No, IBV_ACCESS_RELAXED_ORDERING)
            | flag(self.fill, IBV_ACCESS_LOCAL_WRITE)
            | flag(self.remote.read, IBV_ACCESS_REMOTE_READ)
            | flag(self.remote.write, IBV_ACCESS_REMOTE_WRITE)
    }
}

/// Name a registration to the NIC, in this process's requests and in a peer's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keys {
    pub(crate) local: u32,
    pub(crate) remote: u32,
}

pub(crate) struct Pin {
    _region: Object<ibv_mr>,
    _nic: Arc<Nic>,
    pub(crate) keys: Keys,
}

impl Pin {
    /// Locks host memory.
    pub(crate) fn locked(port: &Port, span: Span, rights: Rights) -> Result<Self> {
        Self::plain(port, span, rights.flags(port)).map_err(|error| {
            let limited = getrlimit(Resource::Memlock).current.is_some();
            let over = matches!(error.errno(), Some(libc::ENOMEM | libc::EPERM));
            if limited && over { LOCK_LIMIT } else { error }
        })
    }

    /// Registers the application's memory. `gpu` is its location, if only the driver may touch it.
    pub(crate) fn new(
        port: &Port,
        span: Span,
        gpu: Option<&Location>,
        rights: Rights,
    ) -> Result<Self> {
        port.nic.check_owner()?;
        if span.len() as u64 > port.nic.limits.max_mr_size {
            let cause = "the buffer is longer than the RDMA card can register";
            return Err(Error::new(ErrorKind::Unsupported, cause));
        }
        if let Some(location) = gpu {
            return Self::dma_buf(port, span, location, rights)
                .or_else(|_| Self::plain(port, span, rights.flags(port)))
                .or(Err(if port.settings.gpu_direct == Demand::Yes {
                    GPU_DIRECT_DEMANDED
                } else {
                    NO_GPU_DIRECT
                }));
        }
        // Second, because a NIC takes far longer over a page fault than the kernel over locking the page.
        Self::locked(port, span, rights)
            .or_else(|error| Self::on_demand(port, span, rights).ok_or(error))
    }

    /// Registers host memory without locking it, if the NIC can follow the page tables.
    pub(crate) fn on_demand(port: &Port, span: Span, rights: Rights) -> Option<Self> {
        port.nic
            .pages_on_demand
            .then(|| Self::plain(port, span, rights.flags(port) | IBV_ACCESS_ON_DEMAND).ok())?
    }

    fn plain(port: &Port, span: Span, flags: u32) -> Result<Self> {
        let (nic, address) = (&port.nic, span.address() as *mut _);
        nic.check_owner()?;
        // SAFETY: the kernel checks the range, and whoever holds the span keeps it valid while the NIC may use it.
        Self::own(nic, unsafe {
            (nic.verbs.ibv_reg_mr_iova2)(
                nic.domain.raw(),
                address,
                span.len(),
                span.address() as u64,
                flags,
            )
        })
    }

    fn dma_buf(port: &Port, span: Span, location: &Location, rights: Rights) -> Result<Self> {
        let register = port.nic.verbs.ibv_reg_dmabuf_mr.ok_or(NO_GPU_DIRECT)?;
        let (file, offset) = GpuContext::owning(location)?.dma_buf(span)?;
        let (domain, address) = (port.nic.domain.raw(), span.address() as u64);
        // SAFETY: as in `plain`. The registration holds its own reference to the file.
        Self::own(&port.nic, unsafe {
            register(
                domain,
                offset as u64,
                span.len(),
                address,
                file.as_raw_fd(),
                rights.flags(port) as i32,
            )
        })
    }

    fn own(nic: &Arc<Nic>, region: *mut ibv_mr) -> Result<Self> {
        let region =
            Object::made("registering memory with the RDMA card", region, nic.verbs.ibv_dereg_mr)?;
        // SAFETY: the library has just filled it in.
        let keys = unsafe { Keys { local: (*region.raw()).lkey, remote: (*region.raw()).rkey } };
        Ok(Self { _region: region, _nic: nic.clone(), keys })
    }
}
