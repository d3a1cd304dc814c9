//! AMD's HIP runtime behind [`Driver`].
//!
//! HIP has devices and no contexts, so a context's handle here stands for a device ordinal.
#![allow(unsafe_code)]

mod runtime;

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

use ferrywire_sys::hip::*;

use super::driver::{
    Driver, Handle, HandleType, Location, NO_PEER_ACCESS, Piece, URGENT, bytes, text, words,
};
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::{MemoryKind, Vendor};
use crate::span::Span;
use crate::wire::DeviceId;
use runtime::Runtime;

const NOT_STARTED: Error = Error::new(ErrorKind::NoDevice, "the HIP runtime has not been started");

#[derive(Default)]
struct HipDriver {
    runtime: Runtime,
}

pub(super) fn open() -> Option<&'static dyn Driver> {
    Runtime::is_possible().then(|| &*Box::leak(Box::<HipDriver>::default()) as &dyn Driver)
}

/// Calls the running runtime, and names the call in the error.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        $driver.runtime.running().ok_or(NOT_STARTED).and_then(|hip| {
            // SAFETY: pointer arguments are references to locals of the declared types, handles come from this
            // runtime and are not used after a reset, and the memory behind spans and pieces is valid by their rule.
            checked(hip, stringify!($name), unsafe { (hip.$name)($($argument),*) })
        })
    };
}

#[allow(non_upper_case_globals)]
fn checked(hip: &Hip, call: &'static str, code: hipError_t) -> Result<()> {
    let kind = match code {
        hipSuccess => return Ok(()),
        hipErrorOutOfMemory => ErrorKind::Exhausted,
        hipErrorNoDevice | hipErrorInvalidDevice => ErrorKind::NoDevice,
        _ => ErrorKind::Gpu,
    };
    // The thread's last error is the application's too, which would blame its next kernel launch for ours.
    // SAFETY: takes no pointer.
    unsafe { (hip.hipGetLastError)() };
    Err(Error::driver(kind, call, code))
}

fn unless_pending(answer: Result<()>) -> Result<bool> {
    match answer {
        Err(error) if error.driver_code() == Some(hipErrorNotReady) => Ok(false),
        answer => answer.map(|()| true),
    }
}

/// Handles count from 1, as a null one would mean none.
fn context_of(ordinal: u32) -> Handle {
    Handle(ordinal as usize + 1)
}

fn ordinal_of(context: Handle) -> usize {
    context.0 - 1
}

fn pointer(address: usize) -> *mut c_void {
    address as *mut c_void
}

impl HipDriver {
    /// The runtime writes 1, 4 or 8 bytes for each attribute, so a zeroed little-endian word suits them all. The
    /// other ways to ask fail for host memory in some releases, and would leave that as the thread's last error.
    fn attributes<const N: usize>(
        &self,
        mut names: [hipPointer_attribute; N],
        address: usize,
    ) -> Option<[u64; N]> {
        let mut values = [0u64; N];
        let mut places = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
        let (names, places) = (names.as_mut_ptr(), places.as_mut_ptr());
        call!(self, hipDrvPointerGetAttributes(N as u32, names, places, pointer(address))).ok()?;
        Some(values)
    }

    fn ordinal(&self) -> Result<c_int> {
        let mut ordinal = 0;
        call!(self, hipGetDevice(&mut ordinal)).map(|()| ordinal)
    }
}

impl Driver for HipDriver {
    fn vendor(&self) -> Vendor {
        Vendor::Rocm
    }

    fn exports_are_scarce(&self) -> bool {
        true
    }

    /// The runtime cannot tell stream-ordered memory from plain device memory, and describes virtual memory as one
    /// allocation for each physical piece. Where it then refuses an export, the bytes are staged.
    fn locate(&'static self, address: usize) -> Option<Location> {
        let names = [
            HIP_POINTER_ATTRIBUTE_BUFFER_ID,
            HIP_POINTER_ATTRIBUTE_IS_MANAGED,
            HIP_POINTER_ATTRIBUTE_HOST_POINTER,
            HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        ];
        let [id, managed, on_host, device] = self.attributes(names, address)?;
        let kind = match id {
            0 => return None,
            _ if managed != 0 => MemoryKind::Managed,
            _ if on_host != 0 => MemoryKind::Pinned,
            _ => MemoryKind::Device,
        };
        // Registered host memory has no base, and the size attribute has only 32 bits.
        let (mut base, mut size) = (pointer(address), 0);
        if kind.on_gpu() {
            let _ = call!(self, hipMemGetAddressRange(&mut base, &mut size, pointer(address)));
        }
        let device = (device as i32).max(0) as u32;
        Some(Location {
            driver: self,
            kind,
            device,
            context: Some(context_of(device)),
            base: base as usize,
            size,
            id,
            // What other users of HSA allocate, such as OpenMP, appears as one allocation that fills the address space.
            handle_type: (kind == MemoryKind::Device && size <= isize::MAX as usize)
                .then_some(HandleType::Ipc),
            blocks_copies: false,
        })
    }

