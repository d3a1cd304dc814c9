//! The one error type. It is small and `Copy`, so that it can travel with every completion.

use std::{fmt, io};

/// The result of an engine call.
pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    code: Code,
    cause: &'static str,
}

/// The sort of an [`Error`]. Peers exchange these numbers, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument makes no sense, such as a null buffer.
    InvalidArgument = 1,
    /// A worker address is damaged, foreign or of another version.
    InvalidAddress = 2,
    /// A key is damaged or revoked, or does not allow the access.
    InvalidKey = 3,
    /// An access lies outside the memory that it names.
    OutOfRange = 4,
    /// The message was longer than the buffer.
    Truncated = 5,
    /// The operation was cancelled.
    Canceled = 6,
    /// No path leads to the peer.
    Unreachable = 7,
    /// The peer closed the connection or died.
    ConnectionReset = 8,
    /// The peer's host stopped answering.
    TimedOut = 9,
    /// The listener turned the connection down.
    Rejected = 10,
    /// The peer sent bytes that break the protocol.
    Protocol = 11,
    /// The socket address is taken.
    AddressInUse = 12,
    /// Memory or descriptors ran out. The call can be tried again.
    Exhausted = 13,
    /// There is no GPU or no driver for it.
    NoDevice = 14,
    /// A GPU driver call failed.
    Gpu = 15,
    /// A system call failed.
    Io = 16,
    /// The operation is not available here.
    Unsupported = 17,
    /// The operation's deadline passed, and it delivered nothing.
    Expired = 18,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Code {
    None,
    Os(u16),
    Driver(u16),
}

impl Error {
    pub(crate) const CANCELED: Self = Self::new(ErrorKind::Canceled, "the operation was cancelled");
    pub(crate) const TRUNCATED: Self =
        Self::new(ErrorKind::Truncated, "the message is longer than the receive buffer");
    pub(crate) const PEER_GONE: Self =
        Self::new(ErrorKind::ConnectionReset, "the peer closed the connection or died");
    pub(crate) const MISPAIRED: Self =
        Self::new(ErrorKind::ConnectionReset, "the peer answers a link that has been closed");
    pub(crate) const UNSEEN: Self =
        Self::new(ErrorKind::Unreachable, "the peer's process is outside this PID namespace");
    pub(crate) const CLOSED: Self = Self::new(ErrorKind::ConnectionReset, "the endpoint is closed");
    pub(crate) const REVOKED: Self =
        Self::new(ErrorKind::InvalidKey, "the key was revoked, or belongs to another peer");

    /// An error with no system or driver code.
    pub const fn new(kind: ErrorKind, cause: &'static str) -> Self {
        Self { kind, code: Code::None, cause }
    }

    /// The sort of error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn cause(&self) -> &'static str {
        self.cause
    }

    pub(crate) const fn protocol(cause: &'static str) -> Self {
        Self::new(ErrorKind::Protocol, cause)
    }

    pub(crate) const fn argument(cause: &'static str) -> Self {
        Self::new(ErrorKind::InvalidArgument, cause)
    }

    /// A failed system call. `doing` says what it was for.
    pub(crate) fn os(doing: &'static str, error: impl Into<io::Error>) -> Self {
        let errno = error.into().raw_os_error().unwrap_or(libc::EIO);
        let kind = match errno {
            libc::ENOMEM | libc::ENOBUFS | libc::ENOSPC => ErrorKind::Exhausted,
            libc::EMFILE | libc::ENFILE | libc::ETOOMANYREFS => ErrorKind::Exhausted,
            libc::ECONNREFUSED | libc::ENETUNREACH | libc::EHOSTUNREACH => ErrorKind::Unreachable,
            libc::ECONNRESET | libc::EPIPE | libc::ECONNABORTED => ErrorKind::ConnectionReset,
            libc::ETIMEDOUT => ErrorKind::TimedOut,
            libc::EADDRINUSE => ErrorKind::AddressInUse,
            _ => ErrorKind::Io,
        };
        Self { kind, code: Code::Os(errno as u16), cause: doing }
    }

    /// A failed GPU driver call.
    pub(crate) fn driver(kind: ErrorKind, call: &'static str, code: u32) -> Self {
        Self { kind, code: Code::Driver(code as u16), cause: call }
    }

    pub(crate) fn errno(&self) -> Option<i32> {
        match self.code {
            Code::Os(errno) => Some(errno.into()),
            _ => None,
        }
    }

    pub(crate) fn driver_code(&self) -> Option<u32> {
        match self.code {
            Code::Driver(code) => Some(code.into()),
            _ => None,
        }
    }

    /// The error that a peer reported by its kind's number.
    pub(crate) fn from_peer(number: u64) -> Self {
        match number {
            3 => Self::new(
                ErrorKind::InvalidKey,
                "the peer refused the key: it was revoked, or forbids the access",
            ),
            4 => Self::new(ErrorKind::OutOfRange, "the peer found the access outside its memory"),
            6 => Self::CANCELED,
            13 => Self::new(ErrorKind::Exhausted, "the peer ran out of memory or descriptors"),
            15 => Self::new(ErrorKind::Gpu, "a GPU driver call failed in the peer"),
            _ => Self::new(ErrorKind::Io, "the peer could not complete its part of the operation"),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code {
            Code::None => f.write_str(self.cause),
            Code::Os(errno) => {
                write!(f, "{}: {}", self.cause, io::Error::from_raw_os_error(errno.into()))
            }
            Code::Driver(code) => write!(f, "{}: driver error {code}", self.cause),
        }
    }
}

impl std::error::Error for Error {}
