//! Puts, gets and atomics on a peer's [`Region`](crate::Region), named by key and offset.

use std::fmt;

use ferrywire_engine::{self as engine, AtomicOp, ErrorKind};

use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use crate::memory::{Number, ReceiveBuffer, SendBuffer};
use crate::request::{Request, refused};
use crate::runtime::Mode;
use crate::worker::Worker;

/// A peer's region. Any endpoint to a worker of that peer's context can use it. Clones are cheap.
///
/// An access outside the region, or after the key is revoked, changes nothing and fails; for a put
/// or an atomic that fetches nothing, the failure may come from the next flush.
///
/// ```
#[doc = example_setup!()]
/// let region = context.register(Memory::new(MemoryKind::Host, 0, 16)?, Access::Read)?;
/// let key = endpoint.unpack_key(&region.key())?;
/// assert_eq!(key.region_len(), 16);
/// let failed = endpoint.get(&key, 12, vec![0u64]).wait().unwrap_err();
/// assert_eq!(failed.error.kind(), ErrorKind::OutOfRange);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct RemoteKey(pub(crate) engine::RemoteKey);

/// An operation on one aligned word, atomic against all others on that word by any path.
///
/// ```
#[doc = example_setup!()]
/// let region = context.register(Memory::new(MemoryKind::Host, 0, 8)?, Access::ReadWrite)?;
/// let key = endpoint.unpack_key(&region.key())?;
/// endpoint.atomic(&key, 0, Atomic::Add(5u64)).wait()?;
/// worker.fence();
/// let old = endpoint.fetch_atomic(&key, 0, Atomic::Swap(1u64), vec![0u64]).wait()?;
/// assert_eq!(old.buffer, [5]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Atomic<W> {
    /// Wrapping addition.
    Add(W),
    /// Bitwise and.
    And(W),
    /// Bitwise or.
    Or(W),
    /// Bitwise exclusive or.
    Xor(W),
    /// Stores the value.
    Swap(W),
    /// Stores `new` if the word equals `current`.
    CompareSwap {
        /// The value that the word must have.
        current: W,
        /// The value to store.
        new: W,
    },
}

/// The words that atomics work on: `u32` and `u64`.
pub trait Word: Number + Into<u64> {}
impl Word for u32 {}
impl Word for u64 {}

impl<M: Mode> Endpoint<M> {
    /// Reads the bytes of [`Region::key`](crate::Region::key), and maps the memory if it can.
    pub fn unpack_key(&self, key: &[u8]) -> Result<RemoteKey> {
        self.driver
            .act(|state| state.engine().unpack_key(self.id, key))
            .map(RemoteKey)
            .map_err(Error::engine)
    }

    /// The same for the keys of one or more regions, joined end to end.
    pub fn unpack_keys(&self, mut keys: &[u8]) -> Result<Vec<RemoteKey>> {
        let mut unpacked = Vec::new();
        while unpacked.is_empty() || !keys.is_empty() {
            // A key that is cut short fails to unpack, and says so.
            let len = keys.first_chunk().map(engine::RemoteKey::packed_len).and_then(Result::ok);
            let (key, rest) = keys.split_at(len.unwrap_or(usize::MAX).min(keys.len()));
            unpacked.push(self.unpack_key(key)?);
            keys = rest;
        }
        Ok(unpacked)
    }

    /// Writes the buffer at `offset` bytes into the region. It ends when the buffer is free;
    /// a [`flush`](Self::flush) ends when the bytes have landed.
    pub fn put<B: SendBuffer>(&self, key: &RemoteKey, offset: usize, buffer: B) -> Request<B, M> {
        Request::sending(&self.driver, buffer, |state, lent, token| {
            key.locate(offset)
                .map_or_else(refused, |at| state.engine().put(self.id, lent, at, &key.0, token))
        })
    }

