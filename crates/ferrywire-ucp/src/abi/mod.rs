//! The types and constants of UCX's headers that this library uses, under their C names.
//!
//! They are declared through two macros, which also list every size, offset and value for the test
//! in `check`. So nothing can be declared here without being compared with UCX's headers.

#![allow(non_camel_case_types)]

macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $type,)* }
        )*

        /// C expressions, each with the value that it has on our side.
        #[cfg(test)]
        pub(super) fn layouts() -> Vec<(String, i128)> {
            let mut facts = Vec::new();
            $(
                let name = stringify!($name);
                facts.push((format!("sizeof({name})"), size_of::<$name>() as i128));
                facts.push((format!("_Alignof({name})"), align_of::<$name>() as i128));
                $(
                    let field = stringify!($field);
                    let offset = std::mem::offset_of!($name, $field);
                    facts.push((format!("offsetof({name}, {field})"), offset as i128));
                    let size = size_of::<$type>();
                    facts.push((format!("sizeof((({name} *)0)->{field})"), size as i128));
                )*
            )*
            facts
        }
    };
}

macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub const $name: $type = $value;)*)*

        /// The name and value of each constant.
        #[cfg(test)]
        pub(super) fn values() -> Vec<(String, i128)> {
            vec![$($((stringify!($name).to_owned(), $name as i128),)*)*]
        }
    };
}

#[cfg(test)]
mod check;
mod constants;
mod types;

pub use constants::*;
pub use types::*;
