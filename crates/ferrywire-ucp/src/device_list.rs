//! What stands behind a `ucp_device_*_mem_list_h`: a table in GPU memory, which UCX's inlined device code reads.
//!
//! That code is compiled into the application from UCX's headers, and calls nothing. So these layouts are ABI, and
//! `tests/c/device.c` reads them back through UCX's types.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrywire_engine::{Allocation, MemoryKind, Vendor, Window};

use crate::abi::Pointer;
use crate::status::{Outcome, invalid};

/// That of UCX 1.22's layout.
const VERSION: u16 = 2;
/// An element has an entry for each lane, among which kernels spread their channels. Stores into a mapping need one.
const LANES: u16 = 1;
/// An endpoint on the GPU is a byte that chooses the device code. With the first, that stores into a mapping. With the
/// second, which no transport has, it answers `UCS_ERR_UNSUPPORTED`.
const ENDPOINTS: [u8; 2] = [1, u8::MAX];

/// By the address of the table, which is all that the application holds, and which the CPU cannot follow.
static LISTS: Mutex<BTreeMap<usize, DeviceList>> = Mutex::new(BTreeMap::new());

pub struct DeviceList {
    /// First, since freeing the table also gives back the mappings that are then unused.
    _windows: Vec<Option<Window>>,
    table: Allocation,
    len: u32,
}

impl DeviceList {
    /// An element is an address, and a lane's key to it, which only a network card needs.
    pub fn local(addresses: &[u64]) -> Outcome<Self> {
        Self::upload(addresses, |&address, _| [address, 0])
    }

    /// An element is an address, a lane's endpoint, and how far from that address the lane has mapped it. `None` is a gap.
    pub fn remote(windows: Vec<Option<Window>>) -> Outcome<Self> {
        let element = |window: &Option<Window>, endpoints| match window {
            Some(window) => [window.address(), endpoints, 0],
            None => [0, endpoints + 1, 0],
        };
        let list = Self::upload(&windows, element)?;
        Ok(Self { _windows: windows, ..list })
    }

    /// The table is a head, the elements' words, and the endpoints. `words` is told where those will lie.
    fn upload<T, const WORDS: usize>(
        elements: &[T],
        words: impl Fn(&T, u64) -> [u64; WORDS],
    ) -> Outcome<Self> {
        let len = u32::try_from(elements.len()).map_err(|_| invalid!("the list is too long"))?;
        let mut image =
            [&VERSION.to_ne_bytes()[..], &LANES.to_ne_bytes(), &len.to_ne_bytes()].concat();
        let end = image.len() + elements.len() * size_of::<[u64; WORDS]>();
        let table = Allocation::of_vendor(
            Some(Vendor::Cuda),
            MemoryKind::Device,
            None,
            end + ENDPOINTS.len(),
        )?;
        let endpoints = (table.address().addr() + end) as u64;
        image
            .extend(elements.iter().flat_map(|at| words(at, endpoints)).flat_map(u64::to_ne_bytes));
        image.extend(ENDPOINTS);
        table.write(0, &image)?;
        Ok(Self { _windows: Vec::new(), table, len })
    }

    /// Keeps the list until [`Self::release`].
    pub fn into_handle(self) -> Pointer {
        let handle = self.table.address();
        lists().insert(handle.addr(), self);
        handle.cast()
    }

    pub fn len_of(handle: Pointer) -> Outcome<u32> {
        lists().get(&handle.addr()).map(|list| list.len).ok_or_else(|| unknown(handle))
    }

    pub fn release(handle: Pointer) -> Outcome<()> {
        // Unlocked again before the driver is called.
        let list = lists().remove(&handle.addr());
        list.map(drop).ok_or_else(|| unknown(handle))
    }
}

fn lists() -> MutexGuard<'static, BTreeMap<usize, DeviceList>> {
    LISTS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unknown(handle: Pointer) -> crate::status::Status {
    invalid!("{handle:p} is not a device memory list, or has been released")
}
