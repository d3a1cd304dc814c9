//! Requests. C's handle points at the client's own area, and our header sits just before it, in a
//! pool or in memory that the caller supplies.
//!
//! The status is read without the worker's lock, and everything else under it. A request keeps its
//! final status after it is freed, until it is handed to C again: NVSHMEM polls freed requests.

mod lock;
mod pool;

use std::cell::Cell;
use std::mem::{ManuallyDrop, transmute};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicI8, Ordering};

use ferrywire_engine::{MemoryKind, OpId, Token, Vendor};
pub use lock::{Guard, Lock};
pub use pool::{ClientArea, Pool};

use crate::abi::*;
use crate::datatype::Session;
use crate::pointer::{Param, get, null};
use crate::status::{Outcome, Reply, Status};

/// What a caller that supplies its own request must leave in front of it.
pub const HEADER_SIZE: usize = size_of::<Header>();
const CACHE_LINE: usize = 64;
const _: () = assert!(HEADER_SIZE == CACHE_LINE);

/// Decides the signature of the callback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Also one-sided operations, flushes and closes.
    Send,
    TagReceive,
    /// A stream or the data of an active message.
    DataReceive,
}

/// Several engine operations that share a request. `status` is the first error among them.
#[derive(Clone, Copy)]
pub struct Parts {
    pub pending: usize,
    pub status: Status,
}

/// A request as C passes it: null, or with room for a header before it.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct RequestHandle(Pointer);

impl RequestHandle {
    #[inline(always)]
    pub fn get(self) -> Outcome<Request> {
        let handle = NonNull::new(self.0.cast::<Header>()).ok_or_else(|| null("request"))?;
        // SAFETY: the type's invariant.
        Ok(Request(unsafe { handle.sub(1) }))
    }
}

/// Points at a header, which is initialised from [`begin`](Self::begin) on.
#[derive(Clone, Copy)]
pub struct Request(NonNull<Header>);

#[repr(C)]
struct Header {
    status: AtomicI8,
    kind: Kind,
    memory: MemoryKind,
    vendor: Option<Vendor>,
    owner: Cell<Owner>,
    holds: Cell<Holds>,
    pool: *const Pool,
    /// Null, or a function with the signature that `kind` names.
    callback: Cell<Pointer>,
    user_data: Pointer,
    stage: Cell<Stage>,
    /// That of a generic datatype, taken on completion. A header is overwritten, never dropped.
    session: ManuallyDrop<Cell<Option<Arc<Session>>>>,
    next_free: Cell<Option<Request>>,
}

#[derive(Clone, Copy)]
union Stage {
    op: OpId,
    parts: Parts,
    /// Once the status is final.
    info: ucp_tag_recv_info_t,
}

/// Which field of [`Stage`] is in use. It lies apart, among the header's other bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Holds {
    Info,
    Op,
    Parts,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    /// From the pool, and the application has yet to release it.
    Application,
    /// In the pool, or bound for it on completion.
    Pool,
    /// In the caller's own memory.
    Caller,
}

/// How a request starts out.
pub struct Origin {
    pub kind: Kind,
    pub memory: MemoryKind,
    pub vendor: Option<Vendor>,
    pub param: Param,
    pub session: Option<Arc<Session>>,
}

impl Origin {
    #[inline(always)]
    pub fn on_host(kind: Kind, param: Param) -> Self {
        Self { kind, memory: MemoryKind::Host, vendor: None, param, session: None }
    }
}

pub const NO_INFO: ucp_tag_recv_info_t = ucp_tag_recv_info_t { sender_tag: 0, length: 0 };

impl Request {
    /// The request that the caller supplies, if it does.
    #[inline(always)]
    pub fn supplied(param: Param) -> Option<Outcome<Self>> {
        get!(param, request if UCP_OP_ATTR_FIELD_REQUEST).map(|handle| RequestHandle(handle).get())
    }

