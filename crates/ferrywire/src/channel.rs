//! Channels: exchanges that are matched once, and then started by a GPU stream or graph.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use ferrywire_engine::{self as engine, Buffer, ChannelOptions, Path};

use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::gpu_stream::GpuStream;
use crate::memory::{ReceiveBuffer, SendBuffer};
use crate::request::{Failed, Request, refused};
use crate::runtime::{Driver, Local, Mode};

/// One end of a channel, which keeps its buffer until it is closed.
///
/// Each [start](GpuStream::start) moves one message, and needs no progress. A send waits only for
/// the receive of the message before it. Dropping a channel closes it.
///
/// ```no_run
#[doc = example_setup!()]
/// # let (handle, launch_kernel, synchronize) = (std::ptr::null_mut(), || (), || ());
/// # let [out, into] = [(); 2].map(|()| Memory::new(MemoryKind::Device, 0, 4096).unwrap());
/// let mut send = endpoint.send_channel(1, out, None)?;
/// let mut receive = endpoint.receive_channel(1, into, None)?;
/// send.matched().wait()?;
/// receive.matched().wait()?;
///
/// // SAFETY: `handle` is a `cudaStream_t` that outlives these calls.
/// let stream = unsafe { GpuStream::new(Vendor::Cuda, handle) };
/// for _ in 0..1000 {
///     launch_kernel(); // reads `into`, and writes `out`
///     stream.start(&[&send, &receive])?;
/// }
/// synchronize();
/// receive.status()?;
/// let (out, into) = (send.close().wait()?.buffer, receive.close().wait()?.buffer);
/// # Ok::<(), Error>(())
/// ```
pub struct Channel<B: Send + 'static, M: Mode = Local> {
    driver: Driver<M>,
    matching: Option<Request<(), M>>,
    /// Taken by the close.
    parts: Option<(ChannelEnd, B)>,
}

/// What any [`Channel`] dereferences to. Every thread may use it.
pub struct ChannelEnd(engine::Channel);

impl ChannelEnd {
    /// Fails if the channel cannot be matched, or once a start has failed. That lets the stream go
    /// on, so ask after waiting for the stream and before trusting its results.
    pub fn status(&self) -> Result<()> {
        self.0.status().map(drop).map_err(Error::engine)
    }

    /// What carries it, once it has been matched. With [`Path::GpuIpc`] the host has no part.
    pub fn path(&self) -> Option<Path> {
        self.0.path()
    }
}

impl GpuStream {
    /// Queues one message on each channel: first the sends, then the receives. Later work may
    /// overwrite the send buffers, and sees the data in the receive buffers.
    ///
    /// A CUDA graph can capture it. Whoever launches that graph sees to it that the buffers last.
    pub fn start(self, channels: &[&ChannelEnd]) -> Result<()> {
        engine::Channel::start(self.0, channels.iter().map(|end| &end.0)).map_err(Error::engine)
    }
}

impl<M: Mode> Endpoint<M> {
    /// Opens the sending end of a channel, for the peer's oldest unmatched receiving end with `tag`.
    /// A start that has waited for `timeout` fails. The buffer is in one piece.
    pub fn send_channel<B: SendBuffer>(
        &self,
        tag: u64,
        mut buffer: B,
        timeout: Option<Duration>,
    ) -> Result<Channel<B, M>, Failed<B>> {
        let lent = buffer.lend();
        self.open_channel(true, tag, (buffer, lent), timeout)
    }

    /// The same for the receiving end, whose buffer is at least as long.
    pub fn receive_channel<B: ReceiveBuffer>(
        &self,
        tag: u64,
        mut buffer: B,
        timeout: Option<Duration>,
    ) -> Result<Channel<B, M>, Failed<B>> {
        let lent = buffer.lend_mut();
        self.open_channel(false, tag, (buffer, lent), timeout)
    }

    fn open_channel<B: Send + 'static>(
        &self,
        sends: bool,
        tag: u64,
        (buffer, lent): (B, engine::Result<Buffer>),
        timeout: Option<Duration>,
    ) -> Result<Channel<B, M>, Failed<B>> {
        let mut opened = None;
        let matching = Request::bare(&self.driver, |state, token| {
            let options = lent.map(|buffer| ChannelOptions { sends, tag, buffer, timeout });
            match options.and_then(|options| state.engine().open_channel(self.id, options, token)) {
                Ok((channel, started)) => {
                    opened = Some(ChannelEnd(channel));
                    started
                }
                Err(error) => refused(error),
            }
        });
        let Some(end) = opened else {
            let failed = matching.wait().expect_err("it was refused");
            return Err(Failed::at_once((failed.error, buffer)));
        };
        let (driver, matching) = (self.driver.clone(), Some(matching));
        Ok(Channel { driver, matching, parts: Some((end, buffer)) })
    }
}

impl<B: Send + 'static, M: Mode> Channel<B, M> {
    /// The request that ends when the other end has been opened, with the messages' length as its
    /// `len`. Cancelling or dropping it before then leaves the channel unmatched for good.
    ///
    /// # Panics
    ///
    /// If it has been taken before.
    pub fn matched(&mut self) -> Request<(), M> {
        self.matching.take().expect("a channel is matched only once")
    }

    /// Fails the starts that wait, here and at the peer. What has been sent still arrives. The
    /// buffer comes back when the starts that no graph has captured have left their streams.
    pub fn close(mut self) -> Request<B, M> {
        self.begin_close().expect("a channel is open until it is closed or dropped")
    }

    fn begin_close(&mut self) -> Option<Request<B, M>> {
        let (ChannelEnd(channel), buffer) = self.parts.take()?;
        Some(Request::start(&self.driver, buffer, |state, token| {
            state.engine().close_channel(channel, token)
        }))
    }
}

impl<B: Send + 'static, M: Mode> Deref for Channel<B, M> {
    type Target = ChannelEnd;

    fn deref(&self) -> &ChannelEnd {
        &self.parts.as_ref().expect("a channel is open until it is closed or dropped").0
    }
}

impl<B: Send + 'static, M: Mode> Drop for Channel<B, M> {
    fn drop(&mut self) {
        drop(self.begin_close());
    }
}

impl<B: Send + 'static, M: Mode> fmt::Debug for Channel<B, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}

impl fmt::Debug for ChannelEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Channel").field("path", &self.path()).finish_non_exhaustive()
    }
}
