//! Device memory shared between two processes.

use std::io::{Read, Write, stderr, stdin};
use std::process::{Child, Stdio};

use ferrywire_sys::cuda::*;

use crate::support::*;

const LEN: usize = 2 << 30;

/// A second process that exports `LEN` bytes of device 0, and frees them when told to.
struct Exporter(Child);

impl Exporter {
    /// In the second process, this serves the first and never returns.
    fn start() -> (Self, CUipcMemHandle) {
        start(0);
        if role().unwrap() == "exporter" {
            Self::serve();
        }
        let mut command = again("exporter");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut exporter = Self(command.spawn().unwrap());
        let reserved = exporter.hear();
        (exporter, CUipcMemHandle { reserved })
    }

    fn serve() -> ! {
        let address = make!(cuMemAlloc(LEN));
        write(address, b"shared");
        let handle: CUipcMemHandle = make!(cuIpcGetMemHandle(address + 5));
        refused!(CUDA_ERROR_INVALID_CONTEXT, cuIpcOpenMemHandle(&mut 0, handle, 1));
        stderr().write_all(&handle.reserved).unwrap();
        if stdin().read_exact(&mut [0]).is_ok() {
            let last_seen = read(address, 6);
            ok!(cuMemFree(address));
            // Takes over the address and the descriptor, which a stale handle must not reach.
            device_with(b"x");
            stderr().write_all(&last_seen).unwrap();
            stdin().read_to_end(&mut Vec::new()).unwrap();
        }
        std::process::exit(0)
    }

    /// Returns what the memory last held.
    fn free(&mut self) -> [u8; 6] {
        self.0.stdin.as_mut().unwrap().write_all(&[0]).unwrap();
        self.hear()
    }

    fn hear<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.0.stderr.as_mut().unwrap().read_exact(&mut bytes).unwrap();
        bytes
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn open(handle: CUipcMemHandle) -> u64 {
    make!(cuIpcOpenMemHandle(handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS))
}

#[test]
fn memory_lives_until_the_last_close() {
    simulate(&[], || {
        let (mut exporter, handle) = Exporter::start();
        let (while_held, mapped) = (free_memory(), open(handle));
        assert_eq!((open(handle), free_memory()), (mapped, while_held));
        write(mapped, b"SH");
        assert_eq!(&exporter.free(), b"SHared");

        ok!(cuIpcCloseMemHandle(mapped));
        assert_eq!((read(mapped, 6), free_memory()), (b"SHared".to_vec(), while_held - 1));
        ok!(cuIpcCloseMemHandle(mapped));
        assert_eq!(free_memory(), while_held - 1 + LEN);
        refused!(CUDA_ERROR_INVALID_HANDLE, cuIpcOpenMemHandle(&mut 0, handle, 1));
    });
}

#[test]
fn a_killed_process_gives_its_memory_back() {
    simulate(&[], || {
        let (exporter, handle) = Exporter::start();
        let (while_held, mapped) = (free_memory(), open(handle));
        drop(exporter);
        assert_eq!((read(mapped, 6), free_memory()), (b"shared".to_vec(), while_held));
        ok!(cuIpcCloseMemHandle(mapped));
        assert_eq!(free_memory(), while_held + LEN);
    });
}

#[test]
fn a_device_maps_a_handle_once_and_only_intact() {
    simulate(&[], || {
        let (_exporter, mut handle) = Exporter::start();
        open(handle);
        let mut second = CUcontext::default();
        assert_eq!(application_call("cuCtxCreate_v2", [&raw mut second as usize, 0, 0]), 0);
        refused!(CUDA_ERROR_INVALID_HANDLE, cuIpcOpenMemHandle(&mut 0, handle, 1));
        start(1);
        assert_eq!(read(open(handle), 6), b"shared");
        handle.reserved[33] ^= 1;
        refused!(CUDA_ERROR_INVALID_VALUE, cuIpcOpenMemHandle(&mut 0, handle, 1));
    });
}

#[test]
fn close_waits_for_kernels() {
    simulate_death(&[], libc::SIGABRT, "deadlock: cuIpcCloseMemHandle waits", || {
        let (exporter, handle) = Exporter::start();
        HOOKS.spin(new_stream());
        let mapped = open(handle);
        drop(exporter);
        ok!(cuIpcCloseMemHandle(mapped));
    });
}
