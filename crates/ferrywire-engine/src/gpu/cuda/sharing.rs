//! Virtual and pool memory, shared by descriptor or by fabric handle.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;

use ferrywire_sys::cuda::*;

use super::table::{CudaDriver, call, checked, unless_apart};
use crate::error::{Error, Result};
use crate::gpu::driver::{Handle, HandleType, Location, Shared, Sharing, bytes, words};
use crate::span::Span;

/// A descriptor comes first, since a fabric handle can be opened only by those who may use its IMEX channel.
pub(super) fn best_of(allowed: u32) -> Option<HandleType> {
    let types = [
        (CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, HandleType::Descriptor),
        (CU_MEM_HANDLE_TYPE_FABRIC, HandleType::Fabric),
    ];
    types.into_iter().find_map(|(bit, handle_type)| (allowed & bit != 0).then_some(handle_type))
}

/// Has `export` write a handle of the type that suits the memory.
fn exported(at: &Location, export: impl FnOnce(*mut c_void, u32) -> Result<()>) -> Result<Shared> {
    if at.handle_type == Some(HandleType::Fabric) {
        let mut handle = CUmemFabricHandle::default();
        export((&raw mut handle).cast(), CU_MEM_HANDLE_TYPE_FABRIC)?;
        return Ok(Shared::Fabric(words(&handle.reserved)));
    }
    let mut file = -1;
    export((&raw mut file).cast(), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)?;
    // SAFETY: the driver has written a descriptor that nobody else owns.
    Ok(Shared::Descriptor(unsafe { OwnedFd::from_raw_fd(file) }))
}

/// Gives `import` a handle as the driver takes it: a descriptor by value, and a fabric handle by address.
fn imported(shared: &Shared, import: impl FnOnce(*mut c_void, u32) -> Result<()>) -> Result<()> {
    unless_apart(match shared {
        Shared::Descriptor(file) => {
            import(file.as_raw_fd() as *mut c_void, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        }
        Shared::Fabric(handle) => {
            import(bytes(*handle).as_mut_ptr().cast(), CU_MEM_HANDLE_TYPE_FABRIC)
        }
    })
}

impl Sharing for CudaDriver {
    fn export_block(&self, block: &Location) -> Result<Shared> {
        let mut physical = 0;
        call!(self, cuMemRetainAllocationHandle(&mut physical, block.base as *mut c_void))?;
        let shared = exported(block, |to, sort| {
            call!(self, cuMemExportToShareableHandle(to, physical, sort, 0))
        });
        let _ = call!(self, cuMemRelease(physical));
        shared
    }

    fn export_pooled(&self, allocation: &Location) -> Result<(Shared, [u64; 8])> {
        let [pool] = self
            .attributes([CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE], allocation.base)
            .ok_or(Error::REVOKED)?;
        let (pool, mut data) = (pool as CUmemoryPool, CUmemPoolPtrExportData::default());
        let shared = exported(allocation, |to, sort| {
            call!(self, cuMemPoolExportToShareableHandle(to, pool, sort, 0))
        })?;
        call!(self, cuMemPoolExportPointer(&mut data, allocation.base as u64))?;
        Ok((shared, words(&data.reserved)))
    }

    fn reserve(&self, size: usize) -> Result<usize> {
        let mut address = 0;
        call!(self, cuMemAddressReserve(&mut address, size, 0, 0, 0)).map(|()| address as usize)
    }

    fn map_block(&self, place: Span, block: &Shared) -> Result<()> {
        let mut physical = 0;
        imported(block, |from, sort| {
            call!(self, cuMemImportFromShareableHandle(&mut physical, from, sort))
        })?;
        let mapped = call!(self, cuMemMap(place.address() as u64, place.len(), 0, physical, 0));
        // The mapping keeps the memory alive.
        let _ = call!(self, cuMemRelease(physical));
        mapped
    }

    fn allow(&self, blocks: Span) -> Result<()> {
        let access = self.access()?;
        unless_apart(call!(self, cuMemSetAccess(blocks.address() as u64, blocks.len(), &access, 1)))
    }

    fn unmap_block(&self, place: Span) {
        let _ = call!(self, cuMemUnmap(place.address() as u64, place.len()));
    }

    fn unreserve(&self, reserved: Span) {
        let _ = call!(self, cuMemAddressFree(reserved.address() as u64, reserved.len()));
    }

    fn import_pooled(&self, shared: &Shared, allocation: [u64; 8]) -> Result<(Handle, usize)> {
        let (mut pool, mut address, access) = (null_mut(), 0, self.access()?);
        let mut data = CUmemPoolPtrExportData { reserved: bytes(allocation) };
        imported(shared, |from, sort| {
            call!(self, cuMemPoolImportFromShareableHandle(&mut pool, from, sort, 0))
        })?;
        unless_apart(call!(self, cuMemPoolSetAccess(pool, &access, 1)))
            .and_then(|()| call!(self, cuMemPoolImportPointer(&mut address, pool, &mut data)))
            .inspect_err(|_| _ = call!(self, cuMemPoolDestroy(pool)))?;
        Ok((Handle::of(pool), address as usize))
    }

    fn close_pooled(&self, pool: Handle, address: usize) {
        let _ = call!(self, cuMemFree(address as u64));
        let _ = call!(self, cuMemPoolDestroy(pool.raw()));
    }
}
