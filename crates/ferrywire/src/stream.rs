//! Byte streams between two endpoints.

use crate::endpoint::Endpoint;
use crate::memory::{ReceiveBuffer, SendBuffer};
use crate::request::Request;
use crate::runtime::Mode;

impl<M: Mode> Endpoint<M> {
    /// Appends bytes to the stream.
    ///
    /// A stream joins a client's endpoint with the one that accepted it, or else the nth endpoint
    /// from one worker to another with the nth in the other direction.
    ///
    /// ```
    #[doc = example_setup!()]
    /// endpoint.send_stream(b"he".as_slice()).wait()?;
    /// endpoint.send_stream(b"llo".as_slice()).wait()?;
    /// assert_eq!(endpoint.receive_stream_exact(vec![0u8; 4]).wait()?.buffer, b"hell");
    /// assert_eq!(endpoint.receive_stream(vec![0u8; 64]).wait()?.len, 1);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn send_stream<B: SendBuffer>(&self, buffer: B) -> Request<B, M> {
        Request::sending(&self.driver, buffer, |state, lent, token| {
            state.engine().send_stream(self.id, lent, token)
        })
    }

    /// Receives the stream's next bytes, as soon as there are any. For a vector it waits
    /// until they make whole numbers.
    ///
    /// ```
    #[doc = example_setup!()]
    /// endpoint.send_stream(vec![1u32, 2]).wait()?;
    /// let received = endpoint.receive_stream(vec![0u32; 100]).wait()?;
    /// assert_eq!(received.buffer[..received.len / 4], [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn receive_stream<B: ReceiveBuffer>(&self, buffer: B) -> Request<B, M> {
        self.read_stream(buffer, false)
    }

    /// Fills the buffer with the stream's next bytes.
    pub fn receive_stream_exact<B: ReceiveBuffer>(&self, buffer: B) -> Request<B, M> {
        self.read_stream(buffer, true)
    }

    fn read_stream<B: ReceiveBuffer>(&self, buffer: B, fill: bool) -> Request<B, M> {
        Request::receiving(&self.driver, buffer, |state, lent, token| {
            state.engine().receive_stream(self.id, lent, B::UNIT, fill, token)
        })
    }
}
