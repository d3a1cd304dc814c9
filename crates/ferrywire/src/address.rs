//! A worker's address, and its form as bytes.

use std::fmt;

use ferrywire_engine as engine;

use crate::error::{Error, Result};

/// What a peer needs to connect to a worker. Whoever holds it may connect, so keep it in the job.
///
/// ```
#[doc = example_setup!()]
/// let bytes = worker.address().to_bytes();
/// assert_eq!(Address::from_bytes(&bytes)?, worker.address());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Address(pub(crate) engine::Address);

impl Address {
    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Damaged or foreign bytes are an error.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        engine::Address::decode(bytes).map(Self).map_err(Error::engine)
    }

    /// The bytes to hand to a peer.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.encode()
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Address({:016x})", self.0.worker_id())
    }
}
