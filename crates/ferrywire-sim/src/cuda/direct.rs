//! Entry points for GPUDirect RDMA.

use std::ffi::{c_int, c_uint};
use std::io::Write;
use std::os::fd::IntoRawFd;

use ferrywire_sys::cuda::*;

use super::{Out, driver, entry_points, put, serve};
use crate::entry::write_text;
use crate::gpu::{self, Error, Pinned, require};

const PAGE: u64 = 4096;

/// For the simulated libibverbs, which is another copy of this library, and so agrees on the layout.
#[unsafe(no_mangle)]
extern "C" fn ferrywire_sim_pin(
    address: u64,
    len: usize,
    order: extern "C" fn(),
) -> Option<Box<Pinned>> {
    driver().gpu.as_mut()?.pin(address, len, order).map(Box::new)
}

entry_points! {
    fn cuDeviceGetPCIBusId(gpu, name: *mut u8, room: c_int, device: CUdevice) {
        let address = gpu::bus_address(gpu.device(device)?).to_uppercase();
        // SAFETY: the caller has that much room.
        unsafe { write_text(&address, name, room) }
    }

    fn cuFlushGPUDirectRDMAWrites(gpu, target: c_uint, _scope: c_uint) {
        require(target == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX)?;
        gpu.current_device().map(|_| gpu.order_remote_writes())
    }

    fn cuMemGetHandleForAddressRange(gpu, file: Out<c_int>, address: u64, len: usize, sort: c_uint, _flags: u64) {
        gpu.current_device()?;
        require(sort == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && (address | len as u64).is_multiple_of(PAGE))?;
        // The simulated dma-buf is a file that holds the address.
        put(file, || {
            let mut file = tempfile::tempfile().map_err(|_| Error::OperatingSystem)?;
            file.write_all(&address.to_ne_bytes()).map_err(|_| Error::OperatingSystem)?;
            Ok(file.into_raw_fd())
        })
    }
}