    /// Fills the buffer from `offset` bytes into the region.
    ///
    /// ```
    #[doc = example_setup!()]
    /// let mut region = context.register(Memory::new(MemoryKind::Host, 0, 5)?, Access::Read)?;
    /// region.write(0, b"hello")?;
    /// let key = endpoint.unpack_key(&region.key())?;
    /// assert_eq!(endpoint.get(&key, 1, vec![0u8; 3]).wait()?.buffer, b"ell");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn get<B: ReceiveBuffer>(
        &self,
        key: &RemoteKey,
        offset: usize,
        buffer: B,
    ) -> Request<B, M> {
        Request::fetching(&self.driver, buffer, |state, lent, token| {
            key.locate(offset)
                .map_or_else(refused, |at| state.engine().get(self.id, lent, at, &key.0, token))
        })
    }

    /// Updates the word at `offset` bytes. A [`flush`](Self::flush) ends when that is done.
    pub fn atomic<W: Word>(
        &self,
        key: &RemoteKey,
        offset: usize,
        atomic: Atomic<W>,
    ) -> Request<(), M> {
        Request::bare(&self.driver, |state, token| {
            let start =
                |at| state.engine().atomic(self.id, atomic.into_engine(), at, &key.0, None, token);
            key.locate(offset).map_or_else(refused, start)
        })
    }

    /// Updates the word at `offset` bytes, and leaves its old value in `old`, a buffer of one word.
    ///
    /// ```
    #[doc = example_setup!()]
    /// let lock = context.register(Memory::new(MemoryKind::Host, 0, 4)?, Access::ReadWrite)?;
    /// let key = endpoint.unpack_key(&lock.key())?;
    /// let take = Atomic::CompareSwap { current: 0u32, new: 1 };
    /// assert_eq!(endpoint.fetch_atomic(&key, 0, take, vec![9u32]).wait()?.buffer, [0]);
    /// assert_eq!(endpoint.fetch_atomic(&key, 0, take, vec![9u32]).wait()?.buffer, [1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn fetch_atomic<W: Word, B: ReceiveBuffer>(
        &self,
        key: &RemoteKey,
        offset: usize,
        atomic: Atomic<W>,
        old: B,
    ) -> Request<B, M> {
        Request::fetching(&self.driver, old, |state, lent, token| {
            if lent.len() != size_of::<W>() {
                let cause = "the buffer for an atomic's old value must be one word long";
                return refused(engine::Error::new(ErrorKind::InvalidArgument, cause));
            }
            let start = |at| {
                state.engine().atomic(self.id, atomic.into_engine(), at, &key.0, Some(lent), token)
            };
            key.locate(offset).map_or_else(refused, start)
        })
    }

    /// Ends when the puts and atomics started so far on this endpoint have landed, and the messages
    /// sent so far arrive even if this process exits.
    pub fn flush(&self) -> Request<(), M> {
        Request::bare(&self.driver, |state, token| state.engine().flush(Some(self.id), token))
    }
}

impl<M: Mode> Worker<M> {
    /// Flushes every endpoint.
    pub fn flush(&self) -> Request<(), M> {
        Request::bare(&self.driver, |state, token| state.engine().flush(None, token))
    }

    /// Makes the puts, gets and atomics started so far take effect before later ones to that peer,
    /// and before later messages.
    ///
    /// ```
    #[doc = example_setup!()]
    /// let region = context.register(Memory::new(MemoryKind::Host, 0, 16)?, Access::Write)?;
    /// let key = endpoint.unpack_key(&region.key())?;
    /// let data = endpoint.put(&key, 8, vec![42u64]);
    /// worker.fence();
    /// let flag = endpoint.put(&key, 0, vec![1u64]);
    ///
    /// data.wait()?;
    /// flag.wait()?;
    /// worker.flush().wait()?;
    /// assert_eq!(region.revoke().to_vec::<u64>()?, [1, 42]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn fence(&self) {
        self.driver.act(|state| state.engine().fence());
    }
}

impl RemoteKey {
    /// The region's size in bytes.
    pub fn region_len(&self) -> usize {
        self.0.len()
    }

    fn locate(&self, offset: usize) -> engine::Result<u64> {
        let outside =
            engine::Error::new(ErrorKind::OutOfRange, "the offset lies outside the region");
        self.0.address().checked_add(offset as u64).ok_or(outside)
    }
}

impl fmt::Debug for RemoteKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RemoteKey({} bytes)", self.region_len())
    }
}

impl<W: Word> Atomic<W> {
    fn into_engine(self) -> engine::Atomic {
        let (op, operand, compare) = match self {
            Self::Add(operand) => (AtomicOp::Add, operand, 0),
            Self::And(operand) => (AtomicOp::And, operand, 0),
            Self::Or(operand) => (AtomicOp::Or, operand, 0),
            Self::Xor(operand) => (AtomicOp::Xor, operand, 0),
            Self::Swap(operand) => (AtomicOp::Swap, operand, 0),
            Self::CompareSwap { current, new } => (AtomicOp::CompareSwap, new, current.into()),
        };
        engine::Atomic { op, width: size_of::<W>(), operand: operand.into(), compare }
    }
}
