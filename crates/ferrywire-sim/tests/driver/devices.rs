//! Several devices, what each can reach, and a device that is full.

use ferrywire_sys::cuda::*;

use crate::support::*;

fn on(id: i32) -> CUmemLocation {
    CUmemLocation { r#type: CU_MEM_LOCATION_TYPE_DEVICE, id }
}

fn grant(id: i32) -> CUmemAccessDesc {
    CUmemAccessDesc { location: on(id), flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE }
}

#[test]
fn only_peers_are_granted_access() {
    simulate(&[("FERRYWIRE_SIM_TOPOLOGY", "aab")], || {
        start(0);
        assert_eq!(make!(cuDeviceGetCount()), 3);
        let mapped = virtual_memory(1, CU_MEM_LOCATION_TYPE_DEVICE);
        ok!(cuMemSetAccess(mapped, 2 * MIB, &grant(1), 1));
        refused!(CUDA_ERROR_INVALID_DEVICE, cuMemSetAccess(mapped, 2 * MIB, &grant(2), 1));
    });
}

#[test]
fn a_copy_between_devices_must_name_their_contexts() {
    simulate(&[], || {
        let (second, source) = (start(1), device_with(b"second"));
        let (first, sink) = (start(0), device_with(b"first!"));
        let stream = new_stream();
        refused!(CUDA_ERROR_INVALID_VALUE, cuMemcpyAsync(sink, source, 6, stream));
        ok!(cuMemcpyPeerAsync(sink, first, source, second, 6, stream));
        ok!(cuStreamSynchronize(stream));
        assert_eq!((read(sink, 6), HOOKS.misuses()), (b"second".to_vec(), 1));
    });
}

#[test]
fn a_block_is_exported_only_as_it_was_made_to_be() {
    simulate(&[], || {
        start(0);
        let sort = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        let [plain, shareable] = [0, sort].map(|sorts| {
            let properties = CUmemAllocationProp {
                r#type: CU_MEM_ALLOCATION_TYPE_PINNED,
                requestedHandleTypes: sorts,
                location: on(0),
                ..Default::default()
            };
            make!(cuMemCreate(2 * MIB, &properties, 0))
        });
        let mut room = [0i32; 16];
        let place = room.as_mut_ptr().cast();
        for (block, sort) in [(plain, sort), (shareable, CU_MEM_HANDLE_TYPE_FABRIC)] {
            refused!(CUDA_ERROR_INVALID_VALUE, cuMemExportToShareableHandle(place, block, sort, 0));
        }
        ok!(cuMemExportToShareableHandle(place, shareable, sort, 0));
    });
}

#[test]
fn a_full_device_makes_only_copies_to_and_from_the_host() {
    simulate(&[], || {
        start(0);
        let (kernel, host) = (load_kernel(), pinned(4));
        let [source, sink] = [b"from", b"into"].map(|bytes| device_with(bytes));
        let managed = make!(cuMemAllocManaged(4, CU_MEM_ATTACH_GLOBAL));
        let [filled, launching, copying, managing, downloading] = [(); 5].map(|()| new_stream());
        assert_eq!(application_call("ferrywire_sim_fill", [filled as usize, 0, 0]), 0);
        assert_eq!(launch(kernel, &[[sink, source, 2]], launching), 0);
        ok!(cuMemcpyAsync(sink + 2, source + 2, 2, copying));
        ok!(cuMemcpyAsync(managed, source, 4, managing));
        ok!(cuMemcpyAsync(host, sink, 4, downloading));
        ok!(cuStreamSynchronize(downloading));
        assert_eq!(&peek(host), b"into");
        for stream in [launching, copying, managing].repeat(4) {
            refused!(CUDA_ERROR_NOT_READY, cuStreamQuery(stream));
        }
        HOOKS.stop_spinning();
        [launching, copying].into_iter().for_each(|stream| ok!(cuStreamSynchronize(stream)));
        assert_eq!(read(sink, 4), b"from");
    });
}
