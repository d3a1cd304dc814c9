//! UCP's status codes. C sees only the code, so making an error also logs its cause.

use std::ffi::CStr;
use std::fmt;

use ferrywire_engine::{Error, ErrorKind};
use log::Level;

use crate::abi::*;

/// `ucs_status_t`, which is one byte wide.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub i8);

/// The cause of an `Err` has been logged.
pub type Outcome<T> = Result<T, Status>;

impl Status {
    pub const OK: Self = Self(UCS_OK);
    pub const IN_PROGRESS: Self = Self(UCS_INPROGRESS);
    /// The operation was told to complete at once, and cannot.
    pub const NOT_NOW: Self = Self(UCS_ERR_NO_RESOURCE);

    /// Runs the body of a function that returns a status.
    #[inline(always)]
    pub fn of(body: impl FnOnce() -> Outcome<()>) -> Self {
        body().err().unwrap_or(Self::OK)
    }

    /// For the calls that report an operation in progress as a success.
    pub fn started(self) -> Self {
        if self == Self::IN_PROGRESS { Self::OK } else { self }
    }

    /// The text of `ucs_status_string`. It is part of the ABI: clients and their tests match on it.
    pub fn text(self) -> &'static CStr {
        match self.0 {
            UCS_OK => c"Success",
            UCS_INPROGRESS => c"Operation in progress",
            UCS_ERR_NO_MESSAGE => c"No pending message",
            UCS_ERR_NO_RESOURCE => c"No resources are available to initiate the operation",
            UCS_ERR_IO_ERROR => c"Input/output error",
            UCS_ERR_NO_MEMORY => c"Out of memory",
            UCS_ERR_INVALID_PARAM => c"Invalid parameter",
            UCS_ERR_UNREACHABLE => c"Destination is unreachable",
            UCS_ERR_INVALID_ADDR => c"Address not valid",
            UCS_ERR_NOT_IMPLEMENTED => c"Function not implemented",
            UCS_ERR_MESSAGE_TRUNCATED => c"Message truncated",
            UCS_ERR_NO_PROGRESS => c"No progress",
            UCS_ERR_BUFFER_TOO_SMALL => c"Provided buffer is too small",
            UCS_ERR_NO_ELEM => c"No such element",
            UCS_ERR_SOME_CONNECTS_FAILED => c"Failed to connect some of the requested endpoints",
            UCS_ERR_NO_DEVICE => c"No such device",
            UCS_ERR_BUSY => c"Device is busy",
            UCS_ERR_CANCELED => c"Request canceled",
            UCS_ERR_SHMEM_SEGMENT => c"Shared memory error",
            UCS_ERR_ALREADY_EXISTS => c"Element already exists",
            UCS_ERR_OUT_OF_RANGE => c"Index out of range",
            UCS_ERR_TIMED_OUT => c"Operation timed out",
            UCS_ERR_EXCEEDS_LIMIT => c"User-defined limit was reached",
            UCS_ERR_UNSUPPORTED => c"Unsupported operation",
            UCS_ERR_REJECTED => c"Operation rejected by remote peer",
            UCS_ERR_NOT_CONNECTED => c"Endpoint is not connected",
            UCS_ERR_CONNECTION_RESET => c"Connection reset by remote peer",
            UCS_ERR_ENDPOINT_TIMEOUT => c"Endpoint timeout",
            _ => c"Unknown error",
        }
    }

    #[cold]
    #[inline(never)]
    pub fn logged(code: i8, level: Level, cause: fmt::Arguments) -> Self {
        ferrywire_engine::logging::install();
        log::log!(level, "{cause}");
        Self(code)
    }

    /// For an error that is routine where it occurs, or is reported elsewhere.
    #[cold]
    pub fn quiet(error: Error) -> Self {
        Self::logged(code(error.kind()), Level::Debug, format_args!("{error}"))
    }
}

impl From<Error> for Status {
    #[cold]
    fn from(error: Error) -> Self {
        Self::logged(code(error.kind()), level(error.kind()), format_args!("{error}"))
    }
}

/// Errors that healthy programs meet, and whose code says it all, stay out of the default log.
pub fn level(kind: ErrorKind) -> Level {
    match kind {
        ErrorKind::Canceled | ErrorKind::Expired => Level::Debug,
        ErrorKind::Truncated | ErrorKind::ConnectionReset | ErrorKind::Rejected => Level::Info,
        _ => Level::Error,
    }
}

pub fn code(kind: ErrorKind) -> i8 {
    match kind {
        ErrorKind::InvalidArgument | ErrorKind::InvalidKey => UCS_ERR_INVALID_PARAM,
        ErrorKind::InvalidAddress => UCS_ERR_INVALID_ADDR,
        ErrorKind::OutOfRange => UCS_ERR_OUT_OF_RANGE,
        ErrorKind::Truncated => UCS_ERR_MESSAGE_TRUNCATED,
        ErrorKind::Canceled => UCS_ERR_CANCELED,
        ErrorKind::Unreachable => UCS_ERR_UNREACHABLE,
        ErrorKind::ConnectionReset => UCS_ERR_CONNECTION_RESET,
        ErrorKind::TimedOut => UCS_ERR_ENDPOINT_TIMEOUT,
        ErrorKind::Expired => UCS_ERR_TIMED_OUT,
        ErrorKind::Rejected => UCS_ERR_REJECTED,
        ErrorKind::AddressInUse => UCS_ERR_BUSY,
        // Not NO_RESOURCE, on which clients retry without end.
        ErrorKind::Exhausted => UCS_ERR_NO_MEMORY,
        ErrorKind::NoDevice => UCS_ERR_NO_DEVICE,
        ErrorKind::Unsupported => UCS_ERR_UNSUPPORTED,
        _ => UCS_ERR_IO_ERROR,
    }
}

/// Logs a cause, and gives the status with this code.
macro_rules! fail {
    ($code:expr, $($cause:tt)*) => {
        $crate::status::Status::logged($code, log::Level::Error, format_args!($($cause)*))
    };
}

/// Logs a cause, and gives `UCS_ERR_INVALID_PARAM`.
macro_rules! invalid {
    ($($cause:tt)*) => { $crate::status::fail!($crate::abi::UCS_ERR_INVALID_PARAM, $($cause)*) };
}

pub(crate) use {fail, invalid};

/// `ucs_status_ptr_t`: null for success, a status for an error, or else a pointer.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Reply(pub Pointer);

impl Reply {
    pub const DONE: Self = Self(std::ptr::null_mut());

    /// Runs the body of a function that returns a status or a pointer.
    #[inline(always)]
    pub fn of(body: impl FnOnce() -> Outcome<Self>) -> Self {
        body().unwrap_or_else(Self::from)
    }

    /// A pointer counts as in progress.
    #[inline]
    pub fn status(self) -> Status {
        match i8::try_from(self.0.addr().cast_signed()) {
            Ok(code @ UCS_ERR_LAST..=UCS_OK) => Status(code),
            _ => Status::IN_PROGRESS,
        }
    }
}

impl From<Status> for Reply {
    #[inline]
    fn from(status: Status) -> Self {
        Self(std::ptr::without_provenance_mut(isize::from(status.0).cast_unsigned()))
    }
}
