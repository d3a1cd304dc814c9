//! Injected failures, older drivers, misuse and spinning kernels.

use ferrywire_sys::cuda::*;

use crate::support::*;

#[test]
fn failures_are_injected_and_calls_counted() {
    simulate(&[("FERRYWIRE_SIM_FAIL", "cuMemAlloc:2:2:1,cuStreamCreate:1:999")], || {
        start(0);
        assert_eq!([(); 3].map(|()| cu!(cuMemAlloc(&mut 0, 8))), [0, 2, 0]);
        HOOKS.fail(c"cuMemAlloc", CUDA_ERROR_UNKNOWN, 2);
        assert_eq!([(); 3].map(|()| cu!(cuMemAlloc(&mut 0, 8))), [999, 999, 0]);
        assert_eq!(HOOKS.calls(c"cuMemAlloc"), 6);
        refused!(CUDA_ERROR_UNKNOWN, cuStreamCreate(&mut CUstream::default(), 0));
        HOOKS.fail(c"cuStreamCreate", 0, 0);
        new_stream();
    });
}

#[test]
fn a_malformed_rule_is_fatal() {
    simulate_death(
        &[("FERRYWIRE_SIM_FAIL", "cuInit:1")],
        libc::SIGABRT,
        "`cuInit:1` is not",
        || {
            start(0);
        },
    );
}

#[test]
fn an_older_driver_lacks_newer_calls() {
    simulate(&[("FERRYWIRE_SIM_DRIVER", "12050")], || {
        assert_eq!(make!(cuDriverGetVersion()), 12050);
        assert!(CUDA.cuCtxRecordEvent.is_some());
        assert!(CUDA.cuMemcpyBatchAsync.is_none() && CUDA.cuMemcpyBatchAsync_v2.is_none());
    });
}

#[test]
fn strict_mode_aborts_on_the_default_stream() {
    let last_words = "cuMemcpyAsync used the default stream";
    simulate_death(&[("FERRYWIRE_SIM_STRICT", "1")], libc::SIGABRT, last_words, || {
        start(0);
        ok!(cuMemcpyAsync(pinned(1), device_with(b"x"), 1, CUstream::default()));
    });
}

#[test]
fn a_spinning_kernel_holds_back_only_the_context_event() {
    simulate(&[], || {
        let context = start(0);
        assert_eq!(HOOKS.spin(new_stream()), 0);
        assert_eq!(read(device_with(b"moves"), 5), b"moves");
        let event = make!(cuEventCreate(0));
        ok!(cuCtxRecordEvent?(context, event));
        for _ in 0..10 {
            refused!(CUDA_ERROR_NOT_READY, cuEventQuery(event));
        }
        HOOKS.stop_spinning();
        ok!(cuEventQuery(event));
    });
}

/// `body` runs while a kernel spins, and must end in a deadlock in `call`.
fn deadlocks(call: &str, body: impl FnOnce()) {
    simulate_death(&[], libc::SIGABRT, &format!("deadlock: {call} waits"), || {
        start(0);
        HOOKS.spin(new_stream());
        body();
    });
}

#[test]
fn free_waits_for_kernels() {
    deadlocks("cuMemFree", || ok!(cuMemFree(device_with(b"x"))));
}

#[test]
fn host_free_waits_for_kernels() {
    deadlocks("cuMemFreeHost", || ok!(cuMemFreeHost(pinned(1) as *mut _)));
}

#[test]
fn unregister_waits_for_kernels() {
    deadlocks("cuMemHostUnregister", || {
        let host = Box::into_raw(Box::new(0u8)).cast();
        ok!(cuMemHostRegister(host, 1, 0));
        ok!(cuMemHostUnregister(host));
    });
}

#[test]
fn module_load_waits_for_kernels() {
    deadlocks("cuModuleLoadData", || {
        load_kernel();
    });
}
