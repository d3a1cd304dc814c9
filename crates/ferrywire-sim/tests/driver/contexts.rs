//! Devices, contexts and threads.

use ferrywire_sys::cuda::*;

use crate::support::*;

fn id(context: CUcontext) -> u64 {
    let mut id = 0;
    ok!(cuCtxGetId(context, &mut id));
    id
}

#[test]
fn each_thread_has_its_own_stack() {
    simulate(&[], || {
        refused!(CUDA_ERROR_NOT_INITIALIZED, cuDeviceGetCount(&mut 0));
        let (second, first) = (start(1), start(0));
        ok!(cuCtxPushCurrent(second));
        assert_eq!(make!(cuCtxGetDevice()), 1);
        let elsewhere = || refused!(CUDA_ERROR_INVALID_CONTEXT, cuMemAlloc(&mut 0, 8));
        std::thread::spawn(elsewhere).join().unwrap();
        assert_eq!([make!(cuCtxPopCurrent()), make!(cuCtxPopCurrent())], [second, first]);
        refused!(CUDA_ERROR_INVALID_CONTEXT, cuCtxPopCurrent(&mut CUcontext::default()));
    });
}

#[test]
fn visible_devices_are_renumbered() {
    simulate(&[("CUDA_VISIBLE_DEVICES", "1")], || {
        ok!(cuInit(0));
        let uuid: CUuuid = make!(cuDeviceGetUuid(0));
        assert_eq!((make!(cuDeviceGetCount()), uuid.bytes[0]), (1, 1));
        refused!(CUDA_ERROR_INVALID_DEVICE, cuDeviceGet(&mut 0, 1));
    });
}

#[test]
fn no_visible_device_is_an_error() {
    simulate(&[("CUDA_VISIBLE_DEVICES", "")], || refused!(CUDA_ERROR_NO_DEVICE, cuInit(0)));
}

#[test]
fn a_reset_keeps_the_handle_and_pool_memory_only() {
    simulate(&[], || {
        let context = start(0);
        let (before, stream, plain) = (id(context), new_stream(), device_with(b"lost"));
        let pool = make!(cuMemAllocAsync(4, stream));
        write(pool, b"kept");
        assert_eq!(application_call("cuDevicePrimaryCtxReset_v2", [0; 3]), 0);
        refused!(CUDA_ERROR_CONTEXT_IS_DESTROYED, cuCtxGetId(context, &mut 0));
        assert_eq!((start(0), id(context)), (context, before + 1));
        refused!(CUDA_ERROR_INVALID_HANDLE, cuStreamQuery(stream));
        assert_eq!(attribute(plain, CU_POINTER_ATTRIBUTE_BUFFER_ID), 0);
        assert_eq!(read(pool, 4), b"kept");
    });
}

#[test]
fn a_destroyed_context_gives_its_handle_to_the_next() {
    simulate(&[], || {
        start(0);
        let create = || {
            let mut context = CUcontext::default();
            assert_eq!(application_call("cuCtxCreate_v2", [&raw mut context as usize, 0, 0]), 0);
            (context, id(context))
        };
        let (context, first_id) = create();
        assert_eq!(application_call("cuCtxDestroy_v2", [context as usize, 0, 0]), 0);
        refused!(CUDA_ERROR_CONTEXT_IS_DESTROYED, cuCtxGetId(context, &mut 0));
        ok!(cuCtxPushCurrent(context));
        assert_eq!(HOOKS.misuses(), 2);
        assert_eq!(create(), (context, first_id + 1));
    });
}

#[test]
fn a_forked_child_has_no_driver() {
    simulate(&[], || {
        start(0);
        let mut status = 0;
        // SAFETY: the child makes one call that takes no lock, and exits.
        unsafe {
            match libc::fork() {
                0 => libc::_exit((CUDA.cuInit)(0) as i32),
                child => libc::waitpid(child, &mut status, 0),
            };
        }
        assert_eq!(libc::WEXITSTATUS(status), CUDA_ERROR_NOT_INITIALIZED as i32);
    });
}