    /// # Safety
    /// The token is that of a request that has begun and not completed, or of one in a pool.
    #[inline(always)]
    pub unsafe fn from_token(token: Token) -> Self {
        // SAFETY: `token` exposed a pointer that is not null.
        Self(unsafe { NonNull::new_unchecked(ptr::with_exposed_provenance_mut(token.0)) })
    }

    /// # Safety
    /// The reply is that of an operation, so a pointer in it is a request.
    #[inline]
    pub unsafe fn from_reply(reply: Reply) -> Option<Self> {
        (reply.status() == Status::IN_PROGRESS).then(|| RequestHandle(reply.0).get().ok())?
    }

    #[inline(always)]
    pub fn token(self) -> Token {
        Token(self.0.as_ptr().expose_provenance())
    }

    #[inline(always)]
    pub fn handle(self) -> Pointer {
        self.0.as_ptr().wrapping_add(1).cast()
    }

    /// Puts the request in progress. `op` is what cancelling it means.
    #[inline(always)]
    pub fn begin(self, pool: &Pool, origin: Origin, op: Option<OpId>) {
        let Origin { kind, memory, vendor, param, session } = origin;
        let supplied = param.has(UCP_OP_ATTR_FIELD_REQUEST);
        let header = Header {
            status: AtomicI8::new(UCS_INPROGRESS),
            kind,
            memory,
            vendor,
            owner: Cell::new(if supplied { Owner::Caller } else { Owner::Application }),
            holds: Cell::new(if op.is_some() { Holds::Op } else { Holds::Info }),
            pool,
            callback: Cell::new(get!(param, cb if UCP_OP_ATTR_FIELD_CALLBACK).unwrap_or_default()),
            user_data: get!(param, user_data if UCP_OP_ATTR_FIELD_USER_DATA).unwrap_or_default(),
            stage: Cell::new(op.map_or(Stage { info: NO_INFO }, |op| Stage { op })),
            session: ManuallyDrop::new(Cell::new(session)),
            next_free: Cell::new(None),
        };
        // SAFETY: the memory is ours or lent by the caller, and no other operation has it.
        unsafe { self.0.write(header) };
    }

    /// Publishes the result and runs the callback. The request may be gone afterwards.
    #[inline(always)]
    pub fn complete(self, status: Status, mut info: ucp_tag_recv_info_t) {
        // Everything is read first: once the status is out, a caller's own request may vanish.
        let header = self.header();
        let (kind, owner, pool) = (header.kind, header.owner.get(), header.pool);
        let (callback, user_data) = (header.callback.get(), header.user_data);
        self.publish(status, info);

        if !callback.is_null() {
            let request = self.handle();
            // SAFETY: by UCP's contract the callback has the signature of its operation.
            unsafe {
                match kind {
                    Kind::Send => {
                        transmute::<Pointer, SendCallback>(callback)(request, status, user_data);
                    }
                    Kind::TagReceive => {
                        let callback = transmute::<Pointer, TagCallback>(callback);
                        callback(request, status, &raw mut info, user_data);
                    }
                    Kind::DataReceive => {
                        let callback = transmute::<Pointer, LengthCallback>(callback);
                        callback(request, status, info.length, user_data);
                    }
                }
            }
        }
        if owner == Owner::Pool {
            // SAFETY: the pool outlives its requests.
            unsafe { &*pool }.put(self);
        }
    }

    /// Completes with success, unless that would run the application's code.
    #[inline(always)]
    pub fn complete_quietly(self, info: ucp_tag_recv_info_t) -> bool {
        let quiet = self.is_quiet();
        if quiet {
            self.complete(Status::OK, info);
        }
        quiet
    }

    #[inline(always)]
    fn publish(self, status: Status, info: ucp_tag_recv_info_t) {
        let header = self.header();
        header.holds.set(Holds::Info);
        header.stage.set(Stage { info });
        // Pairs with the load in `status`.
        header.status.store(status.0, Ordering::Release);
    }

