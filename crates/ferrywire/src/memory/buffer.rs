//! The sealed traits by which a value lends its bytes to the engine.
//!
//! Every implementation keeps this invariant: the bytes that it names stay valid, and in place,
//! until the value is next used or is dropped, even if the value is moved or forgotten. Those of
//! a [`Sink`] can be reached through no other value, and any bit pattern is valid in them.
//! A request keeps the value untouched until its operation ends.
#![allow(unsafe_code)]

use std::sync::Arc;

use ferrywire_engine::{self as engine, Buffer};

use crate::error::Result;

/// What can be sent or put.
///
/// | Type | Holds |
/// |---|---|
/// | `Vec<T>`, `Arc<[T]>`, `&'static [T]` | host [`Number`]s |
/// | [`Memory`](crate::Memory), `Arc<Memory>` | a range of an allocation of any kind |
/// | [`Foreign`](crate::Foreign) | memory from another allocator |
/// | [`Pieces`] | several of the above, as one message |
/// | [`Packed`](crate::Packed) | a value that packs itself |
///
/// The `Arc` forms can be in flight to several peers at once.
///
/// ```
#[doc = example_setup!()]
/// let shared: std::sync::Arc<[u32]> = [1, 2].into();
/// let sends = [1, 2].map(|tag| endpoint.send(tag, shared.clone()));
/// for (tag, send) in (1..).zip(sends) {
///     assert_eq!(worker.receive(tag, u64::MAX, vec![0u32; 2]).wait()?.buffer, [1, 2]);
///     send.wait()?;
/// }
/// # Ok::<(), Error>(())
/// ```
pub trait SendBuffer: Source + Send + 'static {}
impl<B: Source + Send + 'static> SendBuffer for B {}

/// What can be received into: each [`SendBuffer`] that is not shared.
///
/// A vector offers its length, not its capacity, and keeps that length.
///
/// ```
#[doc = example_setup!()]
/// endpoint.send(1, vec![5u16]).wait()?;
/// let received = worker.receive(1, u64::MAX, vec![0u16; 3]).wait()?;
/// assert_eq!((received.buffer, received.len), (vec![5, 0, 0], 2));
/// # Ok::<(), Error>(())
/// ```
pub trait ReceiveBuffer: Sink + Send + 'static {}
impl<B: Sink + Send + 'static> ReceiveBuffer for B {}

/// The built-in integers and floats. They travel in the machine's byte order.
///
/// ```
#[doc = example_setup!()]
/// endpoint.send(1, vec![1.5f64]).wait()?;
/// assert_eq!(worker.receive(1, u64::MAX, vec![0u8; 8]).wait()?.buffer, 1.5f64.to_ne_bytes());
/// # Ok::<(), Error>(())
/// ```
pub trait Number: Plain {}

/// Several buffers that make one message, in order. The two sides may cut it differently.
///
/// ```
#[doc = example_setup!()]
/// let receive = worker.receive(1, u64::MAX, vec![0u8; 5]);
/// endpoint.send(1, Pieces(vec![b"he".to_vec(), b"llo".to_vec()])).wait()?;
/// assert_eq!(receive.wait()?.buffer, b"hello");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pieces<B>(pub Vec<B>);

/// A run of bytes that is only read.
pub trait Contiguous {
    /// Whether it is known to be ordinary host memory, which saves asking the GPU driver.
    fn is_host(&self) -> bool;
    fn span(&self) -> (*const u8, usize);
}

/// A run of bytes that may be written.
pub trait ContiguousMut: Contiguous {
    const UNIT: usize = 1;
    fn span_mut(&mut self) -> (*mut u8, usize);
}

pub trait Source {
    fn lend(&mut self) -> engine::Result<Buffer>;
}

pub trait Sink {
    /// A partial stream receive ends on a multiple of this many bytes.
    const UNIT: usize = 1;
    fn lend_mut(&mut self) -> engine::Result<Buffer>;
    /// Runs once the first `len` bytes have arrived, or all of them if there are fewer.
    fn filled(&mut self, _len: usize) -> Result<()> {
        Ok(())
    }
}

pub trait Plain: bytemuck::Pod + Send + Sync {}

macro_rules! numbers {
    ($($type:ty)*) => {$(
        impl Plain for $type {}
        impl Number for $type {}
    )*};
}
numbers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64);

macro_rules! host_slices {
    ($($type:ty),*) => {$(
        impl<T: Number> Contiguous for $type {
            fn is_host(&self) -> bool {
                true
            }

            fn span(&self) -> (*const u8, usize) {
                (self.as_ptr().cast(), self.len() * size_of::<T>())
            }
        }
    )*};
}
host_slices!(Vec<T>, Arc<[T]>, &'static [T]);

impl<T: Number> ContiguousMut for Vec<T> {
    const UNIT: usize = size_of::<T>();

    fn span_mut(&mut self) -> (*mut u8, usize) {
        (self.as_mut_ptr().cast(), self.len() * size_of::<T>())
    }
}

impl<B: Contiguous> Source for B {
    #[inline]
    fn lend(&mut self) -> engine::Result<Buffer> {
        let (address, len) = self.span();
        // SAFETY: the module's invariant. The engine only reads the buffer of a send.
        unsafe { describe(address.cast_mut(), len, self.is_host()) }
    }
}

impl<B: ContiguousMut> Sink for B {
    const UNIT: usize = <B as ContiguousMut>::UNIT;

    #[inline]
    fn lend_mut(&mut self) -> engine::Result<Buffer> {
        let (address, len) = self.span_mut();
        // SAFETY: the module's invariant.
        unsafe { describe(address, len, self.is_host()) }
    }
}

impl<B: Contiguous> Source for Pieces<B> {
    fn lend(&mut self) -> engine::Result<Buffer> {
        let spans = self.0.iter().map(B::span).map(|(address, len)| (address.cast_mut(), len));
        // SAFETY: the module's invariant holds for each piece, and the engine only reads them.
        unsafe { Buffer::pieces(spans) }
    }
}

impl<B: ContiguousMut> Sink for Pieces<B> {
    const UNIT: usize = B::UNIT;

    fn lend_mut(&mut self) -> engine::Result<Buffer> {
        // SAFETY: the module's invariant holds for each piece.
        unsafe { Buffer::pieces(self.0.iter_mut().map(B::span_mut)) }
    }
}

/// # Safety
/// As for [`Buffer::new`].
#[inline]
unsafe fn describe(address: *mut u8, len: usize, is_host: bool) -> engine::Result<Buffer> {
    // SAFETY: the caller's promise.
    unsafe { if is_host { Buffer::host(address, len) } else { Buffer::new(address, len) } }
}
