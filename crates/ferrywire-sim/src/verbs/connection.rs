//! How calls reach the fabric, and how they answer their callers.

use std::ffi::{CStr, c_char, c_int};
use std::io::{BufReader, Read, Write};
use std::mem::offset_of;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ferrywire_sys::verbs::*;
use serde::de::DeserializeOwned;

use crate::entry::driver;
use crate::fabric::protocol::{Call, Handle, Result, SOCKET};
use crate::gpu::die;

/// An open device.
#[repr(C)]
pub struct Context {
    pub tail: verbs_context_tail,
    pub socket: Mutex<BufReader<UnixStream>>,
    pub events: UnixStream,
    pub handle: Handle,
    pub card: usize,
    pub pid: u32,
}

/// An object of the real library's that is longer than we declare it, and what this library keeps beside it.
#[repr(C)]
pub struct Object<T, Own = ()> {
    pub public: T,
    _rest: [u64; 16],
    pub own: Own,
}

impl<T, Own> Object<T, Own> {
    pub fn new(public: T, own: Own) -> Box<Self> {
        Box::new(Self { public, _rest: [0; 16], own })
    }

    pub fn hand_out(self: Box<Self>) -> *mut T {
        Box::into_raw(self).cast()
    }
}

impl Context {
    /// # Safety
    /// `public` is an open context.
    pub unsafe fn of<'a>(public: *mut ibv_context) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*public.byte_sub(offset_of!(verbs_context_tail, context)).cast() }
    }

    pub fn ask<T: DeserializeOwned>(&self, call: &Call) -> Result<T> {
        if self.pid != std::process::id() {
            die(format_args!("a forked child has used its parent's RDMA device"));
        }
        let socket = &mut *self.socket.lock().expect("a panic in an entry point aborts");
        send(socket.get_ref(), call).and_then(|()| receive(socket))
    }

    /// Destroys an object and frees it.
    ///
    /// # Safety
    /// `object` came from [`Object::hand_out`].
    pub unsafe fn destroy<T, Own>(&self, handle: Handle, object: *mut Object<T, Own>) -> Result {
        let deadline = Instant::now() + Duration::from_secs(10);
        loop {
            match self.ask(&Call::Destroy(handle)) {
                Err(libc::EINPROGRESS) if Instant::now() < deadline => std::thread::yield_now(),
                Err(libc::EINPROGRESS) => {
                    die(format_args!("destroying waits for an event that is never acknowledged"))
                }
                // SAFETY: the caller's promise.
                result => return result.map(|()| drop(unsafe { Box::from_raw(object) })),
            }
        }
    }
}

pub fn sysfs() -> PathBuf {
    std::env::var_os("SYSFS_PATH").unwrap_or_default().into()
}

/// Makes a call on a new connection, and reads no further than its answer.
pub fn connect<T: DeserializeOwned>(call: &Call) -> Result<(UnixStream, T)> {
    let socket = UnixStream::connect(sysfs().join(SOCKET)).map_err(errno)?;
    send(&socket, call).and_then(|()| receive(&socket)).map(|answer| (socket, answer))
}

fn send(mut socket: &UnixStream, call: &Call) -> Result {
    socket.write_all(&bincode::serialize(call).or(Err(libc::EINVAL))?).map_err(errno)
}

fn receive<T: DeserializeOwned>(socket: impl Read) -> Result<T> {
    bincode::deserialize_from(socket).unwrap_or(Err(libc::EIO))
}

pub fn errno(error: std::io::Error) -> c_int {
    error.raw_os_error().unwrap_or(libc::EIO)
}

/// Counts the call, and runs it unless a failure was injected.
pub fn serve<T: Answer>(call: &'static str, body: impl FnOnce() -> Result<T>) -> T::Raw {
    let injected = driver().calls.enter(call);
    let result = injected.map_or_else(body, |code| Err(code as c_int));
    // SAFETY: it is this thread's own.
    result.as_ref().err().inspect(|&&code| unsafe { *libc::__errno_location() = code });
    T::raw(result)
}

/// What a call gives on success, which decides how it shows a failure.
pub trait Answer: Sized {
    type Raw;
    fn raw(result: Result<Self>) -> Self::Raw;
}

impl Answer for () {
    type Raw = c_int;
    fn raw(result: Result) -> c_int {
        result.err().unwrap_or(0)
    }
}

impl Answer for c_int {
    type Raw = c_int;
    fn raw(result: Result<Self>) -> c_int {
        result.unwrap_or(-1)
    }
}

impl<T> Answer for *mut T {
    type Raw = Self;
    fn raw(result: Result<Self>) -> Self {
        result.unwrap_or_default()
    }
}

/// Exports functions whose bodies answer a [`Result`] of the type given.
macro_rules! entry_points {
    ($(fn $name:ident($($arg:ident: $ty:ty),* $(,)?) -> $answer:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        pub(super) unsafe extern "C" fn $name($($arg: $ty),*) -> <$answer as $crate::verbs::connection::Answer>::Raw {
            // SAFETY: the pointers are valid, by the rule of this module.
            $crate::verbs::connection::serve::<$answer>(stringify!($name), || unsafe { $body })
        }
    )*};
}

pub(super) use entry_points;

/// Gives the fabric a command, and answers its count.
#[unsafe(no_mangle)]
unsafe extern "C" fn ferrywire_sim_fabric(command: *const c_char) -> u64 {
    // SAFETY: the command is a C string.
    let command = unsafe { CStr::from_ptr(command) }.to_string_lossy();
    let answer = connect(&Call::Control(command.to_string())).map(|(_, count)| count);
    answer.unwrap_or_else(|errno| {
        die(format_args!("the fabric refuses `{command}` with error {errno}"))
    })
}
