//! What each kind of memory looks like, to the driver's caller and to the CPU.

use ferrywire_sys::cuda::*;

use crate::support::*;

/// The expected values were read from driver 580 on an H200.
#[test]
fn attributes_are_those_of_a_real_driver() {
    simulate(&[], || {
        let context = start(0) as u64;
        let (len, piece) = (4 * MIB as u64, 2 * MIB as u64);
        let pageable = vec![0u8; 8 * MIB];
        let (host, registered) = (pageable.as_ptr() as u64, pageable.as_ptr() as u64 + len);
        ok!(cuMemHostRegister(registered as *mut _, 4 * MIB, 0));
        let (device, pinned) = (make!(cuMemAlloc(4 * MIB)), pinned(4 * MIB));
        let pool = make!(cuMemAllocAsync(4 * MIB, CUstream::default()));
        let managed = make!(cuMemAllocManaged(4 * MIB, CU_MEM_ATTACH_GLOBAL));
        let mapped = virtual_memory(2, CU_MEM_LOCATION_TYPE_DEVICE);
        let host_mapped = virtual_memory(2, CU_MEM_LOCATION_TYPE_HOST_NUMA);

        // Context; type, sync, managed, ordinal, exportable; cuMemGetAddressRange; export; set sync.
        for (base, owner, narrow, range, export, set) in [
            (host, 0, [0, 0, 0, -2, 0], (500, 0, 0), 1, 1),
            (device, context, [2, 0, 0, 0, 1], (0, device, len), 0, 0),
            (pinned, context, [1, 0, 0, 0, 0], (0, pinned, len), 1, 0),
            (registered, context, [1, 0, 0, 0, 0], (0, registered, len), 1, 0),
            (pool, 0, [2, 0, 0, 0, 0], (0, pool, len), 1, 0),
            (managed, context, [2, 1, 1, 0, 0], (0, managed, len), 1, 0),
            (mapped, 0, [2, 0, 0, 0, 0], (0, mapped + piece, piece), 1, 801),
            (host_mapped, 0, [1, 0, 0, 0, 0], (0, 0, piece), 1, 801),
        ] {
            let at = base + piece + 5;
            let ask = |name| attribute(at, name);
            assert_eq!(ask(CU_POINTER_ATTRIBUTE_CONTEXT), owner);
            assert_eq!(
                [2, 6, 8, 9, 10].map(ask),
                narrow.map(|n: i32| UNWRITTEN << 32 | u64::from(n as u32))
            );
            let whole =
                [CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE].map(ask);
            assert_eq!(whole, if base == host { [UNWRITTEN; 2] } else { [base, len] });
            assert_eq!(ask(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) != 0, base == pool);
            assert_eq!(ask(CU_POINTER_ATTRIBUTE_DEVICE_POINTER) == at, base != host);
            let cpu_may_touch = ![device, pool, mapped].contains(&base);
            assert_eq!(ask(CU_POINTER_ATTRIBUTE_HOST_POINTER) == at, cpu_may_touch);
            assert_eq!(linux_can_read(at), cpu_may_touch);

            let (mut start, mut size) = (0, 0);
            let code = cu!(cuMemGetAddressRange(&mut start, &mut size, at));
            assert_eq!((code, start, size as u64), range);
            refused!(export, cuIpcGetMemHandle(&mut Default::default(), at));
            refused!(
                set,
                cuPointerSetAttribute([1u32].as_ptr().cast(), CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, at)
            );
        }

        ok!(cuCtxSetCurrent(CUcontext::default()));
        assert_eq!(attribute(device, CU_POINTER_ATTRIBUTE_CONTEXT), context);
        assert_eq!(attribute(device, CU_POINTER_ATTRIBUTE_DEVICE_POINTER), 0);
        refused!(CUDA_ERROR_INVALID_CONTEXT, cuMemGetAddressRange(&mut 0, &mut 0, device));
        refused!(CUDA_ERROR_INVALID_CONTEXT, cuIpcGetMemHandle(&mut Default::default(), device));
    });
}

/// Whether Linux can read `address`, as it must for a socket write or cross-memory attach.
fn linux_can_read(address: u64) -> bool {
    let (_reader, writer) = std::io::pipe().unwrap();
    // SAFETY: the kernel checks the address.
    unsafe { libc::write(std::os::fd::AsRawFd::as_raw_fd(&writer), address as *const _, 1) == 1 }
}

#[test]
fn the_cpu_faults_on_device_memory() {
    simulate_death(&[], libc::SIGSEGV, "allocated", || {
        start(0);
        let device = device_with(b"x");
        eprintln!("allocated");
        peek::<1>(device);
    });
}

#[test]
fn a_freed_address_comes_back_with_a_new_id() {
    simulate(&[], || {
        start(0);
        let first = device_with(b"old");
        let id = attribute(first, CU_POINTER_ATTRIBUTE_BUFFER_ID);
        ok!(cuMemFree(first));
        refused!(CUDA_ERROR_INVALID_VALUE, cuMemcpy(pinned(3), first, 3));
        assert_eq!(device_with(b"newer"), first);
        assert!(attribute(first, CU_POINTER_ATTRIBUTE_BUFFER_ID) > id);
    });
}

#[test]
fn copies_cross_virtual_pieces_but_not_allocations() {
    simulate(&[], || {
        start(0);
        let bytes: Vec<u8> = (0..3 * MIB).map(|at| (at % 251) as u8).collect();
        let [from, to] = [(); 2].map(|()| virtual_memory(3, CU_MEM_LOCATION_TYPE_DEVICE));
        write(from + 7, &bytes);
        ok!(cuMemcpy(to + 2 * MIB as u64 - 3, from + 7, bytes.len()));
        assert!(read(to + 2 * MIB as u64 - 3, bytes.len()) == bytes);

        let (first, second) = (device_with(&[1; 512]), device_with(&[2; 512]));
        assert_eq!((second, HOOKS.misuses()), (first + 512, 0));
        refused!(CUDA_ERROR_INVALID_VALUE, cuMemcpy(to, first, 513));
        assert_eq!(HOOKS.misuses(), 1);
    });
}

#[test]
fn a_device_has_limited_memory_and_touches_none_of_it() {
    simulate(&[], || {
        start(0);
        let (all, large) = (free_memory(), 12 << 30);
        let address = make!(cuMemAlloc(large));
        assert_eq!(free_memory(), all - large);
        refused!(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc(&mut 0, large));
        ok!(cuMemcpy(address, address + (2 << 30), 2 << 30));
        ok!(cuCtxSynchronize());
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
        let resident_pages: usize = statm.split(' ').nth(1).unwrap().parse().unwrap();
        assert!(resident_pages < 1 << 14);
        write(address, b"old");
        ok!(cuMemcpy(address, address + (4 << 30), 3));
        assert_eq!(read(address, 3), [0; 3]);
        ok!(cuMemFree(address));
        assert_eq!(free_memory(), all);
    });
}
