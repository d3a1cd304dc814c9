//! C's pointers as types that say what the caller has promised, with null checked in one place.
//!
//! Each has the layout of a plain pointer, so exported functions take them as arguments.

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use crate::abi::*;
use crate::status::{Outcome, fail, invalid};

/// An object of ours that C holds: null, or alive until C ends it.
#[repr(transparent)]
pub struct Handle<T>(*mut T);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

/// What C calls a kind of handle, for error messages.
pub trait Named {
    const NAME: &str;
}

impl<T: Named> Handle<T> {
    pub fn new(object: T) -> Self {
        Self(Box::into_raw(Box::new(object)))
    }

    /// # Safety
    /// `pointer` is null or came from a handle of this type.
    pub unsafe fn from_raw(pointer: Pointer) -> Self {
        Self(pointer.cast())
    }

    pub fn raw(self) -> Pointer {
        self.0.cast()
    }

    /// The reference must not be used after running a callback that may end the object.
    /// [`Self::get`] that logs nothing.
    #[inline(always)]
    pub fn peek<'a>(self) -> Option<&'a T> {
        // SAFETY: UCP's contract.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub fn get<'a>(self) -> Outcome<&'a T> {
        // SAFETY: by UCP's contract a handle in use is alive.
        unsafe { self.0.as_ref() }.ok_or_else(|| null(T::NAME))
    }

    /// Takes the object back from C.
    ///
    /// # Safety
    /// Nobody uses the handle again.
    pub unsafe fn take(self) -> Outcome<Box<T>> {
        self.get()?;
        // SAFETY: `new` made the pointer from a box, and the caller gives it up.
        Ok(unsafe { Box::from_raw(self.0) })
    }
}

/// Where C wants a result.
#[repr(transparent)]
pub struct Out<T>(Option<NonNull<T>>);

impl<T> Out<T> {
    /// # Safety
    /// `pointer` is null, or can be written for the rest of the call.
    pub unsafe fn from_raw(pointer: Pointer) -> Self {
        Self(NonNull::new(pointer.cast()))
    }

    /// Checked before doing the work, so that a null pointer leaks nothing.
    pub fn required<'a>(self) -> Outcome<&'a mut MaybeUninit<T>> {
        // SAFETY: UCP's contract.
        self.0.map(|to| unsafe { to.cast().as_mut() }).ok_or_else(|| null("pointer for the result"))
    }

    /// Stores the value unless the pointer is null.
    #[inline]
    pub fn offer(&self, value: T) {
        if let Some(to) = self.0 {
            // SAFETY: UCP's contract.
            unsafe { to.write(value) };
        }
    }
}

/// A struct that starts with a mask of its valid fields. Null counts as a mask of zero.
///
/// Older clients pass shorter structs and leave unnamed fields uninitialised, so no reference to
/// the whole is ever made: fields are reached one by one, through `get!` and `set!`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Masked<T, Mask = u64>(*mut T, PhantomData<Mask>);

/// The options of an operation.
pub type Param = Masked<ucp_request_param_t, u32>;

impl<T, Mask: Copy + Into<u64>> Masked<T, Mask> {
    pub const NONE: Self = Self(ptr::null_mut(), PhantomData);

    /// # Safety
    /// `pointer` is null, or its mask and the fields named there outlive the result's last use.
    pub unsafe fn from_raw(pointer: *mut T) -> Self {
        Self(pointer, PhantomData)
    }

    #[inline(always)]
    pub fn mask(&self) -> u64 {
        // SAFETY: every version of the struct starts with the mask.
        unsafe { self.0.cast::<Mask>().as_ref() }.map_or(0, |&mask| mask.into())
    }

    /// Whether any of these bits is set.
    #[inline(always)]
    pub fn has(&self, bits: u64) -> bool {
        self.mask() & bits != 0
    }

    #[inline(always)]
    pub fn pointer_if(&self, bit: u64) -> Option<*mut T> {
        self.has(bit).then_some(self.0)
    }

    /// For a struct that is to be filled in, where null can only be a mistake.
    pub fn require(&self) -> Outcome<()> {
        if self.0.is_null() { Err(null("attribute struct")) } else { Ok(()) }
    }
}

