//! Every byte that one worker shows another. All of it is little-endian 64-bit words, and none of it is trusted.
#![forbid(unsafe_code)]

pub(crate) mod address;
mod envelope;
mod exposure;
pub(crate) mod frame;
pub(crate) mod greeting;
pub(crate) mod key;
mod sealed;
pub(crate) mod verbs;
pub(crate) mod words;

pub use envelope::MAX_AM_HEADER;
pub(crate) use envelope::{Envelope, Target};
pub(crate) use exposure::{DeviceId, Export, Exposure};
