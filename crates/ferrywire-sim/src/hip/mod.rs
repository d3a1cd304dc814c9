//! The HIP runtime's entry points, over the same model as the CUDA driver's.
//!
//! Each device's primary context stands for the device. As in the real runtime, any call starts it, and a thread
//! begins on device 0. The two vendors give the same numbers to the errors that the model has.
#![allow(unsafe_code, non_snake_case, non_upper_case_globals)]

mod memory;

use std::cell::Cell;
use std::ffi::{c_int, c_uint};

use ferrywire_sys::hip::*;

use crate::entry::{
    self, DEVICE_NAME, Out, driver, entry_points, put, visible_devices, write_text,
};
use crate::gpu::{self, CaptureMode, Error, Gpu, Handle, Piece, Result, require};

thread_local! {
    /// It stays until it is read, as in ROCm 7.
    static LAST_ERROR: Cell<hipError_t> = const { Cell::new(hipSuccess) };
}

/// The HSA runtime's, which says whether HIP has started without starting it.
#[unsafe(no_mangle)]
extern "C" fn hsa_system_get_info(_attribute: hsa_system_info_t, major: Out<u16>) -> hsa_status_t {
    if gpu::forked() || driver().gpu.is_none() {
        return HSA_STATUS_ERROR_NOT_INITIALIZED;
    }
    let _ = put(major, || Ok(1));
    HSA_STATUS_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> hipError_t {
    LAST_ERROR.replace(hipSuccess)
}

#[unsafe(no_mangle)]
extern "C" fn hipGetStreamDeviceId(stream: Handle) -> c_int {
    let mut ordinal = -1;
    serve("hipGetStreamDeviceId", |gpu| {
        let context = gpu.stream_context(stream)?;
        let device = gpu.context(context)?.device;
        ordinal = gpu.ordinal(device);
        Ok(())
    });
    ordinal
}

entry_points! {
    fn hipGetDeviceCount(gpu, count: Out<c_int>) {
        put(count, || Ok(gpu.device_count() as c_int))
    }

    fn hipGetDevice(gpu, ordinal: Out<c_int>) {
        put(ordinal, || gpu.current_device().map(|device| gpu.ordinal(device)))
    }

    fn hipSetDevice(gpu, ordinal: c_int) {
        select(gpu, ordinal)
    }

    fn hipDeviceReset(gpu) {
        let device = gpu.current_device()?;
        gpu.reset_primary(device);
        select(gpu, gpu.ordinal(device))
    }

    fn hipDeviceGetName(gpu, name: *mut u8, room: c_int, ordinal: hipDevice_t) {
        gpu.device(ordinal)?;
        // SAFETY: the caller has that much room.
        unsafe { write_text(DEVICE_NAME, name, room) }
    }

    fn hipDeviceGetUuid(gpu, uuid: Out<hipUUID>, ordinal: hipDevice_t) {
        put(uuid, || Ok(hipUUID { bytes: gpu::uuid(gpu.device(ordinal)?) }))
    }

    fn hipStreamCreateWithFlags(gpu, stream: Out<Handle>, flags: c_uint) {
        require(flags <= hipStreamNonBlocking)?;
        put(stream, || gpu.create_stream(flags != hipStreamNonBlocking))
    }

    fn hipStreamCreateWithPriority(gpu, stream: Out<Handle>, flags: c_uint, _priority: c_int) {
        require(flags <= hipStreamNonBlocking)?;
        put(stream, || gpu.create_stream(flags != hipStreamNonBlocking))
    }

    fn hipStreamIsCapturing(gpu, stream: Handle, status: Out<hipStreamCaptureStatus>) {
        put(status, || gpu.capture_status(stream))
    }

    fn hipStreamBeginCapture(gpu, stream: Handle, mode: hipStreamCaptureMode) {
        gpu.begin_capture(stream, CaptureMode::numbered(mode)?)
    }

    fn hipStreamEndCapture(gpu, stream: Handle, graph: Out<Handle>) {
        put(graph, || gpu.end_capture(stream))
    }

    fn hipGraphDestroy(gpu, graph: Handle) {
        gpu.destroy_graph(graph)
    }

    fn hipStreamWaitValue64(gpu, stream: Handle, word: u64, value: u64, flags: c_uint, mask: u64) {
        require(flags == hipStreamWaitValueGte && mask == u64::MAX)?;
        gpu.wait_for_word(stream, word, value)
    }

    fn hipStreamWriteValue32(gpu, stream: Handle, word: u64, value: u32, flags: c_uint) {
        require(flags == 0)?;
        gpu.write_value(word, &value.to_le_bytes(), stream)
    }

    fn hipStreamDestroy(gpu, stream: Handle) {
        gpu.destroy_stream(stream)
    }

    fn hipStreamQuery(gpu, stream: Handle) {
        gpu.query_stream(stream)
    }

    fn hipThreadExchangeStreamCaptureMode(_, mode: Option<&mut hipStreamCaptureMode>) {
        entry::exchange_capture_mode(mode)
    }

    fn hipEventCreateWithFlags(gpu, event: Out<Handle>, _flags: c_uint) {
        put(event, || gpu.create_event())
    }

    fn hipEventDestroy(gpu, event: Handle) {
        gpu.destroy_event(event)
    }

    fn hipEventRecord(gpu, event: Handle, stream: Handle) {
        gpu.record(event, stream)
    }

    fn hipEventQuery(gpu, event: Handle) {
        gpu.query_event(event)
    }

    fn hipMemcpy(gpu, dst: u64, src: u64, len: usize, kind: hipMemcpyKind) {
        require(kind == hipMemcpyDefault)?;
        // SAFETY: the caller vouches for pageable memory.
        unsafe { gpu.copy(Piece { dst, src, len })? };
        // Unlike CUDA's, a copy from pageable memory has landed on return.
        if gpu.region(src).is_none() { gpu.synchronize_stream(0) } else { Ok(()) }
    }

    fn hipMemcpyAsync(gpu, dst: u64, src: u64, len: usize, kind: hipMemcpyKind, stream: Handle) {
        require(kind == hipMemcpyDefault)?;
        // SAFETY: the caller vouches for pageable memory.
        unsafe { gpu.copy_async(&[Piece { dst, src, len }], stream) }
    }

    fn hipMemsetAsync(gpu, dst: u64, value: c_int, len: usize, stream: Handle) {
        gpu.fill_async(dst, value as u8, len, stream)
    }
}

fn serve(call: &'static str, body: impl FnOnce(&mut Gpu) -> Result) -> hipError_t {
    let code = entry::enter(call, |gpu| {
        if gpu.is_none() {
            *gpu = Some(Gpu::new(visible_devices("HIP_VISIBLE_DEVICES"))?.carving());
        }
        let gpu = gpu.as_mut().ok_or(Error::NotInitialized)?;
        gpu.begin_call(call)?;
        if gpu.top() == 0 {
            select(gpu, 0)?;
        }
        body(gpu)
    });
    if !matches!(code, hipSuccess | hipErrorNotReady) {
        LAST_ERROR.set(code);
    }
    code
}

fn select(gpu: &mut Gpu, ordinal: c_int) -> Result {
    let context = gpu.retain_primary(gpu.device(ordinal)?);
    gpu.set_current(context)
}

entry::waiting_entry_points! {
    fn hipStreamSynchronize(gpu, stream: Handle) {
        gpu.synchronize_stream(stream)
    }
}