impl Param {
    #[inline(always)]
    pub fn flag(self, flag: u32) -> bool {
        get!(self, flags if UCP_OP_ATTR_FIELD_FLAGS).is_some_and(|flags| flags & flag != 0)
    }
}

/// Reads a field of a [`Masked`] struct, if its bit is set.
macro_rules! get {
    ($masked:expr, $field:ident if $bit:expr) => {
        // SAFETY: by UCP's contract a field named in the mask exists and is initialised.
        $masked.pointer_if($bit).map(|whole| unsafe { (*whole).$field })
    };
}

/// Writes a field of a [`Masked`] struct, if its bit is set. The value is computed only then.
macro_rules! set {
    ($masked:expr, $field:ident if $bit:expr => $value:expr) => {
        if let Some(whole) = $masked.pointer_if($bit) {
            let value = $value;
            // SAFETY: by UCP's contract a field named in the mask exists.
            unsafe { (&raw mut (*whole).$field).write(value) };
        }
    };
}

pub(crate) use {get, set};

/// A C string, or null.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    /// # Safety
    /// `pointer` is null or a terminated string.
    pub unsafe fn from_raw(pointer: *const c_char) -> Self {
        Self(pointer)
    }

    pub fn read(self) -> Option<String> {
        // SAFETY: UCP's contract.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into())
    }
}

/// A C stream to print to, or null.
#[repr(transparent)]
pub struct Stream(*mut libc::FILE);

impl Stream {
    pub fn print(&self, text: &str) {
        if !self.0.is_null() {
            // SAFETY: the stream is open by UCP's contract. It keeps any write error for its owner.
            unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), self.0) };
        }
    }
}

/// C's array, where null is allowed only with no items.
///
/// # Safety
/// Otherwise `items` has `count` initialised items, which outlive the slice.
pub unsafe fn array<'a, T>(items: *const T, count: usize, what: &str) -> Outcome<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if items.is_null() => Err(null(what)),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(invalid!("the {what} is too long"))
        }
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { std::slice::from_raw_parts(items, count) }),
    }
}

/// An address or a key, which C passes with no length: its first bytes tell it.
///
/// # Safety
/// `bytes` is null, or is as long as `len` says.
pub unsafe fn self_describing<'a, const PREFIX: usize>(
    bytes: Pointer,
    what: &str,
    len: fn(&[u8; PREFIX]) -> ferrywire_engine::Result<usize>,
) -> Outcome<&'a [u8]> {
    // SAFETY: the caller's promise.
    let prefix = unsafe { bytes.cast::<[u8; PREFIX]>().as_ref() }.ok_or_else(|| null(what))?;
    // SAFETY: the caller's promise.
    unsafe { array(bytes.cast(), len(prefix)?, what) }
}

/// A copy for C to keep until it hands it to [`free`], padded with zeros to `at_least` bytes.
pub fn give(bytes: &[u8], at_least: usize) -> Outcome<Pointer> {
    let size = bytes.len().max(at_least).max(1);
    // SAFETY: allocating has no preconditions.
    let copy = unsafe { libc::calloc(1, size) };
    if copy.is_null() {
        return Err(fail!(UCS_ERR_NO_MEMORY, "cannot allocate {size} bytes"));
    }
    // SAFETY: the new block is long enough.
    unsafe { copy.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    Ok(copy)
}

/// A block from [`give`] that C hands back, or null.
#[repr(transparent)]
pub struct Given(Pointer);

/// Ends a block from [`give`].
pub fn free(block: Given) {
    // SAFETY: by UCP's contract the block is ours and is released once.
    unsafe { libc::free(block.0) };
}

/// Copies as much of `text` as fits with its terminator.
pub fn write_text(text: &str, to: &mut [c_char]) {
    let bytes = text.bytes().take(to.len().saturating_sub(1)).chain([0]);
    to.iter_mut().zip(bytes).for_each(|(to, byte)| *to = byte as c_char);
}

/// The name of a context, worker or endpoint.
pub fn entity_name(text: &str) -> Name {
    let mut name = [0; UCP_ENTITY_NAME_MAX];
    write_text(text, &mut name);
    name
}

#[cold]
#[inline(never)]
pub fn null(what: &str) -> crate::status::Status {
    invalid!("the {what} is NULL")
}
