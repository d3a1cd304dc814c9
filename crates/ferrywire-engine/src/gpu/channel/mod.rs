//! The GPU's side of channels.
//!
//! A channel has a place for one message, which its ends take turns at. Between GPUs that map each other that is a
//! [`mailbox`] at the receiver, and kernels pass the turn. Otherwise each end has a [`relay`] through host memory, and its worker
//! stands in for the other end. Either way the peer never touches the application's buffer.

mod arena;
mod end;
mod mailbox;
mod relay;
mod words;

pub(crate) use arena::Arena;
pub(crate) use end::ChannelEnd;
pub(crate) use mailbox::{Direct, Mailbox};
pub(crate) use relay::Relay;
