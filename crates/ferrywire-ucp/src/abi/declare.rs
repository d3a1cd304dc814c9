//! The macro that declares a piece of the C interface.
//!
//! cbindgen cannot stand in for it: the constants must be plain integers here, since C may pass any value, and members
//! of named enums there, which C++ tells apart in overloads and in mangled names.

/// Makes Rust's items, and for tests a list `ITEMS` from which the headers are written.
///
/// | Item | In Rust | In C |
/// |---|---|---|
/// | `const NAME: T = value;` | The same | A macro |
/// | `enum name (tag): T { .. }` | Constants of type `T` | An enum. The name and the tag are optional |
/// | `type name = T;` | The same | A typedef |
/// | `opaque name (tag);` | `c_void` | An incomplete struct |
/// | `handle name (tag);` | A pointer | A pointer to one |
/// | `struct name (tag) { .. }` | The same | The same. A field with members in braces is a union of pointers |
/// | `callback name(..) -> T;` | A function pointer | The same |
/// | `fn name(..) -> T;` | Nothing: `api` or a companion defines it | A prototype |
/// | `c "line" "line";` | Nothing | The lines, for macros and inline functions |
macro_rules! declare {
    (@ [$($done:tt)*]) => {
        #[cfg(test)]
        pub(in crate::abi) const ITEMS: &[crate::abi::headers::Item] = {
            use crate::abi::headers::*;
            &[$($done)*]
        };
    };
    (@ [$($done:tt)*] $(#[doc = $doc:literal])* const $name:ident: $type:ty = $value:expr; $($rest:tt)*) => {
        pub const $name: $type = $value;
        declare!(@ [$($done)* item!($($doc)*, $name, Shape::Constant($name as i128)),] $($rest)*);
    };
    (@ [$($done:tt)*] $(#[doc = $doc:literal])* enum $($name:ident)? $(($tag:ident))?: $type:ty {
        $($(#[doc = $member_doc:literal])* $member:ident = $value:expr,)*
    } $($rest:tt)*) => {
        declare!(@ alias $type, $($name)?);
        $(pub const $member: $type = $value;)*
        declare!(@ [$($done)* item!($($doc)*, $($name)?, Shape::Enum {
            tag: stringify!($($tag)?),
            packed: size_of::<$type>() == 1,
            members: &[$(Member {
                doc: &[$($member_doc),*],
                name: stringify!($member),
                source: stringify!($value),
                value: $member as i128,
            }),*],
        }),] $($rest)*);
    };
    (@ alias $type:ty, $($name:ident)?) => { $(pub type $name = $type;)? };
    (@ [$($done:tt)*] $(#[doc = $doc:literal])* type $name:ident = $type:ty; $($rest:tt)*) => {
        pub type $name = $type;
        declare!(@ [$($done)* item!($($doc)*, $name, Shape::Alias(stringify!($type))),] $($rest)*);
    };
    (@ [$($done:tt)*] $(#[doc = $doc:literal])* opaque $name:ident ($tag:ident); $($rest:tt)*) => {
        pub type $name = c_void;
        declare!(@ [$($done)* item!($($doc)*, $name, Shape::Alias(concat!("struct ", stringify!($tag)))),] $($rest)*);
    };
    (@ [$($done:tt)*] $(#[doc = $doc:literal])* handle $name:ident ($tag:ident); $($rest:tt)*) => {
        pub type $name = Pointer;
        declare!(@ [$($done)* item!($($doc)*, $name, Shape::Alias(concat!("*mut struct ", stringify!($tag)))),] $($rest)*);
    };
    (@ [$($done:tt)*] $(#[doc = $doc:literal])* struct $name:ident $(($tag:ident))? {
        $($(#[doc = $field_doc:literal])* $field:ident: $type:ty $({ $($member:ident: $member_type:ty,)* })?,)*
    } $($rest:tt)*) => {
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name { $(pub $field: $type,)* }
        declare!(@ [$($done)* item!($($doc)*, $name, Shape::Struct {
            tag: stringify!($($tag)?),
            layout: std::alloc::Layout::new::<$name>(),
            fields: &[$(Field {
                doc: &[$($field_doc),*],
                typed: (stringify!($field), stringify!($type)),
                members: &[$($((stringify!($member), stringify!($member_type))),*)?],
                offset: std::mem::offset_of!($name, $field),
                size: size_of::<$type>(),
            }),*],
        }),] $($rest)*);
    };
    (@ [$($done:tt)*] $(#[doc = $doc:literal])* callback $name:ident($($arg:ident: $type:ty),*) $(-> $result:ty)?;
        $($rest:tt)*) => {
        pub type $name = extern "C" fn($($arg: $type),*) $(-> $result)?;
        declare!(@ [$($done)* item!($($doc)*, $name, Shape::Callback(Signature {
            arguments: &[$((stringify!($arg), stringify!($type))),*],
            result: stringify!($($result)?),
        })),] $($rest)*);
    };
    (@ [$($done:tt)*] $(#[doc = $doc:literal])* fn $name:ident($($arg:ident: $type:ty),*) $(-> $result:ty)?;
        $($rest:tt)*) => {
        // Only so that the types must exist.
        const _: Option<extern "C" fn($($type),*) $(-> $result)?> = None;
        declare!(@ [$($done)* item!($($doc)*, $name, Shape::Function(Signature {
            arguments: &[$((stringify!($arg), stringify!($type))),*],
            result: stringify!($($result)?),
        })),] $($rest)*);
    };
    (@ [$($done:tt)*] $(#[doc = $doc:literal])* c $($line:literal)+; $($rest:tt)*) => {
        declare!(@ [$($done)* item!($($doc)*, , Shape::Text(&[$($line),+])),] $($rest)*);
    };
    (@ [$($done:tt)*] $($rest:tt)*) => {
        compile_error!(concat!("no such form of declaration: ", stringify!($($rest)*)));
    };
    ($($items:tt)*) => { declare!(@ [] $($items)*); };
}

#[cfg(test)]
macro_rules! item {
    ($($doc:literal)*, $($name:ident)?, $shape:expr) => {
        Item { doc: &[$($doc),*], name: stringify!($($name)?), shape: $shape }
    };
}
