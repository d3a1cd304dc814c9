//! The interface of libfabric 1.15 and later.
//!
//! Names are those of the headers in `rdma/`, whose manual pages apply. The library exports only the calls that find a
//! provider. The headers make every other one through an object's own table, and so do we.

mod types;

use std::ffi::{c_char, c_int, c_void};

use crate::{LoadError, table};
pub use types::*;

impl Libfabric {
    /// Loads the installed library.
    pub fn open() -> Result<Self, LoadError> {
        Self::load("libfabric.so.1")
    }
}

table! {
    /// The library's entry points.
    pub struct Libfabric {
        required {
            fn fi_version() -> u32;
            fn fi_getinfo(
                version: u32,
                node: *const c_char,
                service: *const c_char,
                flags: u64,
                hints: *const fi_info,
                found: *mut *mut fi_info,
            ) -> c_int;
            fn fi_dupinfo(info: *const fi_info) -> *mut fi_info;
            fn fi_freeinfo(info: *mut fi_info);
            fn fi_fabric(attributes: *mut fi_fabric_attr, fabric: *mut *mut fid_fabric, context: *mut c_void) -> c_int;
        }
        optional {}
    }
}
