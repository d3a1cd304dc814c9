//! Entry points for devices and contexts.

use std::ffi::{c_int, c_uint};

use ferrywire_sys::cuda::*;

use super::newer::version;
use super::{Out, entry_points, put, serve};
use crate::entry::{DEVICE_NAME, write_text};
use crate::gpu::{self, Handle, require};

entry_points! {
    fn cuDeviceGetCount(gpu, count: Out<c_int>) {
        put(count, || Ok(gpu.device_count() as c_int))
    }

    fn cuDeviceGet(gpu, device: Out<CUdevice>, ordinal: c_int) {
        put(device, || gpu.device(ordinal).map(|_| ordinal))
    }

    fn cuDeviceGetName(gpu, name: *mut u8, room: c_int, device: CUdevice) {
        gpu.device(device)?;
        // SAFETY: the caller has that much room.
        unsafe { write_text(DEVICE_NAME, name, room) }
    }

    fn cuDeviceGetUuid_v2(gpu, uuid: Out<CUuuid>, device: CUdevice) {
        put(uuid, || Ok(CUuuid { bytes: gpu::uuid(gpu.device(device)?) }))
    }

    fn cuDeviceGetAttribute(gpu, value: Out<c_int>, attribute: c_uint, device: CUdevice) {
        gpu.device(device)?;
        if attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING {
            let to_owner = CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER as c_int;
            return put(value, || Ok(if gpu::orders_remote_writes() { to_owner } else { 0 }));
        }
        require(attribute == CU_DEVICE_ATTRIBUTE_MPS_ENABLED && version() >= 12030)?;
        put(value, || Ok(gpu::is_multiplexed().into()))
    }

    fn cuDevicePrimaryCtxGetState(gpu, device: CUdevice, flags: Out<c_uint>, active: Out<c_int>) {
        put(active, || Ok(gpu.primary_is_active(gpu.device(device)?).into()))?;
        put(flags, || Ok(0))
    }

    fn cuDevicePrimaryCtxRetain(gpu, context: Out<Handle>, device: CUdevice) {
        put(context, || Ok(gpu.retain_primary(gpu.device(device)?)))
    }

    fn cuDevicePrimaryCtxRelease_v2(gpu, device: CUdevice) {
        gpu.release_primary(gpu.device(device)?)
    }

    fn cuDevicePrimaryCtxReset_v2(gpu, device: CUdevice) {
        gpu.reset_primary(gpu.device(device)?);
        Ok(())
    }

    fn cuCtxCreate_v2(gpu, context: Out<Handle>, _flags: c_uint, device: CUdevice) {
        put(context, || gpu.create_context(gpu.device(device)?))
    }

    fn cuCtxDestroy_v2(gpu, context: Handle) {
        gpu.destroy_context(context)
    }

    fn cuCtxGetCurrent(gpu, context: Out<Handle>) {
        put(context, || Ok(gpu.top()))
    }

    fn cuCtxSetCurrent(gpu, context: Handle) {
        gpu.set_current(context)
    }

    fn cuCtxPushCurrent_v2(gpu, context: Handle) {
        gpu.push(context)
    }

    fn cuCtxPopCurrent_v2(gpu, context: Out<Handle>) {
        let popped = gpu.pop()?;
        if let Some(context) = context {
            context.write(popped);
        }
        Ok(())
    }

    fn cuCtxGetDevice(gpu, device: Out<CUdevice>) {
        put(device, || gpu.current_device().map(|device| gpu.ordinal(device)))
    }

    fn cuCtxGetId(gpu, context: Handle, id: Out<u64>) {
        let context = if context == 0 { gpu.top() } else { context };
        gpu.follow(context)?;
        put(id, || Ok(gpu.context(context)?.id))
    }

    fn cuCtxGetFlags(gpu, flags: Out<c_uint>) {
        let current = gpu.top();
        put(flags, || Ok(if gpu.context(current)?.synchronous { CU_CTX_SYNC_MEMOPS } else { 0 }))
    }
}
