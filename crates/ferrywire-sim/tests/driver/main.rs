//! Shows that the simulated driver is as strict as it claims, through the table that Ferrywire uses.
//!
//! Each test runs itself again in a process that finds the simulation as `libcuda.so.1`.
#![allow(unsafe_code)]

/// Calls the driver, and gives its result code. An optional call is written `name?(..)`.
macro_rules! cu {
    ($name:ident? $args:tt) => { cu!(@ $crate::support::CUDA.$name.unwrap(), $args) };
    ($name:ident $args:tt) => { cu!(@ $crate::support::CUDA.$name, $args) };
    (@ $call:expr, ($($arg:expr),* $(,)?)) => {
        // SAFETY: the tests pass live host memory, and the simulation checks everything else.
        unsafe { ($call)($($arg),*) }
    };
}

/// Calls the driver, which must succeed.
macro_rules! ok {
    ($($call:tt)*) => {{
        let code = cu!($($call)*);
        assert_eq!(code, 0, "{}", stringify!($($call)*));
    }};
}

/// Calls the driver, which must succeed, and gives what it stored through its first argument.
macro_rules! make {
    ($name:ident($($arg:expr),*)) => {{
        let mut made = Default::default();
        ok!($name(&raw mut made $(, $arg)*));
        made
    }};
}

/// Calls the driver, which must return the given code.
macro_rules! refused {
    ($expected:expr, $($call:tt)*) => {{
        let code = cu!($($call)*);
        assert_eq!(code, $expected, "{}", stringify!($($call)*));
    }};
}

mod capture;
mod contexts;
mod devices;
mod hooks;
mod ipc;
mod memory;
mod plain_copies;
mod streams;
mod support;