    /// Gives the request back, now or when it completes. Releasing it again does nothing.
    #[inline(always)]
    pub fn release(self, keep_callback: bool) {
        let header = self.header();
        // SAFETY: by UCP's contract a request is released before its worker is destroyed.
        let pool = unsafe { &*header.pool };
        if pool.is_shared() {
            self.release_locked(pool, keep_callback)
        } else {
            self.release_to(pool, keep_callback)
        }
    }

    #[inline(never)]
    fn release_locked(self, pool: &Pool, keep_callback: bool) {
        let _guard = pool.lock();
        self.release_to(pool, keep_callback);
    }

    #[inline(always)]
    fn release_to(self, pool: &Pool, keep_callback: bool) {
        let header = self.header();
        if header.owner.get() != Owner::Application {
            return;
        }
        header.owner.set(Owner::Pool);
        if self.status() != Status::IN_PROGRESS {
            pool.put(self);
        } else if !keep_callback {
            self.silence();
        }
    }

    /// Whether a pending request has been given back, and has nothing left to do but return to the pool.
    #[inline(always)]
    pub fn is_abandoned(self) -> bool {
        self.header().owner.get() == Owner::Pool && self.is_quiet()
    }

    /// Whether a success ends it, and runs none of the application's code.
    #[inline(always)]
    fn is_quiet(self) -> bool {
        let header = self.header();
        // SAFETY: nothing else reaches the cell meanwhile.
        let has_session = unsafe { &*header.session.as_ptr() }.is_some();
        !has_session && header.holds.get() != Holds::Parts && header.callback.get().is_null()
    }

    /// Keeps the callback from running.
    pub fn silence(self) {
        self.header().callback.set(ptr::null_mut());
    }

    #[inline(always)]
    pub fn status(self) -> Status {
        // Pairs with the store in `publish`.
        Status(self.header().status.load(Ordering::Acquire))
    }

    /// The status, with the tag and length if it is final.
    #[inline]
    pub fn test(self) -> (Status, Option<ucp_tag_recv_info_t>) {
        let status = self.status();
        // SAFETY: `complete` stored the info before the status. Volatile, because one load of both words would have to wait until
        // those two stores have reached the cache.
        let info = || unsafe {
            let info = &(*self.header().stage.as_ptr()).info;
            ucp_tag_recv_info_t { length: ptr::read_volatile(&info.length), ..*info }
        };
        (status, (status != Status::IN_PROGRESS).then(info))
    }

    /// The engine's operation, while there is one to cancel. It is `None` unless the request is of `pool`'s worker:
    /// cancelling a send on `MPI_COMM_SELF`, MPICH can pass a pointer that is no request at all.
    pub fn op(self, pool: &Pool) -> Option<OpId> {
        // SAFETY: any bytes make a raw pointer.
        let owner = unsafe { (*self.0.as_ptr()).pool };
        let header = ptr::eq(owner, pool).then(|| self.header())?;
        // SAFETY: `holds` says which field is in use.
        (header.holds.get() == Holds::Op).then(|| unsafe { header.stage.get().op })
    }

    pub fn kind(self) -> Kind {
        self.header().kind
    }

    pub fn memory(self) -> MemoryKind {
        self.header().memory
    }

    pub fn vendor(self) -> Option<Vendor> {
        self.header().vendor
    }

    #[inline(always)]
    pub fn take_session(self) -> Option<Arc<Session>> {
        self.header().session.take()
    }

    #[inline(always)]
    pub fn parts(self) -> Option<Parts> {
        let header = self.header();
        // SAFETY: `holds` says which field is in use.
        (header.holds.get() == Holds::Parts).then(|| unsafe { header.stage.get().parts })
    }

    /// For a pending request, which then cannot be cancelled.
    pub fn set_parts(self, parts: Parts) {
        let header = self.header();
        header.holds.set(Holds::Parts);
        header.stage.set(Stage { parts });
    }

    #[inline(always)]
    fn header<'a>(self) -> &'a Header {
        // SAFETY: a request is used only after `begin`, or after the pool initialised it.
        unsafe { self.0.as_ref() }
    }
}
