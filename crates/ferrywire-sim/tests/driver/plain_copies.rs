//! When a copy or fill that is not asynchronous by name has landed on return.

use ferrywire_sys::cuda::*;

use crate::support::*;

/// Whether a copy from device memory waits for the kernel ahead of it, and whether a fill does.
fn blocks(address: u64) -> [bool; 2] {
    let (source, default) = (device_with(b"x"), CUstream::default());
    let copy = || cu!(cuMemcpy(address, source, 1));
    let fill = || application_call("cuMemsetD8_v2", [address as usize, 0, 1]);
    [&copy as &dyn Fn() -> CUresult, &fill].map(|call| {
        assert_eq!([HOOKS.linger(default), call()], [0, 0]);
        let landed = (0..10).any(|_| cu!(cuStreamQuery(default)) == CUDA_SUCCESS);
        ok!(cuStreamSynchronize(default));
        landed
    })
}

#[test]
fn only_the_flag_of_the_context_makes_every_kind_block() {
    simulate(&[], || {
        start(0);
        let kinds = || {
            let pool = make!(cuMemAllocAsync(8, CUstream::default()));
            [device_with(b"x"), pool, virtual_memory(1, CU_MEM_LOCATION_TYPE_DEVICE)]
        };
        let addresses = kinds();
        assert_eq!(addresses.map(blocks), [[false; 2]; 3]);
        let (on, attribute) = (1u32, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
        let set = |address| cu!(cuPointerSetAttribute((&raw const on).cast(), attribute, address));
        assert_eq!(addresses.map(set), [0, 0, CUDA_ERROR_NOT_SUPPORTED]);
        assert_eq!(addresses.map(blocks), [[true, true], [false, true], [false, false]]);
        ok!(cuCtxSetFlags?(CU_CTX_SYNC_MEMOPS));
        assert_eq!(kinds().map(blocks), [[true; 2]; 3]);
    });
}
