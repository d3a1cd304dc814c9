//! Which calls spoil a graph capture.

use ferrywire_sys::cuda::*;

use crate::support::*;

const SPOILED: CUresult = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

/// What the capture of a stream with `flags` ends in, when `body` runs during it.
fn ending(flags: u32, mode: CUstreamCaptureMode, body: impl FnOnce()) -> CUresult {
    let stream = make!(cuStreamCreate(flags));
    ok!(cuStreamBeginCapture(stream, mode));
    body();
    cu!(cuStreamEndCapture(stream, &mut CUgraph::default()))
}

fn allocate_in_mode(mut mode: CUstreamCaptureMode) {
    ok!(cuThreadExchangeStreamCaptureMode(&mut mode));
    cu!(cuMemAlloc(&mut 0, 8));
    ok!(cuThreadExchangeStreamCaptureMode(&mut mode));
}

#[test]
fn the_modes_decide_whether_an_allocation_spoils_it() {
    simulate(&[], || {
        start(0);
        // By the capture's mode and then the thread's, each global, thread-local and relaxed.
        let table = |body: fn(u32)| {
            [0, 1, 2].map(|of| [0, 1, 2].map(|own| ending(1, of, || body(own)) == SPOILED))
        };
        let (both, one, none) = ([true, true, false], [true, false, false], [false; 3]);
        assert_eq!(table(allocate_in_mode), [both, both, none]);
        let elsewhere = |mode| {
            let thread = std::thread::spawn(move || {
                start(0);
                allocate_in_mode(mode);
            });
            thread.join().unwrap();
        };
        assert_eq!(table(elsewhere), [one, none, none]);
    });
}

#[test]
fn calls_for_the_whole_context_spoil_it_in_any_mode() {
    simulate(&[], || {
        let (context, event) = (start(0), make!(cuEventCreate(0)));
        let calls: [&dyn Fn() -> CUresult; 3] =
            [&|| cu!(cuCtxSynchronize()), &|| cu!(cuCtxRecordEvent?(context, event)), &|| {
                cu!(cuCtxSetFlags?(CU_CTX_SYNC_MEMOPS))
            }];
        for call in calls {
            let body = || assert_eq!(call(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
            let ended = ending(CU_STREAM_NON_BLOCKING, CU_STREAM_CAPTURE_MODE_RELAXED, body);
            assert_eq!(ended, SPOILED);
        }
    });
}

#[test]
fn the_default_stream_spoils_only_that_of_a_blocking_stream() {
    simulate(&[], || {
        start(0);
        let (default, mode) = (CUstream::default(), CU_STREAM_CAPTURE_MODE_RELAXED);
        let implied = CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
        assert_eq!(ending(CU_STREAM_NON_BLOCKING, mode, || ok!(cuStreamQuery(default))), 0);
        let query = || refused!(implied, cuStreamQuery(default));
        assert_eq!(ending(CU_STREAM_DEFAULT, mode, query), SPOILED);
        let ask = || refused!(implied, cuStreamIsCapturing(default, &mut 0));
        assert_eq!(ending(CU_STREAM_DEFAULT, mode, ask), 0);
    });
}