    fn buffer_id(&self, address: usize) -> Option<u64> {
        self.attributes([HIP_POINTER_ATTRIBUTE_BUFFER_ID], address)
            .map(|[id]| id)
            .filter(|&id| id != 0)
    }

    fn is_virtual(&self, location: &Location) -> bool {
        let device =
            hipMemLocation { r#type: hipMemLocationTypeDevice, id: location.device as i32 };
        let mut access = 0;
        call!(self, hipMemGetAccess(&mut access, &device, pointer(location.base))).is_ok()
            && access != 0
    }

    fn start(&self) -> Result<Vec<String>> {
        let (hip, mut count) = (self.runtime.demand()?, 0);
        // SAFETY: as in `call!`.
        let code = unsafe { (hip.hipGetDeviceCount)(&mut count) };
        if code != hipSuccess || count == 0 {
            let cause = "the HIP runtime found no usable AMD GPU";
            return Err(Error::driver(ErrorKind::NoDevice, cause, code));
        }
        let name = |device| {
            let mut name = [0u8; 256];
            call!(self, hipDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
            Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
        };
        (0..count).map(name).collect()
    }

    fn primary_context(&self, device: u32, _keep: bool) -> Result<Handle> {
        let mut count = 0;
        call!(self, hipGetDeviceCount(&mut count))?;
        let missing = Error::new(ErrorKind::NoDevice, "there is no AMD GPU with that index");
        (device < count as u32).then(|| context_of(device)).ok_or(missing)
    }

    fn current_context(&self) -> Option<Handle> {
        self.ordinal().ok().map(|ordinal| context_of(ordinal as u32))
    }

    fn stream_context(&self, stream: Handle) -> Result<Handle> {
        let hip = self.runtime.running().ok_or(NOT_STARTED)?;
        // SAFETY: the application vouches for its stream.
        let ordinal = unsafe { (hip.hipGetStreamDeviceId)(stream.raw()) };
        u32::try_from(ordinal).map(context_of).map_err(|_| Error::argument("that is no HIP stream"))
    }

    /// The state is the capture mode in the low byte and, if the device had to change, the old one's handle above it.
    fn enter(&self, context: Handle) -> Result<u32> {
        let (old, new) = (self.ordinal()?, ordinal_of(context) as c_int);
        // Setting a device also moves the thread's preferred NUMA node, so it is not done needlessly.
        if old != new {
            call!(self, hipSetDevice(new))?;
        }
        let mut mode = hipStreamCaptureModeRelaxed;
        let _ = call!(self, hipThreadExchangeStreamCaptureMode(&mut mode));
        Ok(mode | if old == new { 0 } else { (context_of(old as u32).0 as u32) << 8 })
    }

    fn leave(&self, saved: u32) {
        let (mut mode, old) = (saved & 0xff, Handle(saved as usize >> 8));
        let _ = call!(self, hipThreadExchangeStreamCaptureMode(&mut mode));
        if old != Handle(0) {
            let _ = call!(self, hipSetDevice(ordinal_of(old) as c_int));
        }
    }

    fn device(&self) -> Result<(u32, DeviceId)> {
        let (ordinal, mut uuid) = (self.ordinal()?, hipUUID::default());
        call!(self, hipDeviceGetUuid(&mut uuid, ordinal))?;
        Ok((ordinal as u32, DeviceId { vendor: Vendor::Rocm, uuid: words(&uuid.bytes) }))
    }

    fn bus_address(&self, device: u32) -> Option<String> {
        let hip = self.runtime.running()?;
        let get = hip.hipDeviceGetPCIBusId?;
        text(|name, room| {
            // SAFETY: the runtime writes no more than there is room for.
            checked(hip, "hipDeviceGetPCIBusId", unsafe { get(name, room, device as i32) }).is_ok()
        })
    }

    fn is_idle(&self, stream: Handle) -> Result<bool> {
        unless_pending(call!(self, hipStreamQuery(stream.raw())))
    }

    fn allocate(&self, kind: MemoryKind, len: usize, stream: Handle) -> Result<usize> {
        let mut address = null_mut();
        match kind {
            MemoryKind::Host | MemoryKind::Pinned => {
                call!(self, hipHostMalloc(&mut address, len, hipHostMallocPortable))
            }
            MemoryKind::Device => call!(self, hipMalloc(&mut address, len)),
            MemoryKind::Pool => call!(self, hipMallocAsync(&mut address, len, stream.raw())),
            MemoryKind::Managed => {
                call!(self, hipMallocManaged(&mut address, len, hipMemAttachGlobal))
            }
            MemoryKind::Virtual => Err(Error::new(
                ErrorKind::Unsupported,
                "virtual memory on ROCm can be moved, but only the application can allocate it",
            )),
        }?;
        Ok(address as usize)
    }

    fn free(&self, kind: MemoryKind, span: Span, stream: Handle) {
        let address = pointer(span.address());
        let _ = match kind {
            MemoryKind::Host | MemoryKind::Pinned => call!(self, hipHostFree(address)),
            MemoryKind::Pool => call!(self, hipFreeAsync(address, stream.raw())),
            _ => call!(self, hipFree(address)),
        };
    }

    /// The runtime's copies take the host address, and we have no kernel that could need another.
    fn pin(&self, span: Span) -> Result<bool> {
        let address = pointer(span.address());
        call!(self, hipHostRegister(address, span.len(), hipHostRegisterPortable)).map(|()| true)
    }

    fn unpin(&self, span: Span) {
        let _ = call!(self, hipHostUnregister(pointer(span.address())));
    }

    fn export(&self, base: usize) -> Result<[u64; 8]> {
        let mut handle = hipIpcMemHandle_t { reserved: [0; 64] };
        call!(self, hipIpcGetMemHandle(&mut handle, pointer(base)))
            .map(|()| words(&handle.reserved))
    }

    fn import(&self, words: [u64; 8]) -> Result<usize> {
        let (mut address, handle) = (null_mut(), hipIpcMemHandle_t { reserved: bytes(words) });
        // A runtime accepts only its own value of the flag.
        let [present, old] = LAZY_PEER_ACCESS;
        let mut open = |flag| call!(self, hipIpcOpenMemHandle(&mut address, handle, flag));
        let refused = Error::driver(ErrorKind::Gpu, "hipIpcOpenMemHandle", hipErrorInvalidValue);
        let opened =
            open(present).or_else(|error| if error == refused { open(old) } else { Err(error) });
        let is_apart = |error: Error| error.driver_code() == Some(hipErrorPeerAccessUnsupported);
        opened.map_err(|error| if is_apart(error) { NO_PEER_ACCESS } else { error })?;
        Ok(address as usize)
    }

    fn close_import(&self, address: usize) {
        let _ = call!(self, hipIpcCloseMemHandle(pointer(address)));
    }

    fn create_stream(&self, blocking: bool) -> Result<Handle> {
        let (mut stream, flags) = (null_mut(), if blocking { 0 } else { hipStreamNonBlocking });
        call!(self, hipStreamCreateWithPriority(&mut stream, flags, URGENT))
            .map(|()| Handle::of(stream))
    }

    fn destroy_stream(&self, stream: Handle) {
        let _ = call!(self, hipStreamDestroy(stream.raw()));
    }

    fn synchronize(&self, stream: Handle) -> Result<()> {
        call!(self, hipStreamSynchronize(stream.raw()))
    }

    fn is_capturing(&self, stream: Handle) -> Result<bool> {
        let mut status = hipStreamCaptureStatusNone;
        call!(self, hipStreamIsCapturing(stream.raw(), &mut status))?;
        Ok(status != hipStreamCaptureStatusNone)
    }

    /// Some releases let a stream wait for nothing but signal memory.
    fn allocate_word(&self) -> Result<Span> {
        let mut address = null_mut();
        call!(self, hipExtMallocWithFlags(&mut address, 8, hipMallocSignalMemory))?;
        // SAFETY: it is host memory, and nothing frees it but a reset of its device.
        Ok(unsafe { Span::new(address as usize, 8) })
    }

    fn wait_for_word(&self, stream: Handle, word: Span, value: u64) -> Result<()> {
        let word = pointer(word.address());
        call!(
            self,
            hipStreamWaitValue64(stream.raw(), word, value, hipStreamWaitValueGte, u64::MAX)
        )
    }

    fn write_word(&self, word: Span, value: u64, stream: Handle) -> Result<()> {
        call!(self, hipStreamWriteValue32(stream.raw(), pointer(word.address()), value as u32, 0))
    }

    fn create_event(&self) -> Result<Handle> {
        let mut event = null_mut();
        call!(self, hipEventCreateWithFlags(&mut event, hipEventDisableTiming))
            .map(|()| Handle::of(event))
    }

    fn destroy_event(&self, event: Handle) {
        let _ = call!(self, hipEventDestroy(event.raw()));
    }

    fn record(&self, event: Handle, stream: Handle) -> Result<()> {
        call!(self, hipEventRecord(event.raw(), stream.raw()))
    }

    fn has_happened(&self, event: Handle) -> Result<bool> {
        unless_pending(call!(self, hipEventQuery(event.raw())))
    }

    fn zero(&self, span: Span, stream: Handle) -> Result<()> {
        call!(self, hipMemsetAsync(pointer(span.address()), 0, span.len(), stream.raw()))
    }

    fn copy(&self, piece: Piece, stream: Handle) -> Result<()> {
        let (to, from) = (pointer(piece.to), pointer(piece.from));
        call!(self, hipMemcpyAsync(to, from, piece.len, hipMemcpyDefault, stream.raw()))
    }
}
