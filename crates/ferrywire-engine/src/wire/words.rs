//! Values as sequences of little-endian integers. Each is as narrow as its type, so that the frames of a rendezvous fit
//! one cache line.

use strum::VariantArray;

use crate::error::{Error, Result};
use crate::kinds::{Atomic, AtomicOp, Path, Vendor};
use crate::os::cma::Guard;
use crate::os::hint::loaded_once;
use crate::os::mapping::FileName;

/// Carried by addresses, keys and greetings. All the ranks of a job speak the same version.
pub(super) const VERSION: u8 = 12;

pub(crate) const MALFORMED: Error = Error::protocol("the peer sent a malformed header");

/// A value with a form on the wire.
pub(crate) trait Wire: Sized {
    fn put(&self, to: &mut Writer);
    fn take(from: &mut Reader<'_>) -> Option<Self>;
}

/// Room for the longest header, address or key field list.
pub(crate) struct Writer {
    bytes: [u8; Self::CAPACITY],
    len: usize,
}

impl Writer {
    pub(crate) const CAPACITY: usize = 240;

    pub(super) const EMPTY: Self = Self { bytes: [0; Self::CAPACITY], len: 0 };

    #[inline(always)]
    pub(crate) fn of(value: &impl Wire) -> Self {
        let mut writer = Self::EMPTY;
        value.put(&mut writer);
        writer
    }

    /// Adds zeros.
    #[inline(always)]
    pub(super) fn pad_to(&mut self, len: usize) {
        self.len = len;
    }

    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// The bytes not yet read.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl Reader<'_> {
    #[inline(always)]
    pub(crate) fn take<T: Wire>(&mut self) -> Result<T> {
        T::take(self).ok_or(MALFORMED)
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Wire for $type {
            #[inline(always)]
            fn put(&self, to: &mut Writer) {
                to.bytes[to.len..][..size_of::<Self>()].copy_from_slice(&self.to_le_bytes());
                to.len += size_of::<Self>();
            }

            #[inline(always)]
            fn take(from: &mut Reader<'_>) -> Option<Self> {
                let (bytes, rest) = from.0.split_first_chunk()?;
                from.0 = rest;
                // The bytes may lie in shared memory.
                Some(loaded_once(Self::from_le_bytes(*bytes).into()) as Self)
            }
        }
    )*};
}

integers!(u8, u32, u64);

/// Implements [`Wire`] for a type that converts to an integer and, if that is in range, back.
macro_rules! as_integer {
    ($($type:ty as $integer:ty: $to:expr, $from:expr;)*) => {$(
        impl Wire for $type {
            #[inline(always)]
            fn put(&self, to: &mut Writer) {
                let number: fn(&Self) -> $integer = $to;
                number(self).put(to);
            }

            #[inline(always)]
            fn take(from: &mut Reader<'_>) -> Option<Self> {
                let value: fn($integer) -> Option<Self> = $from;
                value(Wire::take(from)?)
            }
        }
    )*};
}

as_integer! {
    // No object is longer than `isize::MAX`, so two lengths from a peer can be added without overflow.
    usize as u64: |&len| len as u64, |word| isize::try_from(word).ok().map(|len| len as usize);
    bool as u8: |&flag| flag.into(), |byte| (byte < 2).then_some(byte == 1);
    Path as u8: |&path| path as u8, |byte| Path::VARIANTS.get(byte as usize).copied();
    Vendor as u8: |&vendor| vendor as u8, |byte| Vendor::VARIANTS.get(byte as usize).copied();
    AtomicOp as u8: |&op| op as u8, |byte| AtomicOp::VARIANTS.get(byte as usize).copied();
    Result<()> as u8: |result| result.map_or_else(|error| error.kind() as u8, |()| 0),
        |byte| Some(if byte == 0 { Ok(()) } else { Err(Error::from_peer(byte.into())) });
}

impl<T: Wire> Wire for Option<T> {
    #[inline(always)]
    fn put(&self, to: &mut Writer) {
        self.is_some().put(to);
        if let Some(value) = self {
            value.put(to);
        }
    }

    #[inline(always)]
    fn take(from: &mut Reader<'_>) -> Option<Self> {
        Some(if Wire::take(from)? { Some(Wire::take(from)?) } else { None })
    }
}

impl<T: Wire + Copy + Default, const N: usize> Wire for [T; N] {
    #[inline(always)]
    fn put(&self, to: &mut Writer) {
        for word in self {
            word.put(to);
        }
    }

    #[inline(always)]
    fn take(from: &mut Reader<'_>) -> Option<Self> {
        let mut words = [T::default(); N];
        for word in &mut words {
            *word = Wire::take(from)?;
        }
        Some(words)
    }
}

/// Implements [`Wire`] for a struct: its fields in the order given.
macro_rules! wire_struct {
    ($name:ident { $($field:tt),* $(,)? }) => {
        const _: () = {
            use $crate::wire::words::{Reader, Wire, Writer};
            impl Wire for $name {
                #[inline(always)]
                fn put(&self, to: &mut Writer) {
                    $(Wire::put(&self.$field, to);)*
                }

                #[inline(always)]
                fn take(from: &mut Reader<'_>) -> Option<Self> {
                    Some(Self { $($field: Wire::take(from)?),* })
                }
            }
        };
    };
}

/// Declares an enum that is [`Wire`]: the variant's number, then its fields in order.
macro_rules! wire_enum {
    ($(#[$meta:meta])* enum $name:ident {
        $($(#[$doc:meta])* $number:literal $variant:ident $({ $($field:ident: $type:ty),* $(,)? })?,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $name {
            $($(#[$doc])* $variant $({ $($field: $type),* })?,)*
        }

        const _: () = {
            use $crate::wire::words::{Reader, Wire, Writer};
            impl Wire for $name {
                #[inline(always)]
                fn put(&self, to: &mut Writer) {
                    match self {
                        $(Self::$variant $({ $($field),* })? => {
                            <u8 as Wire>::put(&$number, to);
                            $($(Wire::put($field, to);)*)?
                        })*
                    }
                }

                #[inline(always)]
                fn take(from: &mut Reader<'_>) -> Option<Self> {
                    match <u8 as Wire>::take(from)? {
                        $($number => Some(Self::$variant $({ $($field: Wire::take(from)?),* })?),)*
                        _ => None,
                    }
                }
            }
        };
    };
}

pub(super) use {wire_enum, wire_struct};

wire_struct!(Atomic { op, width, operand, compare });
wire_struct!(Guard { address, value });
wire_struct!(FileName { descriptor, inode });
