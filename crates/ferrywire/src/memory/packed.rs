//! Values that are not a run of bytes. The engine sees only a private scratch vector, so the
//! application's code runs outside it and cannot break the lending invariant.

use ferrywire_engine::{self as engine, Buffer};

use super::buffer::{Sink, Source};
use crate::error::Result;

/// A value that can write itself as a message. [`Packed`] has an example.
pub trait Pack {
    /// Appends the message to `bytes`, which is empty. It runs when the operation starts.
    fn pack(&self, bytes: &mut Vec<u8>);
}

/// A value that can fill itself from a message.
///
/// ```
#[doc = example_setup!()]
/// struct Name(String);
///
/// impl Unpack for Name {
///     fn max_len(&self) -> usize {
///         64
///     }
///
///     fn unpack(&mut self, bytes: &[u8]) -> Result<()> {
///         let text = str::from_utf8(bytes).map_err(|why| Error::new(ErrorKind::Protocol, why))?;
///         text.clone_into(&mut self.0);
///         Ok(())
///     }
/// }
///
/// let receive = worker.receive(1, u64::MAX, Packed::new(Name(String::new())));
/// endpoint.send(1, b"ferry".as_slice()).wait()?;
/// assert_eq!(receive.wait()?.buffer.value.0, "ferry");
/// # Ok::<(), Error>(())
/// ```
pub trait Unpack {
    /// The longest message that it takes. A longer one fails as truncated, and is not unpacked.
    fn max_len(&self) -> usize;

    /// Reads a peer's bytes, when the request hands the value back. An error fails the request.
    fn unpack(&mut self, bytes: &[u8]) -> Result<()>;
}

/// Makes a buffer of a value that is [`Pack`] or [`Unpack`]. Reuse it to reuse its scratch space.
///
/// ```
#[doc = example_setup!()]
/// struct Diagonal([[u8; 3]; 3]);
///
/// impl Pack for Diagonal {
///     fn pack(&self, bytes: &mut Vec<u8>) {
///         bytes.extend((0..3).map(|i| self.0[i][i]));
///     }
/// }
///
/// let receive = worker.receive(1, u64::MAX, vec![0u8; 3]);
/// endpoint.send(1, Packed::new(Diagonal([[1, 2, 3], [4, 5, 6], [7, 8, 9]]))).wait()?;
/// assert_eq!(receive.wait()?.buffer, [1, 5, 9]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Packed<T> {
    /// The value.
    pub value: T,
    scratch: Vec<u8>,
}

impl<T> Packed<T> {
    /// Wraps a value.
    pub fn new(value: T) -> Self {
        Self { value, scratch: Vec::new() }
    }
}

impl<T: Pack> Source for Packed<T> {
    fn lend(&mut self) -> engine::Result<Buffer> {
        self.scratch.clear();
        self.value.pack(&mut self.scratch);
        self.scratch.lend()
    }
}

impl<T: Unpack> Sink for Packed<T> {
    fn lend_mut(&mut self) -> engine::Result<Buffer> {
        self.scratch.resize(self.value.max_len(), 0);
        self.scratch.lend_mut()
    }

    fn filled(&mut self, len: usize) -> Result<()> {
        self.value.unpack(&self.scratch[..len.min(self.scratch.len())])
    }
}
