//! Entry points for streams and events.

use std::ffi::{c_int, c_uint};

use ferrywire_sys::cuda::*;

use super::{Out, entry_points, put, serve};
use crate::entry::{exchange_capture_mode, waiting_entry_points};
use crate::gpu::{Handle, require};

entry_points! {
    fn cuStreamCreate(gpu, stream: Out<Handle>, flags: c_uint) {
        require(flags <= CU_STREAM_NON_BLOCKING)?;
        put(stream, || gpu.create_stream(flags == CU_STREAM_DEFAULT))
    }

    fn cuStreamCreateWithPriority(gpu, stream: Out<Handle>, flags: c_uint, _priority: c_int) {
        require(flags <= CU_STREAM_NON_BLOCKING)?;
        put(stream, || gpu.create_stream(flags == CU_STREAM_DEFAULT))
    }

    fn cuStreamGetCtx(gpu, stream: Handle, context: Out<Handle>) {
        put(context, || gpu.stream_context(stream))
    }

    fn cuStreamWaitValue64_v2(gpu, stream: Handle, address: u64, value: u64, flags: c_uint) {
        require(flags == CU_STREAM_WAIT_VALUE_GEQ)?;
        gpu.wait_for_word(stream, address, value)
    }

    fn cuStreamDestroy_v2(gpu, stream: Handle) {
        gpu.destroy_stream(stream)
    }

    fn cuStreamQuery(gpu, stream: Handle) {
        gpu.query_stream(stream)
    }

    fn cuStreamWaitEvent(gpu, stream: Handle, event: Handle, flags: c_uint) {
        require(flags == 0)?;
        gpu.wait_for_event(stream, event)
    }

    fn cuThreadExchangeStreamCaptureMode(_, mode: Option<&mut CUstreamCaptureMode>) {
        exchange_capture_mode(mode)
    }

    fn cuEventCreate(gpu, event: Out<Handle>, _flags: c_uint) {
        put(event, || gpu.create_event())
    }

    fn cuEventDestroy_v2(gpu, event: Handle) {
        gpu.destroy_event(event)
    }

    fn cuEventRecord(gpu, event: Handle, stream: Handle) {
        gpu.record(event, stream)
    }

    fn cuEventQuery(gpu, event: Handle) {
        gpu.query_event(event)
    }
}

waiting_entry_points! {
    fn cuStreamSynchronize(gpu, stream: Handle) {
        gpu.synchronize_stream(stream)
    }

    fn cuEventSynchronize(gpu, event: Handle) {
        gpu.synchronize_event(event)
    }

    fn cuCtxSynchronize(gpu) {
        gpu.synchronize_context()
    }
}
