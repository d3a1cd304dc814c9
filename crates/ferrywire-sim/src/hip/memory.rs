//! Entry points that allocate, describe and share memory.

use std::ffi::{c_uint, c_void};

use ferrywire_sys::cuda::{CUmemAccessDesc, CUmemAllocationProp};
use ferrywire_sys::hip::*;

use super::serve;
use crate::entry::{Out, array, entry_points, put};
use crate::gpu::{Error, Export, Gpu, Handle, Kind, Result, require};

entry_points! {
    fn hipMalloc(gpu, address: Out<u64>, len: usize) {
        put(address, || gpu.alloc_device(len))
    }

    fn hipMallocManaged(gpu, address: Out<u64>, len: usize, flags: c_uint) {
        require(flags == hipMemAttachGlobal)?;
        put(address, || gpu.alloc_visible(Kind::Managed, len))
    }

    fn hipExtMallocWithFlags(gpu, address: Out<u64>, len: usize, flags: c_uint) {
        require(flags == hipMallocSignalMemory && len == 8)?;
        put(address, || gpu.alloc_visible(Kind::Pinned, len))
    }

    fn hipFree(gpu, address: u64) {
        gpu.free(address)
    }

    fn hipMallocAsync(gpu, address: Out<u64>, len: usize, stream: Handle) {
        put(address, || gpu.alloc_pool(len, stream))
    }

    fn hipFreeAsync(gpu, address: u64, stream: Handle) {
        gpu.free_later(address, stream)
    }

    fn hipHostMalloc(gpu, address: Out<u64>, len: usize, _flags: c_uint) {
        put(address, || gpu.alloc_visible(Kind::Pinned, len))
    }

    fn hipHostFree(gpu, address: u64) {
        gpu.free_pinned(address)
    }

    fn hipHostRegister(gpu, address: u64, len: usize, _flags: c_uint) {
        gpu.register(address, len, true)
    }

    fn hipHostUnregister(gpu, address: u64) {
        gpu.unregister(address)
    }

    fn hipMemAddressReserve(gpu, address: Out<u64>, len: usize, alignment: usize, hint: u64, _flags: u64) {
        put(address, || gpu.reserve(len, alignment, hint))
    }

    fn hipMemAddressFree(gpu, address: u64, len: usize) {
        gpu.unreserve(address, len)
    }

    // From ROCm 6 on, the descriptions of virtual memory are laid out as CUDA's.
    fn hipMemCreate(gpu, handle: Out<Handle>, len: usize, prop: Option<&CUmemAllocationProp>, _flags: u64) {
        let device = gpu.device(prop.ok_or(Error::InvalidValue)?.location.id)?;
        put(handle, || gpu.create_physical(len, Some(device), 0))
    }

    fn hipMemRelease(gpu, handle: Handle) {
        gpu.release_physical(handle)
    }

    fn hipMemMap(gpu, address: u64, len: usize, offset: usize, handle: Handle, flags: u64) {
        require(offset == 0 && flags == 0)?;
        gpu.map(address, len, handle)
    }

    fn hipMemUnmap(gpu, address: u64, len: usize) {
        gpu.unmap(address, len)
    }

    fn hipMemSetAccess(gpu, address: u64, len: usize, grant: Option<&CUmemAccessDesc>, count: usize) {
        let grant = grant.filter(|_| count == 1).ok_or(Error::InvalidValue)?;
        gpu.set_access(address, len, gpu.device(grant.location.id)?, grant.flags != 0)
    }

    fn hipMemGetAccess(gpu, flags: Out<u64>, location: Option<&hipMemLocation>, address: u64) {
        let device = gpu.device(location.ok_or(Error::InvalidValue)?.id)?;
        put(flags, || match gpu.region(address).map(|region| region.kind) {
            Some(Kind::Virtual { access, .. }) if access & (1 << device) == 0 => Ok(0),
            Some(Kind::Virtual { .. }) => Ok(hipMemAccessFlagsProtReadWrite.into()),
            _ => Err(Error::InvalidValue),
        })
    }

    fn hipIpcGetMemHandle(gpu, handle: Out<hipIpcMemHandle_t>, address: u64) {
        put(handle, || Ok(hipIpcMemHandle_t { reserved: gpu.export_carved(address)?.to_bytes() }))
    }

    fn hipIpcOpenMemHandle(gpu, address: Out<u64>, handle: hipIpcMemHandle_t, flags: c_uint) {
        require(flags == LAZY_PEER_ACCESS[0])?;
        put(address, || gpu.import(Export::from_bytes(&handle.reserved)?))
    }

    fn hipIpcCloseMemHandle(gpu, address: u64) {
        gpu.close_import(address)
    }

    fn hipMemGetAddressRange(gpu, base: Out<u64>, len: Out<usize>, address: u64) {
        let region = gpu.region(address).ok_or(Error::NotFound)?;
        put(base, || Ok(if let Kind::Registered { .. } = region.kind { 0 } else { region.start }))?;
        put(len, || Ok(region.len))
    }

    fn hipDrvPointerGetAttributes(gpu, count: c_uint, names: *const hipPointer_attribute, values: *const *mut c_void, address: u64) {
        require(address != 0)?;
        // SAFETY: the caller passes `count` of each.
        let (names, values) = unsafe { (array(names, count as usize)?, array(values, count as usize)?) };
        for (&name, &place) in names.iter().zip(values) {
            let (value, width) = attribute(gpu, name, address)?;
            // SAFETY: the caller has room for the attribute's type.
            unsafe { place.cast::<u8>().copy_from(value.to_le_bytes().as_ptr(), width) };
        }
        Ok(())
    }
}

/// The value, and how many bytes of it the runtime writes.
fn attribute(gpu: &Gpu, name: hipPointer_attribute, address: u64) -> Result<(u64, usize)> {
    let region = gpu.region(address);
    let managed = region.is_some_and(|region| region.kind == Kind::Managed);
    let on_host = managed || region.is_some_and(|region| region.on_host());
    Ok(match name {
        HIP_POINTER_ATTRIBUTE_BUFFER_ID => (region.map_or(0, |region| region.id), 4),
        HIP_POINTER_ATTRIBUTE_IS_MANAGED => (managed.into(), 1),
        HIP_POINTER_ATTRIBUTE_HOST_POINTER => (if on_host { address } else { 0 }, 8),
        HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL => {
            (region.map_or(-2, |region| gpu.ordinal(region.device)) as u64, 4)
        }
        _ => return Err(Error::NotSupported),
    })
}
