//! Values as sequences of words.

use std::hint::black_box;

use crate::error::{Error, Result};
use crate::kinds::{Atomic, Path, Vendor};
use crate::os::cma::Guard;
use crate::os::mapping::FileName;

const MALFORMED: Error = Error::protocol("the peer sent a malformed header");

/// A value with a form on the wire.
pub(crate) trait Wire: Sized {
    fn put(&self, to: &mut Writer);
    fn take(from: &mut Reader<'_>) -> Result<Self>;
}

/// Room for the longest header, address or key field list.
pub(crate) struct Writer {
    bytes: [u8; Self::CAPACITY],
    len: usize,
}

impl Writer {
    pub(crate) const CAPACITY: usize = 240;

    #[inline]
    pub(crate) fn of(value: &impl Wire) -> Self {
        let mut writer = Self { bytes: [0; Self::CAPACITY], len: 0 };
        value.put(&mut writer);
        writer
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// The bytes not yet read.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl Reader<'_> {
    #[inline]
    pub(crate) fn take<T: Wire>(&mut self) -> Result<T> {
        T::take(self)
    }
}

impl Wire for u64 {
    #[inline]
    fn put(&self, to: &mut Writer) {
        to.bytes[to.len..to.len + 8].copy_from_slice(&self.to_le_bytes());
        to.len += 8;
    }

    #[inline]
    fn take(from: &mut Reader<'_>) -> Result<Self> {
        let (word, rest) = from.0.split_first_chunk().ok_or(MALFORMED)?;
        from.0 = rest;
        // The bytes may lie in shared memory. This keeps the compiler from loading them again after a check.
        Ok(black_box(Self::from_le_bytes(*word)))
    }
}

/// Implements [`Wire`] for a type that converts to one word and, if the word is in range, back.
macro_rules! one_word {
    ($($type:ty: $to:expr, $from:expr;)*) => {$(
        impl Wire for $type {
            #[inline]
            fn put(&self, to: &mut Writer) {
                let word: fn(&Self) -> u64 = $to;
                word(self).put(to);
            }

            #[inline]
            fn take(from: &mut Reader<'_>) -> Result<Self> {
                let value: fn(u64) -> Option<Self> = $from;
                value(from.take()?).ok_or(MALFORMED)
            }
        }
    )*};
}

one_word! {
    // No object is longer than `isize::MAX`, so two lengths from a peer can be added without overflow.
    usize: |&len| len as u64, |word| isize::try_from(word).ok().map(|len| len as usize);
    u32: |&number| number.into(), |word| word.try_into().ok();
    bool: |&flag| flag.into(), |word| (word < 2).then_some(word == 1);
    Path: |&path| path as u64, |word| Path::ALL.get(word as usize).copied();
    Vendor: |&vendor| vendor as u64, |word| Vendor::ALL.get(word as usize).copied();
    crate::kinds::AtomicOp: |&op| op as u64, |word| Atomic::OPS.get(word as usize).copied();
    Result<()>: |result| result.map_or_else(|error| error.kind() as u64, |()| 0),
        |word| Some(if word == 0 { Ok(()) } else { Err(Error::from_peer(word)) });
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, to: &mut Writer) {
        self.is_some().put(to);
        if let Some(value) = self {
            value.put(to);
        }
    }

    fn take(from: &mut Reader<'_>) -> Result<Self> {
        from.take::<bool>()?.then(|| from.take()).transpose()
    }
}

impl<const N: usize> Wire for [u64; N] {
    fn put(&self, to: &mut Writer) {
        self.iter().for_each(|word| word.put(to));
    }

    fn take(from: &mut Reader<'_>) -> Result<Self> {
        let mut words = [0; N];
        for word in &mut words {
            *word = from.take()?;
        }
        Ok(words)
    }
}

/// Implements [`Wire`] for a struct: its fields in the order given.
macro_rules! wire_struct {
    ($name:ident { $($field:ident),* $(,)? }) => {
        impl $crate::wire::words::Wire for $name {
            #[inline]
            fn put(&self, to: &mut $crate::wire::words::Writer) {
                $($crate::wire::words::Wire::put(&self.$field, to);)*
            }

            #[inline]
            fn take(from: &mut $crate::wire::words::Reader<'_>) -> $crate::error::Result<Self> {
                Ok(Self { $($field: from.take()?),* })
            }
        }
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

        impl $crate::wire::words::Wire for $name {
            #[inline]
            fn put(&self, to: &mut $crate::wire::words::Writer) {
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        <u64 as $crate::wire::words::Wire>::put(&$number, to);
                        $($($crate::wire::words::Wire::put($field, to);)*)?
                    })*
                }
            }

            #[inline]
            fn take(from: &mut $crate::wire::words::Reader<'_>) -> $crate::error::Result<Self> {
                match from.take::<u64>()? {
                    $($number => Ok(Self::$variant $({ $($field: from.take()?),* })?),)*
                    _ => Err($crate::error::Error::protocol("the peer sent a header of an unknown sort")),
                }
            }
        }
    };
}

pub(super) use {wire_enum, wire_struct};

wire_struct!(Atomic { op, width, operand, compare });
wire_struct!(Guard { address, value });
wire_struct!(FileName { descriptor, inode });
