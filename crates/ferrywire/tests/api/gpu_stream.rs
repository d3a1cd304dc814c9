//! Sends and receives in the order of a stream of the simulated driver.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::time::{Duration, Instant};

use ferrywire::{ErrorKind, GpuStream, Memory, MemoryKind, Path, Vendor};
use ferrywire_sys::cuda::{CU_STREAM_NON_BLOCKING, CUDA_SUCCESS, CUstream, Cuda};

use crate::gpu::{filled, simulated};
use crate::pair::{EXACT, LARGE, PATIENCE, Pair, pairs, pattern};

/// A stream of the application's, in the first device's context, which stays current.
struct Stream(Cuda, CUstream);

impl Stream {
    fn new() -> Self {
        let (cuda, mut context, mut stream) = (Cuda::open().unwrap(), null_mut(), null_mut());
        // SAFETY: the pointers are to locals.
        unsafe {
            assert_eq!((cuda.cuDevicePrimaryCtxRetain)(&mut context, 0), CUDA_SUCCESS);
            assert_eq!((cuda.cuCtxSetCurrent)(context), CUDA_SUCCESS);
            assert_eq!((cuda.cuStreamCreate)(&mut stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
        }
        Self(cuda, stream)
    }

    fn handle(&self) -> GpuStream {
        // SAFETY: the stream is never destroyed.
        unsafe { GpuStream::new(Vendor::Cuda, self.1.cast()) }
    }

    fn copy(&self, to: *mut u8, from: *mut u8) {
        // SAFETY: both are device buffers of this length, which the simulated driver checks.
        let code = unsafe { (self.0.cuMemcpyAsync)(to as u64, from as u64, LARGE, self.1) };
        assert_eq!(code, CUDA_SUCCESS);
    }

    fn synchronize(&self) {
        // SAFETY: the stream is live.
        assert_eq!(unsafe { (self.0.cuStreamSynchronize)(self.1) }, CUDA_SUCCESS);
    }
}

fn blank() -> Memory {
    Memory::new(MemoryKind::Device, 0, LARGE).unwrap()
}

#[test]
fn a_message_goes_between_the_work_before_it_and_the_work_after_it() {
    simulated(|| {
        for pair in pairs() {
            let back = pair.receiver.connect(&pair.sender.address()).unwrap();
            let (source, result) = (filled(MemoryKind::Device, 0, &pattern(LARGE, 1)), blank());
            let (out, into, [first, second]) = (blank(), blank(), [(); 2].map(|()| Stream::new()));
            let arrived = into.as_ptr();

            let receive = back.receive_on(second.handle(), 1, EXACT, into);
            second.copy(result.as_ptr(), arrived);
            first.copy(out.as_ptr(), source.as_ptr());
            let send = pair.endpoint.send_on(first.handle(), 1, out);

            let _buffers = (pair.finish(send), pair.finish(receive));
            [first, second].iter().for_each(Stream::synchronize);
            assert!(result.to_vec::<u8>().unwrap() == pattern(LARGE, 1));
            pair.assert_path();
        }
    });
}

#[test]
fn a_sleeping_waiter_sees_the_deadline_and_the_peer_s_end() {
    simulated(|| {
        let (Pair { sender, receiver, endpoint, .. }, stream) =
            (Pair::new(Path::Shm), Stream::new());
        let soon = Instant::now() + Duration::from_millis(20);
        let late = endpoint.receive_on(stream.handle(), 1, EXACT, blank()).with_deadline(soon);
        let orphaned = endpoint.receive_on(stream.handle(), 1, EXACT, vec![0u8; 8]);
        assert!(late.done_within(PATIENCE) && !orphaned.is_done());

        drop(receiver);
        assert!(orphaned.done_within(PATIENCE));
        stream.synchronize();
        assert_eq!(late.wait().unwrap_err().error.kind(), ErrorKind::Expired);
        assert_eq!(orphaned.wait().unwrap_err().error.kind(), endpoint.failure().unwrap().kind());
        drop(sender);
    });
}

#[test]
fn channels_keep_their_buffers_and_need_no_progress() {
    simulated(|| {
        for (link, path) in [(Path::Shm, Path::GpuIpc), (Path::Tcp, Path::Tcp)] {
            let (pair, source) =
                (Pair::new(link), filled(MemoryKind::Device, 0, &pattern(LARGE, 1)));
            let (back, stream) =
                (pair.receiver.connect(&pair.sender.address()).unwrap(), Stream::new());
            let out = blank();
            let leaving = out.as_ptr();
            let mut send = pair.endpoint.send_channel(1, out, None).unwrap();
            let mut receive = back.receive_channel(1, blank(), Some(PATIENCE)).unwrap();
            pair.finish(receive.matched());
            pair.finish(send.matched());
            assert_eq!([send.path(), receive.path()], [Some(path); 2]);

            stream.handle().start(&[&receive, &send]).unwrap();
            stream.copy(leaving, source.as_ptr());
            stream.handle().start(&[&receive, &send]).unwrap();
            stream.synchronize();
            receive.status().unwrap();
            let into = pair.finish(receive.close());
            assert!(into.to_vec::<u8>().unwrap() == pattern(LARGE, 1));

            while stream.handle().start(&[&send]).is_ok() {
                stream.synchronize();
            }
            assert_eq!(send.status().unwrap_err().kind(), ErrorKind::ConnectionReset);
        }
    });
}
