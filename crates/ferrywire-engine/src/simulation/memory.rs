//! The applications' memory. None is freed before the run ends, so that a late access can be seen.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::sync::{Arc, LazyLock, Mutex};

use super::scenario::any;
use crate::context::Context;
use crate::error::Result;
use crate::kinds::{Access, MemoryKind};
use crate::memory::{Allocation, Buffer, Generic, Registration};
use crate::os::{lock, process};
use crate::span::Span;

const PERIOD: usize = 1_000_003;
const LONGEST: usize = 1 << 20;
const POISON: u8 = 0xEE;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut period = vec![0; PERIOD];
    fastrand::Rng::with_seed(0).fill(&mut period);
    period.repeat(2 + LONGEST / PERIOD)
});

/// `len` bytes from `offset` of an endless payload that differs for each `name`.
pub(super) fn pattern(name: usize, offset: usize, len: usize) -> &'static [u8] {
    &NOISE[(name * 7919 + offset) % PERIOD..][..len]
}

thread_local! {
    /// The processes whose service threads are at work.
    pub(super) static SERVED: Cell<u128> = const { Cell::new(0) };
}

/// A generic datatype, with its place in the memory and the bytes that it keeps.
struct Packed(Span, Mutex<(usize, Vec<u8>)>);

impl Packed {
    fn run(&self) {
        assert_eq!(
            SERVED.get() >> (process::id() % 128) & 1,
            0,
            "the service thread runs a callback"
        );
    }

    fn unpack_kept(&self) {
        let (done, kept) = &mut *lock(&self.1);
        self.0.part(*done, kept.len()).write(kept);
        *done += std::mem::take(kept).len();
    }
}

impl Generic for Packed {
    fn pack(&self, room: &mut [MaybeUninit<u8>]) -> Result<usize> {
        self.run();
        let (done, _) = &mut *lock(&self.1);
        let left = self.0.len() - *done;
        let len = if left <= room.len() {
            left
        } else {
            fastrand::usize(..=room.len()) * any(&[0, 1, 1, 1])
        };
        room[..len].write_copy_of_slice(self.0.part(*done, len).bytes());
        *done += len;
        Ok(len)
    }

    fn unpack(&self, bytes: &[u8], keep: bool) -> Result<usize> {
        lock(&self.1).1.extend(bytes);
        if !keep {
            self.run();
            self.unpack_kept();
        }
        Ok(lock(&self.1).1.len())
    }
}

/// The memory of one operation.
pub(super) struct Lent {
    bytes: Vec<u8>,
    /// The length of the second piece, which lies before the first.
    cut: usize,
    packed: Option<Arc<Packed>>,
    is_back: bool,
}

impl Lent {
    pub(super) fn holding(payload: &[u8]) -> Self {
        let cut = if fastrand::u8(..8) == 0 { fastrand::usize(..=payload.len()) } else { 0 };
        let (first, second) = payload.split_at(payload.len() - cut);
        let mut bytes = [second, first].concat();
        // An atomic's word is never packed.
        let is_packed = cut == 0 && bytes.len() > 8 && fastrand::u8(..8) == 0;
        let packed =
            is_packed.then(|| Arc::new(Packed(Span::of_vec(&mut bytes), Mutex::default())));
        Self { bytes, cut, packed, is_back: false }
    }

    pub(super) fn blank(len: usize) -> Self {
        Self::holding(&vec![0; len])
    }

    pub(super) fn is_packed(&self) -> bool {
        self.packed.is_some()
    }

    pub(super) fn buffer(&mut self) -> Buffer {
        if let Some(packed) = &self.packed {
            return Buffer::packed(self.bytes.len(), packed.clone());
        }
        let (second, first) = self.bytes.split_at_mut(self.cut);
        let pieces = [first, second].map(|piece| (piece.as_mut_ptr(), piece.len()));
        // SAFETY: the model keeps every operation's memory until all workers have been dropped.
        unsafe { Buffer::pieces(pieces.into_iter()) }.expect("it is host memory")
    }

    /// What the operation has left, in order. From now on the memory is the application's.
    pub(super) fn take_back(&mut self) -> Vec<u8> {
        self.packed.iter().for_each(|packed| packed.unpack_kept());
        let (second, first) = self.bytes.split_at(self.cut);
        let contents = [first, second].concat();
        self.bytes.fill(POISON);
        self.is_back = true;
        contents
    }

    pub(super) fn is_written_late(&self) -> bool {
        self.is_back && !is_poison(&self.bytes)
    }
}

/// Registered memory: a counter, bytes to get, and room in which each put has a place of its own.
pub(super) struct Window {
    span: Span,
    _owner: (Vec<u8>, Option<Arc<Allocation>>),
    registration: Option<Registration>,
    pub(super) key: Vec<u8>,
    used: usize,
}

impl Window {
    pub(super) const COUNTER: usize = 0;
    pub(super) const SOURCE: usize = 8;
    pub(super) const LONGEST_GET: usize = 128 << 10;
    const LEN: usize = 1 << 20;

    /// Peers can map it if the library has allocated it.
    pub(super) fn new(context: &Context, name: usize) -> Self {
        let allocate = || Allocation::new(MemoryKind::Host, None, Self::LEN).map(Arc::new);
        let allocation = fastrand::bool().then(allocate).transpose().expect("there is memory");
        let mut own = vec![0; if allocation.is_some() { 0 } else { Self::LEN }];
        let span = allocation.as_ref().map_or(Span::of_vec(&mut own), |whole| whole.span());
        span.part(Self::SOURCE, Self::LONGEST_GET).write(pattern(name, 0, Self::LONGEST_GET));
        let registration = context.registry.register(span, allocation.clone(), Access::BOTH);
        let registration = registration.expect("it is host memory");
        let (key, used) = (registration.pack(), Self::SOURCE + Self::LONGEST_GET);
        Self { span, _owner: (own, allocation), registration: Some(registration), key, used }
    }

    pub(super) fn address(&self, offset: usize) -> u64 {
        (self.span.address() + offset) as u64
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.span.bytes()
    }

    /// The offset of `len` bytes that no put has been given.
    pub(super) fn reserve(&mut self, len: usize) -> Option<usize> {
        self.span.get(self.used, len)?;
        self.used += len;
        Some(self.used - len)
    }

    pub(super) fn revoke(&mut self) {
        self.registration = None;
        self.span.write(&vec![POISON; self.used]);
    }

    pub(super) fn is_revoked(&self) -> bool {
        self.registration.is_none()
    }

    pub(super) fn is_written_late(&self) -> bool {
        self.is_revoked() && !is_poison(&self.bytes()[..self.used])
    }
}

fn is_poison(bytes: &[u8]) -> bool {
    bytes.chunks(4096).all(|chunk| *chunk == [POISON; 4096][..chunk.len()])
}
