//! Entry points that allocate, describe and share memory.

use std::ffi::{c_uint, c_void};

use ferrywire_sys::cuda::*;

use super::{Out, array, entry_points, put, serve};
use crate::gpu::{
    CAPACITY, Device, Error, Export, GRANULARITY, Gpu, Handle, Kind, Region, Result, require,
};

/// Stands for device 0's default pool, which no call accepts.
const FIRST_POOL: u64 = 0x800;

entry_points! {
    fn cuMemGetInfo_v2(gpu, free: Out<usize>, total: Out<usize>) {
        put(free, || gpu.free_memory())?;
        put(total, || Ok(CAPACITY))
    }

    fn cuMemAlloc_v2(gpu, address: Out<u64>, len: usize) {
        put(address, || gpu.alloc_device(len))
    }

    fn cuMemAllocManaged(gpu, address: Out<u64>, len: usize, flags: c_uint) {
        require(matches!(flags, CU_MEM_ATTACH_GLOBAL | CU_MEM_ATTACH_HOST))?;
        put(address, || gpu.alloc_visible(Kind::Managed, len))
    }

    fn cuMemFree_v2(gpu, address: u64) {
        gpu.free(address)
    }

    fn cuMemHostAlloc(gpu, address: Out<u64>, len: usize, _flags: c_uint) {
        put(address, || gpu.alloc_visible(Kind::Pinned, len))
    }

    fn cuMemFreeHost(gpu, address: u64) {
        gpu.free_pinned(address)
    }

    fn cuMemHostRegister_v2(gpu, address: u64, len: usize, flags: c_uint) {
        gpu.register(address, len, flags & CU_MEMHOSTREGISTER_PORTABLE != 0)
    }

    fn cuMemHostUnregister(gpu, address: u64) {
        gpu.unregister(address)
    }

    fn cuMemHostGetDevicePointer_v2(gpu, mapped: Out<u64>, address: u64, flags: c_uint) {
        gpu.current()?;
        require(flags == 0 && gpu.region(address).is_some_and(Region::on_host))?;
        put(mapped, || Ok(address))
    }

    fn cuMemAllocAsync(gpu, address: Out<u64>, len: usize, stream: Handle) {
        put(address, || gpu.alloc_pool(len, stream))
    }

    fn cuMemFreeAsync(gpu, address: u64, stream: Handle) {
        gpu.free_later(address, stream)
    }

    fn cuMemGetAllocationGranularity(gpu, granularity: Out<usize>, prop: Option<&CUmemAllocationProp>, _option: c_uint) {
        placement(gpu, prop)?;
        put(granularity, || Ok(GRANULARITY))
    }

    fn cuMemAddressReserve(gpu, address: Out<u64>, len: usize, alignment: usize, hint: u64, flags: u64) {
        require(flags == 0)?;
        put(address, || gpu.reserve(len, alignment, hint))
    }

    fn cuMemAddressFree(gpu, address: u64, len: usize) {
        gpu.unreserve(address, len)
    }

    fn cuMemCreate(gpu, handle: Out<Handle>, len: usize, prop: Option<&CUmemAllocationProp>, flags: u64) {
        require(flags == 0)?;
        put(handle, || gpu.create_physical(len, placement(gpu, prop)?, prop.map_or(0, |prop| prop.requestedHandleTypes)))
    }

    fn cuMemRelease(gpu, handle: Handle) {
        gpu.release_physical(handle)
    }

    fn cuMemMap(gpu, address: u64, len: usize, offset: usize, handle: Handle, flags: u64) {
        require(offset == 0 && flags == 0)?;
        gpu.map(address, len, handle)
    }

    fn cuMemUnmap(gpu, address: u64, len: usize) {
        gpu.unmap(address, len)
    }

    fn cuMemSetAccess(gpu, address: u64, len: usize, grants: *const CUmemAccessDesc, count: usize) {
        // SAFETY: the caller passes `count` descriptions.
        for grant in unsafe { array(grants, count)? } {
            if let Some(device) = location(gpu, grant.location)? {
                gpu.set_access(address, len, device, grant.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE)?;
            }
        }
        Ok(())
    }

    fn cuIpcGetMemHandle(gpu, handle: Out<CUipcMemHandle>, address: u64) {
        put(handle, || Ok(CUipcMemHandle { reserved: gpu.export(address)?.to_bytes() }))
    }

    fn cuIpcOpenMemHandle_v2(gpu, address: Out<u64>, handle: CUipcMemHandle, flags: c_uint) {
        require(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)?;
        put(address, || gpu.import(Export::from_bytes(&handle.reserved)?))
    }

    fn cuIpcCloseMemHandle(gpu, address: u64) {
        gpu.close_import(address)
    }

    fn cuMemGetAddressRange_v2(gpu, base: Out<u64>, len: Out<usize>, address: u64) {
        gpu.current()?;
        let region = gpu.region(address).ok_or(Error::NotFound)?;
        if let Some(base) = base {
            // Driver 580 reports no base for virtual memory on the host.
            base.write(if matches!(region.kind, Kind::Virtual { on_host: true, .. }) { 0 } else { region.start });
        }
        if let Some(len) = len {
            len.write(region.len);
        }
        Ok(())
    }

    fn cuPointerSetAttribute(gpu, value: Option<&c_uint>, attribute: CUpointer_attribute, address: u64) {
        require(attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)?;
        gpu.set_synchronous(address, *value.ok_or(Error::InvalidValue)? != 0)
    }

    fn cuPointerGetAttributes(gpu, count: c_uint, names: *const CUpointer_attribute, values: *const *mut c_void, address: u64) {
        // SAFETY: the caller passes `count` of each.
        let (names, values) = unsafe { (array(names, count as usize)?, array(values, count as usize)?) };
        for (&name, &value) in names.iter().zip(values) {
            require(!value.is_null())?;
            match attribute(gpu, name, address)? {
                // SAFETY: the caller has room for the attribute's type.
                Value::Narrow(narrow) => unsafe { value.cast::<u32>().write_unaligned(narrow) },
                // SAFETY: as above.
                Value::Wide(wide) => unsafe { value.cast::<u64>().write_unaligned(wide) },
                Value::Unwritten => {}
            }
        }
        Ok(())
    }
}

