//! The one unsafe entry: memory that the application allocated by its own means.
#![allow(unsafe_code)]

use super::buffer::{Contiguous, ContiguousMut};

/// Host or GPU memory from another allocator, such as `cudaMalloc` or a tensor library, with the
/// value that owns it. Ferrywire asks the GPU driver what the pointer is.
///
/// ```
#[doc = example_setup!()]
/// let mut owner = vec![0u8; 5];
/// // SAFETY: the vector's bytes stay in place when it moves, and nothing else reaches them.
/// let foreign = unsafe { Foreign::new(owner.as_mut_ptr(), owner.len(), owner) };
///
/// let receive = worker.receive(1, u64::MAX, foreign);
/// endpoint.send(1, b"hello".as_slice()).wait()?;
/// assert_eq!(receive.wait()?.buffer.into_owner(), b"hello");
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Foreign<T = ()> {
    address: *mut u8,
    len: usize,
    owner: T,
}

// SAFETY: `new` promises that the bytes may be used from any thread.
unsafe impl<T: Send> Send for Foreign<T> {}
// SAFETY: a shared reference reaches only the owner.
unsafe impl<T: Sync> Sync for Foreign<T> {}

impl<T> Foreign<T> {
    /// Wraps `len` bytes at `address`. A null address fails the operation that it is given to.
    ///
    /// # Safety
    ///
    /// - The bytes stay valid, in place and usable from any thread until this value is dropped or
    ///   unwrapped; for ever if it is forgotten. If its request is dropped, the worker drops this
    ///   value when the operation ends, so let `owner` be what frees them.
    /// - While an operation holds this value, nothing else writes the bytes, GPU work included.
    ///   For a receive or get they are writable, and nothing else reads them either. For an
    ///   operation on a [`GpuStream`](crate::GpuStream), that is only during its turn.
    /// - While it is registered, the bytes allow the access given to peers, and no Rust
    ///   reference to them exists. Peers have flushed before the region is revoked or dropped.
    pub unsafe fn new(address: *mut u8, len: usize, owner: T) -> Self {
        Self { address, len, owner }
    }

    /// The value that owns the memory.
    pub fn owner(&self) -> &T {
        &self.owner
    }

    /// Ends the loan.
    pub fn into_owner(self) -> T {
        self.owner
    }
}

impl<T> Contiguous for Foreign<T> {
    fn is_host(&self) -> bool {
        false
    }

    fn span(&self) -> (*const u8, usize) {
        (self.address, self.len)
    }
}

impl<T> ContiguousMut for Foreign<T> {
    fn span_mut(&mut self) -> (*mut u8, usize) {
        (self.address, self.len)
    }
}
