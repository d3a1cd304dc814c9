//! Keeps a forked child away from its parent's connections.
//!
//! In the child, before `fork` returns, each listed descriptor becomes a dead socket and each listed mapping becomes
//! private zeroes. So the child cannot hide its parent's death, and whatever it does with an inherited worker stays
//! with it. Numbers and addresses remain valid, for their owners to release as usual.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once};

use super::card_pages;
use super::lock::lock;
use crate::span::Span;

static GENERATION: AtomicU32 = AtomicU32::new(0);
static LISTED: Mutex<Listed> = Mutex::new(Listed {
    descriptors: BTreeSet::new(),
    mappings: BTreeMap::new(),
    has_cards: false,
});

/// See [`hold_off`]. It is taken before `LISTED`.
static GATE: Mutex<()> = Mutex::new(());

type Locks = (MutexGuard<'static, Listed>, MutexGuard<'static, ()>);

thread_local! {
    /// The locks, while this thread forks.
    static HELD: Cell<Option<ManuallyDrop<Locks>>> = const { Cell::new(None) };
}

struct Listed {
    descriptors: BTreeSet<RawFd>,
    /// Lengths by address.
    mappings: BTreeMap<usize, usize>,
    has_cards: bool,
}

/// Differs between a process and the children that it forks.
#[inline]
pub(crate) fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// The same, for a caller that may come before anything has been listed.
pub(crate) fn watched_generation() -> u32 {
    drop(listed());
    generation()
}

/// Keeps other threads from forking until the answer is dropped, so that no child inherits half a change.
pub(crate) fn hold_off() -> MutexGuard<'static, ()> {
    watched_generation();
    lock(&GATE)
}

/// A descriptor that children do not inherit.
#[derive(Debug)]
pub(crate) struct Uninherited<F: AsFd>(ManuallyDrop<F>);

pub(crate) type Descriptor = Uninherited<OwnedFd>;

impl<F: AsFd> Uninherited<F> {
    /// No other thread can fork between `open` and the listing.
    pub(crate) fn open<E>(open: impl FnOnce() -> Result<F, E>) -> Result<Self, E> {
        let mut listed = listed();
        let file = open()?;
        listed.descriptors.insert(file.as_fd().as_raw_fd());
        Ok(Self(ManuallyDrop::new(file)))
    }
}

impl<F: AsFd> Deref for Uninherited<F> {
    type Target = F;

    #[inline]
    fn deref(&self) -> &F {
        &self.0
    }
}

impl<F: AsFd> AsFd for Uninherited<F> {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<F: AsFd> Drop for Uninherited<F> {
    fn drop(&mut self) {
        let mut listed = listed();
        listed.descriptors.remove(&self.0.as_fd().as_raw_fd());
        // SAFETY: it is not used again. It closes under the lock, so that no child gets an unlisted copy.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}

/// Lists a mapping, which its owner passes to [`forget_mapping`] before it unmaps it.
pub(super) fn blank_in_children(mapping: Span) {
    listed().mappings.insert(mapping.address(), mapping.len());
}

/// The same for all that the drivers of RDMA cards map.
pub(crate) fn blank_cards_in_children() {
    listed().has_cards = true;
}

pub(super) fn forget_mapping(mapping: Span) {
    listed().mappings.remove(&mapping.address());
}

fn listed() -> MutexGuard<'static, Listed> {
    static HOOKS: Once = Once::new();
    HOOKS.call_once(|| {
        // SAFETY: the C library drops the hooks if this library is unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });
    lock(&LISTED)
}

extern "C" fn before_fork() {
    let gate = lock(&GATE);
    HELD.set(Some(ManuallyDrop::new((lock(&LISTED), gate))));
}

extern "C" fn in_parent() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

/// Makes system calls only, as the child of a process with threads must.
extern "C" fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
    let Some((listed, _gate)) = HELD.take().map(ManuallyDrop::into_inner) else { return };
    let blank = |address: usize, len| {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
        // SAFETY: the range is a live mapping of ours, whose users trust none of its bytes, or of a card, which no child may use.
        unsafe { libc::mmap(address as _, len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    };
    listed.mappings.iter().for_each(|(&address, &len)| blank(address, len));
    if listed.has_cards {
        card_pages::find(|pages| blank(pages.start, pages.len()));
    }
    let Some(&first) = listed.descriptors.first() else { return };
    // SAFETY: every listed number is ours, and is open again when this block ends.
    unsafe {
        // Closed first, so that there is room for the socket even at the limit.
        libc::close(first);
        let flags = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        let dead = libc::socket(libc::AF_UNIX, flags, 0);
        for &descriptor in listed.descriptors.iter().filter(|&&descriptor| descriptor != dead) {
            libc::dup3(dead, descriptor, libc::O_CLOEXEC);
        }
        if dead != first {
            libc::close(dead);
        }
    }
}