enum Value {
    Narrow(u32),
    Wide(u64),
    Unwritten,
}

/// Values and widths are those of driver 580 on an H200.
fn attribute(gpu: &mut Gpu, name: CUpointer_attribute, address: u64) -> Result<Value> {
    use Value::{Narrow, Unwritten, Wide};
    let (context, device) = (gpu.top(), gpu.current_device());
    let region = gpu.region(address);
    let is = |kind| region.is_some_and(|region| region.kind == kind);
    let address_if = |condition| Wide(if condition { address } else { 0 });
    // For virtual memory the range is the whole reservation, not the piece.
    let range = region.map(|region| {
        gpu.reservation(address)
            .map_or((region.start, region.len), |whole| (whole.start, whole.len))
    });
    Ok(match name {
        CU_POINTER_ATTRIBUTE_CONTEXT => Wide(region.and_then(|region| region.context).unwrap_or(0)),
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE => Narrow(match region {
            Some(region) if region.on_host() => CU_MEMORYTYPE_HOST,
            Some(_) => CU_MEMORYTYPE_DEVICE,
            None => 0,
        }),
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER => address_if(
            region.zip(device.ok()).is_some_and(|(r, device)| r.mapped_in(context, device)),
        ),
        CU_POINTER_ATTRIBUTE_HOST_POINTER => {
            address_if(region.is_none_or(Region::on_host) || is(Kind::Managed))
        }
        CU_POINTER_ATTRIBUTE_SYNC_MEMOPS => {
            Narrow(region.is_some_and(|region| region.synchronous).into())
        }
        CU_POINTER_ATTRIBUTE_BUFFER_ID => Wide(region.map_or(0, |region| region.id)),
        CU_POINTER_ATTRIBUTE_IS_MANAGED => Narrow(is(Kind::Managed).into()),
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => {
            Narrow(region.map_or(-2, |r| gpu.ordinal(r.device)) as u32)
        }
        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE => Narrow(is(Kind::Device).into()),
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => range.map_or(Unwritten, |(start, _)| Wide(start)),
        CU_POINTER_ATTRIBUTE_RANGE_SIZE => range.map_or(Unwritten, |(_, len)| Wide(len as u64)),
        CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE => Wide(
            region
                .filter(|_| is(Kind::Pool))
                .map_or(0, |region| region.pool.max(FIRST_POOL + region.device as u64)),
        ),
        CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES => {
            Wide(region.map_or(0, |at| at.shared_as.into()))
        }
        CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR => Wide(region.map_or(0, |region| region.start)),
        CU_POINTER_ATTRIBUTE_MAPPING_SIZE => Wide(region.map_or(0, |region| region.len as u64)),
        _ => return Err(Error::InvalidValue),
    })
}

fn placement(gpu: &Gpu, prop: Option<&CUmemAllocationProp>) -> Result<Option<Device>> {
    let prop = prop.filter(|prop| prop.r#type == CU_MEM_ALLOCATION_TYPE_PINNED);
    location(gpu, prop.ok_or(Error::InvalidValue)?.location)
}

/// A device, or none for the host.
pub(super) fn location(gpu: &Gpu, location: CUmemLocation) -> Result<Option<Device>> {
    match location.r#type {
        CU_MEM_LOCATION_TYPE_DEVICE => gpu.device(location.id).map(Some),
        CU_MEM_LOCATION_TYPE_HOST_NUMA => Ok(None),
        _ => Err(Error::InvalidValue),
    }
}
