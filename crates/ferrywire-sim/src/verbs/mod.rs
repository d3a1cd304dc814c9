//! The entry points of libibverbs. They translate arguments, and leave behaviour to the [fabric](crate::fabric).
//!
//! `SYSFS_PATH` leads to its socket. Every pointer that a call is given must be valid, as for the real library.
#![allow(unsafe_code)]

mod connection;
mod device;
mod events;
mod memory;
mod queues;
mod work;
