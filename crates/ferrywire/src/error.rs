//! The error type. It is opaque, so that causes can be added; callers branch on its kind.

use std::{fmt, io, sync::Arc};

use ferrywire_engine::{self as engine, ErrorKind};

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Its text names the cause.
///
/// ```
/// use ferrywire::{Address, ErrorKind};
///
/// let error = Address::from_bytes(b"not an address").unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::InvalidAddress);
/// ```
#[derive(Clone, Debug)]
pub struct Error(Cause);

#[derive(Clone, Debug)]
enum Cause {
    Engine(engine::Error),
    Described(ErrorKind, Arc<str>),
}

impl Error {
    /// An error of the application's own, such as [`Unpack`](crate::Unpack) returns.
    pub fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        Self(Cause::Described(kind, cause.to_string().into()))
    }

    /// The sort of error.
    pub fn kind(&self) -> ErrorKind {
        match &self.0 {
            Cause::Engine(error) => error.kind(),
            Cause::Described(kind, _) => *kind,
        }
    }

    /// Not a `From` impl, which would make the engine's type part of the public interface.
    pub(crate) fn engine(error: engine::Error) -> Self {
        Self(Cause::Engine(error))
    }

    pub(crate) fn no_descriptor(error: io::Error) -> Self {
        Self::new(ErrorKind::Exhausted, format_args!("cannot open a descriptor: {error}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Engine(error) => error.fmt(f),
            Cause::Described(_, cause) => f.write_str(cause),
        }
    }
}

impl std::error::Error for Error {}
