//! Memory that is registered with a provider.

use std::sync::{Arc, Mutex};

use ferrywire_sys::fabric::*;
use slotmap::{DefaultKey, SlotMap};

use super::object::{call, checked, opened};
use super::provider::Provider;
use crate::error::Result;
use crate::gpu::Location;
use crate::kinds::Vendor;
use crate::os::{lock, process};
use crate::span::Span;
use crate::verbs::{Object, Rights};
use crate::wire::fabric::Remote;

/// An endpoint's registrations. They end with it, even those whose [`Pin`] lives on.
pub(super) type Table = Arc<Mutex<SlotMap<DefaultKey, Object<fid_mr>>>>;

/// Dropping it closes the registration. Whether that stops a peer at once depends on the provider.
pub(crate) struct Pin {
    pub(super) table: Table,
    entry: DefaultKey,
    span: Span,
    pub(crate) rights: Rights,
    /// What the provider wants to be shown with any part of the memory.
    pub(crate) descriptor: usize,
    start: Remote,
}

impl Pin {
    /// `gpu` is the memory's location, if only the driver may touch it.
    pub(super) fn new(
        (provider, table): (&Provider, &Table),
        (domain, endpoint): (&Object<fid_domain>, &Object<fid_ep>),
        (span, gpu): (Span, Option<&Location>),
        rights: Rights,
    ) -> Result<Self> {
        const DOING: &str = "registering memory with libfabric";
        provider.check_owner()?;
        let flag = |is_set: bool, flags: u64| if is_set { flags } else { 0 };
        let mut attributes = fi_mr_attr::default();
        (attributes.mr_iov, attributes.iov_count) = ((&raw const span).cast(), 1);
        attributes.access = FI_SEND
            | FI_WRITE
            | flag(rights.fill, FI_RECV | FI_READ)
            | flag(rights.remote.read, FI_REMOTE_READ)
            | flag(rights.remote.write, FI_REMOTE_WRITE);
        // Random, so that a stale or guessed key finds nothing. The highest bit may be the provider's own.
        let bits = 8 * provider.domain().mr_key_size.clamp(1, 8) - 1;
        attributes.requested_key = process::random()? % (1 << bits);
        (attributes.iface, attributes.device) = match gpu.map(|at| (at.driver.vendor(), at.device))
        {
            None => (FI_HMEM_SYSTEM, 0),
            Some((Vendor::Cuda, device)) => (FI_HMEM_CUDA, device as _),
            Some((Vendor::Rocm, device)) => (FI_HMEM_ROCR, device as _),
        };
        let domain = domain.raw();
        // SAFETY: a span is laid out as an `iovec`, and whoever holds it keeps it valid while the provider may use it.
        let (region, made) = unsafe {
            let region =
                opened(DOING, |to| call!(domain, mr.regattr(domain.cast(), &attributes, 0, to)))?;
            let own = region.raw().cast::<fid>();
            if provider.requires(FI_MR_ENDPOINT) {
                checked(DOING, call!(own, ops.bind(own, endpoint.raw().cast(), 0)))?;
                checked(DOING, call!(own, ops.control(own, FI_ENABLE, std::ptr::null_mut())))?;
            }
            let made: fid_mr = *region.raw();
            (region, made)
        };
        let address = flag(provider.requires(FI_MR_VIRT_ADDR), span.address() as u64);
        let (start, descriptor) = (Remote { address, key: made.key }, made.mem_desc as usize);
        let entry = lock(table).insert(region);
        Ok(Self { table: table.clone(), entry, span, rights, descriptor, start })
    }

    /// How a peer names the first byte of `part`, which lies inside.
    pub(crate) fn remote(&self, part: Span) -> Remote {
        self.start.add((part.address() - self.span.address()) as u64)
    }

    /// False once its endpoint has gone.
    pub(crate) fn is_open(&self) -> bool {
        lock(&self.table).contains_key(self.entry)
    }
}

impl Drop for Pin {
    /// Under the lock, so that the endpoint cannot close meanwhile.
    fn drop(&mut self) {
        let mut table = lock(&self.table);
        drop(table.remove(self.entry));
    }
}

/// What one registration of the application's has become, for any worker.
#[derive(Default)]
pub(crate) struct RegionPins {
    /// For the owner's own transfers, which keep them open to their end.
    pub(crate) shared: Mutex<Vec<Arc<Pin>>>,
    /// For the holders of its key. Nothing else has these, so that they close when it is revoked.
    pub(crate) targets: Mutex<Vec<Pin>>,
}

impl RegionPins {
    pub(crate) fn close(&self) {
        lock(&self.shared).clear();
        lock(&self.targets).clear();
    }
}
