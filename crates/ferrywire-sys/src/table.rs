//! Turns a list of C functions into a table that is filled from a shared library at run time.
//!
//! A library is never unloaded: drivers start threads and register exit handlers. A table is
//! therefore plain data, valid for the rest of the process.
#![allow(unsafe_code)]

use std::fmt;
use std::mem::ManuallyDrop;

/// Why a driver's table could not be filled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadError {
    /// The library is not installed, or cannot be loaded.
    Library {
        /// The name that was given to the dynamic loader.
        library: String,
        /// The loader's explanation.
        reason: String,
    },
    /// The library lacks a function that every supported version has.
    Symbol {
        /// The name that was given to the dynamic loader.
        library: String,
        /// The missing function.
        symbol: &'static str,
    },
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Library { library, reason } => write!(f, "cannot load {library}: {reason}"),
            Self::Symbol { library, symbol } => {
                write!(f, "{library} is too old: it lacks {symbol}")
            }
        }
    }
}

impl std::error::Error for LoadError {}

/// Declares a table of C functions, with a private `load(library)` that fills it.
///
/// A field is bound to the symbol of its own name, or to the one given after `=`.
#[macro_export]
macro_rules! table {
    (
        $(#[$meta:meta])*
        $vis:vis struct $table:ident {
            required { $(
                $(#[$doc:meta])*
                fn $name:ident($($arg:ident: $ty:ty),* $(,)?) $(-> $ret:ty)? $(= $symbol:literal)?;
            )* }
            optional { $(
                $(#[$opt_doc:meta])*
                fn $opt:ident($($opt_arg:ident: $opt_ty:ty),* $(,)?) $(-> $opt_ret:ty)? $(= $opt_symbol:literal)?;
            )* }
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug)]
        #[allow(non_snake_case, missing_docs)]
        #[non_exhaustive]
        $vis struct $table {
            $($(#[$doc])* pub $name: unsafe extern "C" fn($($arg: $ty),*) $(-> $ret)?,)*
            $($(#[$opt_doc])* pub $opt: Option<unsafe extern "C" fn($($opt_arg: $opt_ty),*) $(-> $opt_ret)?>,)*
        }

        #[allow(unsafe_code)]
        impl $table {
            /// Each required function's name, argument types and result type, for the check against the header.
            #[doc(hidden)]
            #[allow(dead_code)]
            pub const SIGNATURES: &[(&str, &[&str], &str)] =
                &[$((stringify!($name), &[$(stringify!($ty)),*], stringify!($($ret)?))),*];

            fn load(library: &str) -> Result<Self, $crate::LoadError> {
                let library = $crate::Library::open(library)?;
                Ok(Self {
                    $($name: {
                        let symbol = [$($symbol,)? stringify!($name)][0];
                        // SAFETY: the field has the type that the vendor's header gives its symbol.
                        unsafe { library.function(symbol)? }
                    },)*
                    $($opt: {
                        let symbol = [$($opt_symbol,)? stringify!($opt)][0];
                        // SAFETY: as above.
                        unsafe { library.function(symbol).ok() }
                    },)*
                })
            }
        }
    };
}

/// An open library, for the code that [`table!`] writes.
#[doc(hidden)]
pub struct Library<'a> {
    name: &'a str,
    handle: ManuallyDrop<libloading::Library>,
}

impl<'a> Library<'a> {
    pub fn open(name: &'a str) -> Result<Self, LoadError> {
        // SAFETY: driver libraries are made to be loaded at any time, and this one is never unloaded.
        match unsafe { libloading::Library::new(name) } {
            Ok(handle) => Ok(Self { name, handle: ManuallyDrop::new(handle) }),
            Err(error) => {
                Err(LoadError::Library { library: name.into(), reason: error.to_string() })
            }
        }
    }

    /// # Safety
    /// `F` is the function pointer type of `symbol`.
    pub unsafe fn function<F: Copy>(&self, symbol: &'static str) -> Result<F, LoadError> {
        // SAFETY: the caller vouches for the type, and the library stays loaded.
        match unsafe { self.handle.get::<Option<F>>(symbol.as_bytes()) }.map(|found| *found) {
            Ok(Some(function)) => Ok(function),
            // A symbol may exist and still resolve to null.
            Ok(None) | Err(_) => Err(LoadError::Symbol { library: self.name.into(), symbol }),
        }
    }
}

/// Declares pointer types whose targets only the driver knows.
macro_rules! handles {
    ($($handle:ident => $target:ident,)*) => {$(
        #[repr(C)]
        pub struct $target([u8; 0]);
        pub type $handle = *mut $target;
    )*};
}

/// Declares constants, and lists them for the check against the header.
macro_rules! constants {
    ($($name:ident = $value:literal,)*) => {
        $(pub const $name: c_uint = $value;)*

        /// Every constant of this module, by name.
        pub const CONSTANTS: &[(&str, c_uint)] = &[$((stringify!($name), $name)),*];
    };
}

/// The same for constants of several types.
macro_rules! typed_constants {
    ($($ty:ty { $($name:ident = $value:expr),* $(,)? })*) => {
        $($(pub const $name: $ty = $value;)*)*

        /// Every constant, for the check against the header.
        #[doc(hidden)]
        pub const CONSTANTS: &[(&str, u64)] = &[$($((stringify!($name), $name as u64),)*)*];
    };
}

/// Declares C structs, and lists their public fields for the check against the header.
macro_rules! structs {
    ($($extent:ident $(#[$meta:meta])* $name:ident {
        $($vis:vis $field:ident: $ty:ty $(= $path:literal)?),* $(,)?
    })*) => {
        $(
            $(#[$meta])*
            #[repr(C)]
            #[derive(Clone, Copy, Debug)]
            pub struct $name { $($vis $field: $ty),* }

            impl Default for $name {
                #[inline]
                #[allow(unsafe_code)]
                fn default() -> Self {
                    // SAFETY: every field is made of integers, raw pointers or optional functions.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        /// Each struct's name, its size if we declare all of it, and its fields' C names, offsets and sizes.
        #[doc(hidden)]
        pub const LAYOUTS: &[(&str, Option<usize>, &[(&str, usize, usize)])] = &[$((
            stringify!($name),
            structs!(@$extent $name),
            &[$(([$($path,)? stringify!($field)][0], std::mem::offset_of!($name, $field), size_of::<$ty>())),*],
        )),*];
    };
    (@whole $name:ident) => { Some(size_of::<$name>()) };
    (@prefix $name:ident) => { None };
}

pub(crate) use {constants, handles, structs, typed_constants};
