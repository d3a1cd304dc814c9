//! When bytes move, and what the copy kernel may touch.

use ferrywire_sys::cuda::*;

use crate::support::*;

#[test]
fn bytes_move_late_and_in_stream_order() {
    simulate(&[], || {
        start(0);
        let (stream, device, host) = (new_stream(), device_with(b"first"), pinned(10));
        let event = make!(cuEventCreate(CU_EVENT_DISABLE_TIMING));
        ok!(cuMemcpyAsync(host, device, 5, stream));
        ok!(cuEventRecord(event, stream));
        ok!(cuMemsetD8Async(device, b'x', 5, stream));
        ok!(cuMemcpyAsync(host + 5, device, 5, stream));
        ok!(cuStreamSynchronize(new_stream()));
        refused!(CUDA_ERROR_NOT_READY, cuEventQuery(event));
        assert_eq!(peek(host), [0; 10]);
        while cu!(cuEventQuery(event)) == CUDA_ERROR_NOT_READY {}
        assert_eq!(&peek(host), b"first\0\0\0\0\0");
        while cu!(cuStreamQuery(stream)) == CUDA_ERROR_NOT_READY {}
        assert_eq!(&peek(host), b"firstxxxxx");
    });
}

#[test]
fn pageable_memory_is_done_with_on_return_but_the_device_is_not() {
    simulate(&[], || {
        start(0);
        let (stream, device, mut bytes) = (new_stream(), device_with(b"old"), *b"new");
        ok!(cuMemcpy(device, bytes.as_ptr() as u64, 3));
        ok!(cuMemcpyAsync(bytes.as_mut_ptr() as u64, device, 3, stream));
        assert_eq!(&bytes, b"old");
        assert_eq!(read(device, 3), b"new");
    });
}

#[test]
fn streams_wait_for_events_and_for_the_default_stream() {
    simulate(&[], || {
        start(0);
        let (blocking, other) = (make!(cuStreamCreate(CU_STREAM_DEFAULT)), new_stream());
        let (first, second, host) = (device_with(b"old"), device_with(b"old"), pinned(3));
        let event = make!(cuEventCreate(0));
        ok!(cuMemcpy(first, b"new".as_ptr() as u64, 3));
        ok!(cuMemcpyAsync(second, first, 3, blocking));
        ok!(cuEventRecord(event, blocking));
        ok!(cuStreamDestroy(blocking));
        ok!(cuStreamWaitEvent(other, event, 0));
        ok!(cuMemcpyAsync(host, second, 3, other));
        ok!(cuStreamSynchronize(other));
        assert_eq!(&peek(host), b"new");
    });
}

#[test]
fn rows_and_batches_arrive() {
    simulate(&[], || {
        start(0);
        let (stream, device, host) = (new_stream(), device_with(b"abcdefgh"), pinned(7));
        let rows = CUDA_MEMCPY2D {
            srcMemoryType: CU_MEMORYTYPE_DEVICE,
            srcDevice: device,
            srcPitch: 4,
            dstMemoryType: CU_MEMORYTYPE_HOST,
            dstHost: host as *mut _,
            dstPitch: 2,
            WidthInBytes: 2,
            Height: 2,
            ..Default::default()
        };
        ok!(cuMemcpy2DAsync(&rows, stream));
        refused!(
            CUDA_ERROR_INVALID_VALUE,
            cuMemcpy2DAsync(&CUDA_MEMCPY2D { Height: 3, ..rows }, stream)
        );

        let (mut dsts, mut srcs, mut lens) =
            ([host + 4, host + 5, host + 6], [device + 7, device + 6, device], [1; 3]);
        let (dsts, srcs, lens) = (dsts.as_mut_ptr(), srcs.as_mut_ptr(), lens.as_mut_ptr());
        let order = &mut CUmemcpyAttributes {
            srcAccessOrder: CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
            ..Default::default()
        };
        ok!(cuMemcpyBatchAsync_v2?(dsts, srcs, lens, 2, order, &mut 0, 1, stream));
        ok!(cuMemcpyBatchAsync?(
            dsts.add(2),
            srcs.add(2),
            lens,
            1,
            order,
            &mut 0,
            1,
            &mut 0,
            stream
        ));
        ok!(cuStreamSynchronize(stream));
        assert_eq!(&peek(host), b"abefhga");
    });
}

#[test]
fn work_on_memory_that_went_away_faults() {
    simulate(&[], || {
        start(0);
        let (stream, mapped) = (new_stream(), virtual_memory(1, CU_MEM_LOCATION_TYPE_DEVICE));
        ok!(cuMemcpyAsync(pinned(8), mapped, 8, stream));
        ok!(cuMemUnmap(mapped, 2 * MIB));
        refused!(CUDA_ERROR_ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
    });
}

#[test]
fn streams_events_and_kernels_belong_to_a_context() {
    simulate(&[], || {
        start(1);
        let (event, kernel) = (make!(cuEventCreate(0)), load_kernel());
        start(0);
        let stream = new_stream();
        refused!(CUDA_ERROR_INVALID_HANDLE, cuEventRecord(event, stream));
        assert_eq!(launch(kernel, &[[0; 3]], stream), CUDA_ERROR_INVALID_HANDLE);
    });
}

#[test]
fn the_kernel_reaches_only_what_its_context_maps() {
    simulate(&[], || {
        start(0);
        let foreign = [
            b"pageable".as_ptr() as u64,
            device_with(b"device 0"),
            make!(cuMemAllocAsync(8, CUstream::default())),
            virtual_memory(1, CU_MEM_LOCATION_TYPE_DEVICE),
        ];
        for src in foreign {
            start(1);
            let (kernel, stream, own, host) =
                (load_kernel(), new_stream(), device_with(b"device 1"), pinned(8));
            assert_eq!(launch(kernel, &[[host, own + 7, 1], [host + 1, own, 3]], stream), 0);
            ok!(cuStreamSynchronize(stream));
            assert_eq!(&peek(host), b"1dev");

            assert_eq!(launch(kernel, &[[own, src, 8]], stream), 0);
            refused!(CUDA_ERROR_ILLEGAL_ADDRESS, cuStreamSynchronize(stream));
            refused!(CUDA_ERROR_ILLEGAL_ADDRESS, cuMemAlloc(&mut 0, 8));
            ok!(cuDevicePrimaryCtxRelease(1));
        }
    });
}
