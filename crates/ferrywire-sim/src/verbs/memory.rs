//! Entry points for protection domains and registrations.

use std::ffi::{c_int, c_uint, c_void};

use ferrywire_sys::verbs::*;
use rustix::fd::BorrowedFd;
use rustix::process::{Resource, getrlimit};

use super::connection::{Context, Object, connect, entry_points};
use crate::fabric::protocol::{Call, Memory, Registration, Result};
use crate::gpu::Pinned;

type Region = Object<ibv_mr, Option<Box<Pinned>>>;

/// Asks the simulated CUDA driver, if the process has loaded it.
fn pin_on_gpu(address: u64, len: usize) -> Option<Box<Pinned>> {
    extern "C" fn order_writes() {
        let _ = connect::<()>(&Call::OrderWrites);
    }
    type Pin = extern "C" fn(u64, usize, extern "C" fn()) -> Option<Box<Pinned>>;
    // SAFETY: the names are C strings, and that is the hook's type.
    let pin = unsafe {
        let driver =
            libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD).as_mut()?;
        std::mem::transmute::<*mut c_void, Option<Pin>>(libc::dlsym(
            driver,
            c"ferrywire_sim_pin".as_ptr(),
        ))?
    };
    pin(address, len, order_writes)
}

/// Registers the `length` bytes at `start`, which requests will know as `address`.
///
/// # Safety
/// The domain lives.
unsafe fn register(
    pd: *mut ibv_pd,
    (start, length): (u64, usize),
    address: u64,
    access: u32,
    by_dma_buf: bool,
) -> Result<*mut ibv_mr> {
    let pinned = pin_on_gpu(start, length);
    let (spans, memory) = match &pinned {
        Some(pinned) => {
            (pinned.spans.clone(), Memory::Gpu { by_dma_buf, is_ordered: pinned.is_ordered })
        }
        None if by_dma_buf => return Err(libc::EINVAL),
        None => (vec![(start, length)], Memory::Host),
    };
    let lock_limit = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX);
    let registration = Registration { address, access, spans, memory, lock_limit };
    // SAFETY: the caller's promise.
    let (ibv_pd { context, handle: domain }, device) = unsafe { (*pd, Context::of((*pd).context)) };
    let handle = device.ask(&Call::Register { domain, registration })?;
    let public =
        ibv_mr { context, pd, addr: start as *mut _, length, handle, lkey: handle, rkey: handle };
    Ok(Region::new(public, pinned).hand_out())
}

entry_points! {
    fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
        let handle = Context::of(context).ask(&Call::NewDomain)?;
        Ok(Object::new(ibv_pd { context, handle }, ()).hand_out())
    }

    fn ibv_dealloc_pd(pd: *mut ibv_pd) -> () {
        Context::of((*pd).context).destroy((*pd).handle, pd.cast::<Object<ibv_pd>>())
    }

    // As in the real library, this one drops the optional flags.
    fn ibv_reg_mr(pd: *mut ibv_pd, start: u64, len: usize, access: c_uint) -> *mut ibv_mr {
        register(pd, (start, len), start, access & !IBV_ACCESS_RELAXED_ORDERING, false)
    }

    fn ibv_reg_mr_iova2(pd: *mut ibv_pd, start: u64, len: usize, address: u64, access: c_uint) -> *mut ibv_mr {
        register(pd, (start, len), address, access, false)
    }

    fn ibv_reg_dmabuf_mr(pd: *mut ibv_pd, offset: u64, len: usize, address: u64, file: c_int, access: c_uint) -> *mut ibv_mr {
        let (mut base, page) = ([0; 8], rustix::param::page_size() as u64);
        if file < 0 || rustix::io::pread(BorrowedFd::borrow_raw(file), &mut base, 0) != Ok(8) {
            return Err(libc::EBADF);
        }
        (offset % page == address % page).then_some(()).ok_or(libc::EINVAL)?;
        register(pd, (u64::from_ne_bytes(base) + offset, len), address, access, true)
    }

    fn ibv_dereg_mr(region: *mut ibv_mr) -> () {
        Context::of((*region).context).destroy((*region).handle, region.cast::<Region>())
    }
}
