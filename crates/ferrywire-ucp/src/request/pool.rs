//! A worker's requests, in chunks that never move or shrink until the worker is destroyed.
//!
//! The client's area is initialised once and never touched again: Open MPI keeps its own request
//! there across reuse. The pool holds the worker's lock, as freeing a request names no worker.

use std::alloc::{self, Layout};
use std::cell::{Cell, RefCell};
use std::ptr::NonNull;

use super::lock::{Guard, Lock};
use super::{CACHE_LINE, HEADER_SIZE, Kind, Origin, Owner, Request};
use crate::abi::*;
use crate::pointer::Param;
use crate::status::{Outcome, fail, invalid};

const REQUESTS_PER_CHUNK: usize = 128;

/// What the application keeps in each request, and its hooks.
#[derive(Clone, Copy)]
pub struct ClientArea {
    chunk: Layout,
    init: Option<RequestHook>,
    cleanup: Option<RequestHook>,
}

impl ClientArea {
    pub fn new(
        size: usize,
        init: Option<RequestHook>,
        cleanup: Option<RequestHook>,
    ) -> Outcome<Self> {
        let chunk = size
            .checked_add(HEADER_SIZE)
            .and_then(|size| size.checked_next_multiple_of(CACHE_LINE))
            .and_then(|stride| stride.checked_mul(REQUESTS_PER_CHUNK))
            .and_then(|size| Layout::from_size_align(size, CACHE_LINE).ok())
            .ok_or_else(|| invalid!("a request_size of {size} is too large"))?;
        Ok(Self { chunk, init, cleanup })
    }

    fn requests(&self, chunk: NonNull<u8>) -> impl DoubleEndedIterator<Item = Request> {
        let stride = self.chunk.size() / REQUESTS_PER_CHUNK;
        // SAFETY: each offset lies within the chunk.
        (0..REQUESTS_PER_CHUNK).map(move |n| Request(unsafe { chunk.add(n * stride) }.cast()))
    }
}

pub struct Pool {
    pub lock: Lock,
    free: Cell<Option<Request>>,
    area: ClientArea,
    chunks: RefCell<Vec<NonNull<u8>>>,
}

impl Pool {
    pub fn new(area: ClientArea, multi_threaded: bool) -> Self {
        let lock = Lock::new(multi_threaded);
        Self { lock, free: Cell::new(None), area, chunks: RefCell::default() }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_> {
        self.lock.enter()
    }

    /// Whether [`Self::lock`] does anything.
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        self.lock.is_real()
    }

    /// May run the application's `request_init`.
    #[inline(always)]
    pub fn take(&self) -> Outcome<Request> {
        let request = match self.free.get() {
            Some(request) => request,
            None => self.grow()?,
        };
        self.free.set(request.header().next_free.get());
        Ok(request)
    }

    /// Takes the request that `start` makes an operation of, if there is one to spare.
    #[inline(always)]
    pub fn take_for<T>(&self, start: impl FnOnce(Request) -> Option<T>) -> Option<(Request, T)> {
        let request = self.free.get()?;
        let started = start(request)?;
        self.free.set(request.header().next_free.get());
        Some((request, started))
    }

    #[inline(always)]
    pub fn put(&self, request: Request) {
        request.header().next_free.set(self.free.replace(Some(request)));
    }

    /// Returns the new head of the free list.
    #[cold]
    #[inline(never)]
    fn grow(&self) -> Outcome<Request> {
        // SAFETY: the layout has room for headers, so it is not empty.
        let chunk = NonNull::new(unsafe { alloc::alloc_zeroed(self.area.chunk) })
            .ok_or_else(|| fail!(UCS_ERR_NO_MEMORY, "cannot allocate more requests"))?;
        self.chunks.borrow_mut().push(chunk);
        for request in self.area.requests(chunk) {
            request.begin(self, Origin::on_host(Kind::Send, Param::NONE), None);
            request.header().owner.set(Owner::Pool);
            if let Some(init) = self.area.init {
                init(request.handle());
            }
        }
        self.area.requests(chunk).rev().for_each(|request| self.put(request));
        Ok(Request(chunk.cast()))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for chunk in self.chunks.take() {
            for request in self.area.requests(chunk) {
                drop(request.take_session());
                if let Some(cleanup) = self.area.cleanup {
                    cleanup(request.handle());
                }
            }
            // SAFETY: `grow` allocated it with this layout.
            unsafe { alloc::dealloc(chunk.as_ptr(), self.area.chunk) };
        }
    }
}
