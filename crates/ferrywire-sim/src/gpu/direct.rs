//! GPUDirect RDMA: what the simulated cards need of the device.

use std::sync::Arc;

use super::memory::{Backing, Span};
use super::{Gpu, Kind};

/// Device memory that a card has registered. Its pages stay, even if the application frees it.
#[repr(C)]
pub struct Pinned {
    pub spans: Vec<Span>,
    /// See [`orders_remote_writes`].
    pub is_ordered: bool,
    _pages: Vec<Arc<Backing>>,
}

/// Whether what a card has written is visible on the device with no call of the driver's.
pub fn orders_remote_writes() -> bool {
    std::env::var_os("FERRYWIRE_SIM_WRITE_ORDERING").is_none_or(|scope| scope != "none")
}

impl Gpu {
    /// `None` unless the range is this process's own device memory. `order` will be told when writes must be visible.
    pub fn pin(&mut self, address: u64, len: usize, order: extern "C" fn()) -> Option<Pinned> {
        let is_own =
            |kind| matches!(kind, Kind::Device | Kind::Pool | Kind::Virtual { on_host: false, .. });
        let spans = self.translate(address, len, |region| is_own(region.kind))?;
        let regions = self.regions.range(self.region(address)?.start..address + len as u64);
        let _pages = regions.filter_map(|(_, region)| region.backing.clone()).collect();
        self.order_remote_writes = (!orders_remote_writes()).then_some(order);
        Some(Pinned { spans, is_ordered: orders_remote_writes(), _pages })
    }

    /// Queueing work does this, and so does an explicit flush. Work that was queued earlier gains nothing by itself.
    pub fn order_remote_writes(&self) {
        self.order_remote_writes.inspect(|order| order());
    }
}
