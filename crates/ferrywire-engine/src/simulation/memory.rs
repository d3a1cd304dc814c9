//! The applications' memory. None is freed before the run ends, so that a late access can be seen.
#![allow(unsafe_code)]

use std::sync::{Arc, LazyLock};

use crate::context::Context;
use crate::kinds::{Access, MemoryKind};
use crate::memory::{Allocation, Buffer, Registration};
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

/// The memory of one operation.
pub(super) struct Lent {
    bytes: Vec<u8>,
    /// The length of the second piece, which lies before the first.
    cut: usize,
    is_back: bool,
}

impl Lent {
    pub(super) fn holding(payload: &[u8]) -> Self {
        let cut = if fastrand::u8(..8) == 0 { fastrand::usize(..=payload.len()) } else { 0 };
        let (first, second) = payload.split_at(payload.len() - cut);
        Self { bytes: [second, first].concat(), cut, is_back: false }
    }

    pub(super) fn blank(len: usize) -> Self {
        Self::holding(&vec![0; len])
    }

    pub(super) fn buffer(&mut self) -> Buffer {
        let (second, first) = self.bytes.split_at_mut(self.cut);
        let pieces = [first, second].map(|piece| (piece.as_mut_ptr(), piece.len()));
        // SAFETY: the model keeps every operation's memory until all workers have been dropped.
        unsafe { Buffer::pieces(pieces.into_iter()) }.expect("it is host memory")
    }

    /// What the operation has left, in order. From now on the memory is the application's.
    pub(super) fn take_back(&mut self) -> Vec<u8> {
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
