//! Memory that is open to peers. They may write it at any time, so it is only ever copied from
//! and to, never lent as a slice or to an operation.
#![allow(unsafe_code)]

use std::fmt;

use ferrywire_engine::{self as engine, Registration};

use super::buffer::{ContiguousMut, Number};
use super::{Foreign, Memory};
use crate::error::{Error, Result};

/// What peers may do with a [`Region`].
///
/// ```
#[doc = example_setup!()]
/// let region = context.register(Memory::new(MemoryKind::Host, 0, 8)?, Access::Write)?;
/// let key = endpoint.unpack_key(&region.key())?;
/// let failed = endpoint.get(&key, 0, vec![0u64]).wait().unwrap_err();
/// assert_eq!(failed.error.kind(), ErrorKind::InvalidKey);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Get.
    Read,
    /// Put.
    Write,
    /// Get, put and atomics.
    ReadWrite,
}

/// Memory that peers can reach with its key. Dropping it revokes the key.
///
/// ```
#[doc = example_setup!()]
/// let region = context.register(Memory::new(MemoryKind::Host, 0, 64)?, Access::ReadWrite)?;
/// let key = endpoint.unpack_key(&region.key())?;
/// endpoint.put(&key, 8, vec![42u64]).wait()?;
/// endpoint.flush().wait()?;
///
/// let mut words = [0u64; 2];
/// region.read(0, &mut words)?;
/// assert_eq!(words, [0, 42]);
/// # Ok::<(), Error>(())
/// ```
pub struct Region<B = Memory> {
    // Declared first, so that the key is revoked before the memory is freed.
    registration: Registration,
    memory: B,
}

impl<B> Region<B> {
    /// The bytes that a peer gives to [`Endpoint::unpack_key`](crate::Endpoint::unpack_key).
    pub fn key(&self) -> Vec<u8> {
        self.registration.pack()
    }

    /// Revokes the key and hands the memory back. Peers should have flushed first. It waits for
    /// puts that are still landing.
    ///
    /// ```
    #[doc = example_setup!()]
    /// let region = context.register(Memory::new(MemoryKind::Host, 0, 8)?, Access::Read)?;
    /// let key = endpoint.unpack_key(&region.key())?;
    /// assert_eq!(region.revoke().len(), 8);
    /// assert!(endpoint.get(&key, 0, vec![0u64]).wait().is_err());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn revoke(self) -> B {
        drop(self.registration);
        self.memory
    }

    fn new(registered: engine::Result<Registration>, memory: B) -> Result<Self, (Error, B)> {
        match registered {
            Ok(registration) => Ok(Self { registration, memory }),
            Err(error) => Err((Error::engine(error), memory)),
        }
    }
}

impl Region {
    /// Copies out from `offset` bytes in. A put that races with this may be seen in part.
    pub fn read<T: Number>(&self, offset: usize, into: &mut [T]) -> Result<()> {
        self.memory.read(offset, into)
    }

    /// Copies in at `offset` bytes.
    pub fn write<T: Number>(&mut self, offset: usize, from: &[T]) -> Result<()> {
        self.memory.write(offset, from)
    }

    pub(crate) fn of_memory(
        context: &engine::Context,
        memory: Memory,
        access: Access,
    ) -> Result<Self, (Error, Memory)> {
        Self::new(memory.register(context, access.into_engine()), memory)
    }
}

impl<T> Region<Foreign<T>> {
    /// The value that owns the memory.
    pub fn owner(&self) -> &T {
        self.memory.owner()
    }

    pub(crate) fn of_foreign(
        context: &engine::Context,
        mut memory: Foreign<T>,
        access: Access,
    ) -> Result<Self, (Error, Foreign<T>)> {
        let (address, len) = memory.span_mut();
        // SAFETY: the region drops the registration before the memory, and `Foreign::new` promises
        // that no transfer is under way by then.
        Self::new(unsafe { context.register(address, len, access.into_engine()) }, memory)
    }
}

impl<B: fmt::Debug> fmt::Debug for Region<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Region").field(&self.memory).finish()
    }
}

impl Access {
    fn into_engine(self) -> engine::Access {
        engine::Access { read: self != Self::Write, write: self != Self::Read }
    }
}
