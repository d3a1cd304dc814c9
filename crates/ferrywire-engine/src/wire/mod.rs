//! Every byte that one worker shows another. All of it is little-endian 64-bit words, and none of it is trusted.
#![forbid(unsafe_code)]

mod address;
mod call;
mod channel;
mod envelope;
mod exposure;
pub(crate) mod fabric;
mod frame;
pub(crate) mod greeting;
pub(crate) mod key;
mod sealed;
pub(crate) mod verbs;
pub(crate) mod words;

pub use address::Address;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) use address::SEAL as ADDRESS_SEAL;
pub(crate) use address::{Cards, Identity, Secret};
pub(crate) use call::{Handed, Request};
pub(crate) use channel::ChannelStep;
pub use envelope::MAX_AM_HEADER;
pub(crate) use envelope::{Envelope, MAX_PLACES, Target, decode_places, encode_places};
pub(crate) use exposure::{DeviceId, Export, ExportHandle, Exposure, GpuExposure};
pub(crate) use frame::{
    Claim, Frame, Introduction, Kind, LONG_HEADER, MAX_FRAME, MAX_PAYLOAD, Method, ShortActive,
    split_tagged,
};
