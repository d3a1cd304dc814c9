//! Sends and receives that take their turn in a CUDA or HIP stream.

use std::ffi::c_void;
use std::fmt;

use ferrywire_engine::{self as engine, Vendor};

use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::memory::{ReceiveBuffer, SendBuffer};
use crate::request::Request;
use crate::runtime::Mode;

/// A CUDA or HIP stream of the application's.
///
/// An operation on it starts when the work before it has ended, and later work waits for it, so
/// the host need not synchronise. It needs no progress, so any thread may wait for the stream.
///
/// A failure lets the stream go on, and shows only in the request's outcome.
///
/// ```no_run
#[doc = example_setup!()]
/// # let (handle, launch_kernel) = (std::ptr::null_mut(), || ());
/// # let [out, into] = [(); 2].map(|()| Memory::new(MemoryKind::Device, 0, 4096).unwrap());
/// // SAFETY: `handle` is a `cudaStream_t` that outlives these calls.
/// let stream = unsafe { GpuStream::new(Vendor::Cuda, handle) };
///
/// launch_kernel(); // writes `out`
/// let send = endpoint.send_on(stream.overlapping(), 1, out);
/// let receive = endpoint.receive_on(stream, 1, u64::MAX, into);
/// launch_kernel(); // reads `into`
///
/// let (out, into) = (send.wait()?.buffer, receive.wait()?.buffer);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct GpuStream(pub(crate) engine::GpuStream);

impl GpuStream {
    /// Wraps a `cudaStream_t`, `CUstream` or `hipStream_t`. Null is the default stream.
    ///
    /// # Safety
    ///
    /// Whenever an operation is started with it, the handle is a live stream of `vendor`.
    #[allow(unsafe_code)]
    pub unsafe fn new(vendor: Vendor, handle: *mut c_void) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { engine::GpuStream::new(vendor, handle) })
    }

    /// The same stream, for an operation that later work does not wait for, until the stream's
    /// next operation that is not overlapping. That one holds the stream for both.
    ///
    /// Use it for all but the last operation of an exchange: two peers that each send first
    /// would otherwise wait for one another.
    #[must_use]
    pub fn overlapping(mut self) -> Self {
        self.0.overlaps = true;
        self
    }

    /// The end of the work that is now in the stream, for the host to wait for before it lends
    /// `buffer`. `None` if there is no such work, or the buffer is ordinary host memory. A default
    /// stream is that of the buffer's device.
    pub fn event_for<B: SendBuffer>(self, buffer: &mut B) -> Result<Option<GpuEvent>> {
        let event = buffer.lend().and_then(|lent| lent.event_behind(self.0));
        event.map(|event| event.map(GpuEvent)).map_err(Error::engine)
    }
}

/// A place in a [`GpuStream`].
pub struct GpuEvent(engine::GpuEvent);

impl GpuEvent {
    /// Whether the work before it has ended.
    pub fn has_happened(&self) -> Result<bool> {
        self.0.has_happened().map_err(Error::engine)
    }
}

impl fmt::Debug for GpuEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GpuEvent").finish_non_exhaustive()
    }
}

impl<M: Mode> Endpoint<M> {
    /// [`send`](Self::send), in the order of a [`GpuStream`].
    pub fn send_on<B: SendBuffer>(&self, stream: GpuStream, tag: u64, buffer: B) -> Request<B, M> {
        Request::sending(&self.driver, buffer, |state, lent, token| {
            state.in_stream(|engine| engine.send_tag_on(stream.0, self.id, tag, lent, token))
        })
    }

    /// [`Worker::receive`](crate::Worker::receive), in the order of a [`GpuStream`].
    ///
    /// The tag alone decides which message matches. If this endpoint fails or is closed before
    /// one has, the receive fails too, so that a dead peer cannot hold the stream.
    pub fn receive_on<B: ReceiveBuffer>(
        &self,
        stream: GpuStream,
        tag: u64,
        mask: u64,
        buffer: B,
    ) -> Request<B, M> {
        Request::receiving(&self.driver, buffer, |state, lent, token| {
            state.in_stream(|engine| {
                engine.receive_tag_on(stream.0, self.id, (tag, mask), lent, token)
            })
        })
    }
}
