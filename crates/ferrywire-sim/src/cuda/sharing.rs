//! Entry points that share virtual and pool memory between processes.

use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::{BorrowedFd, IntoRawFd};

use ferrywire_sys::cuda::*;

use super::memory::location;
use super::{Out, array, entry_points, put, serve};
use crate::gpu::{Error, Export, Handle, Result, require};

entry_points! {
    fn cuMemRetainAllocationHandle(gpu, handle: Out<Handle>, address: u64) {
        put(handle, || gpu.retain_physical(address))
    }

    fn cuMemExportToShareableHandle(gpu, shared: *mut c_void, handle: Handle, sort: c_uint, flags: u64) {
        require(flags == 0)?;
        // SAFETY: the caller has room for a handle of that sort.
        unsafe { give(gpu.export_physical(handle, sort)?, sort, shared) }
    }

    fn cuMemImportFromShareableHandle(gpu, handle: Out<Handle>, shared: *mut c_void, sort: c_uint) {
        // SAFETY: the caller passes a handle of that sort.
        put(handle, || gpu.import_physical(unsafe { take(shared, sort) }?))
    }

    fn cuMemPoolCreate(gpu, pool: Out<Handle>, properties: Option<&CUmemPoolProps>) {
        let properties = properties.filter(|at| at.allocType == CU_MEM_ALLOCATION_TYPE_PINNED).ok_or(Error::InvalidValue)?;
        let device = location(gpu, properties.location)?.ok_or(Error::NotSupported)?;
        put(pool, || gpu.create_pool(device, properties.handleTypes))
    }

    fn cuMemPoolDestroy(gpu, pool: Handle) {
        gpu.destroy_pool(pool)
    }

    fn cuMemAllocFromPoolAsync(gpu, address: Out<u64>, len: usize, pool: Handle, stream: Handle) {
        put(address, || gpu.alloc_from_pool(len, pool, stream))
    }

    fn cuMemPoolSetAccess(gpu, pool: Handle, grants: *const CUmemAccessDesc, count: usize) {
        // SAFETY: the caller passes `count` descriptions.
        for grant in unsafe { array(grants, count)? } {
            require(grant.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE)?;
            gpu.set_pool_access(pool, location(gpu, grant.location)?.ok_or(Error::NotSupported)?)?;
        }
        Ok(())
    }

    fn cuMemPoolExportToShareableHandle(gpu, shared: *mut c_void, pool: Handle, sort: c_uint, flags: u64) {
        require(flags == 0)?;
        // SAFETY: the caller has room for a handle of that sort.
        unsafe { give(gpu.export_pool(pool, sort)?, sort, shared) }
    }

    fn cuMemPoolImportFromShareableHandle(gpu, pool: Out<Handle>, shared: *mut c_void, sort: c_uint, flags: u64) {
        require(flags == 0)?;
        // SAFETY: the caller passes a handle of that sort.
        put(pool, || gpu.import_pool(unsafe { take(shared, sort) }?))
    }

    fn cuMemPoolExportPointer(gpu, data: Out<CUmemPoolPtrExportData>, address: u64) {
        put(data, || Ok(CUmemPoolPtrExportData { reserved: gpu.export_from_pool(address)?.to_bytes() }))
    }

    fn cuMemPoolImportPointer(gpu, address: Out<u64>, pool: Handle, data: Option<&CUmemPoolPtrExportData>) {
        let export = Export::from_bytes(&data.ok_or(Error::InvalidValue)?.reserved)?;
        put(address, || gpu.import_into_pool(pool, export))
    }
}

/// # Safety
/// `place` is null, or has room for a handle of that sort.
unsafe fn give(export: Export, sort: c_uint, place: *mut c_void) -> Result {
    require(!place.is_null())?;
    // SAFETY: passed on to the caller.
    unsafe {
        match sort {
            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR => {
                place.cast::<c_int>().write(export.to_descriptor()?.into_raw_fd())
            }
            CU_MEM_HANDLE_TYPE_FABRIC => place.cast::<[u8; 64]>().write(export.to_bytes()),
            _ => return Err(Error::InvalidValue),
        }
    }
    Ok(())
}

/// # Safety
/// `shared` is an open descriptor's number, or null, or points to a fabric handle, as `sort` says.
unsafe fn take(shared: *mut c_void, sort: c_uint) -> Result<Export> {
    match sort {
        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR => {
            // SAFETY: passed on to the caller.
            let file = unsafe { BorrowedFd::borrow_raw(shared as c_int) }.try_clone_to_owned();
            Export::from_descriptor(&file.map_err(|_| Error::OperatingSystem)?.into())
        }
        CU_MEM_HANDLE_TYPE_FABRIC => {
            // SAFETY: passed on to the caller.
            Export::from_bytes(
                unsafe { shared.cast::<[u8; 64]>().as_ref() }.ok_or(Error::InvalidValue)?,
            )
        }
        _ => Err(Error::InvalidValue),
    }
}
